"""Synthetic pairs with what a corpus has too little of: placeholders, tags, names, capitals and short inputs.

Each is made from a real pair, by changing phrases that are aligned with each other.
"""

import random
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import regex

from zhuyi.data.word_alignment import TokenAlignment
from zhuyi.datasets.base import Row
from zhuyi.languages import is_spaced
from zhuyi.text.locales import number_words
from zhuyi.text.masking import CAPITALS, CLOSING, SYMBOL, Masker, Slot
from zhuyi.text.spans import Edit, Span, apply_edits
from zhuyi.text.words import splits_word
from zhuyi.tokenization.base import Tokenizer

Pair = tuple[str, str]

_WANTED_SHARES = {"text": 0.05, "number": 0.04, "tags": 0.05, "name": 0.05, "capitals": 0.01}
"""The share of pairs that should have each feature. Synthetic pairs make up what the corpus lacks."""
_FEWEST_NAMES = 0.015  # A corpus's own names come again and again, so new ones are added in any case.
_SHORT_SHARE, _SHORT_TOKENS = 0.06, 3
_MOST_CHANGES = 3
_MOST_CELLS = 600_000  # Of the alignment. It takes about a fifth of a second.
_LONGEST_ALIGNED = 40
_FUNCTION_WORDS = 15  # So many of the commonest tokens never end a phrase.
_PHRASE = regex.compile(r"[\p{L}\p{M}]+(?:[ -][\p{L}\p{M}]+)*")
_SET_APART = regex.compile(f"[A-Za-z]*{SYMBOL.pattern}")
_LATIN_WORD = regex.compile(r"\b[A-Za-z]{4,}\b")
_SYLLABLES = [
    start + vowel + end for start in "bcdfghjklmnprstvwxz" for vowel in "aeiou" for end in ("", "n", "l", "x")
]


class AlignedPhrase(NamedTuple):
    source: Span
    target: Span


def synthetic_pairs(
    pairs: Sequence[Pair], rows: Sequence[Row], tokenizers: tuple[Tokenizer, Tokenizer], masker: Masker
) -> dict[int, Pair]:
    """Make new pairs from masked ones and their tokens. Each is under the index of the pair that it comes from."""
    generator = random.Random(0)
    usable = [index for index, row in enumerate(rows) if min(map(len, row)) and max(map(len, row)) <= _LONGEST_ALIGNED]
    generator.shuffle(usable)
    cells = np.cumsum([len(rows[index][0]) * len(rows[index][1]) for index in usable])
    usable = usable[: np.searchsorted(cells, _MOST_CELLS)]
    if not usable:
        return {}
    phrases = _PhraseFinder([rows[index] for index in usable], tokenizers, generator)
    changes = _Changes(pairs, masker, generator)
    lacking = _lacking(pairs)
    lacking_short = _SHORT_SHARE * len(rows) - sum(len(source) <= _SHORT_TOKENS for source, _ in rows)

    made: dict[int, Pair] = {}
    short_sources: set[str] = set()
    for number, index in enumerate(usable):
        kinds = [kind for kind, count in lacking.items() if count >= 1]
        if not kinds and lacking_short < 1:
            break
        source, target = pair = phrases.texts(number)
        found = phrases.find(number, pair)
        if lacking_short >= 1 and (number % 2 or not kinds):
            fresh = [it for it in found if it.source.of(source) not in short_sources]
            if fresh:
                made[index] = fresh[0].source.of(source), fresh[0].target.of(target)
                short_sources.add(made[index][0])
                lacking_short -= 1
        elif found:
            found = found[: generator.randint(1, _MOST_CHANGES)]
            chosen = generator.choices(kinds, [lacking[kind] for kind in kinds], k=len(found))
            if changed := changes.apply(pair, found, chosen):
                made[index] = changed
                lacking.subtract(chosen)
    return made


def _lacking(pairs: Sequence[Pair]) -> Counter[str]:
    """How many more changes of each kind the pairs need."""
    kinds = {Slot.TEXT: "text", Slot.NUMBER: "number", Slot.OPEN: "tags", Slot.COPY: "name"}
    by_symbol = {symbol: kind for slot, kind in kinds.items() for symbol in slot.value}
    present = Counter(by_symbol.get(symbol) for _, target in pairs for symbol in SYMBOL.findall(target))
    lacking = Counter({kind: round(share * len(pairs)) - present[kind] for kind, share in _WANTED_SHARES.items()})
    lacking["name"] = max(lacking["name"], round(_FEWEST_NAMES * len(pairs)))
    return lacking


class _PhraseFinder:
    def __init__(self, rows: Sequence[Row], tokenizers: tuple[Tokenizer, Tokenizer], generator: random.Random) -> None:
        self._rows, self._tokenizers, self._generator = rows, tokenizers, generator
        self._alignment = TokenAlignment(rows)
        counts = Counter(token for source, _ in rows for token in source)
        self._function_words = {token for token, _ in counts.most_common(min(_FUNCTION_WORDS, len(counts) // 20))}

    def texts(self, index: int) -> Pair:
        return self._tokenizers[0].decode(self._rows[index][0]), self._tokenizers[1].decode(self._rows[index][1])

    def find(self, index: int, pair: Pair) -> list[AlignedPhrase]:
        """Find some phrases of a pair that translate each other and do not touch, in random order."""
        source, _ = self._rows[index]
        forward, backward = self._alignment.of_pair(index)
        found: list[AlignedPhrase] = []
        for last in self._generator.sample(range(len(source)), min(len(source), 2 * _MOST_CHANGES)):
            first = max(0, last - self._generator.choice([0, 0, 0, 1, 1, 2, 3]))
            if source[last] in self._function_words or last - first + 2 >= len(source):
                continue
            shares = forward[:, first : last + 1].sum(1)
            linked = np.flatnonzero(shares > 0.5)
            if not len(linked) or linked[-1] - linked[0] >= len(linked):
                continue
            if backward[linked[0] : linked[-1] + 1, first : last + 1].sum(0).min() < 0.5:
                continue
            source_span = self._span(0, index, first, last, pair)
            target_span = source_span and self._span(1, index, int(linked[0]), int(linked[-1]), pair)
            if source_span and target_span:
                phrase = AlignedPhrase(source_span, target_span)
                if not any(_touch(*spans) for other in found for spans in zip(phrase, other, strict=True)):
                    found.append(phrase)
        return found

    def _span(self, side: int, index: int, first: int, last: int, pair: Pair) -> Span | None:
        """The characters of some tokens, if they are whole words and nothing else."""
        tokens, text, decode = self._rows[index][side], pair[side], self._tokenizers[side].decode
        start, end = len(decode(tokens[:first])), len(decode(tokens[: last + 1]))
        start += text[start : start + 1] == " "
        if splits_word(text, start) or splits_word(text, end) or not _PHRASE.fullmatch(text, start, end):
            return None
        if end > len(text) or SYMBOL.match(text, end) or "\ufffd" in decode(tokens[first : last + 1]):
            return None
        return Span(start, end)


def _touch(first: Span, second: Span) -> bool:
    return first.start <= second.end and second.start <= first.end


class _Changes:
    """The ways to change a phrase. Each is given its two sides and a free symbol, and gives their replacements."""

    def __init__(self, pairs: Sequence[Pair], masker: Masker, generator: random.Random) -> None:
        self._masker, self._generator = masker, generator
        self._words = sorted({word for pair in pairs[:1000] for side in pair for word in _LATIN_WORD.findall(side)})
        self._spaces = [" " if is_spaced(language) else "" for language in masker.languages]
        self._number_words = {word for word, value in number_words(masker.languages[0]).items() if value > 1}
        self._by_kind: dict[str, tuple[Slot, Callable[[Pair, str], Pair]]] = {
            "text": (Slot.TEXT, self._placeholder),
            "number": (Slot.NUMBER, self._number),
            "tags": (Slot.OPEN, self._tags),
            "name": (Slot.COPY, self._name),
            "capitals": (Slot.COPY, self._capitals),
        }

    def apply(self, pair: Pair, phrases: Sequence[AlignedPhrase], kinds: Sequence[str]) -> Pair | None:
        used, source_edits, target_edits = set(SYMBOL.findall(pair[0])), [], []
        for phrase, kind in sorted(zip(phrases, kinds, strict=True)):
            sides = phrase.source.of(pair[0]), phrase.target.of(pair[1])
            slot, change = self._by_kind["number" if sides[0].lower() in self._number_words else kind]
            free = [symbol for symbol in slot.value if symbol not in used]
            if not free:
                return None
            # Translation takes the symbols in order, so the first ones matter most.
            symbol = free[0] if self._generator.random() < 0.5 else self._generator.choice(free)
            used.add(symbol)
            source, target = change(sides, symbol)
            if not self._spaces[0] and slot is not Slot.OPEN and self._generator.random() < 0.5:
                source = _SET_APART.sub(r" \g<0> ", source)  # Chinese may or may not have spaces around such spans.
            source_edits.append(Edit(*phrase.source, source))
            target_edits.append(Edit(*phrase.target, target))
        return apply_edits(pair[0], source_edits).strip(), apply_edits(pair[1], sorted(target_edits))

    def _placeholder(self, sides: Pair, symbol: str) -> Pair:
        """It takes the phrase's place, or follows it as a label, an emoji or a footnote mark would."""
        draw = self._generator.random()
        if draw < 0.6:
            return symbol, symbol
        if draw < 0.7:
            return f'"{symbol}"', f'"{symbol}"'
        return sides[0] + self._spaces[0] + symbol, sides[1] + self._spaces[1] + symbol

    def _number(self, sides: Pair, symbol: str) -> Pair:
        if sides[0].lower() in self._number_words:
            return symbol, symbol
        if self._generator.random() < 0.5:
            return symbol + self._spaces[0] + sides[0], symbol + self._spaces[1] + sides[1]
        return sides[0] + self._spaces[0] + symbol, sides[1] + self._spaces[1] + symbol

    def _tags(self, sides: Pair, symbol: str) -> Pair:
        return symbol + self._spaces[0] + sides[0] + CLOSING[symbol], symbol + self._spaces[1] + sides[1] + CLOSING[
            symbol
        ]

    def _name(self, sides: Pair, symbol: str) -> Pair:
        """An invented word, made of syllables and of parts of real words."""
        parts: list[str] = []
        for _ in range(self._generator.randint(2, 3)):
            if self._words and self._generator.random() < 0.5:
                word = self._generator.choice(self._words).lower()
                parts.append(word[-self._generator.randint(2, 4) :] if parts else word[: self._generator.randint(2, 4)])
            else:
                parts.append(self._generator.choice(_SYLLABLES))
        name = "".join(parts)
        return (name.capitalize() if self._generator.random() < 0.85 else name) + symbol, symbol

    def _capitals(self, sides: Pair, symbol: str) -> Pair:
        """The word was in capitals, and is translated all the same."""
        has_case = sides[0][-1].islower()
        return (sides[0] + CAPITALS + symbol, sides[1]) if has_case else sides
