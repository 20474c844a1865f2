"""Bytes to lines of text, as they come. Only a line feed ends a line, so two files stay in step."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from zhuyi.config.options import TextFileOptions
from zhuyi.console import Notify
from zhuyi.data.encodings import UNDECODABLE, decode
from zhuyi.data.files import read_chunks_within_limit
from zhuyi.data.spool import spooled
from zhuyi.errors import InputError, warn


def read_lines(path: Path, options: TextFileOptions, notify: Notify) -> Sequence[str]:
    """All lines of a file. Bytes that did not decode stand as `UNDECODABLE`."""
    blocks = stream_lines(read_chunks_within_limit(path, options.limit), str(path), options, notify)
    lines = spooled(itertools.chain.from_iterable(blocks))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    return lines


def read_whole(path: Path, options: TextFileOptions, notify: Notify) -> str:
    """With a line feed for each line's end, and a space for bytes that did not decode."""
    text = "\n".join(read_lines(path.expanduser(), options, notify))
    if UNDECODABLE in text:
        warn(f"{path} has bytes that do not decode (see --encoding), which were left out.")
    return text.replace(UNDECODABLE, " ")


def stream_lines(chunks: Iterable[bytes], name: str, options: TextFileOptions, notify: Notify) -> Iterator[list[str]]:
    """The whole lines of each chunk, without their ends."""
    rest, count, ending = "", 0, None
    for text in decode(chunks, name, options.encoding, notify):
        rest += text
        if ending is None and ("\n" in rest or rest.count("\r") > 1):
            ending = "\n" if "\n" in rest else "\r"  # Older Mac programs end lines with CR alone.
        *lines, rest = rest.split(ending or "\n")
        for number, line in enumerate([*lines, rest], count + 1):
            if len(line) > options.limit.line_chars:
                raise options.limit.refusal("line_chars", f"{name}, line {number:,}")
        count += len(lines)
        if lines:
            yield [_trimmed(line) for line in lines]
    if _trimmed(rest).strip("\x1a"):  # DOS ends a file with Ctrl-Z.
        yield [_trimmed(rest)]


def _trimmed(line: str) -> str:
    # Files that were joined carry a byte-order mark at each seam.
    return line.rstrip("\r").removeprefix("\ufeff")
