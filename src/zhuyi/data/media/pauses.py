"""Where a recording is loud and where it is quiet."""

import numpy as np

from zhuyi.data.media import Floats
from zhuyi.data.media.spectra import HOP

_INAUDIBLE, _AUDIBLE, _STEADY = -75, -50, 4  # Decibels: two of full scale, and between the quiet parts and the loudest.
_VOICE = slice(2, 31)  # Hundreds of hertz.
_LONG_PAUSE, _OVERSHOOT = 100 * HOP, 60 * HOP


def _levels(samples: Floats, frames: int, of_voice: bool = False) -> Floats:
    """Decibels at every 10 ms, as a mean over so many. Differences of samples leave out hum and rumble."""
    signal = samples if of_voice else np.diff(samples, prepend=samples[:1])
    parts = np.pad(signal.astype(np.float64), (0, -len(signal) % HOP)).reshape(-1, HOP)
    power = np.square(np.abs(np.fft.rfft(parts * np.hanning(HOP))[:, _VOICE]) if of_voice else parts).mean(1)
    around = np.pad(power, (frames // 2, (frames - 1) // 2), "edge")
    return (10 * np.log10(np.convolve(around, np.ones(frames) / frames, "valid") + 1e-12)).astype(np.float32)


def is_silent(samples: Floats) -> bool:
    """Whether it is inaudible, or a steady noise, which speech never is: not in the band of the voice, at least."""

    def is_steady(levels: Floats) -> bool:
        return bool(len(levels) > 70 and levels.max() - np.percentile(levels, 10) < _STEADY)

    if len(samples) < 2 * HOP or (levels := _levels(samples, 9)).max() < _INAUDIBLE:
        return True
    return is_steady(levels) and is_steady(_levels(samples, 15, of_voice=True))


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
