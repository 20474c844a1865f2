"""Cutting a text into the segments that a model translates, and putting their translations back into its layout."""

import bisect
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from zhuyi.config.languages import UNSPACED_CHARACTER, Languages, is_spaced
from zhuyi.text import printf
from zhuyi.text.accelerators import find_accelerator, place_accelerator
from zhuyi.text.kinds import Role
from zhuyi.text.layout import Layout
from zhuyi.text.lexicon import Lexicon
from zhuyi.text.numbers import changes_scale, localize
from zhuyi.text.protected import Protected, find_protected, with_more
from zhuyi.text.sentences import best_cut, sentence_gaps
from zhuyi.text.skeleton import skeleton_of
from zhuyi.text.spans import Edit, Span, apply_edits, span_before_edits

Translation = Sequence[str | Span]
"""Of a segment: new text, and between it the spans of the message that are copied."""
_DEEPEST_CHOICE = 10
_SYNTAX = {"printf": "%", "percent": "%", "placeholder": "{}", "icu": "{}", "tag": "<>&", "entity": "<>&", "code": "`"}
_SYNTAX |= {"emphasis": "*_", "link": "[]", "variable": "$", "lisp": "~"}


@dataclass(frozen=True, eq=False)
class Segment:
    """A sentence, or a piece of one, with no layout around it. Its offsets count in the text of its whole message."""

    message: str
    span: Span
    protected: Sequence[Protected]
    reserved: frozenset[str] = frozenset()
    """Characters that are syntax in its message, such as % in a format string."""
    is_piece: bool = False
    """Whether it was cut from a sentence that is too long."""

    @property
    def text(self) -> str:
        return self.span.of(self.message)

    @functools.cached_property
    def free_text(self) -> str:
        """Its text, with a space for each protected span."""
        edits = [Edit(*item.span.shifted(-self.span.start), " ") for item in self.protected]
        return apply_edits(self.text, edits)

    def protecting(self, words: Sequence[Span]) -> "Segment":
        """The same segment, in which these words are to be copied too."""
        more = [Protected(span, "word", Role.WORD) for span in words]
        return dataclasses.replace(self, protected=with_more(list(self.protected), more)) if more else self


class Assembled(NamedTuple):
    text: str
    segments: list[tuple[Span, Span]]
    """Where each segment is in the source and in the text; not those within an ICU choice."""
    copies: list[tuple[Span, Span]]
    """The same of each protected span."""


def protected_spans(text: str, languages: Languages, lexicon: Lexicon, in_plural: bool = False) -> list[Protected]:
    """Find what is protected in any translation, and what is for this model and this pair of languages."""
    found = find_protected(text, languages[0], in_plural)
    for index, item in enumerate(found):
        if item.numeral and changes_scale(item.numeral, languages):
            found[index] = dataclasses.replace(item, span=Span(item.span.start, item.numeral.span.end))
    unreadable = list(lexicon.unreadable(text))
    return with_more(found, unreadable) if unreadable else found


class Message:
    """One input: a line, a paragraph, or the text of a request. `segments` are its parts to translate."""

    def __init__(
        self,
        source: str,
        languages: Languages,
        lexicon: Lexicon,
        split: bool = True,
        fits: Callable[[Segment], bool] = lambda segment: True,
        *,
        in_plural: bool = False,
        depth: int = 0,
    ) -> None:
        """With `split`, each sentence is a segment. One that the model cannot take, as `fits` tells, is cut up."""
        self.source, self._languages, self._fits = source, languages, fits
        self._accelerator = find_accelerator(source, lexicon)
        self.edits = [self._accelerator.removal] if self._accelerator else []
        self.text = apply_edits(source, self.edits)
        """The source without its access key. The offsets of segments count in this."""
        self._protected = protected_spans(self.text, languages, lexicon, in_plural)
        self._starts = [item.span.start for item in self._protected]
        self._reserved = frozenset("".join(_SYNTAX.get(item.kind, "") for item in self._protected) + "{}" * (depth > 0))
        self._skeleton = skeleton_of(self.text, self._protected)
        self._layout = Layout(self._skeleton, self._protected, languages[0])
        self._gaps: list[Span] = []
        self._own = [segment for line in self._layout.lines() for segment in self._segments_of(line, split)]

        self._branches: dict[Span, Message] = {}
        for item in self._protected:
            if item.choice and depth < _DEEPEST_CHOICE:
                for branch in item.choice.branches:
                    plural = in_plural or item.choice.is_plural
                    arguments = (branch.of(self.text), languages, lexicon, split, fits)
                    self._branches[branch] = Message(*arguments, in_plural=plural, depth=depth + 1)
        self.segments: list[Segment] = [*self._own, *(it for m in self._branches.values() for it in m.segments)]

    @property
    def words(self) -> str:
        """What there is to translate, and the words that are copied only because the model cannot read them."""
        spans = [item.span for item in self._protected if item.kind not in ("word", "symbol")]
        branches = [branch.words for branch in self._branches.values()]
        return " ".join([apply_edits(self.text, [Edit(*span, " ") for span in spans]), *branches])

    def _segments_of(self, line: Span, split: bool) -> Iterator[Segment]:
        start = line.start
        for end, gap in sentence_gaps(self._skeleton, line, self._languages[0]) if split else ():
            yield from self._fitting(Span(start, end))
            self._gaps.append(gap)
            start = gap.end
        yield from self._fitting(Span(start, line.end))

    def _fitting(self, span: Span, is_piece: bool = False) -> Iterator[Segment]:
        span = self._layout.trimmed(span)
        segment = Segment(self.text, span, self._within(span), self._reserved, is_piece)
        if not any(map(str.isalpha, segment.free_text)):
            return
        if span.end - span.start < 2 or self._fits(segment):
            yield segment
            return
        cut = span.start + best_cut(span.of(self._skeleton))
        for item in segment.protected:
            if item.span.start < cut < item.span.end:
                cut = item.span.start if item.span.start > span.start else item.span.end
        yield from self._fitting(Span(span.start, cut), is_piece=True)
        self._gaps.append(Span(cut - (self._skeleton[cut - 1] == " "), cut))
        yield from self._fitting(Span(cut, span.end), is_piece=True)

    def _within(self, span: Span) -> list[Protected]:
        return self._protected[
            bisect.bisect_left(self._starts, span.start) : bisect.bisect_left(self._starts, span.end)
        ]

    def assemble(self, translations: Sequence[Translation]) -> Assembled:
        """Build the whole translation from that of each of the `segments`."""
        if not self.segments:
            return Assembled(self.source, [], [])
        branches, used = {}, len(self._own)
        for span, branch in self._branches.items():
            branches[span] = branch.assemble(translations[used : used + len(branch.segments)]).text
            used += len(branch.segments)

        parts: list[_Part] = []
        position = 0
        for segment, translation in zip(self._own, translations, strict=False):
            self._copy_layout(Span(position, segment.span.start), parts, branches)
            for piece in translation:
                if isinstance(piece, str):
                    parts.append(_Part(piece, segment=segment))
                else:
                    parts += self._copied(piece, branches, segment)
            position = segment.span.end
        self._copy_layout(Span(position, len(self.text)), parts, branches)
        self._number_arguments(parts)
        return self._joined(parts)

    def _copy_layout(self, span: Span, parts: list["_Part"], branches: dict[Span, str]) -> None:
        """Copy what lies between two segments. Only the space between sentences follows the target language."""
        start = span.start
        first, last = (bisect.bisect_left(self._gaps, Span(place, 0)) for place in (span.start, span.end + 1))
        for gap in self._gaps[first:last]:
            if start <= gap.start and gap.end <= span.end:
                parts += self._copied(Span(start, gap.start), branches)
                parts.append(_Part(self._space_for(gap, parts)))
                start = gap.end
        parts += self._copied(Span(start, span.end), branches)

    def _space_for(self, gap: Span, before: Sequence["_Part"]) -> str:
        space, (source, target) = gap.of(self.text), self._languages
        if is_spaced(target):
            return space or ("" if is_spaced(source) and self.text[gap.start - 1].isascii() else " ")
        last = next((part.text[-1] for part in reversed(before) if part.text and part.segment), "")
        return "" if UNSPACED_CHARACTER.match(last) else space

    def _copied(self, span: Span, branches: dict[Span, str], segment: Segment | None = None) -> list["_Part"]:
        parts, position = [], span.start
        for item in self._within(span):
            parts.append(_Part(self.text[position : item.span.start], segment))
            parts.append(_Part(self._rendered(item, branches), segment, protected=item))
            position = item.span.end
        return [*parts, _Part(self.text[position : span.end], segment)]

    def _rendered(self, item: Protected, branches: dict[Span, str]) -> str:
        written = item.span.of(self.text)
        if item.numeral:
            numeral = item.numeral
            sign = self.text[item.span.start : numeral.span.start]
            if changes_scale(numeral, self._languages):
                return sign + localize(self.text, numeral, self._languages)
            return sign + localize(self.text, numeral, self._languages) + self.text[numeral.digits.end : item.span.end]
        if item.choice:
            spans = [span for span in item.choice.branches if span in branches]
            return apply_edits(written, [Edit(*span.shifted(-item.span.start), branches[span]) for span in spans])
        return written

    def _number_arguments(self, parts: Sequence["_Part"]) -> None:
        """Give printf's arguments their positions if the translation has them in another order."""
        arguments = [
            (part.protected.span, part)
            for part in parts
            if part.protected and part.protected.kind == "printf" and printf.takes_next_argument(part.text)
        ]
        in_source = sorted(arguments, key=lambda argument: argument[0])
        if [span for span, _ in in_source] != [span for span, _ in arguments]:
            for (_, part), text in zip(in_source, printf.numbered([it.text for _, it in in_source]), strict=True):
                part.text = text

    def _joined(self, parts: Sequence["_Part"]) -> Assembled:
        text, spans, position = "".join(part.text for part in parts), [], 0
        for part in parts:
            spans.append(Span(position, position + len(part.text)))
            position += len(part.text)
        if self._accelerator:
            translated = [span for part, span in zip(parts, spans, strict=True) if part.segment and not part.protected]
            edit = place_accelerator(self._accelerator, text, translated)
            text = apply_edits(text, [edit])
            spans = [_span_after(span, edit) for span in spans]

        segments: dict[Span, Span] = {}
        copies = []
        for part, span in zip(parts, spans, strict=True):
            if part.segment:
                segments[part.segment.span] = Span(segments.get(part.segment.span, span).start, span.end)
            if part.protected:
                copies.append((span_before_edits(part.protected.span, self.edits), span))
        return Assembled(text, [(span_before_edits(key, self.edits), it) for key, it in segments.items()], copies)


@dataclass
class _Part:
    """A stretch of a translation."""

    text: str
    segment: Segment | None = None
    protected: Protected | None = None


def _span_after(span: Span, insertion: Edit) -> Span:
    if span.start >= insertion.start:
        return span.shifted(len(insertion.text))
    return Span(span.start, span.end + len(insertion.text)) if span.end > insertion.start else span
