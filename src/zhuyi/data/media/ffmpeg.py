"""Decode the sound of any container with ffmpeg, on the timeline that a player shows."""

import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np

from zhuyi.data.media import Floats, Unreadable
from zhuyi.errors import warn

# No playlists, which would have ffmpeg open other files, or addresses on the network.
_CONTAINERS = "aac,ac3,aiff,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,nistsphere,ogg,w64,wav,wv"
_INPUT_OPTIONS = (
    *("-protocol_whitelist", "file", "-format_whitelist", _CONTAINERS),
    # An MPEG stream has no header to announce a sound that starts late. This looks 120 s or 100 MB ahead.
    *("-analyzeduration", "120M", "-probesize", "100M"),
    # By default ffmpeg closes a gap of over 10 s in such a stream, as if its clock had been reset.
    *("-dts_delta_threshold", "3600"),
)
_SAMPLE = np.dtype("<f4")
_BLOCK_SAMPLES = 2**18
_JITTER_SECONDS = 0.05
_LONGEST_OVERLAP_SECONDS = 1


def decode(program: str, path: Path, rate: int) -> Iterator[Floats]:
    """Yield the file's sound as blocks of mono samples. Time zero is its first picture or sound.

    Raw samples carry no timestamps, so a second process lists those. ffmpeg's own `aresample=async` would hold
    a whole gap in memory, and pad from zero again whenever the number of channels changes.
    """
    command = [program, "-nostdin", "-v", "error", *_INPUT_OPTIONS, "-i", f"file:{path}"]
    command += ["-vn", "-sn", "-ac", "1", "-ar", str(rate), "-c:a", "pcm_f32le"]
    # In an MPEG stream, time counts from the streams that are in use, so the picture goes to a null output.
    listing = [*command, "-f", "framecrc", "-", "-sn", "-c", "copy", "-f", "null", "-"]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen([*command, "-f", "f32le", "-"], stdout=subprocess.PIPE, stderr=log) as decoder,
        subprocess.Popen(listing, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as lister,
    ):
        assert decoder.stdout is not None and lister.stdout is not None
        yield from _on_timeline(decoder.stdout, _packets(lister.stdout), rate)
        status = decoder.wait()
        log.seek(0)
        last_error = _find_last_error(log)
    if status:
        raise Unreadable(path, "it is no recording, or a damaged one", f" (ffmpeg: {last_error})")
    if last_error:
        warn(f"A part of {path} may be lost. ffmpeg says: {last_error}")


def _find_last_error(log: IO[bytes]) -> str:
    """Return the last error in ffmpeg's log, other than those about overlapping timestamps, which lose no sound."""
    last_error = b""
    for line in log:
        if line.strip() and b"non monotonically" not in line and b"Last message repeated" not in line:
            last_error = line
    return last_error.decode(errors="replace").strip()


def _packets(framecrc: Iterable[bytes]) -> Iterator[tuple[int, int]]:
    """Yield the timestamp of each packet, in samples, and its size in bytes."""
    for line in framecrc:
        if not line.startswith(b"#"):
            _stream, _dts, timestamp, _duration, size, *_ = line.split(b",")
            yield int(timestamp), int(size)


def _on_timeline(sound: IO[bytes], packets: Iterable[tuple[int, int]], rate: int) -> Iterator[Floats]:
    """Put each packet at its timestamp: fill gaps with silence, and skip what overlaps."""
    position = 0
    previous_timestamp = 0
    for timestamp, size in packets:
        samples = np.frombuffer(sound.read(size), _SAMPLE)
        lag = (position - timestamp) / rate
        # Where a clock restarts, as in joined files, ffmpeg holds the timestamps still. That sound is kept.
        has_advanced = timestamp > previous_timestamp + 1
        previous_timestamp = timestamp
        if has_advanced and _JITTER_SECONDS < lag < _LONGEST_OVERLAP_SECONDS:
            samples = samples[position - timestamp :]
        elif lag < -_JITTER_SECONDS:
            for start in range(position, timestamp, _BLOCK_SAMPLES):
                yield np.zeros(min(_BLOCK_SAMPLES, timestamp - start), np.float32)
            position = timestamp
        yield samples
        position += len(samples)
    # The listing ends early if the picture is damaged.
    while rest := sound.read(_BLOCK_SAMPLES * _SAMPLE.itemsize):
        yield np.frombuffer(rest, _SAMPLE)
