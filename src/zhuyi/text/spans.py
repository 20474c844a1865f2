"""Character spans, and text edits through which a span can be mapped back to the original."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Span(NamedTuple):
    """The characters of a text from `start` up to, but not including, `end`."""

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
    parts = []
    position = 0
    for edit in edits:
        parts += [text[position : edit.start], edit.text]
        position = edit.end
    parts.append(text[position:])
    return "".join(parts)


def span_before_edits(span: Span, edits: Sequence[Edit]) -> Span:
    """Map a span of an edited text back to the original.

    A replacement of equal length maps character by character. Any part of another maps to all that it replaced.
    """
    start = _character_before_edits(span.start, edits).start
    if span.end <= span.start:
        return Span(start, start)
    return Span(start, _character_before_edits(span.end - 1, edits).end)


def _character_before_edits(position: int, edits: Sequence[Edit]) -> Span:
    """Return the span of the original that one character of the edited text came from."""
    shift = 0
    for edit in edits:
        new_start = edit.start + shift
        if position < new_start:
            break
        length_change = len(edit.text) - (edit.end - edit.start)
        if length_change and position < new_start + len(edit.text):
            return Span(edit.start, edit.end)
        shift += length_change
    return Span(position - shift, position - shift + 1)


def apply_edits_within(text: str, span: Span, edits: Iterable[Edit]) -> str:
    """Return a span of a text, with edits that lie in it. They are in order, and have offsets in the whole text."""
    shifted = [Edit(edit.start - span.start, edit.end - span.start, edit.text) for edit in edits]
    return apply_edits(span.of(text), shifted)
