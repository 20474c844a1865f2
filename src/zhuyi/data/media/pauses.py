"""Where a recording is loud and where it is quiet."""

import itertools

import numpy as np

from zhuyi.data.media import Floats
from zhuyi.data.media.spectra import HOP

_INAUDIBLE, _AUDIBLE, _STEADY = -75, -50, 4  # Decibels: two of full scale, and between the quiet parts and the loudest.
_BANDS = (2, 8, 16, 32, 64)  # Their edges, in hundreds of hertz.
_SAME_COLOUR = 4.5  # Decibels by which no band stands out from the others more than it usually does.
_PAUSE, _LONG_PAUSE, _OVERSHOOT = 25 * HOP, 100 * HOP, 60 * HOP


def _frames(signal: Floats) -> Floats:
    return np.pad(signal, (0, -len(signal) % HOP)).reshape(-1, HOP)


def _decibels(power: Floats, frames: int) -> Floats:
    """At every 10 ms, as a mean over so many."""
    around = np.pad(power.astype(np.float64), (frames // 2, (frames - 1) // 2), "edge")
    return (10 * np.log10(np.convolve(around, np.ones(frames) / frames, "valid") + 1e-12)).astype(np.float32)


def _levels(samples: Floats, frames: int) -> Floats:
    """Differences of samples leave out hum and rumble."""
    return _decibels(np.square(_frames(np.diff(samples, prepend=samples[:1]))).mean(1), frames)


def is_silent(samples: Floats) -> bool:
    """Whether it is inaudible, or noise. Speech changes its loudness, and over some seconds its colour too."""
    if len(samples) < 2 * HOP or (levels := _levels(samples, 9)).max() < _INAUDIBLE:
        return True
    if len(levels) <= 70:
        return False
    power = np.square(np.abs(np.fft.rfft(_frames(samples) * np.hanning(HOP))))
    bands = np.stack([_decibels(power[:, low:high].mean(1), 15) for low, high in itertools.pairwise(_BANDS)])[:, 7:-7]
    is_steady = all(it.max() - np.percentile(it, 10) < _STEADY for it in (levels, *bands))
    colours = bands - bands.mean(0)
    change = float((colours - np.median(colours, 1, keepdims=True)).max())
    return is_steady or (len(levels) > 300 and change < _SAME_COLOUR)


def is_audible(samples: Floats) -> bool:
    """Whether it is more than the tone of a quiet room."""
    return len(samples) >= 2 * HOP and bool(_levels(samples, 50).max() > _AUDIBLE)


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

    def pauses_at(self, place: int) -> bool:
        """Whether a pause is within reach."""
        first, last = np.searchsorted(self._loud, [place - 2 * _PAUSE, place + 2 * _PAUSE])
        return bool(np.diff([place - 2 * _PAUSE, *self._loud[first:last], place + 2 * _PAUSE]).max() > _PAUSE)

    def snapped(self, start: int, end: int) -> tuple[int, int]:
        """A bound that cuts a sound close to a long pause belongs in that pause."""

        def moved(place: int) -> int:
            before, after = np.searchsorted(self._loud, [place - 5 * HOP, place + 5 * HOP])
            for gap in np.flatnonzero(np.diff(self._loud) > _LONG_PAUSE) if after - before > 8 else ():
                if self._loud[gap] - _OVERSHOOT < place < self._loud[gap + 1] + _OVERSHOOT:
                    return int(np.clip(place, self._loud[gap] + HOP, self._loud[gap + 1]))
            return place

        first, last = np.searchsorted(self._loud, bounds := (moved(start), moved(end)))
        return bounds if first < last else (start, end)

    def trimmed(self, start: int, end: int) -> tuple[int, int]:
        """A stretch of samples, less the quiet at its ends."""
        first, last = np.searchsorted(self._loud, [start, end])
        return (int(self._loud[first]), min(end, int(self._loud[last - 1]) + HOP)) if first < last else (start, end)
