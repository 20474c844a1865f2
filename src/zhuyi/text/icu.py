"""The `plural` and `select` arguments of ICU MessageFormat, whose branches hold text to translate."""

from collections.abc import Iterator
from typing import NamedTuple

import regex

from zhuyi.text.spans import Span

_HEAD = regex.compile(r"\{\s*[\w.]+\s*,\s*(plural|selectordinal|select)\s*,\s*(?:offset:\s*\d+)?")
_SELECTOR = regex.compile(r"\s*=?[\w.-]+\s*(?=\{)")
_TAIL = regex.compile(r"\s*\}")


class Choice(NamedTuple):
    span: Span
    branches: list[Span]
    is_plural: bool
    """Then `#` in a branch stands for the number."""


def find_choices(text: str) -> Iterator[Choice]:
    """Find the outermost choices that are well formed."""
    if not _HEAD.search(text):
        return
    closing, end = _closing_braces(text), 0
    for head in _HEAD.finditer(text):
        if head.start() < end:
            continue
        branches, position = [], head.end()
        while (selector := _SELECTOR.match(text, position)) and selector.end() in closing:
            position = closing[selector.end()] + 1
            branches.append(Span(selector.end() + 1, position - 1))
        if branches and (tail := _TAIL.match(text, position)):
            end = tail.end()
            yield Choice(Span(head.start(), end), branches, head[1] != "select")


def _closing_braces(text: str) -> dict[int, int]:
    """Map the position of each opening brace to that of its partner. Braces in apostrophes are text."""
    closing, opened = {}, []
    for match in regex.finditer(r"'[{}]+'|[{}]", text):
        if match[0] == "{":
            opened.append(match.start())
        elif match[0] == "}" and opened:
            closing[opened.pop()] = match.start()
    return closing
