"""The bytes of a file, unpacked if it is compressed."""

import bz2
import gzip
import io
import itertools
import lzma
import os
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

from zhuyi.config.limits import Limits
from zhuyi.errors import InputError, did_you_mean
from zhuyi.languages import language_of_file

CHUNK = 2**20
_UNMEASURED_BYTES = 2**25
_COMPRESSIONS = {rb"\x1f\x8b": gzip.open, rb"BZh\d(1AY|\x17rE)": bz2.open, rb"\xfd7zXZ": lzma.open}


def suffix(path: Path) -> str:
    """The suffix that tells the format: ".tsv" for `Train.TSV.gz`."""
    return Path(re.sub(r"\.(gz|bz2|xz)$", "", path.name.lower()) or path.name).suffix


def similar_path(path: Path, *, folders: bool = False) -> str:
    """A hint for a path that does not exist, or nothing."""
    try:
        match = did_you_mean(path.name, (other.name for other in path.parent.iterdir() if other.is_dir() == folders))
    except (OSError, ValueError):
        match = None
    return f" Did you mean {path.parent / match}?" if match else ""


def size_of(path: Path) -> int | None:
    """None unless it is an ordinary file. Whatever else is wrong with it shows when it is read."""
    return path.stat().st_size if os.path.isfile(path) else None  # noqa: PTH113 (Path raises on a long name.)


def read_chunks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from stream_chunks(file, str(path))
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"There is no file {path}.{similar_path(path)}") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        is_folder = isinstance(error, IsADirectoryError | PermissionError) and path.is_dir()
        raise InputError(
            f"{path} is a folder, not a file." if is_folder else f"Cannot read {path}: {reason}."
        ) from None


def stream_chunks(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    """The bytes as they come: it never waits for more than a pipe has to give."""
    head = file.peek(8)
    unpack = next((opener for magic, opener in _COMPRESSIONS.items() if re.match(magic, head)), None)
    if unpack is None:
        while chunk := file.read(CHUNK) if file.seekable() else file.read1(CHUNK):
            yield chunk
        return
    try:
        with unpack(file) as unpacked:  # type: ignore[operator]
            while chunk := unpacked.read(CHUNK):
                yield chunk
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"{name} is a damaged or cut-off archive: {error}.") from None


def chunks_for_memory(path: Path, limits: Limits) -> Iterator[bytes]:
    """The chunks of a file that is to be held whole, and so must lie within the limit."""
    size = size_of(path)
    limits.check("file_bytes", size or 0, str(path))
    total = 0
    for chunk in read_chunks(path):
        total += len(chunk)
        limits.check("file_bytes", total, f"The content of {path}")
        if size is not None and total > max(size, _UNMEASURED_BYTES):
            # A large archive is measured first, so that its refusal costs no memory.
            for size in itertools.accumulate(map(len, read_chunks(path))):
                limits.check("file_bytes", size, f"The content of {path}")
        yield chunk


def file_or_text(item: object) -> object:
    """Where either may be given: a string as a `Path` if it is plainly meant as one, whether that exists or not."""
    if not isinstance(item, str):
        return item
    is_like_one = re.fullmatch(r"(?i)(\.{0,2}|~)/\S+|.{1,200}\.(txt|md|gz|bz2|xz|csv|tsv|jsonl?)", item)
    has_language = re.fullmatch(r"\S+\.[a-z]{2}", item) and language_of_file(item)
    return Path(item) if is_like_one or has_language or os.path.exists(item) else item  # noqa: PTH110 (Long text.)
