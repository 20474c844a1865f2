"""Detecting where the two sides of a parallel corpus are shifted against each other, from line lengths alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_OFFSETS = (1, -1, 2, -2, 3, -3)
_MIN_PAIRS = 20
_PENALTY_PER_LINE = 0.25  # Subtracted from each line's evidence, so that noise cannot add up.
_THRESHOLD_MARGIN = 4  # A range is reported if its evidence exceeds the log of the number of pairs by this much.
_EPSILON = 0.02  # Keeps the scale of the evidence above zero.


class Misalignment(NamedTuple):
    """A range of pairs, `first` to `last`, in which source `i` matches target `i + offset` better than target `i`."""

    first: int
    last: int
    offset: int


def find_misalignment(sources: Sequence[str], targets: Sequence[str]) -> Misalignment | None:
    """Return the range of pairs with the strongest evidence of a shift, or None if there is too little."""
    if len(sources) < _MIN_PAIRS:
        return None
    source_lengths = _log_lengths(sources)
    target_lengths = _log_lengths(targets)
    target_lengths -= np.median(target_lengths - source_lengths)  # Take out the languages' usual length ratio.
    unshifted_error = np.abs(source_lengths - target_lengths)

    best = None
    best_evidence = math.log(len(sources)) + _THRESHOLD_MARGIN
    for offset in _OFFSETS:
        gain = unshifted_error - np.abs(source_lengths - np.roll(target_lengths, -offset))
        evidence = np.clip(gain / (np.median(np.abs(gain)) + _EPSILON), -1, 1) - _PENALTY_PER_LINE
        # Find the range with the largest sum of evidence.
        prefix_sums = np.concatenate([[0], np.cumsum(evidence, dtype=np.float64)])
        best_sum_ending_here = prefix_sums - np.minimum.accumulate(prefix_sums)
        end = int(best_sum_ending_here.argmax())
        if best_sum_ending_here[end] > best_evidence:
            best = Misalignment(int(prefix_sums[:end].argmin()), end - 1, offset)
            best_evidence = best_sum_ending_here[end]
    return best


def _log_lengths(texts: Sequence[str]) -> NDArray[np.float32]:
    return np.log1p(np.fromiter(map(len, texts), np.float32, len(texts)))
