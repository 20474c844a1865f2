"""Opening a document: choosing its format, decoding it, and parsing it."""

import functools
from pathlib import Path

from zhuyi.config.options import TextFileOptions
from zhuyi.console import Notify
from zhuyi.data.encodings import UNDECODABLE, decode
from zhuyi.data.files import read_chunks_within_limit, suffix
from zhuyi.documents.base import Document, SourceFile
from zhuyi.documents.registry import FORMATS, format_of_suffix
from zhuyi.errors import InputError, unknown_choice


def choose_format(path: Path, requested: str = "auto") -> str:
    """Return the name of a file's format: the requested one, else that of its suffix, else "lines"."""
    if requested == "auto":
        return format_of_suffix(suffix(path)) or "lines"
    if requested not in FORMATS:
        raise unknown_choice("format", requested, ["auto", *FORMATS])
    return requested


def source_file(name: str, content: bytes, options: TextFileOptions, notify: Notify) -> SourceFile:
    """Wrap the content of a file or an upload for a format to parse."""
    decode_whole = functools.partial(_decode_whole, name, options, notify)
    return SourceFile(name, content, decode_whole, options.limit, options.encoding)


def read_document(
    path: Path, format: str, options: TextFileOptions, notify: Notify, target_language: str | None = None
) -> Document:
    """Read and parse a file in one of the `FORMATS`."""
    content = b"".join(read_chunks_within_limit(path.expanduser(), options.limit))
    if not content:
        raise InputError(f"{path} is empty.")
    return FORMATS[format](source_file(str(path), content, options, notify), target_language)


def _decode_whole(name: str, options: TextFileOptions, notify: Notify, content: bytes) -> str:
    """Decode a document. Bytes that do not decode are an error, since they could not be written back."""
    text = "".join(decode([content], name, options.encoding, notify))
    if UNDECODABLE in text:
        line = text.count("\n", 0, text.index(UNDECODABLE)) + 1
        raise InputError(f"{name}, line {line:,} has bytes that do not decode. --encoding names the file's encoding.")
    return text
