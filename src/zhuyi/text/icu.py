"""The `plural` and `select` arguments of ICU MessageFormat, whose branches hold text to translate."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

from zhuyi.text.spans import Span

MAX_DEPTH = 10
"""Choices that are nested deeper than this are left as they are."""

_HEAD = regex.compile(r"\{\s*[\w.]+\s*,\s*(plural|selectordinal|select)\s*,\s*(?:offset:\s*\d+)?")
_SELECTOR = regex.compile(r"\s*=?[\w.-]+\s*(?=\{)")
_TAIL = regex.compile(r"\s*\}")


class Choice(NamedTuple):
    """An argument such as `{n, plural, one {# file} other {# files}}`, with the spans of its branches' texts."""

    span: Span
    branches: list[Span]
    is_plural: bool
    """Whether `#` in a branch stands for the number."""


def find_choices(text: str) -> Iterator[Choice]:
    """Find the outermost choices that are well formed."""
    if not _HEAD.search(text):
        return
    closing_braces = _closing_braces(text)
    end = 0
    for head in _HEAD.finditer(text):
        if head.start() < end:  # It is nested in the last choice.
            continue
        branches = []
        position = head.end()
        while (selector := _SELECTOR.match(text, position)) and selector.end() in closing_braces:
            opening_brace = selector.end()
            closing_brace = closing_braces[opening_brace]
            branches.append(Span(opening_brace + 1, closing_brace))
            position = closing_brace + 1
        if branches and (tail := _TAIL.match(text, position)):
            end = tail.end()
            yield Choice(Span(head.start(), end), branches, is_plural=head[1] != "select")


def _closing_braces(text: str) -> dict[int, int]:
    """Map the position of each opening brace to that of its partner. Braces in apostrophes are text."""
    closing = {}
    opened = []
    for match in regex.finditer(r"'[{}]+'|[{}]", text):
        if match[0] == "{":
            opened.append(match.start())
        elif match[0] == "}" and opened:
            closing[opened.pop()] = match.start()
    return closing
