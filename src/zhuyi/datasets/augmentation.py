"""Data augmentation for translation: synthetic pairs with placeholders, tags, names, capitals and short inputs.

A corpus usually has too few of these. Each synthetic pair is made from a real one by changing aligned phrases.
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
"""A source and its translation."""

# How much is added.
_WANTED_SHARES = {"text": 0.05, "number": 0.04, "tags": 0.05, "name": 0.05, "capitals": 0.01}
"""The share of pairs that should have each feature. Synthetic pairs make up what the corpus lacks."""
_MIN_NEW_NAME_SHARE = 0.015  # A corpus's own names come again and again, so new ones are added in any case.
_SHORT_SHARE = 0.06
_SHORT_SOURCE_TOKENS = 3
_MAX_CHANGES_PER_PAIR = 3

# How aligned phrases are found.
_MAX_ALIGNMENT_CELLS = 600_000  # Source tokens times target tokens. So many take about a fifth of a second.
_MAX_ALIGNED_TOKENS = 40
_MIN_LINK_PROBABILITY = 0.5
_EXTRA_PHRASE_TOKENS = (0, 0, 0, 1, 1, 2, 3)  # One of these is drawn, so most phrases are short.
# The commonest tokens are taken for function words, and never end a phrase. A small vocabulary has fewer.
_MAX_FUNCTION_WORDS = 15
_TOKEN_TYPES_PER_FUNCTION_WORD = 20
_PHRASE = regex.compile(r"[\p{L}\p{M}]+(?:[ -][\p{L}\p{M}]+)*")

# How a phrase is changed.
# Thresholds on one uniform draw: a placeholder replaces 60% of phrases, 10% in quotation marks, and follows the rest.
_REPLACE_BELOW = 0.6
_QUOTE_BELOW = 0.7
_CAPITALIZE_PROBABILITY = 0.85
_PAIRS_FOR_NAME_PARTS = 1000
_WORD_WITH_SYMBOL = regex.compile(f"[A-Za-z]*{SYMBOL.pattern}")
_LATIN_WORD = regex.compile(r"\b[A-Za-z]{4,}\b")
_SYLLABLES = [
    start + vowel + end for start in "bcdfghjklmnprstvwxz" for vowel in "aeiou" for end in ("", "n", "l", "x")
]


class AlignedPhrase(NamedTuple):
    """The characters of a phrase and of its translation."""

    source: Span
    target: Span

    def texts(self, pair: Pair) -> Pair:
        return self.source.of(pair[0]), self.target.of(pair[1])

    def touches(self, other: "AlignedPhrase") -> bool:
        """Whether the two overlap or are adjacent, on either side."""
        return any(
            span.start <= other_span.end and other_span.start <= span.end
            for span, other_span in zip(self, other, strict=True)
        )


def synthetic_pairs(
    pairs: Sequence[Pair], rows: Sequence[Row], tokenizers: tuple[Tokenizer, Tokenizer], masker: Masker
) -> dict[int, Pair]:
    """Make new pairs from masked pairs and their tokens. Each is under the index of the pair that it comes from."""
    rng = random.Random(0)
    sample = _sample_for_alignment(rows, rng)
    if not sample:
        return {}
    finder = _PhraseFinder([rows[index] for index in sample], tokenizers, rng)
    editor = _PhraseEditor(pairs, masker, rng)
    missing = _missing_features(pairs)
    missing_short = _SHORT_SHARE * len(rows) - sum(len(source) <= _SHORT_SOURCE_TOKENS for source, _ in rows)

    synthetic: dict[int, Pair] = {}
    short_sources: set[str] = set()
    for position, index in enumerate(sample):
        kinds = [kind for kind, count in missing.items() if count >= 1]
        if not kinds and missing_short < 1:
            break
        pair = finder.decode(position)
        phrases = finder.find(position, pair)
        # While both are missing, short pairs and changed pairs take turns.
        if missing_short >= 1 and (position % 2 == 1 or not kinds):
            for phrase in phrases:
                source, target = phrase.texts(pair)
                if source not in short_sources:
                    synthetic[index] = source, target
                    short_sources.add(source)
                    missing_short -= 1
                    break
        elif phrases:
            phrases = phrases[: rng.randint(1, _MAX_CHANGES_PER_PAIR)]
            chosen_kinds = rng.choices(kinds, [missing[kind] for kind in kinds], k=len(phrases))
            changed = editor.apply(pair, phrases, chosen_kinds)
            if changed:
                synthetic[index] = changed
                missing.subtract(chosen_kinds)
    return synthetic


def _sample_for_alignment(rows: Sequence[Row], rng: random.Random) -> list[int]:
    """Choose the indices of short rows at random, as many as can be aligned quickly."""
    indices = [index for index, row in enumerate(rows) if all(0 < len(side) <= _MAX_ALIGNED_TOKENS for side in row)]
    rng.shuffle(indices)
    cells = np.cumsum([len(rows[index][0]) * len(rows[index][1]) for index in indices])
    return indices[: np.searchsorted(cells, _MAX_ALIGNMENT_CELLS)]


def _missing_features(pairs: Sequence[Pair]) -> Counter[str]:
    """Count how many more changes of each kind the pairs need to reach the wanted shares."""
    kinds = {Slot.TEXT: "text", Slot.NUMBER: "number", Slot.OPEN: "tags", Slot.COPY: "name"}
    kind_of_symbol = {symbol: kind for slot, kind in kinds.items() for symbol in slot.value}
    present = Counter(kind_of_symbol.get(symbol) for _, target in pairs for symbol in SYMBOL.findall(target))
    missing = Counter({kind: round(share * len(pairs)) - present[kind] for kind, share in _WANTED_SHARES.items()})
    missing["name"] = max(missing["name"], round(_MIN_NEW_NAME_SHARE * len(pairs)))
    return missing


class _PhraseFinder:
    """Extracts phrase pairs that are consistent with a statistical word alignment."""

    def __init__(self, rows: Sequence[Row], tokenizers: tuple[Tokenizer, Tokenizer], rng: random.Random) -> None:
        self._rows = rows
        self._source_tokenizer, self._target_tokenizer = tokenizers
        self._rng = rng
        self._alignment = TokenAlignment(rows)
        counts = Counter(token for source, _ in rows for token in source)
        function_words = min(_MAX_FUNCTION_WORDS, len(counts) // _TOKEN_TYPES_PER_FUNCTION_WORD)
        self._function_words = {token for token, _ in counts.most_common(function_words)}

    def decode(self, index: int) -> Pair:
        """Return a row's texts as the tokenizers normalize them, which is what the spans of phrases refer to."""
        source, target = self._rows[index]
        return self._source_tokenizer.decode(source), self._target_tokenizer.decode(target)

    def find(self, index: int, pair: Pair) -> list[AlignedPhrase]:
        """Find some phrases of a pair that translate each other and do not touch, in random order."""
        source, target = self._rows[index]
        forward, backward = self._alignment.of_pair(index)  # Both [target tokens, source tokens].
        phrases: list[AlignedPhrase] = []
        attempts = min(len(source), 2 * _MAX_CHANGES_PER_PAIR)
        for last in self._rng.sample(range(len(source)), attempts):
            first = max(0, last - self._rng.choice(_EXTRA_PHRASE_TOKENS))
            source_tokens = slice(first, last + 1)
            tokens_outside = len(source) - (last + 1 - first)
            if source[last] in self._function_words or tokens_outside <= 1:
                continue

            linked = np.flatnonzero(forward[:, source_tokens].sum(1) > _MIN_LINK_PROBABILITY)
            if len(linked) == 0:
                continue
            target_tokens = slice(int(linked[0]), int(linked[-1]) + 1)
            has_gap = target_tokens.stop - target_tokens.start > len(linked)
            if has_gap or backward[target_tokens, source_tokens].sum(0).min() < _MIN_LINK_PROBABILITY:
                continue

            source_span = _whole_words(self._source_tokenizer, source, source_tokens, pair[0])
            if source_span is None:
                continue
            target_span = _whole_words(self._target_tokenizer, target, target_tokens, pair[1])
            if target_span is None:
                continue
            phrase = AlignedPhrase(source_span, target_span)
            if not any(phrase.touches(other) for other in phrases):
                phrases.append(phrase)
        return phrases


def _whole_words(tokenizer: Tokenizer, ids: Sequence[int], tokens: slice, text: str) -> Span | None:
    """Return the characters of some tokens, if they are whole words and nothing else."""
    start = len(tokenizer.decode(ids[: tokens.start]))
    end = len(tokenizer.decode(ids[: tokens.stop]))
    if text.startswith(" ", start):
        start += 1
    if splits_word(text, start) or splits_word(text, end) or not _PHRASE.fullmatch(text, start, end):
        return None
    if end > len(text) or SYMBOL.match(text, end):
        return None
    if "\N{REPLACEMENT CHARACTER}" in tokenizer.decode(ids[tokens]):  # The tokens cut through a character's bytes.
        return None
    return Span(start, end)


class _PhraseEditor:
    """Changes aligned phrases. Each kind of change takes a phrase pair and a free symbol, and returns a new pair."""

    def __init__(self, pairs: Sequence[Pair], masker: Masker, rng: random.Random) -> None:
        self._rng = rng
        texts = [text for pair in pairs[:_PAIRS_FOR_NAME_PARTS] for text in pair]
        self._words = sorted({word for text in texts for word in _LATIN_WORD.findall(text)})
        source_language, target_language = masker.languages
        self._source_space = " " if is_spaced(source_language) else ""
        self._target_space = " " if is_spaced(target_language) else ""
        self._number_words = {word for word, value in number_words(source_language).items() if value > 1}
        self._changes: dict[str, tuple[Slot, Callable[[Pair, str], Pair]]] = {
            "text": (Slot.TEXT, self._add_placeholder),
            "number": (Slot.NUMBER, self._add_number),
            "tags": (Slot.OPEN, self._add_tags),
            "name": (Slot.COPY, self._replace_by_name),
            "capitals": (Slot.COPY, self._mark_capitals),
        }

    def apply(self, pair: Pair, phrases: Sequence[AlignedPhrase], kinds: Sequence[str]) -> Pair | None:
        """Make one kind of change to each phrase. Return None if the pair has no free symbol for one of them."""
        used = set(SYMBOL.findall(pair[0]))
        source_edits = []
        target_edits = []
        for phrase, kind in sorted(zip(phrases, kinds, strict=True)):
            texts = phrase.texts(pair)
            slot, change = self._changes["number" if self._is_number(texts) else kind]
            free = [symbol for symbol in slot.value if symbol not in used]
            if not free:
                return None
            # Translation takes the symbols in order, so the first ones matter most.
            symbol = free[0] if self._coin_flip() else self._rng.choice(free)
            used.add(symbol)
            source, target = change(texts, symbol)
            if not self._source_space and slot is not Slot.OPEN and self._coin_flip():
                source = _WORD_WITH_SYMBOL.sub(r" \g<0> ", source)  # Chinese may have spaces around such spans.
            source_edits.append(Edit(*phrase.source, source))
            target_edits.append(Edit(*phrase.target, target))
        return apply_edits(pair[0], source_edits).strip(), apply_edits(pair[1], sorted(target_edits))

    def _add_placeholder(self, texts: Pair, symbol: str) -> Pair:
        """Put a placeholder in the phrase's place, or after it, as an emoji or a footnote mark would be."""
        draw = self._rng.random()
        if draw < _REPLACE_BELOW:
            return symbol, symbol
        if draw < _QUOTE_BELOW:
            return f'"{symbol}"', f'"{symbol}"'
        return self._append(texts, symbol)

    def _add_number(self, texts: Pair, symbol: str) -> Pair:
        """Put a number's placeholder in place of a number word, or beside any other phrase."""
        if self._is_number(texts):
            return symbol, symbol
        if self._coin_flip():
            return self._prepend(texts, symbol)
        return self._append(texts, symbol)

    def _add_tags(self, texts: Pair, symbol: str) -> Pair:
        """Wrap the phrase in an opening and a closing tag."""
        source, target = self._prepend(texts, symbol)
        return source + CLOSING[symbol], target + CLOSING[symbol]

    def _replace_by_name(self, texts: Pair, symbol: str) -> Pair:
        """Replace the phrase by a name to be copied, which is invented from syllables and parts of real words."""
        name = ""
        for _ in range(self._rng.randint(2, 3)):
            if self._words and self._coin_flip():
                word = self._rng.choice(self._words).lower()
                letters = self._rng.randint(2, 4)
                name += word[-letters:] if name else word[:letters]
            else:
                name += self._rng.choice(_SYLLABLES)
        if self._rng.random() < _CAPITALIZE_PROBABILITY:
            name = name.capitalize()
        # The model reads the name with a copy symbol after it, and learns to output only the symbol.
        source = name + symbol
        target = symbol
        return source, target

    def _mark_capitals(self, texts: Pair, symbol: str) -> Pair:
        """Mark the phrase as if it had been in capitals. It is translated all the same, not copied."""
        source, target = texts
        if source[-1].islower():
            return source + CAPITALS + symbol, target
        return texts

    def _prepend(self, texts: Pair, symbol: str) -> Pair:
        return symbol + self._source_space + texts[0], symbol + self._target_space + texts[1]

    def _append(self, texts: Pair, symbol: str) -> Pair:
        return texts[0] + self._source_space + symbol, texts[1] + self._target_space + symbol

    def _is_number(self, texts: Pair) -> bool:
        return texts[0].lower() in self._number_words

    def _coin_flip(self) -> bool:
        return self._rng.random() < 0.5
