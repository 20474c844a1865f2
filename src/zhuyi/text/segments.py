"""Splitting a text into the segments that a model translates. `assembly` joins their translations."""

import bisect
import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from zhuyi.cancellation import check_cancelled
from zhuyi.languages import Languages, is_spaced
from zhuyi.text import icu, printf
from zhuyi.text.accelerators import find_accelerator
from zhuyi.text.glossary import Glossary, Term
from zhuyi.text.kinds import Role
from zhuyi.text.layout import Layout
from zhuyi.text.lexicon import Lexicon
from zhuyi.text.locales import MYRIADS, cardinal_finder
from zhuyi.text.numbers import changes_scale
from zhuyi.text.numerals import Numeral
from zhuyi.text.protected import ProtectedSpan, find_protected, merge_protected
from zhuyi.text.sentences import best_cut, sentence_gaps
from zhuyi.text.skeleton import skeleton_of
from zhuyi.text.spans import Edit, Span, apply_edits

Translation = Sequence[str | Span]
"""A segment's translation: new text, and spans of the message that are copied."""

TERM_KIND = "term"
"""The kind of a protected span that stands for a term of the glossary."""

_MAX_UNPROTECTED_NUMBER_WORD = 12  # The words for small numbers often have other meanings too.
_UNREADABLE_KINDS = ("word", "symbol")  # The kinds that `Lexicon.unreadable` gives.
# The characters that have a meaning to the program if a message holds a span of this kind.
_SYNTAX_CHARACTERS = {
    "printf": "%",
    "percent": "%",
    "placeholder": "{}",
    "icu": "{}",
    "tag": "<>&",
    "entity": "<>&",
    "code": "`",
    "emphasis": "*_",
    "link": "[]",
    "variable": "$",
    "lisp": "~",
}


@dataclass(frozen=True, eq=False)
class Segment:
    """A sentence, or a piece of one, with no layout around it. All of its spans are offsets in `message`."""

    message: str
    span: Span
    protected: Sequence[ProtectedSpan]
    reserved: frozenset[str] = frozenset()
    """Characters that are syntax in its message, such as % in a format string."""
    is_piece: bool = False
    """Whether it was cut from a sentence that is too long."""
    terms: Sequence[Term] = ()
    """The glossary's terms in it."""

    @property
    def text(self) -> str:
        return self.span.of(self.message)

    @functools.cached_property
    def free_text(self) -> str:
        """The text, with a space in place of each protected span."""
        edits = [Edit(*item.span.shifted(-self.span.start), " ") for item in self.protected]
        return apply_edits(self.text, edits)

    def protecting(self, words: Sequence[Span]) -> "Segment":
        """Return this segment with these words protected too."""
        if not words:
            return self
        extra = [ProtectedSpan(span, "word", Role.WORD) for span in words]
        return dataclasses.replace(self, protected=merge_protected(list(self.protected), extra))

    @property
    def unprotected_terms(self) -> list[Term]:
        """The terms that the model reads as words, and not as placeholders."""
        protected = {item.span for item in self.protected if item.kind == TERM_KIND}
        return [term for term in self.terms if term.span not in protected]

    @property
    def is_lone_term(self) -> bool:
        """Whether it is one protected term, and at most punctuation besides."""
        kinds = [item.kind for item in self.protected]
        return kinds == [TERM_KIND] and not any(map(str.isalpha, self.free_text))

    def protecting_terms(self, terms: Sequence[Term]) -> "Segment":
        """Return this segment with these terms protected, each in the place of any protected spans within it.

        A term is left out if its target would break the message's syntax, as "%" does in a format string.
        """
        safe = [term for term in terms if self.reserved.intersection(term.targets[0]) <= set(term.text)]
        spans = [ProtectedSpan(term.span, TERM_KIND, Role.WORD) for term in safe]
        return dataclasses.replace(self, protected=merge_protected(spans, list(self.protected)))

    def with_terms(self, glossary: Glossary) -> "Segment":
        """Return this segment with its terms. Those that the model need not or cannot read are protected."""
        terms = glossary.find(self.message, self.span, self.protected)
        if not terms:
            return self
        segment = dataclasses.replace(self, terms=terms)
        all_protected = segment.protecting_terms(terms)
        if all_protected.is_lone_term:
            return all_protected
        starts = {item.span.start for item in self.protected}
        return segment.protecting_terms([term for term in terms if not starts.isdisjoint(range(*term.span))])


def protected_spans(text: str, languages: Languages, lexicon: Lexicon, in_plural: bool = False) -> list[ProtectedSpan]:
    """Find the spans that are protected in any translation, and those that are for this model and language pair."""
    found = find_protected(text, languages[0], in_plural)
    for index, item in enumerate(found):
        if item.numeral and changes_scale(item.numeral, languages):  # Its scale word is converted with it.
            found[index] = dataclasses.replace(item, span=Span(item.span.start, item.numeral.span.end))
    unreadable = list(lexicon.unreadable(text, languages[0]))
    return merge_protected(found, unreadable) if unreadable else found


def _rare_number_words(text: str, language: str | None, lexicon: Lexicon) -> list[ProtectedSpan]:
    """Find the number words that the model does not know. The translation gets their digits."""
    if not is_spaced(language) or language in MYRIADS:
        return []
    found = []
    for span, value in cardinal_finder(language).find(text):
        word = span.of(text)
        if value > _MAX_UNPROTECTED_NUMBER_WORD and not lexicon.is_known(word) and not lexicon.is_known(word.lower()):
            found.append(ProtectedSpan(span, "number", Role.NUMBER, numeral=Numeral(span, span, Decimal(value))))
    return found


def _in_order_if_argument(item: ProtectedSpan, text: str) -> ProtectedSpan:
    is_argument = item.kind == "printf" and printf.takes_next_argument(item.span.of(text))
    return dataclasses.replace(item, ordered=True) if is_argument else item


class Message:
    """One input, such as a line or a paragraph, split into segments.

    With `split`, each sentence is a segment; without it, each line. A segment for which `fits` returns false is cut
    into pieces. `in_plural` and `depth` are for the branches of an ICU choice, which are messages too.
    """

    def __init__(
        self,
        source: str,
        languages: Languages,
        lexicon: Lexicon,
        split: bool = True,
        fits: Callable[[Segment], bool] = lambda segment: True,
        *,
        keep_argument_order: bool = False,
        glossary: Glossary | None = None,
        in_plural: bool = False,
        depth: int = 0,
    ) -> None:
        self.source = source
        self.languages = languages
        self._fits = fits
        self._glossary = glossary
        self.accelerator = find_accelerator(source, lexicon)
        self.edits = [self.accelerator.removal] if self.accelerator else []
        """The edits that turn `source` into `text`."""
        self.text = apply_edits(source, self.edits)
        """The source without its access key. The spans of segments are offsets in this."""

        self._protected = protected_spans(self.text, languages, lexicon, in_plural)
        if keep_argument_order:
            self._protected = [_in_order_if_argument(item, self.text) for item in self._protected]
        # Layout and sentence boundaries do not depend on what the model can read.
        model_independent = [item for item in self._protected if item.kind not in _UNREADABLE_KINDS]
        self._skeleton = skeleton_of(self.text, model_independent)
        if number_words := _rare_number_words(self.text, languages[0], lexicon):
            self._protected = merge_protected(self._protected, number_words)
        self._protected_starts = [item.span.start for item in self._protected]
        self._reserved = _reserved_characters(self._protected, in_branch=depth > 0)
        self._layout = Layout(self._skeleton, self._protected, languages[0])

        self.gaps: list[Span] = []
        """The spaces between sentences, and between the pieces of one. They may be empty."""
        self.own_segments = [segment for line in self._layout.lines() for segment in self._split_line(line, split)]
        """The segments that are not within an ICU choice."""
        self.branches: dict[Span, Message] = {}
        """The branches of its ICU choices."""
        self.segments: list[Segment] = list(self.own_segments)
        """All that there is to translate: its own segments, and then those of the branches."""
        for item in self._protected:
            if item.choice is None or depth >= icu.MAX_DEPTH:
                continue
            is_plural = in_plural or item.choice.is_plural
            for span in item.choice.branches:
                branch = Message(
                    span.of(self.text),
                    languages,
                    lexicon,
                    split,
                    fits,
                    glossary=glossary,
                    in_plural=is_plural,
                    depth=depth + 1,
                )
                self.branches[span] = branch
                self.segments += branch.segments

    @property
    def words(self) -> str:
        """The text to translate, including the words that are protected only because the model cannot read them."""
        blanks = [Edit(*item.span, " ") for item in self._protected if item.kind not in _UNREADABLE_KINDS]
        branch_words = [branch.words for branch in self.branches.values()]
        return " ".join([apply_edits(self.text, blanks), *branch_words])

    def protected_within(self, span: Span) -> list[ProtectedSpan]:
        """Return the protected spans that start within `span`."""
        first = bisect.bisect_left(self._protected_starts, span.start)
        stop = bisect.bisect_left(self._protected_starts, span.end)
        return self._protected[first:stop]

    def _split_line(self, line: Span, split: bool) -> Iterator[Segment]:
        start = line.start
        if split:
            for end, gap in sentence_gaps(self._skeleton, line, self.languages[0]):
                yield from self._split_to_fit(Span(start, end))
                self.gaps.append(gap)
                start = gap.end
        yield from self._split_to_fit(Span(start, line.end))

    def _split_to_fit(self, span: Span, is_piece: bool = False) -> Iterator[Segment]:
        """Yield a span as one segment if it fits, or else in pieces. A span with no letter to translate gives none."""
        check_cancelled()
        span = self._layout.trimmed(span)
        segment = Segment(self.text, span, self.protected_within(span), self._reserved, is_piece)
        if self._glossary:
            segment = segment.with_terms(self._glossary)
        if not any(map(str.isalpha, segment.free_text)) and not segment.terms:
            return
        if unpaired := _unpaired_tags(segment.protected):
            # A word that moved past such a tag would enter or leave its element, so the segment is split there.
            starts = [span.start, *(tag.end for tag in unpaired)]
            ends = [*(tag.start for tag in unpaired), span.end]
            for start, end in zip(starts, ends, strict=True):
                yield from self._split_to_fit(Span(start, end), is_piece)
            return
        if span.end - span.start < 2 or segment.is_lone_term or self._fits(segment):
            yield segment
            return

        cut = span.start + best_cut(span.of(self._skeleton))
        for item in segment.protected:
            if item.span.start < cut < item.span.end:
                cut = item.span.start if item.span.start > span.start else item.span.end
        gap_start = cut - 1 if self._skeleton[cut - 1] == " " else cut
        yield from self._split_to_fit(Span(span.start, cut), is_piece=True)
        self.gaps.append(Span(gap_start, cut))
        yield from self._split_to_fit(Span(cut, span.end), is_piece=True)


def _reserved_characters(protected: Sequence[ProtectedSpan], in_branch: bool) -> frozenset[str]:
    """Return the characters that a program would read as syntax in a message with these spans."""
    characters = "".join(_SYNTAX_CHARACTERS.get(item.kind, "") for item in protected)
    if in_branch:
        characters += _SYNTAX_CHARACTERS["icu"]
    return frozenset(characters)


def _unpaired_tags(protected: Sequence[ProtectedSpan]) -> list[Span]:
    """Return the opening and closing tags whose partners are not among these spans."""
    tags = [item for item in protected if item.pair is not None]
    counts = Counter(item.pair for item in tags)
    return [item.span for item in tags if counts[item.pair] == 1]
