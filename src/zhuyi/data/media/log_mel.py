"""Log-mel spectrograms, with a window of 25 ms and a hop of 10 ms."""

import functools
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from zhuyi.config.limits import Limits
from zhuyi.data.media import Floats, Unreadable
from zhuyi.data.media.audio import RATE, AudioStream

HOP = 160
"""The samples from one frame to the next."""
_WINDOW = 400
_MIN_POWER = 1e-10
_DYNAMIC_RANGE = 8  # In powers of ten below the loudest bin. Anything quieter is clipped.

# Slaney's mel scale is linear up to 1 kHz, and logarithmic above.
_BREAK_HZ = 1000
_BREAK_MEL = 15
_LOG_STEP = np.log(6.4) / 27


@functools.cache
def _mel_filters(bands: int) -> Floats:
    """Return the filter bank `[frequencies, bands]`: triangles of equal area, evenly spaced on the mel scale."""
    max_mel = _BREAK_MEL + np.log(RATE / 2 / _BREAK_HZ) / _LOG_STEP
    mels = np.linspace(0, max_mel, bands + 2)
    edges = np.where(mels < _BREAK_MEL, mels * 200 / 3, _BREAK_HZ * np.exp(_LOG_STEP * (mels - _BREAK_MEL)))
    frequencies = np.fft.rfftfreq(_WINDOW, 1 / RATE)
    filters = []
    for low, centre, high in sliding_window_view(edges, 3):
        filters.append(np.interp(frequencies, [low, centre, high], [0, 2 / (high - low), 0]))
    return np.stack(filters, 1).astype(np.float32)


def log_mel(samples: Floats, bands: int) -> Floats:
    """Return the log10 mel spectrogram of 16 kHz audio, as `[len(samples) // HOP, bands]`."""
    padded = np.pad(samples, _WINDOW // 2, "reflect")
    frames = sliding_window_view(padded, _WINDOW)[::HOP][:-1]
    periodic_hann = np.hanning(_WINDOW + 1)[:-1]
    power = np.abs(np.fft.rfft(frames * periodic_hann)).astype(np.float32) ** 2
    # Not with `@`: NumPy's threads would go on spinning on the cores that the model needs next.
    mel_power = np.einsum("tf,fb->tb", power, _mel_filters(bands))
    levels = np.log10(np.maximum(mel_power, _MIN_POWER))
    return np.maximum(levels, levels.max() - _DYNAMIC_RANGE)


@dataclass(frozen=True)
class LogMelExtractor:
    """Turns a recording into log-mel features, with several frames stacked into each encoder position."""

    bands: int
    frames: int
    """The number of frames in each position."""
    longest: int
    """The most positions that the model takes."""
    absolute: bool = False
    """Whether levels are scaled as in Whisper. Otherwise they are relative to the loudest, so volume has no effect."""

    @property
    def step(self) -> int:
        """The number of samples in each position."""
        return HOP * self.frames

    def vectors(self, samples: Floats) -> Floats:
        """Return the features of some samples, as `[positions, frames * bands]`.

        As far as the positions allow, silence is appended until the last window holds nothing else.
        """
        positions = min(self.longest, math.ceil((len(samples) + _WINDOW + HOP) / self.step))
        padded = np.pad(samples, (0, positions * self.step - len(samples)))
        levels = log_mel(padded, self.bands)
        scaled = levels / 4 + 1 if self.absolute else (levels - levels.max()) / 2 + 2
        return scaled.astype(np.float32).reshape(positions, -1)

    def __call__(self, path: Path, limits: Limits) -> Floats:
        """Return the features of a whole file, which must fit in the model's positions."""
        max_samples = self.longest * self.step
        samples = AudioStream(path, limits).ahead(max_samples + 1)
        if len(samples) == 0:
            raise Unreadable(path, "it has no sound")
        if len(samples) > max_samples:
            raise Unreadable(path, f"it is over {max_samples / RATE:g} s long")
        return self.vectors(samples)
