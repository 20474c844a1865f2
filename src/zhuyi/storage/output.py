"""Writing the output file that `-o` names, without replacing an input or a file of another kind by accident."""

import codecs
import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from zhuyi.errors import InputError
from zhuyi.storage.atomic import open_atomic

LINES = ".txt"
"""The format of the commands that write a line for each result, as plain text or as JSON."""
DOCUMENT = "document"
"""The format of a translated document, if the output's name has that document's suffix."""
REVIEW = "review"
"""The format of a review page, which replaces no other web page."""

_NEVER_WRITTEN_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".docx", ".parquet", ".zip", ".gz", ".bz2", ".xz")
# Files with these suffixes are not lines of results, even if they look like plain text. Suffixes that are also
# language codes, such as .pl, are left out.
_OTHER_FORMAT_SUFFIXES = frozenset(
    """
    .html .htm .xhtml .xml .svg .pdf .eps .rtf .tex .bib .ipynb .srt .vtt .ass .conll .conllu .words
    .tmx .tbx .xlf .xliff .po .pot .strings .resx .arb .properties .yaml .yml .toml .ini .cfg .conf .env .jinja
    .py .js .jsx .ts .tsx .css .c .h .cc .cpp .java .go .rs .rb .php .r .sh .bat .sql
    .wav .flac .mp3 .ogg .opus .m4a .mp4 .mkv .webm .png .jpg .jpeg .gif .bmp .webp .pbm .pgm .ppm .safetensors
    """.split()  # noqa: SIM905
)
_SEPARATORS = {".csv": "[,;\t]", ".tsv": "\t"}
# Bytes that mark a file as an earlier output.
# The suffix alone would let a figure replace a photograph, or a trace the weights of a model.
_SIGNATURES = {
    **dict.fromkeys([".png", ".svg", ".pdf"], b"Matplotlib"),
    REVIEW: b'<script type="application/json" id="review">',
    ".json": b'"axes": {',
    ".safetensors": rb"\"axes\": {",
}
_JSON_RECORD = re.compile(r'\{.*"(flags|log_probability|links)": ')  # The first line of what --json prints.
_SAMPLE_BYTES = 2**20


@contextlib.contextmanager
def output_file(
    path: Path | None, inputs: Iterable[Path], overwrite: bool = False, format: str = LINES
) -> Iterator[BinaryIO | None]:
    """Check an output file, and open it for an atomic write. Yield None if there is no `path`."""
    if path is None:
        yield None
        return
    path = path.expanduser()
    check_output(path, inputs, overwrite, format)
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("ab") if _is_stream(path) else open_atomic(path.resolve()))
        except PermissionError as error:
            raise InputError(f"Cannot write to {path}: {error.strerror}.") from None
        yield file


def write_output(path: Path, content: bytes, inputs: Iterable[Path] = (), overwrite: bool = False) -> None:
    """Write a page, a figure or a trace, in the format that the suffix of `path` names."""
    with output_file(path, inputs, overwrite, path.suffix.lower()) as file:
        assert file is not None
        file.write(content)


def check_output(path: Path, inputs: Iterable[Path], overwrite: bool = False, format: str = LINES) -> None:
    """Raise an error if an output file cannot be written, or would replace a file that the user may want.

    `format` is the usual suffix of what is to be written. Only a file of that kind is replaced without `overwrite`.
    """
    path = path.expanduser()
    if path.is_dir():
        raise InputError(f"Cannot write to {path}: it is a folder.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write to {path}: there is no folder {path.parent}.")
    if format != DOCUMENT and path.suffix.lower() in _NEVER_WRITTEN_SUFFIXES:
        raise InputError(f"This command writes no {path.suffix} files, so {path} would not open. For text, take .txt.")
    refuse_inputs(path, inputs)
    if overwrite or _is_stream(path) or not path.exists():
        return
    advice = "Choose another name, or replace it with --overwrite."
    if not os.access(path, os.R_OK | os.W_OK):
        raise InputError(f"{path} is there already, and is protected. {advice}")
    if format != DOCUMENT and not _has_format(path, format):
        raise InputError(f"{path} is there already, and is not a kind of file that this command writes. {advice}")


def check_review_output(path: Path, out: Path | None, inputs: Sequence[Path], overwrite: bool) -> None:
    """Check the file that `--review` names as `check_output` does, and that it is not `out`, the translation."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--review writes a web page, so its name must end in .html, which {path} does not.")
    if out and path.expanduser().resolve() == out.expanduser().resolve():
        raise InputError(f"--review and -o both name {path}. Choose another name for one of them.")
    refuse_inputs(path, inputs, "--review")
    check_output(path, (), overwrite, REVIEW)


def refuse_inputs(path: Path, inputs: Iterable[Path], option: str = "-o") -> None:
    """Refuse an output file that is one of the `inputs`, under whatever name."""
    path = path.expanduser()
    inputs = map(Path, map(os.path.expanduser, inputs))  # Path's own method raises on a name such as ~a.wav.
    if path.is_file() and any(other.exists() and path.samefile(other) for other in inputs):
        raise InputError(f"{option} names {path}, which is an input too. Choose another name.")


def _is_stream(path: Path) -> bool:
    """Tell whether a path is a device or a pipe, such as /dev/stdout, which is written to and not replaced."""
    is_descriptor = path.absolute().as_posix().startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    return path.exists() and (is_descriptor or not path.is_file())


def _has_format(path: Path, format: str) -> bool:
    """Tell whether an existing file could be an earlier output in this format."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
        file.seek(max(len(start), path.stat().st_size - _SAMPLE_BYTES))
        end = file.read()
    if not start:
        return True
    if format in _SIGNATURES:
        return _SIGNATURES[format] in start + end
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(start)  # The sample may end within a character.
    except UnicodeDecodeError:
        return False
    suffix = path.resolve().suffix.lower()
    if "\0" in text or text.startswith(("#!", "<?xml")):
        return False
    if suffix in _SEPARATORS:  # A real table is the user's data.
        return not re.search(_SEPARATORS[suffix], text)
    if suffix == ".json":
        is_json = text.lstrip("\ufeff \r\n").startswith(("{", "["))
        return not is_json or _JSON_RECORD.match(text) is not None
    return suffix == format or suffix not in _OTHER_FORMAT_SUFFIXES
