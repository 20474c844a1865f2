"""Refusing a document where plain text is expected, since its lines are markup and must not be read as examples."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from zhuyi.data.files import suffix
from zhuyi.documents.registry import format_of_suffix
from zhuyi.errors import InputError

_HEAD_LINES = 200  # Enough to get past a licence in comments.
_JSON_START = r'[\[{\s]*+(?<=[{\s])"[^"\n]*"\s*:'  # Opening brackets, and the first key of an object.


class _DocumentFormat(NamedTuple):
    """How to recognise one format, and what to tell the user about it."""

    name: str
    suffixes: str
    """Those that no format in `documents/` has, separated by spaces."""
    start: str | None = None
    """A pattern for the start of such a file, whatever its name."""
    advice: str = "Give its texts as a table, TMX or XLIFF, or as two files with a text on each line."


def _rename(suffix: str) -> str:
    return f"End its name in {suffix} to read its texts."


_DOCUMENT_FORMATS = (
    _DocumentFormat("XLIFF", "", r"(<[?!][^>]*>\s*)*<xliff\b", _rename(".xlf")),
    _DocumentFormat("TMX", "", r"(<[?!][^>]*>\s*)*<tmx\b", _rename(".tmx")),
    _DocumentFormat("HTML", "", r"(?i)<!doctype html|<html\b(?![^\n]*</html>)", _rename(".html")),
    _DocumentFormat("XML", ".resx .resw .dita .sgm .sgml .ttml .plist", r"<\?xml\s|<resources\b[^\n<]*\n"),
    _DocumentFormat("a gettext catalogue", "", r'((#[^\n]*|msgctxt "[^\n]*)?\n)*+msgid "', _rename(".po")),
    _DocumentFormat("subtitles", "", r"\d+\s*\n[\d:,.]+ --> \d", _rename(".srt")),
    _DocumentFormat("subtitles", "", r"WEBVTT\b", _rename(".vtt")),
    _DocumentFormat("subtitles", ".ass .ssa .sbv", r"\[Script Info\]"),
    _DocumentFormat("JSON", ".json5", _JSON_START, "To read its records, end its name in .jsonl."),
    _DocumentFormat("a file of keys and values", ".yaml .yml .toml .ini .properties .strings .ftl"),
    _DocumentFormat("rich text", ".rtf", r"\{\\rtf"),
    _DocumentFormat("a PDF", ".pdf", r"%PDF-"),
)


def refuse_document(path: Path, lines: Sequence[str]) -> None:
    """Raise an error if a file that should have a text on each line is a document with a syntax of its own."""
    if format_of_suffix(suffix(path)):
        raise InputError(
            f"{path} is a document, so its lines are not examples. Only the pairs for translation are read from "
            "documents. Give its texts as a table, or as a file with a text on each line."
        )
    head = "\n".join(lines[:_HEAD_LINES]).lstrip()
    for document_format in _DOCUMENT_FORMATS:
        has_suffix = suffix(path) in document_format.suffixes.split()
        if has_suffix or (document_format.start and re.match(document_format.start, head)):
            raise InputError(
                f"{path} is {document_format.name}, so its lines are not examples. {document_format.advice}"
            )
