"""Ranges of a text's characters, and replacements that keep track of where each character came from."""

from collections.abc import Sequence
from typing import NamedTuple


class Span(NamedTuple):
    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]

    def shifted(self, offset: int) -> "Span":
        return Span(self.start + offset, self.end + offset)


class Edit(NamedTuple):
    """Replace the characters from `start` to `end` with `text`."""

    start: int
    end: int
    text: str


def apply_edits(text: str, edits: Sequence[Edit]) -> str:
    """Apply edits that are in order and do not overlap."""
    if not edits:
        return text
    parts, position = [], 0
    for edit in edits:
        parts += [text[position : edit.start], edit.text]
        position = edit.end
    return "".join([*parts, text[position:]])


def span_before_edits(span: Span, edits: Sequence[Edit]) -> Span:
    """Map a span of an edited text back to the original.

    A replacement of equal length maps character by character. Any part of another maps to all that it replaced.
    """

    def origin(position: int) -> Span:
        growth = 0
        for edit in edits:
            start = edit.start + growth
            if position < start:
                break
            if position < start + len(edit.text) and len(edit.text) != edit.end - edit.start:
                return Span(edit.start, edit.end)
            growth += len(edit.text) - (edit.end - edit.start)
        return Span(position - growth, position - growth + 1)

    start = origin(span.start).start
    return Span(start, origin(span.end - 1).end if span.end > span.start else start)
