"""Measuring loudness in frames of 10 ms, to detect silence and to find a quiet point."""

import itertools

import numpy as np

from zhuyi.data.media import Floats
from zhuyi.data.media.log_mel import HOP

_BAND_EDGES = (2, 8, 16, 32, 64)  # In FFT bins of 100 Hz.
_MIN_POWER = 1e-12

# Levels, in decibels relative to full scale.
_INAUDIBLE_DB = -75
_AUDIBLE_DB = -50

# Noise is told from speech by how little it changes, in decibels.
_MAX_NOISE_LEVEL_CHANGE = 4  # From the 10th percentile of the level to its peak.
_MAX_NOISE_SPECTRUM_CHANGE = 4.5  # How much further than usual any band stands out from the others.

# Lengths, in frames.
_MIN_FRAMES_FOR_LEVEL_TEST = 71
_MIN_FRAMES_FOR_SPECTRUM_TEST = 301
_LEVEL_SMOOTHING = 9
_BAND_SMOOTHING = 15
_AUDIBLE_SMOOTHING = 50
_PAUSE_SMOOTHING = 21


def _split_frames(signal: Floats) -> Floats:
    return np.pad(signal, (0, -len(signal) % HOP)).reshape(-1, HOP)


def decibels(power: Floats, smoothing: int) -> Floats:
    """Convert the power of each frame to decibels, after a moving average over `smoothing` frames."""
    padded = np.pad(power.astype(np.float64), (smoothing // 2, (smoothing - 1) // 2), "edge")
    smoothed = np.convolve(padded, np.ones(smoothing) / smoothing, "valid")
    return (10 * np.log10(smoothed + _MIN_POWER)).astype(np.float32)


def _levels(samples: Floats, smoothing: int) -> Floats:
    """Return the level of each frame in decibels, after a high-pass filter that removes hum and rumble."""
    high_passed = np.diff(samples, prepend=samples[:1])
    return decibels(np.square(_split_frames(high_passed)).mean(1), smoothing)


def band_power(samples: Floats) -> Floats:
    """Return the power in four bands from 200 to 6,400 Hz, as `[bands, frames]`."""
    power = np.square(np.abs(np.fft.rfft(_split_frames(samples) * np.hanning(HOP))))
    return np.stack([power[:, low:high].sum(1) for low, high in itertools.pairwise(_BAND_EDGES)])


def is_silent(samples: Floats) -> bool:
    """Whether audio is inaudible or steady noise. Speech changes its level, and over some seconds its spectrum too."""
    if len(samples) < 2 * HOP:
        return True
    levels = _levels(samples, _LEVEL_SMOOTHING)
    if levels.max() < _INAUDIBLE_DB:
        return True
    if len(levels) < _MIN_FRAMES_FOR_LEVEL_TEST:
        return False

    edge = _BAND_SMOOTHING // 2  # Here the moving average includes padding.
    bands = np.stack([decibels(band, _BAND_SMOOTHING) for band in band_power(samples)])[:, edge:-edge]
    if all(map(_has_steady_level, (levels, *bands))):
        return True
    return len(levels) >= _MIN_FRAMES_FOR_SPECTRUM_TEST and _has_steady_spectrum(bands)


def _has_steady_level(levels: Floats) -> bool:
    return bool(levels.max() - np.percentile(levels, 10) < _MAX_NOISE_LEVEL_CHANGE)


def _has_steady_spectrum(bands: Floats) -> bool:
    relative_levels = bands - bands.mean(0)
    deviations = relative_levels - np.median(relative_levels, 1, keepdims=True)
    return float(deviations.max()) < _MAX_NOISE_SPECTRUM_CHANGE


def is_audible(samples: Floats) -> bool:
    """Whether audio is louder than the background of a quiet room."""
    return len(samples) >= 2 * HOP and bool(_levels(samples, _AUDIBLE_SMOOTHING).max() > _AUDIBLE_DB)


def quietest(samples: Floats, start: int, end: int) -> int:
    """Return the sample in the middle of the quietest fifth of a second between `start` and `end`."""
    first_frame = max(0, start) // HOP
    end_frame = max(first_frame + 1, end // HOP)
    levels = _levels(samples, _PAUSE_SMOOTHING)[first_frame:end_frame]
    if len(levels) == 0:
        return len(samples)
    return (first_frame + int(levels.argmin())) * HOP
