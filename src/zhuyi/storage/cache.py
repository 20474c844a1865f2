"""The user's private cache. It holds all that would give training data away, so that no model folder does."""

import contextlib
import hashlib
import os
import re
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from zhuyi.errors import InputError, warn
from zhuyi.storage.atomic import write_whole

ENTRY_NAME = "^[0-9a-f]{32}$"
_MOST_BYTES = 10 * 10**9
_MOST_IDLE_SECONDS = 90 * 24 * 3600


def cache_folder(name: str) -> Path:
    """Give the path of a part of the cache, which need not exist."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "zhuyi")
    try:
        return Path(os.environ.get("ZHUYI_CACHE") or usual, name).expanduser().absolute()
    except RuntimeError:
        raise InputError("This user has no home folder for zhuyi's cache. ZHUYI_CACHE names another folder.") from None


def make_private(folder: Path) -> None:
    """Make a folder that only this user can open, or close an existing one to others."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)


class DataFiles:
    """The files that hold a run's examples."""

    def __init__(self, path: Path, data: str = "data.safetensors") -> None:
        self.path = path
        self.data = path / data
        self.fingerprints = path / "fingerprints.safetensors"
        self.dropped = path / "dropped.jsonl"

    @property
    def all(self) -> list[Path]:
        return [self.dropped, self.fingerprints, self.data]


class CacheEntry(DataFiles):
    """A folder in the cache. It may vanish at any time."""

    def __init__(self, name: str) -> None:
        super().__init__(cache_folder("runs") / name)
        self.name = name

    @classmethod
    def named_by(cls, *parts: bytes | memoryview) -> Self:
        """Give the entry whose name is the digest of these parts."""
        digest = hashlib.blake2b(digest_size=16)
        for part in parts:
            digest.update(part)
        return cls(digest.hexdigest())

    def write(self, files: Mapping[str, bytes | Callable[[Path], object]]) -> bool:
        """Write files, given by their content or their writer, and prune others. On failure, warn and give False."""
        try:
            make_private(self.path.parent)
            make_private(self.path)
            for name, content in files.items():
                if isinstance(content, bytes):
                    write_whole(self.path / name, content)
                else:
                    content(self.path / name)
                (self.path / name).chmod(0o600)
        except OSError as error:
            warn(f"Cannot write to the cache {self.path.parent}: {error.strerror}. ZHUYI_CACHE names another folder.")
            return False
        self._prune_others()
        return True

    def touch(self) -> None:
        """Mark it as used, so that it is among the last to be pruned."""
        with contextlib.suppress(OSError):
            os.utime(self.path)

    def _prune_others(self) -> None:
        """Delete the entries that have long been idle, and the least recently used of those past the size limit."""
        entries = []
        for path in self.path.parent.iterdir():
            with contextlib.suppress(OSError):  # Another run may be pruning too.
                if re.match(ENTRY_NAME, path.name):
                    entries.append((path.stat().st_mtime, sum(file.stat().st_size for file in path.iterdir()), path))
        total = sum(size for _, size, _ in entries)
        for used, size, path in sorted(entries):
            if path != self.path and (total > _MOST_BYTES or time.time() - used > _MOST_IDLE_SECONDS):
                shutil.rmtree(path, ignore_errors=True)
                total -= size
