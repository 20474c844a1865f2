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
from zhuyi.text.protected import ProtectedSpan
from zhuyi.text.segments import Message, Segment, Translation
from zhuyi.text.spans import Edit, Span, apply_edits, span_before_edits


class Assembled(NamedTuple):
    """The translation of a whole message, and how its parts correspond to the source's."""

    text: str
    segments: list[tuple[Span, Span]]
    """Where each segment is in the source and in the translation. Those within an ICU choice are left out."""
    copies: list[tuple[Span, Span]]
    """Where each protected span is in the source and in the translation."""


@dataclass
class _Part:
    """A piece of the translation's text, with the segment and the protected span that it belongs to, if any."""

    text: str
    segment: Segment | None = None
    protected: ProtectedSpan | None = None


def assemble(message: Message, translations: Sequence[Translation]) -> Assembled:
    """Build a message's translation from one for each of `message.segments`."""
    if message.accelerator and not message.segments:
        return Assembled(message.source, [], [])
    remaining = iter(translations)
    own_translations = list(itertools.islice(remaining, len(message.own_segments)))
    branch_texts = {}
    for span, branch in message.branches.items():
        branch_translations = list(itertools.islice(remaining, len(branch.segments)))
        branch_texts[span] = assemble(branch, branch_translations).text

    builder = _PartBuilder(message, branch_texts)
    position = 0
    for segment, translation in interruptible(zip(message.own_segments, own_translations, strict=True)):
        builder.copy_layout(Span(position, segment.span.start))
        builder.add_translation(segment, translation)
        position = segment.span.end
    builder.copy_layout(Span(position, len(message.text)))
    _number_printf_arguments(builder.parts)
    return _join(message, builder.parts)


def split_by_segment(message: Message, output: Assembled) -> list[tuple[str, str]]:
    """Cut a source and its translation into a pair for each of the message's own segments, with the layout after it."""
    target_spans = dict(output.segments)
    starts = []
    target_end = 0
    for segment in message.own_segments:
        source_span = span_before_edits(segment.span, message.edits)
        # An empty translation has no span.
        target_start, target_end = target_spans.get(source_span, Span(target_end, target_end))
        starts.append((source_span.start, target_start))
    cuts = [(0, 0), *starts[1:], (len(message.source), len(output.text))]
    pairs = []
    for (source_start, target_start), (source_end, target_end) in itertools.pairwise(cuts):
        pairs.append((message.source[source_start:source_end], output.text[target_start:target_end]))
    return pairs


class _PartBuilder:
    """Collects the parts of a translation in order. `branch_texts` has the translations of ICU branches."""

    def __init__(self, message: Message, branch_texts: dict[Span, str]) -> None:
        self._message = message
        self._text = message.text
        self._branch_texts = branch_texts
        self.parts: list[_Part] = []

    def add_translation(self, segment: Segment, translation: Translation) -> None:
        for piece in translation:
            if isinstance(piece, str):
                self.parts.append(_Part(piece, segment))
            else:
                self._copy(piece, segment)

    def copy_layout(self, span: Span) -> None:
        """Copy what lies between two segments. Only the space between sentences follows the target language."""
        gaps = self._message.gaps
        first = bisect.bisect_left(gaps, span.start, key=lambda gap: gap.start)
        stop = bisect.bisect_right(gaps, span.end, key=lambda gap: gap.start)
        position = span.start
        for gap in gaps[first:stop]:
            if position <= gap.start and gap.end <= span.end:
                self._copy(Span(position, gap.start))
                self.parts.append(_Part(self._space_for(gap)))
                position = gap.end
        self._copy(Span(position, span.end))

    def _space_for(self, gap: Span) -> str:
        """Return the space that the target language puts where the source has this gap between sentences."""
        space = gap.of(self._text)
        source_language, target_language = self._message.languages
        if not is_spaced(target_language):
            return "" if UNSPACED_CHARACTER.match(self._last_translated_character()) else space
        if not space and (not is_spaced(source_language) or UNSPACED_CHARACTER.match(self._text[gap.start - 1])):
            return " "
        return space

    def _last_translated_character(self) -> str:
        for part in reversed(self.parts):
            if part.text and part.segment:
                return part.text[-1]
        return ""

    def _copy(self, span: Span, segment: Segment | None = None) -> None:
        position = span.start
        for item in self._message.protected_within(span):
            self.parts.append(_Part(self._text[position : item.span.start], segment))
            self.parts.append(_Part(self._render(item), segment, item))
            position = item.span.end
        self.parts.append(_Part(self._text[position : span.end], segment))

    def _render(self, item: ProtectedSpan) -> str:
        """Return a protected span's text for the translation. Only numbers and ICU choices change."""
        text = self._text
        languages = self._message.languages
        if numeral := item.numeral:
            sign = text[item.span.start : numeral.span.start]
            after_digits = "" if changes_scale(numeral, languages) else text[numeral.digits.end : item.span.end]
            return sign + localize(text, numeral, languages) + after_digits
        if item.choice:
            branches = [span for span in item.choice.branches if span in self._branch_texts]
            edits = [Edit(*span.shifted(-item.span.start), self._branch_texts[span]) for span in branches]
            return apply_edits(item.span.of(text), edits)
        return item.span.of(text)


def _number_printf_arguments(parts: Sequence[_Part]) -> None:
    """Give printf arguments explicit positions, in place, if the translation has them in another order."""
    arguments = {
        part.protected.span: part
        for part in parts
        if part.protected and part.protected.kind == "printf" and printf.takes_next_argument(part.text)
    }
    if list(arguments) == sorted(arguments):
        return
    in_source_order = [arguments[span] for span in sorted(arguments)]
    numbered = printf.numbered([part.text for part in in_source_order])
    for part, text in zip(in_source_order, numbered, strict=True):
        part.text = text


def _join(message: Message, parts: Sequence[_Part]) -> Assembled:
    """Join the parts, put the access key back, and note where each segment and protected span ended up."""
    text = "".join(part.text for part in parts)
    bounds = itertools.accumulate((len(part.text) for part in parts), initial=0)
    spans = [Span(start, end) for start, end in itertools.pairwise(bounds)]
    if message.accelerator:
        translated = [span for part, span in zip(parts, spans, strict=True) if part.segment and not part.protected]
        insertion = place_accelerator(message.accelerator, text, translated)
        text = apply_edits(text, [insertion])
        spans = [_span_after_insertion(span, insertion) for span in spans]

    target_spans: dict[Span, Span] = {}
    copies = []
    for part, span in zip(parts, spans, strict=True):
        if part.segment:
            start = target_spans.get(part.segment.span, span).start
            target_spans[part.segment.span] = Span(start, span.end)
        if part.protected:
            copies.append((span_before_edits(part.protected.span, message.edits), span))
    segments = [(span_before_edits(source, message.edits), target) for source, target in target_spans.items()]
    return Assembled(text, segments, copies)


def _span_after_insertion(span: Span, insertion: Edit) -> Span:
    if span.start >= insertion.start:
        return span.shifted(len(insertion.text))
    if span.end > insertion.start:
        return Span(span.start, span.end + len(insertion.text))
    return span
