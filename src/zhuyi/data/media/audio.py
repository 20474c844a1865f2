"""A sound file as one channel at 16 kHz, a piece at a time."""

import os
import re
import shutil
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np

from zhuyi.cancellation import check_cancelled
from zhuyi.config.limits import Limits
from zhuyi.data.media import Floats, Unreadable, ffmpeg, opened
from zhuyi.errors import require, warn

RATE = 16_000
_MOST_NOTES = 8192  # Bytes that may follow the sound as tags.
_UNKNOWN_LENGTH = 2**62  # Frames.
Blocks = Generator[Floats, None, None]


class AudioStream:
    """It holds only what has been looked at and not yet passed."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self._path, self._blocks, self._held = path, _blocks(path, limits), np.zeros(0, np.float32)
        self._limits = limits
        self.place = 0
        """In samples."""

    def ahead(self, count: int) -> Floats:
        """The next samples; fewer only at the end."""
        parts, held = [self._held], len(self._held)
        while held < count and (block := next(self._blocks, None)) is not None:
            if not np.isfinite(block).all():
                raise Unreadable(self._path, "it holds samples that are no numbers")
            parts.append(block)
            held += len(block)
            check_cancelled()
            _check_length(self._path, (self.place + held) / RATE, self._limits)
        self._held = np.concatenate(parts) if parts[1:] else self._held
        return self._held[:count]

    def advance(self, count: int) -> None:
        self._held, self.place = self._held[count:], self.place + count


def _check_length(path: Path, seconds: float, limits: Limits) -> None:
    if seconds > limits.recording_seconds:
        raise Unreadable(path, str(limits.refusal("recording_seconds", "its length", int(seconds) + 1))[:-1])


def _blocks(path: Path, limits: Limits) -> Blocks:
    """ffmpeg takes over where libsndfile stops: at the start, or partway through a streamed or joined file."""
    count = 0
    try:
        for block in _through_libsndfile(path, limits):
            count += len(block)
            yield block
    except _Stuck as stuck:
        if program := shutil.which("ffmpeg"):
            for block in ffmpeg.decode(program, path, RATE):
                yield block[max(0, count) :]
                count -= len(block)
        elif count:
            warn(f"Only the first {count / RATE:.1f} s of {path} are read: {stuck}. ffmpeg may read the rest.")
        else:
            raise Unreadable(path, str(stuck), " Such files need ffmpeg to be installed.") from None


class _Stuck(Exception):
    pass


def _through_libsndfile(path: Path, limits: Limits) -> Blocks:
    soundfile, soxr = (require(name, "audio", f"Reading {path}") for name in ("soundfile", "soxr"))
    with opened(path) as file:
        try:
            sound = soundfile.SoundFile(file.fileno(), closefd=False)
        except soundfile.SoundFileError:
            raise _Stuck("it is no WAV, FLAC, MP3 or Ogg recording") from None
        with sound:
            if sound.frames < _UNKNOWN_LENGTH:
                _check_length(path, sound.frames / max(1000, sound.samplerate), limits)
            try:
                count = yield from _resampled(sound, soxr, path)
            except soundfile.SoundFileError:
                raise _Stuck("it is damaged, or was written as a stream") from None
            # It reads no further than the length that it expects, which for these formats may be a guess.
            unread = os.fstat(file.fileno()).st_size - os.lseek(file.fileno(), 0, os.SEEK_CUR)
            if unread > _MOST_NOTES and (sound.format in ("MP3", "OGG") or not count):
                raise _Stuck("its header gives the wrong length")
            if _is_cut_off(sound, count):
                warn(f"{path} seems cut off: it ends after {count / sound.samplerate:.1f} s, before its header says.")


def _resampled(sound: Any, soxr: Any, path: Path) -> Generator[Floats, None, int]:
    """And in the end how many frames it has read."""
    if not 1000 <= sound.samplerate <= 10**6:
        raise Unreadable(path, f"it claims {sound.samplerate:,} samples a second")
    resampler, count = soxr.ResampleStream(sound.samplerate, RATE, 1) if sound.samplerate != RATE else None, 0
    while len(block := sound.read(2**18 // sound.channels, "float32", always_2d=True)):
        count += len(block)
        yield resampler.resample_chunk(_mixed(block)) if resampler else _mixed(block)
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    return count


def _mixed(block: Floats) -> Floats:
    """`[frames, channels]` to `[frames]`. Two channels that are wired against each other would cancel."""
    mix = block.mean(1)
    return block[:, 0].copy() if block.shape[1] == 2 and np.abs(mix).sum() < np.abs(block[:, 0]).sum() / 10 else mix


def _is_cut_off(sound: Any, count: int) -> bool:
    # A program that writes to a pipe cannot know the length, and claims about 2 or 4 GB.
    claimed = re.search(r"(?m)^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", sound.extra_info)
    is_short = bool(claimed and int(claimed[2]) + 1 < int(claimed[1]) < 2**31 - 2**20)
    return (
        is_short
        or count < 0.9 * sound.frames
        or bool(re.search("(?i)(lacks|without) an end-of-stream", sound.extra_info))
    )
