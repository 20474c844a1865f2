"""Word-level timestamps, from cross-attention and voice activity."""

import math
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
# One Chinese or Japanese character, or a run of others, with any punctuation after it.
_WORD = re.compile(f"(?:{_UNSPACED}|(?:(?!{_UNSPACED})\\S)+)[^\\w\\s]*")
_LETTER = re.compile(r"\w")
_MEDIAN_FILTER_WIDTH = 7
# Durations, in samples.
_SYLLABLE = RATE // 5
_LONGEST_WORD = 6 * RATE // 5
_MAX_DISTANCE_FROM_PEAK = RATE // 2  # Between a word and the peak of its attention.


class Word(NamedTuple):
    """A word's place in the text, and the samples at which it starts and ends."""

    characters: slice
    start: int
    end: int


def monotonic_alignment(weights: Floats) -> NDArray[np.int64]:
    """Return the position at which each token begins, along the best monotonic path through the attention.

    `weights` is `[heads, tokens, positions]`. The path is found by dynamic programming, as in dynamic time warping.
    """
    gains = _path_gains(weights)
    position_count, token_count = gains.shape
    totals = np.full(gains.shape, -np.inf)
    totals[0] = gains[0]
    for position in range(1, position_count):  # Any number of tokens may begin at one position.
        totals[position] = np.maximum.accumulate(totals[position - 1]) + gains[position]

    reversed_path = [token_count - 1]
    for previous_totals in totals[-2::-1]:
        reversed_path.append(int(previous_totals[: reversed_path[-1] + 1].argmax()))
    return np.searchsorted(reversed_path[::-1], np.arange(token_count))


def _path_gains(weights: Floats) -> Floats:
    """Return `[positions, tokens]`: how much more each token attends to a position than the other tokens do."""
    weights = weights / np.maximum(weights.sum(2, keepdims=True), 1e-20)
    standardized = (weights - weights.mean(1, keepdims=True)) / (weights.std(1, keepdims=True) + 1e-10)
    # A median filter over the positions removes lone spikes.
    margin = _MEDIAN_FILTER_WIDTH // 2
    padded = np.pad(standardized, ((0, 0), (0, 0), (margin, margin)), "edge")
    windows = np.lib.stride_tricks.sliding_window_view(padded, _MEDIAN_FILTER_WIDTH, 2)
    return np.median(windows, -1).mean(0).T


def align_words(
    tokens: Tokens, weights: Floats, step: int, activity: VoiceActivity, start: int, end: int
) -> list[Word]:
    """Find the times of the words of a segment that lies between the samples `start` and `end`.

    `weights` is `[heads, tokens + 1, positions]`, with a last row for the end token. A position has `step` samples.
    """
    first_position = min(start // step, weights.shape[2] - 1)
    stop_position = max(first_position + 1, math.ceil(end / step))
    token_times = (first_position + monotonic_alignment(weights[:, :, first_position:stop_position])) * step
    attention = weights.mean(0)
    token_starts, token_ends = np.reshape(tokens.offsets, (-1, 2)).T
    words: list[Word] = []
    for word in _WORD.finditer(tokens.text):
        word_tokens = np.flatnonzero((token_starts < word.end()) & (token_ends > word.start()))
        earliest = min(int(token_times[word_tokens[0]]), end)
        latest = min(int(token_times[word_tokens[-1] + 1]), end)
        if not activity.stretches(earliest, latest):
            # A word that is lost in noise stays beside its neighbour, so that it spans no pause.
            if words:
                latest = min(latest, earliest + _SYLLABLE)
            else:
                earliest = max(earliest, latest - _SYLLABLE)
        # Punctuation attends to the pause, or to what follows it.
        spoken = [token for token in word_tokens if _LETTER.search(tokens.text, *tokens.offsets[token])] or word_tokens
        word_start, _ = _attended_speech(attention[spoken[0]], step, activity, earliest, latest)
        _, word_end = _attended_speech(attention[spoken[-1]], step, activity, earliest, latest)
        words.append(Word(slice(*word.span()), word_start, max(word_start, word_end)))
    return words


def _attended_speech(attention: Floats, step: int, activity: VoiceActivity, start: int, end: int) -> tuple[int, int]:
    """Narrow a word's span to the stretch of speech that one of its tokens attends to most.

    The path through the attention has no gaps, so the span includes any pause, noise or music beside the word.
    """

    def weight(span: tuple[int, int]) -> float:
        return float(attention[span[0] // step : math.ceil(span[1] / step)].sum())

    start, end = max(activity.stretches(start, end), key=weight, default=(start, end))
    if end - start > _LONGEST_WORD:
        peak = start + step * int(attention[start // step : end // step].argmax())
        near_peak = max(start, peak - _MAX_DISTANCE_FROM_PEAK), min(end, peak + _MAX_DISTANCE_FROM_PEAK)
        if weight(near_peak) > weight((start, end)) / 2:
            return near_peak
    return start, end
