"""Reading the bytes of a file in chunks, with decompression and a size limit."""

import bz2
import gzip
import io
import itertools
import lzma
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from zhuyi.config.limits import Limits
from zhuyi.errors import InputError, did_you_mean
from zhuyi.languages import language_of_file

_CHUNK_BYTES = 2**20
_MAX_UNMEASURED_BYTES = 2**25  # An archive that unpacks to more is measured before the rest is read.
_OPENER_BY_MAGIC = {rb"\x1f\x8b": gzip.open, rb"BZh\d(1AY|\x17rE)": bz2.open, rb"\xfd7zXZ": lzma.open}
_MAGIC_BYTES = 8
_LOOKS_LIKE_PATH = re.compile(r"(?i)(\.{0,2}|~)/\S+|.{1,200}\.(txt|md|gz|bz2|xz|csv|tsv|jsonl?)")


def suffix(path: Path) -> str:
    """Return the lower-case suffix that gives a file's format: ".tsv" for `Train.TSV.gz`."""
    uncompressed_name = re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower())
    return Path(uncompressed_name or path.name).suffix


def similar_path(path: Path, *, folders: bool = False) -> str:
    """Return " Did you mean ...?" for a path that does not exist, or "" if nothing beside it has a similar name."""
    try:
        match = did_you_mean(path.name, (other.name for other in path.parent.iterdir() if other.is_dir() == folders))
    except (OSError, ValueError):
        match = None
    return f" Did you mean {path.parent / match}?" if match else ""


def size_of(path: Path) -> int | None:
    """Return the size of a regular file, and None for anything else. Errors are left for reading to report."""
    return path.stat().st_size if os.path.isfile(path) else None  # noqa: PTH113 (Path raises on a long name.)


def read_chunks(path: Path) -> Iterator[bytes]:
    """Yield the decompressed bytes of a file. Any failure is an `InputError` that names it."""
    try:
        with path.open("rb") as file:
            yield from stream_chunks(file, str(path))
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.{similar_path(path)}") from None
    except (OSError, ValueError) as error:
        if isinstance(error, IsADirectoryError | PermissionError) and path.is_dir():
            raise InputError(f"{path} is a folder, not a file.") from None
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}.") from None


def stream_chunks(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    """Yield the decompressed bytes of an open file. From a pipe, yield what has arrived without waiting for more."""
    header = file.peek(_MAGIC_BYTES)
    open_archive = next((opener for magic, opener in _OPENER_BY_MAGIC.items() if re.match(magic, header)), None)
    if open_archive is None:
        read = file.read if file.seekable() else file.read1
        while chunk := read(_CHUNK_BYTES):
            yield chunk
        return
    try:
        with open_archive(file) as archive:  # type: ignore[operator]
            while chunk := archive.read(_CHUNK_BYTES):
                yield chunk
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name} is a damaged or cut-off archive: {error}.") from None


def read_chunks_within_limit(path: Path, limits: Limits) -> Iterator[bytes]:
    """Yield the decompressed bytes of a file that will be held in memory, and refuse one over `file_bytes`."""
    known_size = size_of(path)
    limits.check("file_bytes", known_size or 0, str(path))
    bytes_read = 0
    for chunk in read_chunks(path):
        bytes_read += len(chunk)
        limits.check("file_bytes", bytes_read, f"The content of {path}")
        if known_size is not None and bytes_read > max(known_size, _MAX_UNMEASURED_BYTES):
            # This is a large archive. Measuring it first means that refusing it costs no memory.
            known_size = _check_decompressed_size(path, limits)
        yield chunk


def _check_decompressed_size(path: Path, limits: Limits) -> int:
    """Return the decompressed size of a file, or raise as soon as it passes the limit."""
    size = 0
    for size in itertools.accumulate(map(len, read_chunks(path))):
        limits.check("file_bytes", size, f"The content of {path}")
    return size


def file_or_text(item: object) -> object:
    """Convert a string to a `Path` if it exists or clearly looks like one, where either a file or a text is allowed."""
    if not isinstance(item, str):
        return item
    has_language_suffix = re.fullmatch(r"\S+\.[a-z]{2}", item) and language_of_file(item)
    if _LOOKS_LIKE_PATH.fullmatch(item) or has_language_suffix or os.path.exists(item):  # noqa: PTH110 (Long text.)
        return Path(item)
    return item


def file_versions(paths: Iterable[Path]) -> tuple[object, ...]:
    """Return a key for a cache of what was read from files. It changes when one of them does."""
    versions: list[object] = []
    for path in paths:
        try:
            status = path.expanduser().stat()
            versions.append((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
        except (OSError, ValueError):  # Reading it will give the error.
            versions.append(None)
    return tuple(versions)
