"""Recognising documents, whose lines are syntax and must not be taken for examples."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from zhuyi.data.files import suffix
from zhuyi.errors import InputError

_HEAD_LINES = 200


class _Kind(NamedTuple):
    name: str
    suffixes: str
    start: str = "(?!)"
    """Matches the start of such a file, whatever its name."""
    advice: str = "Give its texts as a table, TMX or XLIFF, or as two files with a text on each line."


_KINDS = (
    _Kind("XLIFF", "", r"(<[?!][^>]*>\s*)*<xliff\b", "End its name in .xlf to read its units."),
    _Kind("TMX", "", r"(<[?!][^>]*>\s*)*<tmx\b", "End its name in .tmx to read its units."),
    _Kind("HTML", ".html .htm .xhtml", r"(?i)<!doctype html|<html\b(?![^\n]*</html>)"),
    _Kind("XML", ".xml .resx .resw .dita .sgm .sgml .ttml .plist", r"<\?xml\s|<resources\b[^\n<]*\n"),
    _Kind("a gettext catalogue", ".po .pot", r'((#[^\n]*|msgctxt "[^\n]*)?\n)*+msgid "'),
    _Kind("subtitles", ".srt .vtt .ass .ssa .sbv", r"WEBVTT\b|\[Script Info\]|\d+\s*\n[\d:,.]+ --> \d"),
    _Kind("JSON", ".arb .json5", r'[\[{\s]*+(?<=[{\s])"[^"\n]*"\s*:', "To read its records, end its name in .jsonl."),
    _Kind("a file of keys and values", ".yaml .yml .toml .ini .properties .strings .ftl"),
    _Kind("rich text", ".rtf", r"\{\\rtf"),
    _Kind("a PDF", ".pdf", r"%PDF-"),
)


def refuse_document(path: Path, lines: Sequence[str]) -> None:
    """Raise an error if a file that should have a text on each line is a document with a syntax of its own."""
    head = "\n".join(lines[:_HEAD_LINES]).lstrip()
    for kind in _KINDS:
        if suffix(path) in kind.suffixes.split() or re.match(kind.start, head):
            raise InputError(f"{path} is {kind.name}, so its lines are not examples. {kind.advice}")
