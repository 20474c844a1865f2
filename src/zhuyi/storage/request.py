"""A call of `train` or `compare`, kept so that `resume` can make it again."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from zhuyi.config.run_options import BUDGETS, NewRunOptions, ResumeOptions
from zhuyi.data.corpus import files_among
from zhuyi.storage.atomic import write_whole
from zhuyi.storage.manifest import Versioned, to_json
from zhuyi.storage.origin import expanded, portable


class Request(Versioned):
    task: str
    files: list[str] | None
    """None if some of the data came from Python, and so cannot be read again."""
    options: dict[str, Any]

    @model_validator(mode="after")
    def _names_files(self) -> Self:
        for names in (self.files or [], self.options.get("valid", []), self.options.get("test", [])):
            if not isinstance(names, list) or not all(isinstance(it, str) and os.fsencode(it) for it in names):
                raise ValueError("its files are no list of names")
        return self

    @property
    def paths(self) -> list[Path]:
        """The training files."""
        return list(map(expanded, self.files or ()))

    @property
    def all_paths(self) -> list[Path]:
        return [*self.paths, *map(expanded, [*self.options.get("valid", ()), *self.options.get("test", ())])]

    @classmethod
    def of(cls, task: str, data: Sequence[Any], options: NewRunOptions) -> Self:
        given = {"files": data} | {name: getattr(options, name) for name in ("valid", "test") if hasattr(options, name)}
        paths = {name: list(map(portable, files_among(sources))) for name, sources in given.items()}
        complete, files = all(len(paths[name]) == len(given[name]) for name in given), paths.pop("files")
        values = options.model_dump(mode="json", exclude_unset=True, exclude={"out", "quiet", "overwrite", *paths})
        if values.get("base") and Path(values["base"]).is_dir():
            values["base"] = str(Path(values["base"]).absolute())
        if options.media:
            values["media"] = portable(options.media)
        return cls(task=task, files=files if complete else None, options=values | paths)

    def write(self, path: Path) -> None:
        write_whole(path, to_json(self.model_dump()))

    def changed_by(self, options: ResumeOptions) -> dict[str, Any]:
        """Its options, under those that `resume` was given. A budget takes the place of the old one."""
        changes = {
            name: getattr(options, name) for name in options.model_fields_set & NewRunOptions.model_fields.keys()
        }
        budgets = dict.fromkeys(BUDGETS)
        files = {name: list(map(expanded, self.options[name])) for name in ("valid", "test") if name in self.options}
        return self.options | files | (budgets if changes.keys() & budgets else {}) | changes
