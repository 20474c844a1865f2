"""Writing files so that each is whole or absent, whenever the process dies or the disk fills."""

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

_removed: dict[Path, os.stat_result] = {}
"""The files that `remove` has deleted. One that is written again gets its permissions back."""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path`, with its permissions, once the block has ended without an error."""
    partial = path.with_name(f".{path.name[:_NAME_CHARS]}.{secrets.token_hex(4)}.partial")
    old = path.stat() if path.exists() else _removed.get(path.absolute())
    # Until it has the old file's permissions, nobody else may open it.
    mode = 0o600 if old else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if old:
                _copy_permissions(old, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _rename(partial, path)
        _removed.pop(path.absolute(), None)
    except _InUseError:
        raise
    except BaseException as error:
        if isinstance(error, OSError) and error.filename in (None, str(partial)):
            error.filename = str(path)
        with contextlib.suppress(OSError):
            partial.unlink()
        raise


def write_whole(path: Path, content: bytes | str) -> None:
    with replacing(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def remove(path: Path) -> None:
    """Delete a file, if it is there, that may be written again later."""
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        _removed[path.absolute()] = path.stat()
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        retry_in_use(path.unlink)


def partial_files(path: Path) -> list[Path]:
    """List the temporary files of the writers of `path`, whether those are still at work or were killed."""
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
    """The new file is complete, and is kept under its temporary name."""


def _rename(partial: Path, path: Path) -> None:
    try:
        retry_in_use(lambda: partial.replace(path))
    except PermissionError:
        if not IS_WINDOWS:
            raise
        reason = f"It is read-only, or open in another program. What was to replace it is in {partial}"
        raise _InUseError(errno.EACCES, reason, str(path)) from None


def _copy_permissions(old: os.stat_result, path: Path) -> None:
    mode = stat.S_IMODE(old.st_mode)
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.chown(path, -1, old.st_gid)
        with contextlib.suppress(OSError):  # Only root may give a file away.
            os.chown(path, old.st_uid, -1)
        if path.stat().st_gid != old.st_gid:  # The group's rights were meant for another group.
            mode &= ~stat.S_IRWXG
    with contextlib.suppress(OSError):  # Some file systems have no modes.
        path.chmod(mode)
