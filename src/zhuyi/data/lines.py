"""Bytes to lines of text, as they come. Only a line feed ends a line, so two files stay in step."""

import codecs
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from zhuyi.config.errors import InputError, warn
from zhuyi.config.messages import Notify
from zhuyi.config.options import TextFileOptions
from zhuyi.data import encodings
from zhuyi.data.encodings import MARKING, UNDECODABLE
from zhuyi.data.files import CHUNK, chunks_for_memory
from zhuyi.data.spool import held


def read_lines(path: Path, options: TextFileOptions, notify: Notify) -> Sequence[str]:
    """All lines of a file. Bytes that did not decode stand as `UNDECODABLE`."""
    blocks = stream_lines(chunks_for_memory(path, options.limit), str(path), options, notify)
    lines = held(itertools.chain.from_iterable(blocks))
    if not any(line.strip() for line in lines):
        raise InputError(f"{path} is empty.")
    return lines


def read_whole(path: Path, options: TextFileOptions, notify: Notify) -> str:
    """With a line feed for each line's end, and a space for bytes that did not decode."""
    text = "\n".join(read_lines(path.expanduser(), options, notify))
    if UNDECODABLE in text:
        warn(f"{path} has bytes that do not decode (see --encoding), which were left out.")
    return text.replace(UNDECODABLE, " ")


def stream_lines(
    chunks: Iterable[bytes], name: str, options: TextFileOptions, notify: Notify, *, tolerant: bool = False
) -> Iterator[list[str]]:
    """The whole lines of each chunk, without their ends.

    A `tolerant` reader lets a few lines of unknown encoding pass, marked, where another refuses the file.
    """
    rest, count, ending = "", 0, None
    for text in _decode(iter(chunks), name, options, notify, tolerant):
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


def _decode(
    chunks: Iterator[bytes], name: str, options: TextFileOptions, notify: Notify, tolerant: bool
) -> Iterator[str]:
    head = next(chunks, b"")
    named = options.encoding and encodings.check_encoding(options.encoding)
    encoding = encodings.declared_encoding(head) or encodings.wide_encoding(head)
    if encoding is None and _extends_ascii(named):
        encodings.refuse_binary(head, name)
    chunks = itertools.chain([head], chunks)
    if encoding is None:
        yield from _decode_until_sure(chunks, name, named, notify, tolerant)
    else:
        yield from _decode_as(chunks, encoding, name)


def _extends_ascii(named: str | None) -> bool:
    """True of every encoding that detection chooses among, and of most that a user names; not of UTF-16."""
    return not named or "\n".encode(named) == b"\n"


def _decode_as(chunks: Iterable[bytes], encoding: str, name: str) -> Iterator[str]:
    try:
        yield from codecs.iterdecode(chunks, encoding, MARKING)
    except UnicodeError as error:
        raise InputError(f"{name} is not {encoding}: {error}.") from None


def _decode_mixed(chunks: Iterable[bytes], encoding: str) -> Iterator[str]:
    """Files get joined, so a line that is plainly UTF-8 is read as that."""
    decoder, rest = codecs.getincrementaldecoder(encoding)(MARKING), b""
    least = 1 if encoding == "cp1252" else 6  # A few East Asian characters may be UTF-8 by chance.

    def decode(line: bytes) -> str:
        text = line.decode("utf-8", MARKING)
        return text if UNDECODABLE not in text and len(line) - len(text) >= least else decoder.decode(line)

    for chunk in chunks:
        lines = (rest + chunk).splitlines(keepends=True)
        rest = lines.pop() if lines and len(lines[-1]) < CHUNK and not lines[-1].endswith(b"\n") else b""
        yield "".join(map(decode, lines))
    yield decode(rest) + decoder.decode(b"", final=True)


def _decode_until_sure(
    chunks: Iterator[bytes], name: str, named: str | None, notify: Notify, tolerant: bool
) -> Iterator[str]:
    """ASCII is the same in every candidate, so the choice waits for the first bytes that are not."""
    lines = 0
    for chunk in chunks:
        if chunk.isascii() and _extends_ascii(named):
            lines += chunk.count(b"\n")
            yield chunk.decode("ascii")
            continue
        if not chunk.endswith(b"\n"):  # A character may be cut in two.
            chunk += next(chunks, b"") if b"\n" not in chunk or chunk.rpartition(b"\n")[0].isascii() else b""
        encoding = _choose(chunk, name, named, notify, lines, tolerant)
        if encoding is not None:
            rest = itertools.chain([chunk], chunks)
            yield from (
                _decode_mixed(rest, encoding) if encoding in encodings.TITLES else _decode_as(rest, encoding, name)
            )
            return
        lines += chunk.count(b"\n")
        yield chunk.decode("utf-8", MARKING)


def _choose(chunk: bytes, name: str, named: str | None, notify: Notify, lines: int, tolerant: bool) -> str | None:
    """The encoding of `chunk`, which follows `lines` lines. None leaves it open."""
    # One --encoding serves all files of a command, of which some may well be UTF-8.
    if encodings.is_utf8(chunk) and not chunk.isascii():
        return "utf-8"
    if named:
        return named
    if len(plausible := encodings.plausible_encodings(chunk)) == 1:
        notify(f"{name} is not UTF-8: reading it as {encodings.TITLES[plausible[0]]}. --encoding overrides that.")
        return plausible[0]
    decoded = chunk.decode("utf-8", MARKING).rstrip("\n").split("\n")
    bad = [number for number, line in enumerate(decoded, lines + 1) if UNDECODABLE in line]
    if tolerant and len(bad) <= (lines + len(decoded)) / 2:
        return None
    raise encodings.undetected(chunk, name, bad[0])
