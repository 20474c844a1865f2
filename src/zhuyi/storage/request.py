"""The saved arguments of `train` or `compare`, with which `resume` can repeat the call."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from zhuyi.config.run_options import BUDGETS, NewRunOptions, ResumeOptions
from zhuyi.data.corpus import files_among, is_path
from zhuyi.storage.atomic import write_atomic
from zhuyi.storage.manifest import Versioned, to_json
from zhuyi.storage.origin import expanded, portable

_FILE_LIST_OPTIONS = ("valid", "test", "replay")
_UNSAVED_OPTIONS = ("out", "quiet", "overwrite")


class Request(Versioned):
    """The task, training files and options of a call."""

    task: str
    files: list[str] | None
    """None if some of the data came from Python, and so cannot be read again."""
    options: dict[str, Any]

    @model_validator(mode="after")
    def _check_file_lists(self) -> Self:
        file_lists = [self.files or [], *(self.options.get(option, []) for option in _FILE_LIST_OPTIONS)]
        for names in file_lists:
            if not isinstance(names, list) or not all(isinstance(name, str) and os.fsencode(name) for name in names):
                raise ValueError("its files are no list of names")
        return self

    @property
    def paths(self) -> list[Path]:
        """The training files."""
        return list(map(expanded, self.files or ()))

    @property
    def all_paths(self) -> list[Path]:
        """The training, validation, test and replay files."""
        held_out = [expanded(name) for option in _FILE_LIST_OPTIONS for name in self.options.get(option, ())]
        return self.paths + held_out

    @classmethod
    def of(cls, task: str, data: Sequence[Any], options: NewRunOptions) -> Self:
        """Record a call, with paths that are valid from any working directory."""
        held_out = {name: getattr(options, name) for name in _FILE_LIST_OPTIONS if hasattr(options, name)}
        are_all_files = all(is_path(source) for sources in (data, *held_out.values()) for source in sources)

        values = options.model_dump(mode="json", exclude_unset=True, exclude={*_UNSAVED_OPTIONS, *held_out})
        if values.get("base") and Path(values["base"]).is_dir():
            values["base"] = str(Path(values["base"]).absolute())
        if options.media:
            values["media"] = portable(options.media)
        for name, sources in held_out.items():
            values[name] = _portable_paths(sources)
        return cls(task=task, files=_portable_paths(data) if are_all_files else None, options=values)

    def write(self, path: Path) -> None:
        write_atomic(path, to_json(self.model_dump()))

    def changed_by(self, options: ResumeOptions) -> dict[str, Any]:
        """Return the saved options, overridden by those given to `resume`. A new budget replaces all the old ones."""
        merged = dict(self.options)
        for name in _FILE_LIST_OPTIONS:
            if name in merged:
                merged[name] = list(map(expanded, merged[name]))
        given = options.model_fields_set & NewRunOptions.model_fields.keys()
        if given.intersection(BUDGETS):
            merged |= dict.fromkeys(BUDGETS, None)
        return merged | {name: getattr(options, name) for name in given}


def _portable_paths(sources: Sequence[Any]) -> list[str]:
    return [portable(path) for path in files_among(sources)]
