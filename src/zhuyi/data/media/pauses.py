"""Where a recording is loud and where it is quiet."""

import itertools

import numpy as np

from zhuyi.data.media import Floats
from zhuyi.data.media.log_mel import HOP

_INAUDIBLE, _AUDIBLE, _STEADY = -75, -50, 4  # Decibels: two of full scale, and between the quiet parts and the loudest.
_BANDS = (2, 8, 16, 32, 64)  # Their edges, in hundreds of hertz.
_SAME_COLOUR = 4.5  # Decibels by which no band stands out from the others more than it usually does.


def _frames(signal: Floats) -> Floats:
    return np.pad(signal, (0, -len(signal) % HOP)).reshape(-1, HOP)


def decibels(power: Floats, frames: int) -> Floats:
    """Return the level at every 10 ms, from the mean power of so many `frames`."""
    around = np.pad(power.astype(np.float64), (frames // 2, (frames - 1) // 2), "edge")
    return (10 * np.log10(np.convolve(around, np.ones(frames) / frames, "valid") + 1e-12)).astype(np.float32)


def _levels(samples: Floats, frames: int) -> Floats:
    """Differences of samples leave out hum and rumble."""
    return decibels(np.square(_frames(np.diff(samples, prepend=samples[:1]))).mean(1), frames)


def band_power(samples: Floats) -> Floats:
    """Return the power in four bands from 200 to 6,400 Hz at every 10 ms, as `[bands, frames]`."""
    power = np.square(np.abs(np.fft.rfft(_frames(samples) * np.hanning(HOP))))
    return np.stack([power[:, low:high].sum(1) for low, high in itertools.pairwise(_BANDS)])


def is_silent(samples: Floats) -> bool:
    """Whether it is inaudible, or noise. Speech changes its loudness, and over some seconds its colour too."""
    if len(samples) < 2 * HOP or (levels := _levels(samples, 9)).max() < _INAUDIBLE:
        return True
    if len(levels) <= 70:
        return False
    bands = np.stack([decibels(band, 15) for band in band_power(samples)])[:, 7:-7]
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
