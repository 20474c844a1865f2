"""When each word was spoken, from cross-attention and voice activity."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zhuyi.data.media import Floats
from zhuyi.data.media.audio import RATE
from zhuyi.data.media.voice_activity import VoiceActivity
from zhuyi.languages import UNSPACED_CHARACTER
from zhuyi.tokenization.base import Tokens

_UNSPACED = UNSPACED_CHARACTER.pattern
_WORD = re.compile(f"(?:{_UNSPACED}|(?:(?!{_UNSPACED})\\S)+)[^\\w\\s]*")
_LETTER = re.compile(r"\w")
_SYLLABLE, _LONGEST_WORD = RATE // 5, 6 * RATE // 5
_REACH = RATE // 2  # A word lies within so many samples of where its tokens attend.


class Word(NamedTuple):
    characters: slice
    """Its place in the text."""
    start: int
    end: int
    """In samples."""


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


def align_words(
    tokens: Tokens, weights: Floats, step: int, activity: VoiceActivity, start: int, end: int
) -> list[Word]:
    """Time the words of a segment that lies between the samples `start` and `end`.

    `weights` is `[heads, tokens + 1, positions]`, with a last row for the end token. A position has `step` samples.
    """
    first = min(start // step, weights.shape[2] - 1)
    last = max(first + 1, -(-end // step))
    bounds = (first + beginnings(weights[:, :, first:last])) * step
    attention = weights.mean(0)
    token_starts, token_ends = np.reshape(tokens.offsets, (-1, 2)).T
    words: list[Word] = []
    for word in _WORD.finditer(tokens.text):
        own = np.flatnonzero((token_starts < word.end()) & (token_ends > word.start()))
        first_sample, last_sample = min(int(bounds[own[0]]), end), min(int(bounds[own[-1] + 1]), end)
        if not activity.stretches(first_sample, last_sample):
            # A word that is lost in noise stays beside its neighbour, so that it spans no pause.
            if words:
                last_sample = min(last_sample, first_sample + _SYLLABLE)
            else:
                first_sample = max(first_sample, last_sample - _SYLLABLE)
        # Punctuation attends to the pause, or to what follows it.
        spoken = [row for row in own if _LETTER.search(tokens.text, *tokens.offsets[row])] or own
        word_start, _ = _attended_speech(attention[spoken[0]], step, activity, first_sample, last_sample)
        _, word_end = _attended_speech(attention[spoken[-1]], step, activity, first_sample, last_sample)
        words.append(Word(slice(*word.span()), word_start, max(word_start, word_end)))
    return words


def _attended_speech(attention: Floats, step: int, activity: VoiceActivity, start: int, end: int) -> tuple[int, int]:
    """Narrow a word's span to the stretch of speech that one of its tokens attends to most.

    The path through the attention has no gaps, so the span includes any pause, noise or music beside the word.
    """

    def weight(span: tuple[int, int]) -> float:
        return float(attention[span[0] // step : -(-span[1] // step)].sum())

    start, end = max(activity.stretches(start, end), key=weight, default=(start, end))
    if end - start > _LONGEST_WORD:
        peak = start + step * int(attention[start // step : end // step].argmax())
        near = max(start, peak - _REACH), min(end, peak + _REACH)
        if weight(near) > weight((start, end)) / 2:
            return near
    return start, end
