"""Finding where the two sides of a corpus slip out of step, from the lengths of their lines alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_OFFSETS = (1, -1, 2, -2, 3, -3)
_DOUBT = 0.25  # Taken off each line's evidence, so that chance cannot add up.


class Misalignment(NamedTuple):
    first: int
    last: int
    offset: int
    """Between these indices, source `i` fits target `i + offset` better than its own."""


def find_misalignment(sources: Sequence[str], targets: Sequence[str]) -> Misalignment | None:
    count = len(sources)
    if count < 20:
        return None
    source, target = (np.log1p(np.fromiter(map(len, side), np.float32, count)) for side in (sources, targets))
    target -= np.median(target - source)
    own = np.abs(source - target)
    found, best = None, math.log(count) + 4
    for offset in _OFFSETS:
        gain = own - np.abs(source - np.roll(target, -offset))
        evidence = np.clip(gain / (np.median(np.abs(gain)) + 0.02), -1, 1) - _DOUBT
        totals = np.concatenate([[0], np.cumsum(evidence, dtype=np.float64)])
        rises = totals - np.minimum.accumulate(totals)
        end = int(rises.argmax())
        if rises[end] > best:
            found, best = Misalignment(int(totals[:end].argmin()), end - 1, offset), rises[end]
    return found
