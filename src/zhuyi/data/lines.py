"""Reading a file or a stream as lines of text.

Unlike in `str.splitlines`, only one character ends a line, so that two line-aligned files stay aligned.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from zhuyi.config.options import TextFileOptions
from zhuyi.console import Notify
from zhuyi.data.encodings import UNDECODABLE, decode
from zhuyi.data.files import read_chunks_within_limit
from zhuyi.data.spool import spooled
from zhuyi.errors import InputError, warn

_DOS_END_OF_FILE = "\x1a"


def read_lines(path: Path, options: TextFileOptions, notify: Notify) -> Sequence[str]:
    """Read all lines of a file. Bytes that do not decode become `UNDECODABLE`."""
    blocks = stream_lines(read_chunks_within_limit(path, options.limit), str(path), options, notify)
    lines = spooled(itertools.chain.from_iterable(blocks))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    return lines


def read_text_file(path: Path, options: TextFileOptions, notify: Notify) -> str:
    """Read a file as one string. Lines end in a line feed, and bytes that do not decode become spaces."""
    text = "\n".join(read_lines(path.expanduser(), options, notify))
    if UNDECODABLE in text:
        warn(f"{path} has bytes that do not decode (see --encoding), which were left out.")
    return text.replace(UNDECODABLE, " ")


def stream_lines(chunks: Iterable[bytes], name: str, options: TextFileOptions, notify: Notify) -> Iterator[list[str]]:
    """Decode chunks as they arrive, and yield the complete lines of each, without their line endings."""
    unfinished = ""
    lines_read = 0
    line_ending = None
    for text in decode(chunks, name, options.encoding, notify):
        unfinished += text
        line_ending = line_ending or _detect_line_ending(unfinished)
        *lines, unfinished = unfinished.split(line_ending or "\n")
        for number, line in enumerate([*lines, unfinished], lines_read + 1):
            if len(line) > options.limit.line_chars:
                raise options.limit.exceeded_error("line_chars", f"{name}, line {number:,}")
        lines_read += len(lines)
        if lines:
            yield [_clean_line(line) for line in lines]
    last_line = _clean_line(unfinished)
    if last_line.strip(_DOS_END_OF_FILE):
        yield [last_line]


def _detect_line_ending(text: str) -> str | None:
    """Return the character that ends lines, or None if the text does not show it yet."""
    if "\n" in text:
        return "\n"
    if text.count("\r") > 1:  # Older Mac programs end lines with CR alone.
        return "\r"
    return None


def _clean_line(line: str) -> str:
    """Remove the CR of a CRLF, and a byte-order mark, which concatenated files have in the middle too."""
    return line.rstrip("\r").removeprefix("\ufeff")
