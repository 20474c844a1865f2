"""Streaming an audio file as mono samples at 16 kHz."""

import os
import re
import shutil
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from zhuyi.cancellation import check_cancelled
from zhuyi.config.limits import Limits
from zhuyi.data.media import Floats, Unreadable, ffmpeg, opened
from zhuyi.errors import require, warn

RATE = 16_000
"""The sample rate that all audio is converted to, in Hz."""

_MIN_SOURCE_RATE = 1000
_MAX_SOURCE_RATE = 10**6
_BLOCK_SAMPLES = 2**18  # Over all channels.
_MAX_TRAILING_TAG_BYTES = 8192
_UNKNOWN_FRAME_COUNT = 2**62  # From here up, the count that libsndfile gives means "unknown".
_PLACEHOLDER_DATA_BYTES = 2**31 - 2**20  # A program that writes to a pipe cannot know the size, and claims 2 or 4 GB.
_MIN_FRACTION_OF_STATED_FRAMES = 0.9
_CANCELLED_MIX_RATIO = 10  # A stereo mix that is so many times weaker than the left channel has cancelled out.


class AudioStream:
    """Reads a recording from start to end, and buffers only the samples that were requested and not yet consumed."""

    def __init__(self, path: Path, limits: Limits) -> None:
        self.place = 0
        """The current position, in samples."""
        self._path = path
        self._limits = limits
        self._blocks = _decode(path, limits)
        self._buffer = np.zeros(0, np.float32)

    def ahead(self, count: int) -> Floats:
        """Return the next `count` samples without consuming them. There are fewer only at the end."""
        blocks = [self._buffer]
        buffered = len(self._buffer)
        while buffered < count:
            block = next(self._blocks, None)
            if block is None:
                break
            if not np.isfinite(block).all():
                raise Unreadable(self._path, "it holds samples that are no numbers")
            blocks.append(block)
            buffered += len(block)
            check_cancelled()
            _check_duration(self._path, (self.place + buffered) / RATE, self._limits)
        if len(blocks) > 1:
            self._buffer = np.concatenate(blocks)
        return self._buffer[:count]

    def advance(self, count: int) -> None:
        """Consume `count` of the buffered samples."""
        self._buffer = self._buffer[count:]
        self.place += count


def _check_duration(path: Path, seconds: float, limits: Limits) -> None:
    if seconds > limits.recording_seconds:
        limit_error = limits.exceeded_error("recording_seconds", "its length", int(seconds) + 1)
        raise Unreadable(path, str(limit_error).removesuffix("."))


class _LibsndfileError(Exception):
    """libsndfile cannot read the file, or not all of it."""


def _decode(path: Path, limits: Limits) -> Iterator[Floats]:
    """Yield blocks of samples from libsndfile, and from ffmpeg where that fails.

    It may fail at the start, or partway through a file that was streamed or concatenated.
    """
    samples_read = 0
    try:
        for block in _decode_with_libsndfile(path, limits):
            samples_read += len(block)
            yield block
    except _LibsndfileError as error:
        if program := shutil.which("ffmpeg"):
            to_skip = samples_read
            for block in ffmpeg.decode(program, path, RATE):
                yield block[to_skip:]
                to_skip = max(0, to_skip - len(block))
        elif samples_read:
            warn(f"Only the first {samples_read / RATE:.1f} s of {path} are read: {error}. ffmpeg may read the rest.")
        else:
            raise Unreadable(path, str(error), " Such files need ffmpeg to be installed.") from None


def _decode_with_libsndfile(path: Path, limits: Limits) -> Iterator[Floats]:
    soundfile = require("soundfile", "audio", f"Reading {path}")
    soxr = require("soxr", "audio", f"Reading {path}")
    with opened(path) as file:
        try:
            sound = soundfile.SoundFile(file.fileno(), closefd=False)
        except soundfile.SoundFileError:
            raise _LibsndfileError("it is no WAV, FLAC, MP3 or Ogg recording") from None
        with sound:
            if sound.frames < _UNKNOWN_FRAME_COUNT:
                _check_duration(path, sound.frames / max(_MIN_SOURCE_RATE, sound.samplerate), limits)
            try:
                frames_read = yield from _read_resampled(sound, soxr, path)
            except soundfile.SoundFileError:
                raise _LibsndfileError("it is damaged, or was written as a stream") from None

            # libsndfile reads no further than the length that it expects, which for MP3 and Ogg may be a guess.
            unread_bytes = os.fstat(file.fileno()).st_size - os.lseek(file.fileno(), 0, os.SEEK_CUR)
            if unread_bytes > _MAX_TRAILING_TAG_BYTES and (sound.format in ("MP3", "OGG") or not frames_read):
                raise _LibsndfileError("its header gives the wrong length")
            if _is_truncated(sound, frames_read):
                seconds = frames_read / sound.samplerate
                warn(f"{path} seems cut off: it ends after {seconds:.1f} s, before its header says.")


def _read_resampled(sound: Any, soxr: Any, path: Path) -> Generator[Floats, None, int]:
    """Yield mono blocks at 16 kHz from a `SoundFile`, and return the number of frames read."""
    if not _MIN_SOURCE_RATE <= sound.samplerate <= _MAX_SOURCE_RATE:
        raise Unreadable(path, f"it claims {sound.samplerate:,} samples a second")
    resampler = soxr.ResampleStream(sound.samplerate, RATE, 1) if sound.samplerate != RATE else None
    frames_read = 0
    while True:
        block = sound.read(_BLOCK_SAMPLES // sound.channels, "float32", always_2d=True)
        if len(block) == 0:
            break
        frames_read += len(block)
        mono = _to_mono(block)
        yield resampler.resample_chunk(mono) if resampler else mono
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)
    return frames_read


def _to_mono(block: Floats) -> Floats:
    """Average the channels of `[frames, channels]`. Of a stereo pair in opposite phase, take the left one."""
    mix = block.mean(1)
    left = block[:, 0]
    if block.shape[1] == 2 and np.abs(mix).sum() < np.abs(left).sum() / _CANCELLED_MIX_RATIO:
        return left.copy()
    return mix


def _is_truncated(sound: Any, frames_read: int) -> bool:
    """Whether a file ends before its header says, judging by the frames read and by libsndfile's log."""
    if frames_read < _MIN_FRACTION_OF_STATED_FRAMES * sound.frames:
        return True
    if re.search("(?i)(lacks|without) an end-of-stream", sound.extra_info):
        return True
    sizes = re.search(r"(?m)^ *(?:data|SSND) : (\d+) \(should be (\d+)\)", sound.extra_info)
    if not sizes:
        return False
    stated_bytes, actual_bytes = map(int, sizes.groups())
    return actual_bytes + 1 < stated_bytes < _PLACEHOLDER_DATA_BYTES
