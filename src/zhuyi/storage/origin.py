"""`checkpoint/data.json`: which files a run read, and how, so that its data can be made again. It holds no example."""

import hashlib
import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from zhuyi.config.options import FileOptions
from zhuyi.config.schema import Schema
from zhuyi.data.corpus import files_among
from zhuyi.data.files import size_of
from zhuyi.languages import Languages
from zhuyi.storage.cache import ENTRY_NAME
from zhuyi.storage.manifest import Versioned

_MEANINGFUL_OPTIONS = ("columns", "encoding", "sheet")
"""Those that decide which examples a file gives."""


def portable(path: Path) -> str:
    """Give a path that holds from any working folder, with `~` for the home folder, whose name may be the user's."""
    path, home = path.expanduser().absolute(), expanded("~")
    return str("~" / path.relative_to(home) if path.is_relative_to(home) else path)


def expanded(name: str) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path raises on an unknown user.)


@dataclass(frozen=True)
class Locator:
    """Finds the files of a run that may have moved, alone or with the run's folder."""

    old_folder: Path
    folder: Path
    hints: Sequence[Path]
    """Folders that the user has named, below which the files may be."""

    def __call__(self, path: Path) -> Path:
        """Give the first of its likely places that exists, or else the old path."""
        if os.path.exists(path):  # noqa: PTH110 (Path raises on a name that is too long.)
            return path
        places = (hint.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)) for hint in self.hints)
        for place in itertools.chain(places, self._beside_folder(path)):
            if os.path.exists(place):  # noqa: PTH110
                return Path(os.path.abspath(place))  # noqa: PTH100 (It follows no link.)
        return path

    def _beside_folder(self, path: Path) -> list[Path]:
        if path.anchor != self.old_folder.anchor:  # On another drive of Windows.
            return []
        return [Path(os.path.normpath(self.folder / os.path.relpath(path, self.old_folder)))]


class DataFile(Schema):
    path: str
    size: int | None
    """It tells which file has changed. A digest would confirm a guess at a file that holds one example."""

    @classmethod
    def of_all(cls, sources: Sequence[Any]) -> list[Self] | None:
        """Describe files that can be read again. Give None if any source is a pipe, or came from Python."""
        files = [cls(path=portable(path), size=size_of(path)) for path in files_among(sources)]
        is_complete = len(files) == len(sources) and all(file.size is not None for file in files)
        return files if is_complete else None

    @property
    def has_changed(self) -> bool:
        return size_of(expanded(self.path)) != self.size


class Reading(Schema):
    """The arguments with which some data was read."""

    files: list[DataFile] | None
    valid: list[DataFile] | None
    options: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it.)
    """Those of `FileOptions` that were given."""
    languages: Languages
    likely_languages: Languages = (None, None)
    digest: str = ""
    """One digest of all the encoded examples that it gave."""
    files_digest: str = ""
    """One digest of all its files, which holds even if a later release encodes them differently."""

    def with_digests(self, digest: str, files: Mapping[str, str]) -> Self:
        """Add the digests. `files` has that of each file."""
        is_complete = self.files is not None and self.valid is not None
        files_digest = hashlib.sha256("".join(files.values()).encode()).hexdigest() if is_complete else ""
        return self.model_copy(update={"digest": digest, "files_digest": files_digest})

    def has_same_data(self, other: Self) -> bool:
        if self.digest == other.digest:
            return True
        are_read_alike = all(self.options.get(name) == other.options.get(name) for name in _MEANINGFUL_OPTIONS)
        return are_read_alike and self.files_digest == other.files_digest != ""

    def moved(self, locate: Locator) -> Self:
        """Give it the paths at which its files are now."""

        def found(name: str) -> str:
            return portable(locate(expanded(name)))

        changes: dict[str, Any] = {
            part: [file.model_copy(update={"path": found(file.path)}) for file in files]
            for part, files in (("files", self.files), ("valid", self.valid))
            if files
        }
        if media := self.options.get("media"):
            changes["options"] = self.options | {"media": found(str(media))}
        return self.model_copy(update=changes)


def given_file_options(options: FileOptions) -> dict[str, Any]:
    """Give the options for reading files that the user has set, as JSON can hold them."""
    given = options.model_dump(mode="json", include=set(FileOptions.model_fields), exclude_unset=True)
    if options.media:
        given["media"] = portable(options.media)
    return given


class Origin(Versioned):
    data_id: str = Field(pattern=ENTRY_NAME)
    """The name of the data's entry in the cache."""
    folder: str
    """Where the run's folder was, since its data may have moved with it."""
    first: Reading
    """The data that the run began with, from which validation is taken."""
    latest: Reading | None = None
    """The training data that `resume` was last given, if that was other data."""
