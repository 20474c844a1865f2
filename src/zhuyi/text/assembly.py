"""Putting the translations of a message's segments back into its layout."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from zhuyi.cancellation import interruptible
from zhuyi.languages import UNSPACED_CHARACTER, is_spaced
from zhuyi.text import printf
from zhuyi.text.accelerators import place_accelerator
from zhuyi.text.numbers import changes_scale, localize
from zhuyi.text.protected import Protected
from zhuyi.text.segments import Message, Segment, Translation
from zhuyi.text.spans import Edit, Span, apply_edits, span_before_edits


class Assembled(NamedTuple):
    text: str
    segments: list[tuple[Span, Span]]
    """Where each segment is in the source and in the text; not those within an ICU choice."""
    copies: list[tuple[Span, Span]]
    """Where each protected span is in the source and in the text."""


@dataclass
class _Part:
    """A stretch of a translation."""

    text: str
    segment: Segment | None = None
    protected: Protected | None = None


def assemble(message: Message, translations: Sequence[Translation]) -> Assembled:
    """Build the whole translation from that of each of the message's segments."""
    if message.accelerator and not message.segments:
        return Assembled(message.source, [], [])
    branches, used = {}, len(message.own_segments)
    for span, branch in message.branches.items():
        branches[span] = assemble(branch, translations[used : used + len(branch.segments)]).text
        used += len(branch.segments)

    builder, position = _Builder(message, branches), 0
    for segment, translation in interruptible(zip(message.own_segments, translations, strict=False)):
        builder.copy_layout(Span(position, segment.span.start))
        for piece in translation:
            if isinstance(piece, str):
                builder.parts.append(_Part(piece, segment))
            else:
                builder.copy(piece, segment)
        position = segment.span.end
    builder.copy_layout(Span(position, len(message.text)))
    _number_arguments(builder.parts)
    return _joined(message, builder.parts)


def split_by_segment(message: Message, output: Assembled) -> list[tuple[str, str]]:
    """Cut a source and its translation into a pair for each of the message's own segments, with the layout after it."""
    translated, starts, end = dict(output.segments), [], 0
    for segment in message.own_segments:
        source = span_before_edits(segment.span, message.edits)
        start, end = translated.get(source, (end, end))  # An empty translation has no span.
        starts.append((source.start, start))
    bounds = [(0, 0), *starts[1:], (len(message.source), len(output.text))]
    return [(message.source[a:c], output.text[b:d]) for (a, b), (c, d) in itertools.pairwise(bounds)]


class _Builder:
    def __init__(self, message: Message, branches: dict[Span, str]) -> None:
        """`branches` has the translations of the branches of ICU choices."""
        self._message, self._text, self._branches = message, message.text, branches
        self.parts: list[_Part] = []

    def copy_layout(self, span: Span) -> None:
        """Copy what lies between two segments. Only the space between sentences follows the target language."""
        gaps, start = self._message.gaps, span.start
        first, last = (bisect.bisect_left(gaps, Span(place, 0)) for place in (span.start, span.end + 1))
        for gap in gaps[first:last]:
            if start <= gap.start and gap.end <= span.end:
                self.copy(Span(start, gap.start))
                self.parts.append(_Part(self._space_for(gap)))
                start = gap.end
        self.copy(Span(start, span.end))

    def _space_for(self, gap: Span) -> str:
        space, (source, target) = gap.of(self._text), self._message.languages
        if not is_spaced(target):
            last = next((part.text[-1] for part in reversed(self.parts) if part.text and part.segment), "")
            return "" if UNSPACED_CHARACTER.match(last) else space
        follows_unspaced = not is_spaced(source) or UNSPACED_CHARACTER.match(self._text[gap.start - 1])
        return space or (" " if follows_unspaced else "")

    def copy(self, span: Span, segment: Segment | None = None) -> None:
        position = span.start
        for item in self._message.protected_within(span):
            self.parts.append(_Part(self._text[position : item.span.start], segment))
            self.parts.append(_Part(self._rendered(item), segment, item))
            position = item.span.end
        self.parts.append(_Part(self._text[position : span.end], segment))

    def _rendered(self, item: Protected) -> str:
        """A span as the translation has it: unchanged, but for a number's separators and a choice's branches."""
        text, languages, numeral = self._text, self._message.languages, item.numeral
        if numeral:
            sign = text[item.span.start : numeral.span.start]
            rest = "" if changes_scale(numeral, languages) else text[numeral.digits.end : item.span.end]
            return sign + localize(text, numeral, languages) + rest
        branches = [span for span in item.choice.branches if span in self._branches] if item.choice else []
        edits = [Edit(*span.shifted(-item.span.start), self._branches[span]) for span in branches]
        return apply_edits(item.span.of(text), edits)


def _number_arguments(parts: Sequence[_Part]) -> None:
    """Give printf's arguments their positions if the translation has them in another order."""
    arguments = {
        part.protected.span: part
        for part in parts
        if part.protected and part.protected.kind == "printf" and printf.takes_next_argument(part.text)
    }
    if list(arguments) != sorted(arguments):
        in_source = [arguments[span] for span in sorted(arguments)]
        for part, text in zip(in_source, printf.numbered([part.text for part in in_source]), strict=True):
            part.text = text


def _joined(message: Message, parts: Sequence[_Part]) -> Assembled:
    text, spans, position = "".join(part.text for part in parts), [], 0
    for part in parts:
        spans.append(Span(position, position + len(part.text)))
        position += len(part.text)
    if message.accelerator:
        translated = [span for part, span in zip(parts, spans, strict=True) if part.segment and not part.protected]
        edit = place_accelerator(message.accelerator, text, translated)
        text = apply_edits(text, [edit])
        spans = [_span_after(span, edit) for span in spans]

    segments: dict[Span, Span] = {}
    copies = []
    for part, span in zip(parts, spans, strict=True):
        if part.segment:
            segments[part.segment.span] = Span(segments.get(part.segment.span, span).start, span.end)
        if part.protected:
            copies.append((span_before_edits(part.protected.span, message.edits), span))
    return Assembled(text, [(span_before_edits(key, message.edits), it) for key, it in segments.items()], copies)


def _span_after(span: Span, insertion: Edit) -> Span:
    if span.start >= insertion.start:
        return span.shifted(len(insertion.text))
    return Span(span.start, span.end + len(insertion.text)) if span.end > insertion.start else span
