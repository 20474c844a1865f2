"""The file that `-o` names."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from zhuyi.config.errors import InputError
from zhuyi.storage.atomic import replacing

_NEVER_WRITTEN = (".xlsx", ".xlsm", ".xls", ".docx", ".parquet", ".zip", ".gz", ".bz2", ".xz")


@contextlib.contextmanager
def output_file(path: Path | None, inputs: Iterable[Path]) -> Iterator[BinaryIO | None]:
    """A file that appears whole or not at all, and never in the place of one of the `inputs`."""
    if path is None:
        yield None
        return
    path = path.expanduser()
    check_output(path, inputs)
    # A device or a pipe, such as /dev/stdout, is written to and not replaced.
    is_stream = path.absolute().as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    special = path.exists() and (is_stream or not path.is_file())
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("ab") if special else replacing(path.resolve()))
        except PermissionError as error:
            raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
        yield file


def write_output(path: Path, content: bytes, inputs: Iterable[Path] = ()) -> None:
    with output_file(path, inputs) as file:
        assert file is not None
        file.write(content)


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    path = path.expanduser()
    if path.is_dir() or not path.parent.is_dir():
        fault = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise InputError(f"Cannot write to {path}: {fault}.")
    if path.suffix.lower() in _NEVER_WRITTEN:
        raise InputError(f"zhuyi writes no {path.suffix} files, so {path} would not open. For text, take .txt.")
    if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"-o names {path}, which is an input too. Choose another name.")
