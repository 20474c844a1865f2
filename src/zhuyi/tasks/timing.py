"""When each word was spoken, from cross-attention."""

import re

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.languages import UNSPACED_CHARACTER
from zhuyi.data.media import Floats
from zhuyi.data.tokenizer import Tokens

_UNSPACED = UNSPACED_CHARACTER.pattern
_WORD = re.compile(f"(?:{_UNSPACED}|(?:(?!{_UNSPACED})\\S)+)[^\\w\\s]*")


def beginnings(weights: Floats) -> NDArray[np.int64]:
    """Where each row of `weights` `[heads, rows, positions]` begins, along the best path that only moves on."""
    # A position counts for the rows that weigh it more than the others do. A median takes out lone spikes.
    weights = weights / np.maximum(weights.sum(2, keepdims=True), 1e-20)
    standard = (weights - weights.mean(1, keepdims=True)) / (weights.std(1, keepdims=True) + 1e-10)
    around = np.lib.stride_tricks.sliding_window_view(np.pad(standard, ((0, 0), (0, 0), (3, 3)), "edge"), 7, 2)
    gains = np.median(around, -1).mean(0).T

    best, rows = np.full(gains.shape, -np.inf), gains.shape[1]
    best[0] = gains[0]
    for place in range(1, len(gains)):  # Any number of rows may begin at one position.
        best[place] = np.maximum.accumulate(best[place - 1]) + gains[place]
    path = [rows - 1]
    for earlier in best[-2::-1]:
        path.append(int(earlier[: path[-1] + 1].argmax()))
    return np.searchsorted(path[::-1], np.arange(rows))


def word_spans(tokens: Tokens, weights: Floats) -> list[tuple[str, int, int]]:
    """Each word with its first position and its end. `weights` has a row for each token, and one for the end token."""
    begun, (starts, ends) = beginnings(weights), np.reshape(tokens.offsets, (-1, 2)).T
    words = []
    for word in _WORD.finditer(tokens.text):
        own = np.flatnonzero((starts < word.end()) & (ends > word.start()))
        words.append((word[0], int(begun[own[0]]), int(begun[own[-1] + 1])))
    return words
