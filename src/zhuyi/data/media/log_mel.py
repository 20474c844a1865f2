"""Log-mel spectra: 25 ms of sound at every 10 ms."""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zhuyi.config.limits import Limits
from zhuyi.data.media import Floats, Unreadable
from zhuyi.data.media.audio import RATE, AudioStream

HOP, _WINDOW = 160, 400
_RANGE = 8  # Powers of ten below the loudest that are told apart.


@functools.cache
def _filters(bands: int) -> Floats:
    """`[frequencies, bands]`: triangles of equal area on Slaney's scale, linear to 1 kHz and logarithmic above."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(RATE / 2000) / step, bands + 2)
    edges = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(step * (mels - 15)))
    frequencies = np.fft.rfftfreq(_WINDOW, 1 / RATE)
    corners = (edges[band : band + 3] for band in range(bands))
    return np.stack([np.interp(frequencies, it, [0, 2 / (it[2] - it[0]), 0]) for it in corners], 1).astype(np.float32)


def log_mel(samples: Floats, bands: int) -> Floats:
    """`[len(samples) // HOP, bands]`, in powers of ten."""
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, _WINDOW // 2, "reflect"), _WINDOW)[::HOP][:-1]
    power = np.abs(np.fft.rfft(frames * np.hanning(_WINDOW + 1)[:-1])).astype(np.float32) ** 2
    # Not with `@`: NumPy's threads would go on spinning on the cores that the model needs next.
    levels = np.log10(np.maximum(np.einsum("tf,fb->tb", power, _filters(bands)), 1e-10))
    return np.maximum(levels, levels.max() - _RANGE)


@dataclass(frozen=True)
class LogMelExtractor:
    bands: int
    frames: int
    """In each position."""
    longest: int
    """The most positions that the model takes."""
    absolute: bool = False
    """Levels are as Whisper has them. Else they count from the loudest, so that the volume plays no part."""

    @property
    def step(self) -> int:
        """Samples in a position."""
        return HOP * self.frames

    def vectors(self, samples: Floats) -> Floats:
        """`[positions, frames * bands]`. Silence follows, if there is room, until no window reaches the sound."""
        positions = min(self.longest, -(-(len(samples) + _WINDOW + HOP) // self.step))
        levels = log_mel(np.pad(samples, (0, positions * self.step - len(samples))), self.bands)
        scaled = levels / 4 + 1 if self.absolute else (levels - levels.max()) / 2 + 2
        return scaled.astype(np.float32).reshape(positions, -1)

    def __call__(self, path: Path, limits: Limits) -> Floats:
        samples = AudioStream(path, limits).ahead((room := self.longest * self.step) + 1)
        if not 0 < len(samples) <= room:
            raise Unreadable(path, f"it is over {room / RATE:g} s long" if len(samples) else "it has no sound")
        return self.vectors(samples)
