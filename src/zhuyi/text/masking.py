"""Masking: replacing the protected spans of a segment with placeholders. Training and translation share this code.

The terms, here and in `tasks/translate`:

- A *placeholder* is one masked span: the text that it replaces, with its slot and its symbol.
- A *slot* is a type of placeholder: text, a number, an opening or a closing tag, or a word to copy.
- A *symbol* is the Unicode private-use character that marks a placeholder in masked text. Each slot has a few, and a
  tokenizer that is trained for translation has a token for each.
- A *stand-in* is an ordinary word, such as X1, that replaces a symbol for a model that was not trained with symbols.
- A *spelling* is the form in which the model reads a word, such as "Berlin" for "BERLIN". It masks nothing.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import regex

from zhuyi.languages import Languages, is_spaced
from zhuyi.text import casing
from zhuyi.text.glossary import Term
from zhuyi.text.kinds import Role
from zhuyi.text.lexicon import CACHED_WORDS, CASED_WORD, Lexicon
from zhuyi.text.numbers import changes_scale
from zhuyi.text.protected import ProtectedSpan
from zhuyi.text.segments import TERM_KIND, Segment, Translation
from zhuyi.text.spans import Edit, Span, apply_edits, span_before_edits

_PRIVATE_USE_START = 0x100000  # Supplementary Private Use Area-B.


def _symbols(offset: int, count: int) -> str:
    return "".join(chr(_PRIVATE_USE_START + offset + index) for index in range(count))


class Slot(Enum):
    """The types of placeholder, each with its symbols. Saved tokenizers hold the symbols, so they must not change."""

    TEXT = _symbols(0x00, 8)
    NUMBER = _symbols(0x10, 8)
    OPEN = _symbols(0x20, 6)
    CLOSE = _symbols(0x30, 6)
    COPY = _symbols(0x40, 8)
    """Follows a rare word instead of replacing it. The model may translate the word, or output this to copy it."""


CAPITALS = _symbols(0x50, 1)
"""Follows a word that was in capitals, and that the model reads in its usual case."""
SYMBOLS = "".join(slot.value for slot in Slot) + CAPITALS
SYMBOL = regex.compile(f"[{SYMBOLS}]")
CLOSING = dict(zip(Slot.OPEN.value, Slot.CLOSE.value, strict=True))
"""The closing symbol for each opening symbol."""

# Two kinds of number are not masked: 1, which decides between singular and plural, and a possible month, as in 3月.
_UNMASKED_NUMBER = regex.compile(r"(?:[1１][0-2０-２]|\d)(?=\p{Lo})|1")
_LATIN = regex.compile(r"\p{Latin}")
_CONTRACTION = regex.compile(r"(?<=\p{L}['’])\p{Ll}")  # The end of "we've" is not a word of its own.
_JOINER = regex.compile(r"[/:.,=+_@#×x–-]{0,2}")  # What may lie between two spans that share a placeholder.
_SYMBOLS_AND_SPACES = regex.compile(rf" ?(?:{SYMBOL.pattern} ?)++")
# A pretrained model gets a word in capitals recased if it takes this many tokens, and its usual case has long ones.
_MIN_TOKENS_TO_RECASE = 4
_MIN_RECASED_LETTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Placeholder:
    """A symbol in a masked segment, and the text that it stands for."""

    symbol: str
    slot: Slot
    span: Span
    """The text that it stands for, as offsets in the message."""
    protected: Sequence[ProtectedSpan] = ()
    parent: str | None = None
    """The opening symbol of the innermost pair of tags around it."""
    after: str | None = None
    """A symbol that must come before it."""


@dataclass(frozen=True)
class MaskedSegment:
    """A segment, and its `text` with placeholders."""

    segment: Segment
    text: str
    placeholders: dict[str, Placeholder]
    """The placeholders, by their symbols."""
    in_capitals: bool = False
    """Whether the whole segment was in capitals."""
    capitals: Sequence[Span] = ()
    """The spans in `text` of single words that were in capitals."""

    @property
    def terms(self) -> dict[str, Term]:
        """The terms that have a placeholder, by its symbol."""
        if not self.segment.terms:
            return {}
        symbols = {item.span: item.symbol for item in self.required if item.protected[0].kind == TERM_KIND}
        return {symbols[term.span]: term for term in self.segment.terms if term.span in symbols}

    @property
    def required(self) -> list[Placeholder]:
        """The placeholders that a translation must have exactly once."""
        return [placeholder for placeholder in self.placeholders.values() if placeholder.slot is not Slot.COPY]

    def restore(self, output: str, language: str | None) -> Translation:
        """Turn a masked translation into its text, and the spans to copy."""
        parts: list[str | Span] = []
        for part in regex.split(f"({SYMBOL.pattern})", output):
            if SYMBOL.fullmatch(part):
                parts.append(self.placeholders[part].span)
            elif self.in_capitals:
                parts.append(casing.upper(part, language))
            else:
                parts.append(part)
        return parts


@dataclass(frozen=True)
class SpanGroup:
    """The protected spans that one placeholder stands for, such as `%s/%s` or `<b>%d</b>`."""

    slot: Slot
    span: Span
    protected: Sequence[ProtectedSpan]

    @property
    def pair(self) -> int | None:
        """The id of the pair of tags that this group opens or closes, or None for any other group."""
        if self.slot is Slot.OPEN:
            return self.protected[0].pair
        if self.slot is Slot.CLOSE:
            return self.protected[-1].pair
        return None


def group_protected(segment: Segment) -> list[SpanGroup]:
    """Group a segment's protected spans: those that touch, and a pair of tags that has no text to translate."""
    items = segment.protected
    opening_index = {item.pair: index for index, item in enumerate(items) if item.role is Role.OPEN}
    closing_index = {item.pair: index for index, item in enumerate(items) if item.role is Role.CLOSE}
    gaps = [segment.message[left.span.end : right.span.start] for left, right in itertools.pairwise(items)]
    # A term is text, and so shares its placeholder with nothing.
    is_text_after = [
        any(map(str.isalpha, gap)) or TERM_KIND in (left.kind, right.kind)
        for gap, (left, right) in zip(gaps, itertools.pairwise(items), strict=True)
    ]
    # For each span, the number of earlier gaps that have text.
    text_gaps_before = [0, *itertools.accumulate(is_text_after)]

    runs: list[tuple[Slot | None, list[ProtectedSpan]]] = []  # Only an opening or closing tag has its slot yet.
    index = 0
    while index < len(items):
        item = items[index]
        slot = None
        stop = index + 1
        if item.pair in opening_index and item.pair in closing_index:
            if item.role is Role.CLOSE:
                slot = Slot.CLOSE
            elif text_gaps_before[closing_index[item.pair]] > text_gaps_before[index]:
                slot = Slot.OPEN
            else:
                stop = closing_index[item.pair] + 1
        may_join = slot is None and runs and runs[-1][0] is None
        if may_join and _are_joined(items[index - 1], gaps[index - 1], item):
            runs[-1][1].extend(items[index:stop])
        else:
            runs.append((slot, list(items[index:stop])))
        index = stop
    return [SpanGroup(slot or _slot_for(run), Span(run[0].span.start, run[-1].span.end), run) for slot, run in runs]


def _are_joined(left: ProtectedSpan, gap: str, right: ProtectedSpan) -> bool:
    if TERM_KIND in (left.kind, right.kind):
        return False
    is_number_and_unit = left.role is Role.NUMBER and right.kind == "symbol" and gap in (" ", "\xa0")
    return is_number_and_unit or _JOINER.fullmatch(gap) is not None


def _slot_for(run: Sequence[ProtectedSpan]) -> Slot:
    has_word = any(item.role in (Role.WORD, Role.MARK) and item.kind != "symbol" for item in run)
    has_number = any(item.role is Role.NUMBER for item in run)
    return Slot.NUMBER if has_number and not has_word else Slot.TEXT


def has_enough_symbols(groups: Sequence[SpanGroup]) -> bool:
    """Return whether each group can get a symbol of its own."""
    if len(groups) <= len(Slot.OPEN.value):  # No slot has fewer symbols.
        return True
    counts = Counter(group.slot for group in groups)
    return all(count <= len(slot.value) for slot, count in counts.items())


class _WordForm(NamedTuple):
    """How the model reads one word."""

    spelling: str
    was_in_capitals: bool
    """Whether the word was in capitals, and `spelling` is in another case."""
    may_be_copied: bool
    """Whether it gets a `Slot.COPY` placeholder."""


class Masker:
    """Masks segments for one model and one pair of languages.

    `is_trained` says whether the model was trained with placeholders. Any other is left to copy numbers itself.
    """

    def __init__(self, lexicon: Lexicon, languages: Languages, is_trained: bool) -> None:
        self.lexicon = lexicon
        self.languages = languages
        self.is_trained = is_trained
        self._word_form = functools.lru_cache(CACHED_WORDS)(self._find_word_form)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle it for a worker process, without the cache."""
        return type(self), (self.lexicon, self.languages, self.is_trained)

    def groups(self, segment: Segment, all_numbers: bool = False) -> list[SpanGroup]:
        """Return the groups of protected spans that get a placeholder. With `all_numbers`, every group does."""
        groups = group_protected(segment) if segment.protected else []
        if all_numbers:
            return groups
        return [group for group in groups if not self._stays_unmasked(group, segment.message)]

    def _stays_unmasked(self, group: SpanGroup, message: str) -> bool:
        if self.is_trained:
            number = _UNMASKED_NUMBER.match(message, group.span.start)
            return number is not None and number.end() == group.span.end

        def is_readable(item: ProtectedSpan) -> bool:
            if item.numeral:
                return not changes_scale(item.numeral, self.languages)
            return item.kind == "symbol" and self.lexicon.has_seen(item.span.of(message))

        return all(map(is_readable, group.protected))

    def mask(self, segment: Segment, groups: Sequence[SpanGroup], first_symbol: int = 0) -> MaskedSegment:
        """Replace the `groups` with placeholders, normalize characters and case, and mark the words to copy.

        Each slot's symbols are used from the index `first_symbol`, which training varies so that all are learnt.
        """
        placeholders = {placeholder.symbol: placeholder for placeholder in _assign_symbols(groups, first_symbol)}
        space_after_tag = self.is_trained and is_spaced(self.languages[0])
        placeholder_edits = [
            placeholder_edit(segment.text, placeholder.span.shifted(-segment.span.start), symbol, space_after_tag)
            for symbol, placeholder in placeholders.items()
        ]
        text = apply_edits(segment.text, placeholder_edits)
        character_edits = self.lexicon.simplifications(SYMBOL.sub(" ", text) if placeholders else text)
        text = apply_edits(text, character_edits)
        case_edits = casing.recase_sentence(text, self.lexicon, self.languages[0])
        text = apply_edits(text, case_edits)
        in_capitals = bool(case_edits)

        masked_text, capitals, copied_spans = self._mask_words(text, in_capitals, first_symbol)
        for symbol, span in copied_spans.items():
            for edits in (case_edits, character_edits, placeholder_edits):
                span = span_before_edits(span, edits)
            placeholders[symbol] = Placeholder(symbol, Slot.COPY, span.shifted(segment.span.start))
        return MaskedSegment(segment, masked_text, placeholders, in_capitals, capitals)

    def mask_word(self, word: str) -> str:
        """Return a word as the model would read it within a sentence."""
        form = self._word_form(word, False)
        return self._with_markers(form, Slot.COPY.value[0] if form.may_be_copied else "")

    def _mask_words(self, text: str, in_capitals: bool, first_symbol: int) -> tuple[str, list[Span], dict[str, Span]]:
        """Recase single words, and put a copy symbol after each that may be a name, while there are symbols left.

        Return the new text, the spans in it of words that were in capitals, and each copy symbol's word in `text`.
        """
        unused_symbols = _symbols_from(Slot.COPY, first_symbol)
        symbol_of_word: dict[str, str] = {}
        copied_spans = {}
        capitals = []
        edits = []
        shift = 0
        for match in CASED_WORD.finditer(text):
            word = match[0]
            form = self._word_form(word, in_capitals)
            if (form.spelling == word and not form.may_be_copied) or _CONTRACTION.match(text, match.start()):
                continue
            if form.was_in_capitals:
                start = match.start() + shift
                capitals.append(Span(start, start + len(form.spelling)))
            if form.may_be_copied and word not in symbol_of_word and (symbol := next(unused_symbols, None)):
                symbol_of_word[word] = symbol
                copied_spans[symbol] = Span(*match.span())
            replacement = self._with_markers(form, symbol_of_word.get(word, ""))
            edits.append(Edit(*match.span(), replacement))
            shift += len(replacement) - len(word)
        return apply_edits(text, edits), capitals, copied_spans

    def _with_markers(self, form: _WordForm, copy_symbol: str) -> str:
        capitals_marker = CAPITALS if form.was_in_capitals and self.is_trained else ""
        return form.spelling + capitals_marker + copy_symbol

    def _find_word_form(self, word: str, segment_in_capitals: bool) -> _WordForm:
        if len(word) > 1 and word.isupper():
            spelling = word if segment_in_capitals else self._recase(word)
            return _WordForm(spelling, was_in_capitals=spelling != word, may_be_copied=self.is_trained)
        if len(word) > 1 and self.is_trained:
            spelling = casing.known_case(word, self.lexicon)
            return _WordForm(spelling, was_in_capitals=False, may_be_copied=self._may_be_name(word))
        return _WordForm(word, was_in_capitals=False, may_be_copied=False)

    def _recase(self, word: str) -> str:
        """Return a word in capitals in its usual case, unless it seems to be an acronym or a keyword."""
        lexicon = self.lexicon
        usual = casing.usual_case(word, lexicon, self.languages[0])
        if self.is_trained:
            return word if lexicon.is_rare(usual) or lexicon.is_known(word) else usual
        # A model with no copy symbol could not get an acronym back, so only a word that it would garble is changed.
        is_garbled = len(lexicon.tokens(word)) >= _MIN_TOKENS_TO_RECASE or not lexicon.has_seen(word)
        if is_garbled and len(lexicon.tokens(usual)) <= len(word) // _MIN_RECASED_LETTERS_PER_TOKEN:
            return usual
        return word

    def _may_be_name(self, word: str) -> bool:
        # In a script other than Latin, a rare lowercase word is far more likely to be an inflected form.
        return self.lexicon.is_split(word) and (word[0].isupper() or _LATIN.match(word) is not None)


def placeholder_edit(text: str, span: Span, symbol: str, space_after_tag: bool) -> Edit:
    """Return the edit that replaces a span with a symbol.

    With `space_after_tag`, a word after an opening tag gets a space, so that it is tokenized as anywhere else.
    """
    if space_after_tag and symbol in CLOSING and text[span.end].isalnum():
        return Edit(*span, f"{symbol} ")
    return Edit(*span, symbol)


def _symbols_from(slot: Slot, first: int) -> Iterator[str]:
    """Yield each of a slot's symbols once, starting at the index `first` and wrapping around."""
    symbols = slot.value
    first %= len(symbols)
    yield from symbols[first:] + symbols[:first]


def _assign_symbols(groups: Sequence[SpanGroup], first_symbol: int) -> Iterator[Placeholder]:
    """Yield a placeholder for each group, with the nesting and the order that a translation must keep."""
    if not groups:
        return
    unused_symbols = {slot: _symbols_from(slot, first_symbol) for slot in Slot}
    open_tags: list[str] = []
    last_ordered = None
    for group in groups:
        symbol = CLOSING[open_tags.pop()] if group.slot is Slot.CLOSE else next(unused_symbols[group.slot])
        parent = open_tags[-1] if open_tags else None
        after = None
        if group.slot in (Slot.TEXT, Slot.NUMBER) and any(item.ordered for item in group.protected):
            after = last_ordered
            last_ordered = symbol
        yield Placeholder(symbol, group.slot, group.span, group.protected, parent, after)
        if group.slot is Slot.OPEN:
            open_tags.append(symbol)


def without_symbols(text: str, kept: Container[str] = ()) -> str:
    """Remove the symbols that are not `kept`, and the spaces that only they needed."""

    def replacement(match: regex.Match[str]) -> str:
        run = match[0]
        if any(character in kept for character in run):
            remaining = "".join(character for character in run if character == " " or character in kept)
            return regex.sub("  +", " ", remaining)
        before = text[match.start() - 1 : match.start()]
        after = text[match.end() : match.end() + 1]
        # At an end of the text the neighbour is "", which is in every string.
        needs_space = " " in run and before not in "([“‘" and after not in ".,;:!?)]”’"
        return " " if needs_space else ""

    return _SYMBOLS_AND_SPACES.sub(replacement, text)
