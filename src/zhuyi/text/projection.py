"""Carrying placeholders, tags and capitals over to a translation by word alignment."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from zhuyi.languages import UNSPACED_CHARACTER
from zhuyi.text.checks import stranded
from zhuyi.text.masking import CLOSING, Masked, Placeholder, Slot, without_symbols
from zhuyi.text.spans import Span
from zhuyi.text.words import running_words

Floats = NDArray[np.float64]
_FINAL_PUNCTUATION = frozenset(".,;:!?…。，；：！？\"'”’»«“)）")
_CERTAIN = 1000.0

_MAIN_SHARE = 0.6  # Of the most that any word takes from a source word.


def placeable(masked: Masked, output: str) -> str:
    """Take out what `Projection` must place anew: pairs, and each placeholder that is repeated or stranded."""
    output = without_symbols(output, set(masked.placeholders) - set(stranded(masked, output)))
    single = (it for it in masked.placeholders.values() if it.slot not in (Slot.OPEN, Slot.CLOSE))
    return without_symbols(output, {it.symbol for it in single if it.slot is Slot.COPY or output.count(it.symbol) == 1})


@dataclass
class _Word:
    """A word of the translation, with its alignment and the tags around it."""

    text: str
    space: str
    """The space before the word, if any."""
    weights: Floats
    """`[source words]`: where it comes from. They sum to 1."""
    strength: float = 1.0
    """The sum of the weights before normalising: higher for a rare word than for an article."""
    opens: str = ""
    closes: str = ""


class Projection:
    def __init__(self, masked: Masked, output: str, weights: NDArray[np.floating] | None, spaced: bool) -> None:
        """`weights` are `[output words, source words]`, by `running_words`. Without them the order is taken as kept."""
        self._masked, self._spaced = masked, spaced
        self._source = running_words(masked.text)
        self._index = {span.of(masked.text): index for index, span in enumerate(self._source)}
        spans = running_words(output)
        if weights is None:
            rows, columns = ((np.arange(len(side)) + 0.5) / max(1, len(side)) for side in (spans, self._source))
            weights = np.exp(-len(columns) * np.abs(rows[:, None] - columns))
        shares = weights.astype(np.float64) / np.maximum(weights.sum(1, keepdims=True), 1e-9)
        self._words = []
        for span, row, total in zip(spans, shares, weights.sum(1).tolist(), strict=True):
            text, space = span.of(output), " " if output[span.start - 1 : span.start] == " " else ""
            self._words.append(_Word(text, space, self._one_hot(text) if text in masked.placeholders else row, total))
        self.is_guess = False
        """Whether anything was placed by the weights, and not at an edge of the sentence."""

    def _one_hot(self, symbol: str) -> Floats:
        return (np.arange(len(self._source)) == self._index[symbol]).astype(np.float64)

    def __str__(self) -> str:
        return "".join(word.space + word.opens + word.text + word.closes for word in self._words).strip()

    def capitalise(self, upper: Callable[[str], str]) -> None:
        """Give capitals to the translation of each source word that had them."""
        for span in self._masked.capitals:
            columns = [index for index, it in enumerate(self._source) if it.start < span.end and span.start < it.end]
            words = [word for word in self._words if word.text[0].isalpha()]
            is_copied = any(word.text == self._masked.text[span.end + 1 : span.end + 2] for word in self._words)
            if words and not is_copied:
                best = max(words, key=lambda word: word.weights[columns].sum() * word.strength)
                best.text = upper(best.text)

    def place(self) -> None:
        """Insert the placeholders that are missing, and put each pair around its words, if there are any."""
        present = {word.text for word in self._words}
        for placeholder in self._masked.required:
            if placeholder.slot in (Slot.TEXT, Slot.NUMBER) and placeholder.symbol not in present:
                self._insert(placeholder)
        self._wrap_children(None, Span(0, len(self._words)))

    def _insert(self, placeholder: Placeholder) -> None:
        text, words, index = self._masked.text, self._words, self._index[placeholder.symbol]
        before, after = text[: self._source[index].start], text[self._source[index].end :]
        last = len(words)
        while last and words[last - 1].text in _FINAL_PUNCTUATION:
            last -= 1
        earliest = next((place + 1 for place, word in enumerate(words) if word.text == placeholder.after), 0)
        if not any(map(str.isalpha, after)):
            cut = last if after.strip(" " + "".join(self._masked.placeholders)) else len(words)
        elif not any(map(str.isalpha, before)):
            cut = sum(word.text in self._masked.placeholders and word.text in before for word in words[:index])
        else:
            # Cut where the words on the left look most to the left of it, and the others to the right.
            leftward = [word.weights[:index].sum() - word.weights[index + 1 :].sum() for word in words[:last]]
            cut, self.is_guess = int(np.cumsum([0, *leftward]).argmax()), True
        cut = max(cut, earliest)
        inserted = _Word(placeholder.symbol, "", self._one_hot(placeholder.symbol))
        words.insert(cut, inserted)
        if cut:
            inserted.space = self._space(before[-1:], words[cut - 1].text)
        if cut + 1 < len(words) and words[cut + 1].text not in _FINAL_PUNCTUATION:
            words[cut + 1].space = self._space(after[:1], words[cut + 1].text)

    def _space(self, source_neighbour: str, neighbour: str) -> str:
        """Between a placeholder and its neighbour: as in the source, unless the scripts differ in having spaces."""
        if source_neighbour == " " or (self._spaced and neighbour[0].isalnum() and not source_neighbour.isalnum()):
            return " "
        return " " if self._spaced and UNSPACED_CHARACTER.match(source_neighbour) else ""

    def _wrap_children(self, parent: str | None, within: Span) -> None:
        pairs = [it.symbol for it in self._masked.required if it.slot is Slot.OPEN and it.parent == parent]
        scores = {symbol: self._affinities(symbol) for symbol in pairs}
        free = np.zeros(len(self._words), bool)
        free[within.start : within.end] = True
        # The pair whose words are clearest chooses first.
        for symbol in sorted(pairs, key=lambda it: -scores[it].max(initial=0)):
            span = _best_run(scores[symbol], free, [word.text not in _FINAL_PUNCTUATION for word in self._words])
            if span is None:
                return
            free[span.start : span.end] = False
            self._words[span.start].opens += symbol
            self._words[span.end - 1].closes = CLOSING[symbol] + self._words[span.end - 1].closes
            self.is_guess = True
            self._wrap_children(symbol, span)

    def _affinities(self, symbol: str) -> Floats:
        """`[words]`: above zero for those that come from within the pair."""
        inside = np.zeros(len(self._source), bool)
        inside[self._index[symbol] : self._index[CLOSING[symbol]]] = True
        if not self._words:
            return np.zeros(0)
        weights = np.stack([word.weights for word in self._words])
        scores = weights[:, inside].max(1) - weights[:, ~inside].max(1)
        # A preposition borrows the attention of its noun, but has less of it. It belongs only between others that do.
        scaled = weights * [[word.strength] for word in self._words]
        is_main = (scaled >= _MAIN_SHARE * scaled.max(0))[np.arange(len(weights)), weights.argmax(1)]
        scores = np.where(is_main | (scores < 0), scores, -0.01)
        return scores * [_CERTAIN if word.text in self._masked.placeholders else 1 for word in self._words]


def _best_run(scores: Floats, free: NDArray[np.bool_], is_content: Sequence[bool]) -> Span | None:
    """The run of free words with the highest sum, among those that have more than punctuation."""
    best, best_sum = None, -np.inf
    for start in np.flatnonzero(free).tolist():
        total, has_content = 0.0, False
        for end in range(start, len(scores)):
            if not free[end]:
                break
            total, has_content = total + scores[end], has_content or is_content[end]
            if has_content and total > best_sum:
                best, best_sum = Span(start, end + 1), total
    return best
