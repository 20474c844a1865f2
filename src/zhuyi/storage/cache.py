"""The user's private cache. Everything that could reveal training data is kept here, and not in a model folder."""

import contextlib
import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from zhuyi.errors import InputError, warn
from zhuyi.storage.atomic import write_atomic

ENTRY_NAME = "^[0-9a-f]{32}$"
_MAX_BYTES = 10 * 10**9
_MAX_IDLE_SECONDS = 90 * 24 * 3600


def cache_folder(name: str) -> Path:
    """Return the path of a subfolder of the cache, which need not exist."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "zhuyi")
    try:
        return Path(os.environ.get("ZHUYI_CACHE") or default, name).expanduser().absolute()
    except RuntimeError:
        raise InputError("This user has no home folder for zhuyi's cache. ZHUYI_CACHE names another folder.") from None


def make_private(folder: Path) -> None:
    """Make a folder that only this user can open, or close an existing one to others."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        folder.chmod(0o700)


class DataFiles:
    """The paths of a run's encoded examples, their fingerprints, and the list of dropped examples."""

    def __init__(self, path: Path, data: str = "data.safetensors") -> None:
        self.path = path
        self.data = path / data
        self.fingerprints = path / "fingerprints.safetensors"
        self.dropped = path / "dropped.jsonl"

    @property
    def all(self) -> list[Path]:
        return [self.dropped, self.fingerprints, self.data]


class CacheEntry(DataFiles):
    """A folder in the cache, which may be deleted at any time."""

    def __init__(self, name: str) -> None:
        super().__init__(cache_folder("runs") / name)
        self.name = name

    @classmethod
    def named_by(cls, *parts: bytes | memoryview) -> Self:
        """Return the entry whose name is the hash of `parts`."""
        digest = hashlib.blake2b(digest_size=16)
        for part in parts:
            digest.update(part)
        return cls(digest.hexdigest())

    def write(self, files: Mapping[str, bytes | Callable[[Path], object]]) -> bool:
        """Write files into the entry, and prune other entries. If that fails, warn and return False.

        `files` maps each name to the file's content, or to a function that writes it to a given path.
        """
        try:
            make_private(self.path.parent)
            make_private(self.path)
            for name, content in files.items():
                if isinstance(content, bytes):
                    write_atomic(self.path / name, content)
                else:
                    content(self.path / name)
                (self.path / name).chmod(0o600)
        except OSError as error:
            warn(f"Cannot write to the cache {self.path.parent}: {error.strerror}. ZHUYI_CACHE names another folder.")
            return False
        self._prune_others()
        return True

    def touch(self) -> None:
        """Mark the entry as recently used, so that it is among the last to be pruned."""
        with contextlib.suppress(OSError):
            os.utime(self.path)

    def _prune_others(self) -> None:
        """Delete the entries that have long been idle, and the least recently used of those past the size limit."""
        entries = []
        for path in self.path.parent.iterdir():
            with contextlib.suppress(OSError):  # Another run may be pruning too.
                if re.match(ENTRY_NAME, path.name):
                    last_used = path.stat().st_mtime
                    size = sum(file.stat().st_size for file in path.iterdir())
                    entries.append((last_used, size, path))
        total_bytes = sum(size for _, size, _ in entries)
        for last_used, size, path in sorted(entries):
            is_idle = time.time() - last_used > _MAX_IDLE_SECONDS
            if path != self.path and (is_idle or total_bytes > _MAX_BYTES):
                shutil.rmtree(path, ignore_errors=True)
                total_bytes -= size
