"""A segment as a model reads it, with a placeholder token for each protected span. Training and translation share this.

A placeholder is one character for private use. A tokenizer that is learnt for translation has a token for each.
"""

import functools
import itertools
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum

import regex

from zhuyi.languages import Languages, is_spaced
from zhuyi.text import casing
from zhuyi.text.kinds import Role
from zhuyi.text.lexicon import CACHED_WORDS, CASED_WORD, Lexicon
from zhuyi.text.numbers import changes_scale
from zhuyi.text.protected import Protected
from zhuyi.text.segments import Segment, Translation
from zhuyi.text.spans import Edit, Span, apply_edits, span_before_edits


def _symbols(first: int, count: int) -> str:
    return "".join(chr(0x100000 + first + index) for index in range(count))


class Slot(Enum):
    """The kinds of placeholder, with their symbols. Saved tokenizers hold these, so they must not change."""

    TEXT = _symbols(0x00, 8)
    NUMBER = _symbols(0x10, 8)
    OPEN = _symbols(0x20, 6)
    CLOSE = _symbols(0x30, 6)
    COPY = _symbols(0x40, 8)
    """It follows a rare word, which stays. The model may translate the word, or write this to have it copied whole."""


CAPITALS = _symbols(0x50, 1)
"""It follows a word that was in capitals, and that the model reads in its usual case."""
SYMBOLS = "".join(slot.value for slot in Slot) + CAPITALS
SYMBOL = regex.compile(f"[{SYMBOLS}]")
CLOSING = dict(zip(Slot.OPEN.value, Slot.CLOSE.value, strict=True))

# The model sees a one, which decides between singular and plural, and a number that may be a month, as in 3月.
_VISIBLE_NUMBER = regex.compile(r"(?:[1１][0-2０-２]|\d)(?=\p{Lo})|1")
_LATIN = regex.compile(r"\p{Latin}")
_CONTRACTION = regex.compile(r"(?<=\p{L}['’])\p{Ll}")  # The end of "we've" is no word of its own.
_JOINER = regex.compile(r"[/:.,=+_@#×x–-]{0,2}")
_FRAGMENTS_OF_CAPITALS = 4


@dataclass(frozen=True)
class Placeholder:
    symbol: str
    slot: Slot
    span: Span
    """What it stands for, in the message."""
    protected: Sequence[Protected] = ()
    parent: str | None = None
    """The opening symbol of the innermost pair around it."""
    after: str | None = None
    """A symbol that must come before it."""


@dataclass(frozen=True)
class Masked:
    segment: Segment
    text: str
    placeholders: dict[str, Placeholder]
    """The placeholders, by their symbols."""
    in_capitals: bool = False
    """Whether the whole segment was in capitals."""
    capitals: Sequence[Span] = ()
    """The spans in `text` of single words that were in capitals."""

    @property
    def required(self) -> list[Placeholder]:
        """The placeholders that a translation must have exactly once."""
        return [it for it in self.placeholders.values() if it.slot is not Slot.COPY]

    def restore(self, output: str, language: str | None) -> Translation:
        """Turn a masked translation into its text, and the spans to copy."""
        parts: list[str | Span] = []
        for index, part in enumerate(regex.split(f"({SYMBOL.pattern})", output)):
            if index % 2:
                parts.append(self.placeholders[part].span)
            else:
                parts.append(casing.upper(part, language) if self.in_capitals else part)
        return parts


@dataclass(frozen=True)
class Group:
    """Protected spans that one placeholder stands for, such as `%s/%s` or `<b>%d</b>`."""

    slot: Slot
    span: Span
    protected: Sequence[Protected]

    @property
    def pair(self) -> int | None:
        """The number of the pair that this group opens or closes; None for any other group."""
        return {Slot.OPEN: self.protected[0].pair, Slot.CLOSE: self.protected[-1].pair}.get(self.slot)


def group_protected(segment: Segment) -> list[Group]:
    """Join the spans that touch, and those of a pair that has no text to translate."""
    items, text = segment.protected, segment.message
    closers = {item.pair: index for index, item in enumerate(items) if item.role is Role.CLOSE}
    openers = {item.pair: index for index, item in enumerate(items) if item.role is Role.OPEN}
    gaps = [text[left.span.end : right.span.start] for left, right in itertools.pairwise(items)]
    gaps_with_letters = [0, *itertools.accumulate(any(map(str.isalpha, gap)) for gap in gaps)]

    runs: list[tuple[Slot | None, list[Protected]]] = []  # With no slot for those that are no end of a pair.
    index = 0
    while index < len(items):
        item, last, slot = items[index], index, None
        if item.pair in closers and item.pair in openers:
            if item.role is Role.CLOSE:
                slot = Slot.CLOSE
            elif gaps_with_letters[closers[item.pair]] > gaps_with_letters[index]:
                slot = Slot.OPEN
            else:
                last = closers[item.pair]
        if runs and slot is None and runs[-1][0] is None and _are_joined(items[index - 1], gaps[index - 1], item):
            runs[-1][1].extend(items[index : last + 1])
        else:
            runs.append((slot, list(items[index : last + 1])))
        index = last + 1
    return [Group(slot or _slot_for(run), Span(run[0].span.start, run[-1].span.end), run) for slot, run in runs]


def _are_joined(left: Protected, gap: str, right: Protected) -> bool:
    is_unit = left.role is Role.NUMBER and right.kind == "symbol" and gap in (" ", "\xa0")
    return is_unit or _JOINER.fullmatch(gap) is not None


def _slot_for(run: Sequence[Protected]) -> Slot:
    has_word = any(item.role in (Role.WORD, Role.MARK) and item.kind != "symbol" for item in run)
    return Slot.NUMBER if not has_word and any(item.role is Role.NUMBER for item in run) else Slot.TEXT


def has_enough_symbols(groups: Sequence[Group]) -> bool:
    if len(groups) <= len(CLOSING):
        return True
    return all(count <= len(slot.value) for slot, count in Counter(group.slot for group in groups).items())


class Masker:
    def __init__(self, lexicon: Lexicon, languages: Languages, is_trained: bool) -> None:
        """`is_trained` says whether the model has learnt the placeholders. Any other is left to copy numbers itself."""
        self.lexicon, self.languages, self.is_trained = lexicon, languages, is_trained
        self._treatment = functools.lru_cache(CACHED_WORDS)(self._find_treatment)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle it for a worker process, without the cache."""
        return type(self), (self.lexicon, self.languages, self.is_trained)

    def groups(self, segment: Segment, all_numbers: bool = False) -> list[Group]:
        """Return the groups of protected spans that get a placeholder."""
        groups = group_protected(segment) if segment.protected else []
        return groups if all_numbers else [group for group in groups if not self._stays(group, segment.message)]

    def _stays(self, group: Group, text: str) -> bool:
        """Whether the model reads the span itself."""
        if self.is_trained:
            visible = _VISIBLE_NUMBER.match(text, group.span.start)
            return visible is not None and visible.end() == group.span.end

        def is_readable(item: Protected) -> bool:
            if item.numeral:
                return not changes_scale(item.numeral, self.languages)
            return item.kind == "symbol" and self.lexicon.has_seen(item.span.of(text))

        return all(map(is_readable, group.protected))

    def mask(self, segment: Segment, groups: Sequence[Group], first: int = 0) -> Masked:
        """Replace the `groups` with placeholders, whose symbols begin with number `first`; then see to the words."""
        placeholders = {it.symbol: it for it in _placeholders(groups, first)}
        spaced = self.is_trained and is_spaced(self.languages[0])
        spans = [(it.span.shifted(-segment.span.start), it.symbol) for it in placeholders.values()]
        rounds = [[placeholder_edit(segment.text, span, symbol, spaced) for span, symbol in spans]]
        text = apply_edits(segment.text, rounds[-1])
        rounds.append(self.lexicon.simplifications(SYMBOL.sub(" ", text) if placeholders else text))
        text = apply_edits(text, rounds[-1])
        rounds.append(casing.recase_sentence(text, self.lexicon, self.languages[0]))
        text, in_capitals = apply_edits(text, rounds[-1]), bool(rounds[-1])

        edits, capitals, growth = [], [], 0
        copy_symbols, symbols = dict[str, str](), _rotated(Slot.COPY, first)
        for match in CASED_WORD.finditer(text):
            word = match[0]
            spelling, may_be_copied = self._treatment(word, in_capitals)
            if (spelling == word and not may_be_copied) or _CONTRACTION.match(text, match.start()):
                continue
            if spelling != word and word.isupper():
                capitals.append(Span(match.start() + growth, match.start() + growth + len(spelling)))
                spelling += CAPITALS if self.is_trained else ""
            if may_be_copied and word not in copy_symbols and (symbol := next(symbols, None)):
                span = Span(*match.span())
                for earlier in reversed(rounds):
                    span = span_before_edits(span, earlier)
                copy_symbols[word] = symbol
                placeholders[symbol] = Placeholder(symbol, Slot.COPY, span.shifted(segment.span.start))
            edits.append(Edit(*match.span(), spelling + copy_symbols.get(word, "")))
            growth += len(edits[-1].text) - len(word)
        return Masked(segment, apply_edits(text, edits), placeholders, in_capitals, capitals)

    def mask_word(self, word: str) -> str:
        """A word as the model reads it within a sentence."""
        spelling, may_be_copied = self._treatment(word, False)
        marker = CAPITALS if self.is_trained and spelling != word and word.isupper() else ""
        return spelling + marker + (Slot.COPY.value[0] if may_be_copied else "")

    def _find_treatment(self, word: str, in_capitals: bool) -> tuple[str, bool]:
        """How the model reads a word, and whether it gets a placeholder by which to copy it."""
        if len(word) > 1 and word.isupper():
            return word if in_capitals else self._recased(word), self.is_trained
        if not self.is_trained or len(word) < 2:
            return word, False
        return casing.known_case(word, self.lexicon), self._may_be_name(word)

    def _recased(self, word: str) -> str:
        usual = casing.usual_case(word, self.lexicon, self.languages[0])
        if self.is_trained:
            return word if self.lexicon.is_rare(usual) or self.lexicon.is_known(word) else usual
        # Such a model cannot choose to copy a keyword or an acronym, so only what it would garble is changed.
        is_garbled = len(self.lexicon.tokens(word)) >= _FRAGMENTS_OF_CAPITALS or not self.lexicon.has_seen(word)
        return usual if is_garbled and len(self.lexicon.tokens(usual)) <= len(word) // 4 else word

    def _may_be_name(self, word: str) -> bool:
        """In a script other than Latin, a word in small letters is far more likely to be an inflected form."""
        return self.lexicon.is_split(word) and (word[0].isupper() or _LATIN.match(word) is not None)


def placeholder_edit(text: str, span: Span, symbol: str, spaced: bool) -> Edit:
    """A word after an opening tag gets a space, with which it has the same tokens as anywhere else."""
    return Edit(*span, f"{symbol} " if spaced and symbol in CLOSING and text[span.end].isalnum() else symbol)


def _rotated(slot: Slot, first: int) -> Iterator[str]:
    symbols = slot.value
    first %= len(symbols)
    yield from symbols[first:] + symbols[:first]


def _placeholders(groups: Sequence[Group], first: int) -> Iterator[Placeholder]:
    if not groups:
        return
    symbols = {slot: _rotated(slot, first) for slot in Slot}
    opened: list[str] = []
    last_ordered = None
    for group in groups:
        symbol = CLOSING[opened.pop()] if group.slot is Slot.CLOSE else next(symbols[group.slot])
        after = None
        if group.slot in (Slot.TEXT, Slot.NUMBER) and any(item.ordered for item in group.protected):
            after, last_ordered = last_ordered, symbol
        yield Placeholder(symbol, group.slot, group.span, group.protected, opened[-1] if opened else None, after)
        if group.slot is Slot.OPEN:
            opened.append(symbol)


def without_symbols(text: str, kept: Container[str] = ()) -> str:
    """Take out the placeholders that are not `kept`, and the spaces that only they needed."""

    def closed_up(match: regex.Match[str]) -> str:
        symbols = "".join(character for character in match[0] if character in kept)
        if symbols:
            return regex.sub("  +", " ", "".join(it for it in match[0] if it == " " or it in kept))
        before, after = text[match.start() - 1 : match.start()], text[match.end() : match.end() + 1]
        return " " if " " in match[0] and before not in "([“‘" and after not in ".,;:!?)]”’" else ""

    return regex.sub(rf" ?(?:{SYMBOL.pattern} ?)++", closed_up, text)
