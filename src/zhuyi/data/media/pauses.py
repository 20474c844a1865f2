"""Where a recording is loud and where it is quiet."""

import numpy as np

from zhuyi.data.media import Floats
from zhuyi.data.media.spectra import HOP

_INAUDIBLE, _STEADY = -75, 4  # Decibels: of full scale, and between the quiet parts and the loudest.


def _levels(samples: Floats, frames: int) -> Floats:
    """Decibels at every 10 ms, as a mean over so many. Differences of samples leave out hum and rumble."""
    changes = np.diff(samples, prepend=samples[:1]).astype(np.float64)
    power = np.square(np.pad(changes, (0, -len(changes) % HOP))).reshape(-1, HOP).mean(1)
    around = np.pad(power, (frames // 2, (frames - 1) // 2), "edge")
    return (10 * np.log10(np.convolve(around, np.ones(frames) / frames, "valid") + 1e-12)).astype(np.float32)


def is_silent(samples: Floats) -> bool:
    """Whether it is inaudible, or a steady noise, which speech never is."""
    if len(samples) < 2 * HOP:
        return True
    levels = _levels(samples, 9)
    return bool(levels.max() < _INAUDIBLE or (len(levels) > 70 and levels.max() - np.percentile(levels, 10) < _STEADY))


def quietest(samples: Floats, start: int, end: int) -> int:
    """The middle of the quietest fifth of a second between these samples."""
    first, levels = max(0, start) // HOP, _levels(samples, 21)
    within = levels[first : max(first + 1, end // HOP)]
    return (first + int(within.argmin())) * HOP if len(within) else len(samples)


class Loudness:
    def __init__(self, samples: Floats) -> None:
        levels = _levels(samples, 3)
        floor = max(float(np.percentile(levels, 5)), float(levels.max()) - 55)
        self._loud = np.flatnonzero(levels > floor + 0.2 * (levels.max() - floor)) * HOP

    def trimmed(self, start: int, end: int) -> tuple[int, int]:
        """A stretch of samples, less the quiet at its ends."""
        first, last = np.searchsorted(self._loud, [start, end])
        return (int(self._loud[first]), min(end, int(self._loud[last - 1]) + HOP)) if first < last else (start, end)
