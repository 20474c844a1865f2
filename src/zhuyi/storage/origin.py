"""`checkpoint/data.json`: which files a run read and with which options, so that `resume` can read them again.

It holds no examples.
"""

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

_PARSING_OPTIONS = ("columns", "encoding", "sheet")
"""The options that decide which examples a file gives."""


def portable(path: Path) -> str:
    """Return an absolute path for saving, with `~` for the home folder, which may reveal the user's name."""
    path = path.expanduser().absolute()
    home = expanded("~")
    if path.is_relative_to(home):
        return str("~" / path.relative_to(home))
    return str(path)


def expanded(name: str) -> Path:
    """Convert a saved path back to a `Path`, expanding `~`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111 (Path raises on an unknown user.)


@dataclass(frozen=True)
class Locator:
    """Finds the files of a run that may have moved, alone or with the run's folder."""

    old_folder: Path
    folder: Path
    hints: Sequence[Path]
    """Folders that the user has named, below which the files may be."""

    def __call__(self, path: Path) -> Path:
        """Return where a file is now: the first candidate that exists, or else its old path."""
        if os.path.exists(path):  # noqa: PTH110 (Path raises on a name that is too long.)
            return path
        # Below each hint, try ever shorter tails of the old path.
        below_hints = (hint.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)) for hint in self.hints)
        for candidate in itertools.chain(below_hints, self._relative_to_folder(path)):
            if os.path.exists(candidate):  # noqa: PTH110
                return Path(os.path.abspath(candidate))  # noqa: PTH100 (It follows no link.)
        return path

    def _relative_to_folder(self, path: Path) -> list[Path]:
        """Return where a file would be if it had moved along with the run's folder, as a list of one or none."""
        if path.anchor != self.old_folder.anchor:  # On another drive of Windows.
            return []
        return [Path(os.path.normpath(self.folder / os.path.relpath(path, self.old_folder)))]


class DataFile(Schema):
    """The path and size of a file that a run has read."""

    path: str
    size: int | None
    """Shows which file has changed. A digest per file would let someone confirm a guess at a tiny file's content."""

    @classmethod
    def of_all(cls, sources: Sequence[Any]) -> list[Self] | None:
        """Describe files that can be read again. Return None if any source is a pipe, or came from Python."""
        files = [cls(path=portable(path), size=size_of(path)) for path in files_among(sources)]
        is_complete = len(files) == len(sources) and all(file.size is not None for file in files)
        return files if is_complete else None

    @property
    def has_changed(self) -> bool:
        return size_of(expanded(self.path)) != self.size


class DataProvenance(Schema):
    """The files and options with which a data set was read, and digests of the result."""

    files: list[DataFile] | None
    valid: list[DataFile] | None
    replay: list[DataFile] | None = []  # noqa: RUF012
    options: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies it.)
    """The `FileOptions` that the user set."""
    languages: Languages
    likely_languages: Languages = (None, None)
    digest: str = ""
    """One digest of all the encoded examples that it gave."""
    files_digest: str = ""
    """One digest of all its files, which stays the same even if a later release encodes them differently."""

    def with_digests(self, digest: str, files: Mapping[str, str]) -> Self:
        """Return a copy with the digest of the encoded examples, and one combined from the digests in `files`."""
        is_complete = None not in (self.files, self.valid, self.replay)
        files_digest = hashlib.sha256("".join(files.values()).encode()).hexdigest() if is_complete else ""
        return self.model_copy(update={"digest": digest, "files_digest": files_digest})

    def has_same_data(self, other: Self) -> bool:
        """Whether two readings gave the same examples, or read the same files in the same way."""
        if self.digest == other.digest:
            return True
        has_same_options = all(self.options.get(name) == other.options.get(name) for name in _PARSING_OPTIONS)
        return has_same_options and self.files_digest != "" and self.files_digest == other.files_digest

    def moved(self, locate: Locator) -> Self:
        """Return a copy with the paths at which the files are now."""

        def new_path(old_path: str) -> str:
            return portable(locate(expanded(old_path)))

        changes: dict[str, Any] = {}
        for name, files in (("files", self.files), ("valid", self.valid), ("replay", self.replay)):
            if files:
                changes[name] = [file.model_copy(update={"path": new_path(file.path)}) for file in files]
        if media := self.options.get("media"):
            changes["options"] = self.options | {"media": new_path(str(media))}
        return self.model_copy(update=changes)


def given_file_options(options: FileOptions) -> dict[str, Any]:
    """Return the file options that the user has set, as JSON values."""
    given = options.model_dump(mode="json", include=set(FileOptions.model_fields), exclude_unset=True)
    if options.media:
        given["media"] = portable(options.media)
    return given


class Origin(Versioned):
    """The content of `checkpoint/data.json`."""

    data_id: str = Field(pattern=ENTRY_NAME)
    """The name of the data's entry in the cache."""
    folder: str
    """Where the run's folder was, since its data may have moved with it."""
    first: DataProvenance
    """The data that the run began with, from which validation is taken."""
    latest: DataProvenance | None = None
    """The training data that `resume` was last given, if that was other data."""
