"""Atomic writes: a file is either complete or unchanged, even if the process dies or the disk fills up."""

import contextlib
import errno
import glob
import os
import secrets
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, TypeVar

Result = TypeVar("Result")

IS_WINDOWS = sys.platform == "win32"
_WAIT_SECONDS = 30.0  # Longer than another process takes to load a large model.
_RETRY_SECONDS = 0.05
_NAME_CHARS = 50  # At four bytes each, they leave room for the rest of a temporary name within 255 bytes.

_stat_of_removed: dict[Path, os.stat_result] = {}
"""The status of each file that `remove` has deleted, so that it gets its permissions back if it is written again."""


@contextlib.contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path`, with its permissions, once the block has ended without an error."""
    partial = path.with_name(f".{path.name[:_NAME_CHARS]}.{secrets.token_hex(4)}.partial")
    old_stat = path.stat() if path.exists() else _stat_of_removed.get(path.absolute())
    # Until it has the old file's permissions, nobody else may open it.
    mode = 0o600 if old_stat else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old_stat:
                _copy_permissions(old_stat, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _rename(partial, path)
        _stat_of_removed.pop(path.absolute(), None)
    except _InUseError:
        raise
    except BaseException as error:
        if isinstance(error, OSError) and error.filename in (None, str(partial)):
            error.filename = str(path)
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


def write_atomic(path: Path, content: bytes | str) -> None:
    """Write a file atomically. A string is encoded as UTF-8."""
    with open_atomic(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def remove(path: Path) -> None:
    """Delete a file if it exists, and remember its permissions in case it is written again."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        _stat_of_removed[path.absolute()] = path.stat()
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        retry_in_use(path.unlink)


def partial_files(path: Path) -> list[Path]:
    """List the temporary files for `path`, of writers that are still running or were killed."""
    return list(path.parent.glob(f".{glob.escape(path.name[:_NAME_CHARS])}.*partial"))


def retry_in_use(action: Callable[[], Result]) -> Result:
    """Repeat an action on a file for as long as Windows refuses it because another process has the file open.

    There a file that is open or mapped can be neither replaced nor deleted, and one that is being replaced cannot be
    opened. A reader or a virus scanner soon lets go.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            return action()
        except PermissionError:
            if not IS_WINDOWS or time.monotonic() >= deadline:
                raise
        time.sleep(_RETRY_SECONDS)


class _InUseError(OSError):
    """Windows did not let a file be replaced. The new one is complete, and is kept under its temporary name."""


def _rename(partial: Path, path: Path) -> None:
    try:
        retry_in_use(lambda: partial.replace(path))
    except PermissionError:
        if not IS_WINDOWS:
            raise
        reason = f"It is read-only, or open in another program. What was to replace it is in {partial}"
        raise _InUseError(errno.EACCES, reason, str(path)) from None


def _copy_permissions(old_stat: os.stat_result, path: Path) -> None:
    """Give a file the owner, group and mode of the one that it replaces, as far as that is allowed."""
    mode = stat.S_IMODE(old_stat.st_mode)
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(path, -1, old_stat.st_gid)
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(path, old_stat.st_uid, -1)
        if path.stat().st_gid != old_stat.st_gid:  # The group's rights were meant for another group.
            mode &= ~stat.S_IRWXG
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        path.chmod(mode)
