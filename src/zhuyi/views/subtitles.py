"""The segments of a transcript as SubRip or WebVTT."""

import html
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

SUBTITLES = ("srt", "vtt")


def subtitle_lines(segments: Sequence[Mapping[str, Any]], kind: str) -> Iterator[str]:
    """Where a segment has `words`, each of those is a cue."""

    def clock(seconds: float) -> str:
        minutes, thousandths = divmod(round(1000 * seconds), 60_000)
        text = f"{minutes // 60:02}:{minutes % 60:02}:{thousandths / 1000:06.3f}"
        return text.replace(".", ",") if kind == "srt" else text

    yield from ["WEBVTT", ""] * (kind == "vtt")
    for number, cue in enumerate((cue for segment in segments for cue in segment.get("words") or [segment]), 1):
        # SubRip has no escapes, and players take what is in angle brackets for markup.
        text = html.escape(cue["text"], False) if kind == "vtt" else cue["text"].replace("<", "‹").replace(">", "›")
        yield from (str(number), f"{clock(cue['start'])} --> {clock(max(cue['end'], cue['start'] + 0.01))}", text, "")
