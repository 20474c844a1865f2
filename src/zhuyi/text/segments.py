"""Cutting a text into the segments that a model translates. `assembly` puts their translations together."""

import bisect
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from zhuyi.cancellation import check_cancelled
from zhuyi.languages import Languages, is_spaced
from zhuyi.text.accelerators import find_accelerator
from zhuyi.text.kinds import Role
from zhuyi.text.layout import Layout
from zhuyi.text.lexicon import Lexicon
from zhuyi.text.locales import MYRIADS, cardinal_finder
from zhuyi.text.numbers import changes_scale
from zhuyi.text.numerals import Numeral
from zhuyi.text.protected import Protected, find_protected, with_more
from zhuyi.text.sentences import best_cut, sentence_gaps
from zhuyi.text.skeleton import skeleton_of
from zhuyi.text.spans import Edit, Span, apply_edits

Translation = Sequence[str | Span]
"""A segment's translation: new text, and between it the spans of the message that are copied."""
_DEEPEST_CHOICE = 10
_LARGEST_COMMON_NUMBER = 12  # Words for smaller ones often have other meanings too.
_UNREADABLE = ("word", "symbol")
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


def protected_spans(text: str, languages: Languages, lexicon: Lexicon, in_plural: bool = False) -> list[Protected]:
    """Find what is protected in any translation, and what is for this model and this pair of languages."""
    found = find_protected(text, languages[0], in_plural)
    for index, item in enumerate(found):
        if item.numeral and changes_scale(item.numeral, languages):
            found[index] = dataclasses.replace(item, span=Span(item.span.start, item.numeral.span.end))
    unreadable = list(lexicon.unreadable(text, languages[0]))
    return with_more(found, unreadable) if unreadable else found


def _rare_number_words(text: str, language: str | None, lexicon: Lexicon) -> list[Protected]:
    """Find the number words that the model does not know. Their digits take their place."""
    if not is_spaced(language) or language in MYRIADS:
        return []
    return [
        Protected(span, "number", Role.NUMBER, numeral=Numeral(span, span, Decimal(value)))
        for span, value in cardinal_finder(language).find(text)
        if value > _LARGEST_COMMON_NUMBER
        and not any(lexicon.is_known(it) for it in (span.of(text), span.of(text).lower()))
    ]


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
        self.source, self.languages, self._fits = source, languages, fits
        self.accelerator = find_accelerator(source, lexicon)
        self.edits = [self.accelerator.removal] if self.accelerator else []
        self.text = apply_edits(source, self.edits)
        """The source without its access key. The offsets of segments count in this."""
        self._protected = protected_spans(self.text, languages, lexicon, in_plural)
        # Layout and sentences do not depend on what the model can read.
        syntax = [item for item in self._protected if item.kind not in _UNREADABLE]
        if number_words := _rare_number_words(self.text, languages[0], lexicon):
            self._protected = with_more(self._protected, number_words)
        self._starts = [item.span.start for item in self._protected]
        self._reserved = frozenset("".join(_SYNTAX.get(item.kind, "") for item in self._protected) + "{}" * (depth > 0))
        self._skeleton = skeleton_of(self.text, syntax)
        self._layout = Layout(self._skeleton, self._protected, languages[0])
        self.gaps: list[Span] = []
        """The spaces between its sentences, and between the pieces of one. They may be empty."""
        self.own_segments = [segment for line in self._layout.lines() for segment in self._segments_of(line, split)]

        self.branches: dict[Span, Message] = {}
        """The branches of its ICU choices. Their segments follow its own."""
        for item in self._protected:
            if item.choice and depth < _DEEPEST_CHOICE:
                for branch in item.choice.branches:
                    plural = in_plural or item.choice.is_plural
                    arguments = (branch.of(self.text), languages, lexicon, split, fits)
                    self.branches[branch] = Message(*arguments, in_plural=plural, depth=depth + 1)
        self.segments: list[Segment] = [*self.own_segments, *(it for m in self.branches.values() for it in m.segments)]

    @property
    def words(self) -> str:
        """What there is to translate, and the words that are copied only because the model cannot read them."""
        spans = [item.span for item in self._protected if item.kind not in _UNREADABLE]
        branches = [branch.words for branch in self.branches.values()]
        return " ".join([apply_edits(self.text, [Edit(*span, " ") for span in spans]), *branches])

    def _segments_of(self, line: Span, split: bool) -> Iterator[Segment]:
        start = line.start
        for end, gap in sentence_gaps(self._skeleton, line, self.languages[0]) if split else ():
            yield from self._fitting(Span(start, end))
            self.gaps.append(gap)
            start = gap.end
        yield from self._fitting(Span(start, line.end))

    def _fitting(self, span: Span, is_piece: bool = False) -> Iterator[Segment]:
        check_cancelled()
        span = self._layout.trimmed(span)
        segment = Segment(self.text, span, self.protected_within(span), self._reserved, is_piece)
        if not any(map(str.isalpha, segment.free_text)):
            return
        if crossing := _crossing_ends(segment.protected):
            # Words could not move past such an end without leaving their pair, or entering it.
            starts, ends = [span.start, *(it.end for it in crossing)], [*(it.start for it in crossing), span.end]
            for start, end in zip(starts, ends, strict=True):
                yield from self._fitting(Span(start, end), is_piece)
            return
        if span.end - span.start < 2 or self._fits(segment):
            yield segment
            return
        cut = span.start + best_cut(span.of(self._skeleton))
        for item in segment.protected:
            if item.span.start < cut < item.span.end:
                cut = item.span.start if item.span.start > span.start else item.span.end
        yield from self._fitting(Span(span.start, cut), is_piece=True)
        self.gaps.append(Span(cut - (self._skeleton[cut - 1] == " "), cut))
        yield from self._fitting(Span(cut, span.end), is_piece=True)

    def protected_within(self, span: Span) -> list[Protected]:
        return self._protected[
            bisect.bisect_left(self._starts, span.start) : bisect.bisect_left(self._starts, span.end)
        ]


def _crossing_ends(protected: Sequence[Protected]) -> list[Span]:
    """The ends of pairs whose other end is not among these."""
    ends = [item for item in protected if item.pair is not None]
    counts = Counter(item.pair for item in ends)
    return [item.span for item in ends if counts[item.pair] == 1]
