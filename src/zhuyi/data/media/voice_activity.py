"""Voice activity detection by energy, and two uses of it: amplifying quiet speech and shortening pauses."""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from zhuyi.data.media import Floats
from zhuyi.data.media.audio import RATE
from zhuyi.data.media.log_mel import HOP
from zhuyi.data.media.pauses import band_power, decibels

Span = tuple[int, int]

# Lengths, in frames of 10 ms.
_SMOOTHING = 5
_SLOW_SMOOTHING = 15
_BACKGROUND_WINDOW = 101  # A level that lasts this long is background, not a syllable.
_SHORTEST_BREAK = 12
_SHORTEST_PAUSE = 25
_SENTENCE_PAUSE = 50
_MAX_TIMESTAMP_ERROR = 60  # How far a predicted timestamp may be from its pause.
_LONG_PAUSE = 200
_MARGIN = 50  # Of a long pause, this much stays on each side.
_SHORTEST_WORD = 25
_CONSONANT_MARGIN = 15  # Unvoiced consonants reach this far beyond the voiced frames.

# Levels, in decibels. A tone at full scale has about 32.
_ABOVE_NOISE = 9
_BARELY_ABOVE_NOISE = 4.5
_SPEECH_RANGE = 34  # Breath and echo lie further below the loudest syllable.
_INAUDIBLE = -55
_QUIET = 20  # Speech that stays so far below the loudest is amplified.
_HEADROOM = 5  # Amplified speech stays so far below the loudest.
_NORMAL_PEAK = 20  # A recording that is quiet throughout is raised to this.


def _running_max(levels: Floats) -> Floats:
    padded = np.pad(levels, _BACKGROUND_WINDOW // 2, constant_values=-np.inf)
    return sliding_window_view(padded, _BACKGROUND_WINDOW).max(1)


def _noise_floor(levels: Floats) -> Floats:
    """Remove the peaks that are shorter than a second. Unlike a mean, this follows a sudden change of background."""
    return _running_max(-_running_max(-levels))


def _envelope(levels: Floats) -> Floats:
    """Fill the dips that are shorter than a second."""
    return -_noise_floor(-levels)


def _band_levels(power: Floats, smoothing: int) -> tuple[Floats, Floats]:
    """Return the level of each band, and its height above the band's noise floor."""
    levels = np.stack([decibels(band, smoothing) for band in power])
    return levels, levels - np.stack([_noise_floor(band) for band in levels])


def _runs(is_set: NDArray[np.bool_], shortest_gap: int = 1) -> list[Span]:
    """Return the start and end of each run of true values. Runs with a shorter gap between them are one."""
    indices = np.flatnonzero(is_set)
    groups = np.split(indices, np.flatnonzero(np.diff(indices) > shortest_gap) + 1)
    return [(int(group[0]), int(group[-1]) + 1) for group in groups if len(group)]


@dataclass(frozen=True)
class VoiceActivity:
    """Voice activity for each frame of 10 ms, measured against a local noise floor."""

    levels: Floats
    """The level in decibels."""
    is_sound: NDArray[np.bool_]
    """Whether any band is clearly above its noise floor."""
    is_voiced: NDArray[np.bool_]
    """Whether the lowest band is, and is also louder than the highest."""
    is_background: NDArray[np.bool_]
    """Whether no band is even faintly above its noise floor."""

    @classmethod
    def of(cls, samples: Floats) -> Self:
        """Detect voice activity in audio at 16 kHz."""
        power = band_power(samples)
        bands, heights = _band_levels(power, _SMOOTHING)
        rises = (heights > _ABOVE_NOISE) & (bands > _INAUDIBLE)
        is_sound = np.asarray(rises.any(0))
        # Speech in loud noise shows only in a longer mean. That blurs its edges, but it must not pass for a pause.
        slow_bands, slow_heights = _band_levels(power, _SLOW_SMOOTHING)
        is_faint_sound = ((slow_heights > _BARELY_ABOVE_NOISE) & (slow_bands > _INAUDIBLE)).any(0)
        return cls(
            levels=decibels(power.sum(0), _SMOOTHING),
            is_sound=is_sound,
            is_voiced=rises[0] & (bands[0] > bands[-1]),
            is_background=~(is_sound | is_faint_sound),
        )

    def stretches(self, start: int, end: int, pause: int = _SHORTEST_PAUSE * HOP) -> list[Span]:
        """Return the stretches of speech between two samples, which a `pause` of so many samples separates."""
        first = start // HOP
        last = math.ceil(end / HOP)
        levels = self.levels[first:last]
        is_speech = self.is_sound[first:last] & (levels > levels.max(initial=-np.inf) - _SPEECH_RANGE)
        runs = _runs(is_speech, pause // HOP)
        return [
            (max(start, (first + run_start) * HOP), min(end, (first + run_end) * HOP)) for run_start, run_end in runs
        ]

    def trimmed(self, start: int, end: int) -> Span:
        """Return a span of samples without the quiet at its ends."""
        stretches = self.stretches(start, end)
        return (stretches[0][0], stretches[-1][1]) if stretches else (start, end)

    def pauses_at(self, position: int) -> bool:
        """Whether there is a pause within half a second of a sample."""
        tolerance = _MARGIN * HOP
        return any(start - tolerance < position < end + tolerance for start, end in self.pauses(_SHORTEST_PAUSE * HOP))

    def pauses(self, shortest: int) -> list[Span]:
        """Return the spans without speech that have at least so many samples."""
        length = len(self.levels) * HOP
        edges = [0, *itertools.chain(*self.stretches(0, length, HOP)), length]
        return [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if end - start >= shortest]

    def snapped(self, start: int, end: int) -> Span:
        """Move a bound that cuts into speech, close to a pause between sentences, into that pause."""
        pauses = self.pauses(_SENTENCE_PAUSE * HOP)

        def moved(position: int) -> int:
            in_pauses = (min(max(position, first), last) for first, last in pauses)
            nearest = min(in_pauses, key=lambda other: abs(other - position), default=position)
            is_inside = 0 < position < (len(self.levels) - 1) * HOP
            return nearest if is_inside and abs(nearest - position) < _MAX_TIMESTAMP_ERROR * HOP else position

        new_start, new_end = moved(start), moved(end)
        is_within_pause = any(first <= new_start and new_end <= last for first, last in pauses)
        if new_start >= new_end or is_within_pause:
            return start, end
        return new_start, new_end

    def best_cut(self, position: int) -> int:
        """Return the middle of a pause within a second of a sample, or else that sample. Long and near is best."""

        def distance(pause: Span) -> int:
            return max(pause[0] - position, position - pause[1], 0)

        def score(pause: Span) -> float:
            return min(pause[1] - pause[0], _SENTENCE_PAUSE * HOP) - distance(pause) / 3

        near = [pause for pause in self.pauses(_SHORTEST_BREAK * HOP) if distance(pause) < RATE]
        return sum(max(near, key=score)) // 2 if near else position

    def voiced_seconds(self, start: int, end: int) -> float:
        """Return the duration of the voiced frames between two samples."""
        return int(self.is_voiced[start // HOP : end // HOP].sum()) * HOP / RATE

    def long_pauses(self) -> list[Span]:
        """Return the spans of samples that hold only background for two seconds or more, less their margins."""
        pauses = (run for run in _runs(self.is_background) if run[1] - run[0] >= _LONG_PAUSE)
        return [((start + _MARGIN) * HOP, (end - _MARGIN) * HOP) for start, end in pauses]


def amplify_quiet_speech(samples: Floats) -> Floats:
    """Raise speech that is far quieter than the rest to its level. Models take it for background otherwise."""
    if not len(samples):
        return samples
    activity = VoiceActivity.of(samples)
    envelope = _envelope(activity.levels)
    peak = float(envelope.max())
    gains = np.zeros(len(envelope), np.float32)
    is_quiet = envelope < peak - _QUIET
    is_quiet_voice = np.zeros_like(is_quiet)
    for start, end in _runs(activity.is_voiced):
        is_quiet_voice[start:end] = is_quiet[start:end].all()  # The fading of a loud syllable does not count.
    for start, end in _runs(is_quiet_voice, _BACKGROUND_WINDOW // 2):
        voiced = activity.levels[start:end][is_quiet_voice[start:end]]
        if len(voiced) >= _SHORTEST_WORD:
            phrase = slice(max(0, start - _CONSONANT_MARGIN), end + _CONSONANT_MARGIN)
            level = np.maximum(envelope[phrase], np.percentile(voiced, 95))
            gains[phrase] = np.maximum(0, peak - _HEADROOM - level)
    if peak < _NORMAL_PEAK - _QUIET and activity.is_voiced.sum() >= _SHORTEST_WORD:
        gains += _NORMAL_PEAK - peak
    if not gains.any():
        return samples
    smooth = np.interp(np.arange(len(samples)), (np.arange(len(gains)) + 0.5) * HOP, gains)
    return (samples * 10 ** (smooth / 20)).astype(np.float32)


class ShortenedAudio:
    """Audio with each long pause cut to a second. Models lose words and misjudge times across long pauses."""

    def __init__(self, source: Floats) -> None:
        activity = VoiceActivity.of(source)
        self._cuts = activity.long_pauses()
        is_kept = np.ones(len(activity.levels), bool)
        for start, end in self._cuts:
            is_kept[start // HOP : end // HOP] = False
        self.samples = source[np.repeat(is_kept, HOP)[: len(source)]]
        # Measured anew, what is left of a noise would be too short to count as background.
        self.activity = VoiceActivity(**{name: frames[is_kept] for name, frames in vars(activity).items()})

    def in_source(self, position: int) -> int:
        """Return where a sample lies in the original sound."""
        for start, end in self._cuts:
            if position > start:
                position += end - start
        return position

    def has_long_pause(self, start: int, end: int) -> bool:
        """Whether anything was cut out between two samples."""
        return self.in_source(end) - self.in_source(start) > end - start
