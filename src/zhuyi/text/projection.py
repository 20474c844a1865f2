"""Projecting placeholders, tags and capitals from a source onto its translation by word alignment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zhuyi.languages import UNSPACED_CHARACTER
from zhuyi.text.checks import trailing_symbols
from zhuyi.text.masking import CLOSING, MaskedSegment, Placeholder, Slot, without_symbols
from zhuyi.text.spans import Span
from zhuyi.text.words import running_words

Floats = NDArray[np.float64]

_FINAL_PUNCTUATION = frozenset(".,;:!?…。，；：！？\"'”’»«“)）")
_EPSILON = 1e-9
_PLACEHOLDER_WEIGHT = 1000.0  # A placeholder's alignment is certain, so it outweighs any word's.
# A word is a main translation of a source word if its weight there is at least this fraction of the highest.
_MAIN_TRANSLATION_RATIO = 0.6
_FUNCTION_WORD_SCORE = -0.01  # Just below zero: such a word is inside tags only between others that are.


def without_misplaced(masked: MaskedSegment, output: str) -> str:
    """Remove the symbols that `Projection` must place again: all tags, and those that are repeated or trailing."""
    output = without_symbols(output, kept=set(masked.placeholders) - set(trailing_symbols(masked, output)))
    kept = set()
    for symbol, placeholder in masked.placeholders.items():
        is_placed_once = placeholder.slot in (Slot.TEXT, Slot.NUMBER) and output.count(symbol) == 1
        if is_placed_once or placeholder.slot is Slot.COPY:
            kept.add(symbol)
    return without_symbols(output, kept)


@dataclass
class _Word:
    """A word of the translation, with its alignment and the tags around it."""

    text: str
    space: str
    """The space before the word, if any."""
    weights: Floats
    """`[source words]`, its alignment, which sums to 1."""
    strength: float = 1.0
    """The sum of the weights before normalizing: higher for a rare word than for an article."""
    opening_tags: str = ""
    closing_tags: str = ""


class Projection:
    """A translation into which placeholders and capitals can be put. `str` gives its current text.

    `weights` is a soft alignment `[output words, source words]`, with words as `running_words` finds them. Without
    it, the word order is assumed to be the same. `spaced` says whether the target language has spaces between words.
    """

    def __init__(self, masked: MaskedSegment, output: str, weights: NDArray[np.floating] | None, spaced: bool) -> None:
        self._masked = masked
        self._spaced = spaced
        self._source_words = running_words(masked.text)
        self._source_index = {span.of(masked.text): index for index, span in enumerate(self._source_words)}
        self.is_guess = False
        """Whether anything was placed by the alignment, and not simply at an edge of the sentence."""

        output_words = running_words(output)
        if weights is None:
            weights = _diagonal_alignment(len(output_words), len(self._source_words))
        normalized = weights.astype(np.float64) / np.maximum(weights.sum(1, keepdims=True), _EPSILON)
        self._words = []
        for span, row, strength in zip(output_words, normalized, weights.sum(1).tolist(), strict=True):
            text = span.of(output)
            space = " " if output[span.start - 1 : span.start] == " " else ""
            if text in masked.placeholders:
                row = self._one_hot(text)
            self._words.append(_Word(text, space, row, strength))

    def __str__(self) -> str:
        return "".join(word.space + word.opening_tags + word.text + word.closing_tags for word in self._words).strip()

    def capitalise(self, upper: Callable[[str], str]) -> None:
        """Apply `upper` to the translation of each source word that was in capitals."""
        for span in self._masked.capitals:
            copy_symbol = self._masked.text[span.end + 1 : span.end + 2]  # It would follow the marker of capitals.
            is_copied = any(word.text == copy_symbol for word in self._words)
            candidates = [word for word in self._words if word.text[0].isalpha()]
            if is_copied or not candidates:
                continue
            columns = [
                index
                for index, word in enumerate(self._source_words)
                if word.start < span.end and span.start < word.end
            ]
            best = max(candidates, key=lambda word: word.weights[columns].sum() * word.strength)
            best.text = upper(best.text)

    def place(self) -> None:
        """Insert the placeholders that are missing, and put each pair of tags around its words, if there are any."""
        present = {word.text for word in self._words}
        for placeholder in self._masked.required:
            if placeholder.slot in (Slot.TEXT, Slot.NUMBER) and placeholder.symbol not in present:
                self._insert(placeholder)
        self._place_tags(None, Span(0, len(self._words)))

    def _one_hot(self, symbol: str) -> Floats:
        weights = np.zeros(len(self._source_words))
        weights[self._source_index[symbol]] = 1
        return weights

    def _insert(self, placeholder: Placeholder) -> None:
        words = self._words
        source_index = self._source_index[placeholder.symbol]
        source_before = self._masked.text[: self._source_words[source_index].start]
        source_after = self._masked.text[self._source_words[source_index].end :]
        position = self._choose_position(source_index, source_before, source_after)
        earliest = next((index + 1 for index, word in enumerate(words) if word.text == placeholder.after), 0)
        position = max(position, earliest)

        inserted = _Word(placeholder.symbol, "", self._one_hot(placeholder.symbol))
        words.insert(position, inserted)
        if position > 0:
            inserted.space = self._space_beside(source_before[-1:], words[position - 1].text)
        if position + 1 < len(words):
            following = words[position + 1]
            if following.text not in _FINAL_PUNCTUATION:
                following.space = self._space_beside(source_after[:1], following.text)

    def _choose_position(self, source_index: int, source_before: str, source_after: str) -> int:
        """Return the index among the output's words for a placeholder that has this text around it in the source."""
        words = self._words
        symbols = self._masked.placeholders
        before_punctuation = len(words)
        while before_punctuation and words[before_punctuation - 1].text in _FINAL_PUNCTUATION:
            before_punctuation -= 1

        if not any(map(str.isalpha, source_after)):  # It ends the sentence.
            punctuation_follows = source_after.strip(" " + "".join(symbols))
            return before_punctuation if punctuation_follows else len(words)
        if not any(map(str.isalpha, source_before)):  # It begins the sentence, after any other placeholders.
            return sum(word.text in symbols and word.text in source_before for word in words[:source_index])
        # Choose the position whose left side aligns most with the source's left side, and its right with the right.
        self.is_guess = True
        left_preferences = [
            word.weights[:source_index].sum() - word.weights[source_index + 1 :].sum()
            for word in words[:before_punctuation]
        ]
        return int(np.cumsum([0, *left_preferences]).argmax())

    def _space_beside(self, source_neighbour: str, neighbour: str) -> str:
        """Return the space between a placeholder and the word beside it, given the source's character on that side."""
        if source_neighbour == " ":
            return " "
        if not self._spaced:
            return ""
        word_replaces_punctuation = neighbour[0].isalnum() and not source_neighbour.isalnum()
        return " " if word_replaces_punctuation or UNSPACED_CHARACTER.match(source_neighbour) else ""

    def _place_tags(self, parent: str | None, within: Span) -> None:
        """Put each pair of tags that is directly in `parent` around some of the words `within`, and recurse."""
        opening_symbols = [
            placeholder.symbol
            for placeholder in self._masked.required
            if placeholder.slot is Slot.OPEN and placeholder.parent == parent
        ]
        scores = {symbol: self._inside_scores(symbol) for symbol in opening_symbols}
        is_content = [word.text not in _FINAL_PUNCTUATION for word in self._words]
        is_free = np.zeros(len(self._words), bool)
        is_free[within.start : within.end] = True
        # The pair with the clearest alignment chooses first.
        for symbol in sorted(opening_symbols, key=lambda symbol: -scores[symbol].max(initial=0)):
            run = _best_run(scores[symbol], is_free, is_content)
            if run is None:
                return
            is_free[run.start : run.end] = False
            first, last = self._words[run.start], self._words[run.end - 1]
            first.opening_tags += symbol
            last.closing_tags = CLOSING[symbol] + last.closing_tags
            self.is_guess = True
            self._place_tags(symbol, run)

    def _inside_scores(self, opening_symbol: str) -> Floats:
        """Return `[words]`, positive for the words that align with the source's words inside a pair of tags."""
        if not self._words:
            return np.zeros(0)
        is_inside = np.zeros(len(self._source_words), bool)
        is_inside[self._source_index[opening_symbol] : self._source_index[CLOSING[opening_symbol]]] = True
        weights = np.stack([word.weights for word in self._words])
        scores = weights[:, is_inside].max(1) - weights[:, ~is_inside].max(1)

        # A preposition attends to the same source word as its noun, but more weakly.
        unnormalized = weights * [[word.strength] for word in self._words]
        is_strong = unnormalized >= _MAIN_TRANSLATION_RATIO * unnormalized.max(0)
        is_main_translation = is_strong[np.arange(len(weights)), weights.argmax(1)]
        scores = np.where(is_main_translation | (scores < 0), scores, _FUNCTION_WORD_SCORE)
        return scores * [_PLACEHOLDER_WEIGHT if word.text in self._masked.placeholders else 1 for word in self._words]


def _diagonal_alignment(output_length: int, source_length: int) -> Floats:
    """Return weights `[output words, source words]` that fall off with the distance from the diagonal."""
    output_positions = (np.arange(output_length) + 0.5) / max(1, output_length)
    source_positions = (np.arange(source_length) + 0.5) / max(1, source_length)
    return np.exp(-source_length * np.abs(output_positions[:, None] - source_positions))


def _best_run(scores: Floats, is_free: NDArray[np.bool_], is_content: Sequence[bool]) -> Span | None:
    """Return the run of free words with the highest total score, among those that have more than punctuation."""
    best_run = None
    best_total = -np.inf
    for start in np.flatnonzero(is_free).tolist():
        total = 0.0
        has_content = False
        for last in range(start, len(scores)):
            if not is_free[last]:
                break
            total += scores[last]
            has_content = has_content or is_content[last]
            if has_content and total > best_total:
                best_run = Span(start, last + 1)
                best_total = total
    return best_run
