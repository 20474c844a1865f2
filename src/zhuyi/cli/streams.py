"""Lines in and results out, for the commands that answer line for line."""

import contextlib
import io
import itertools
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, cast

from zhuyi.config.options import TextFileOptions
from zhuyi.console import on_one_line, say
from zhuyi.data.files import read_chunks, stream_chunks, suffix
from zhuyi.data.formats import is_table
from zhuyi.data.lines import stream_lines
from zhuyi.errors import InputError, warn
from zhuyi.storage.output import LINES, output_file


def input_blocks(texts: Sequence[str], file: Path | None, options: TextFileOptions) -> Iterable[Sequence[str]]:
    """The arguments, or else the lines of the file or of standard input, as they come."""
    if texts and file:
        raise InputError("Give the text as arguments or with -i, not both.")
    if texts:
        return [list(map(as_text, texts))]
    if file and str(file) != "-":
        if suffix(file) in (".xlsx", ".xlsm", ".parquet"):
            raise InputError(f"-i takes plain text, an input a line. Save the column of {file} as a .txt file.")
        if is_table(file):
            warn(f"-i takes plain text, so each whole line of {file} is one input.")
        chunks, name = read_chunks(file), str(file)
    else:
        chunks, name = _standard_input(), "standard input"
    return stream_lines(chunks, name, options, say)


def _standard_input() -> Iterator[bytes]:
    is_typed = sys.stdin.isatty()
    if is_typed:
        say("Type a line at a time. Ctrl-D ends.")

    def prompt() -> None:
        print("> " * is_typed, end="", file=sys.stderr, flush=True)

    prompt()
    for chunk in stream_chunks(cast(io.BufferedReader, sys.stdin.buffer), "standard input"):
        yield chunk
        prompt()
    if is_typed:
        say("")


def is_standard_input(path: Path) -> bool:
    """Tell whether standard input is redirected from this file."""
    try:
        return path.is_file() and os.path.samestat(path.stat(), os.fstat(sys.stdin.fileno()))
    except OSError:
        return False


def as_text(argument: str) -> str:
    """In a locale that is not UTF-8, Python escapes the bytes of an argument that it cannot decode."""
    return argument.encode(errors="surrogateescape").decode(errors="surrogateescape")


def json_line(record: Any) -> str:
    return on_one_line(json.dumps(record, ensure_ascii=False))


def write_blocks(
    blocks: Iterable[Iterable[str]],
    out: Path | None = None,
    inputs: Iterable[Path] = (),
    overwrite: bool = False,
    format: str = LINES,
) -> None:
    """Write lines to `out` or standard output, a block at a time. A reader that closes the pipe ends it quietly."""
    with output_file(out, inputs, overwrite, format) as file, contextlib.suppress(BrokenPipeError):
        stream = file or sys.stdout.buffer
        for lines in blocks:
            stream.write("".join(f"{line}\n" for line in lines).encode(errors="replace"))
            stream.flush()


def write_pieces(pieces: Iterable[str]) -> None:
    """One text, as it comes."""
    with contextlib.suppress(BrokenPipeError):
        for piece in itertools.chain(pieces, "\n"):
            sys.stdout.buffer.write(piece.encode(errors="replace"))
            sys.stdout.buffer.flush()


def show(text: str) -> None:
    write_blocks([[text]])
