"""Formatting a transcript as subtitles, in SubRip or WebVTT."""

import html
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

SUBTITLES = ("srt", "vtt")
"""The subtitle formats, by their file extensions."""

_MIN_CUE_SECONDS = 0.01  # A cue must end after it starts.


def subtitle_lines(segments: Sequence[Mapping[str, Any]], kind: str) -> Iterator[str]:
    """Yield the lines of an "srt" or "vtt" file, with a cue for each segment, or for each word if words are timed."""
    if kind == "vtt":
        yield "WEBVTT"
        yield ""
    cues = (cue for segment in segments for cue in segment.get("words") or [segment])
    for number, cue in enumerate(cues, 1):
        end = max(cue["end"], cue["start"] + _MIN_CUE_SECONDS)
        yield str(number)
        yield f"{_timestamp(cue['start'], kind)} --> {_timestamp(end, kind)}"
        yield _escape(cue["text"], kind)
        yield ""


def _timestamp(seconds: float, kind: str) -> str:
    """Format a time as 01:02:03.456, or for SubRip as 01:02:03,456."""
    whole_seconds, milliseconds = divmod(round(1000 * seconds), 1000)
    minutes, whole_seconds = divmod(whole_seconds, 60)
    hours, minutes = divmod(minutes, 60)
    separator = "," if kind == "srt" else "."
    return f"{hours:02}:{minutes:02}:{whole_seconds:02}{separator}{milliseconds:03}"


def _escape(text: str, kind: str) -> str:
    if kind == "vtt":
        return html.escape(text, quote=False)
    # SubRip has no escapes, and players take what is in angle brackets for markup.
    return text.replace("<", "‹").replace(">", "›")
