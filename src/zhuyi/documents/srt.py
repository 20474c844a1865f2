"""SubRip subtitles."""

import re
from collections.abc import Sequence

from zhuyi.documents.base import SourceFile
from zhuyi.documents.cues import Cue, Syntax, read_timing
from zhuyi.documents.subtitles import SubtitleDocument
from zhuyi.text.spans import Span

# HTML's style tags, and codes from other formats such as {\an8} and {y:i}.
_TAG = r"(?i:<(?<end>/?)(?<name>[bisu]|font)(?:\s[^<>]*+)?>)|\{(?:\\|[A-Za-z]:)[^{}]*+\}"
_LOOKS_LIKE_TIMES = re.compile(r"\s*\d+:\d+.*->|\s*\d+:\d+:\d+[,.]\d|.*-->\s*\d+:\d")
_EXAMPLE = "00:00:01,000 --> 00:00:03,500"


def _escape(text: str) -> str:
    """Replace what a player would read as an arrow or a tag with characters that look alike. SRT has no escapes."""
    text = re.sub(r"(?<!-)-+>", "→", text)
    text = re.sub(r"<(?=/?[A-Za-z])", "‹", text)
    text = re.sub(r"(‹[^‹>]*)>", r"\1›", text)
    return re.sub(r"\{(?=\\|[A-Za-z]:)", "｛", text)


class SrtDocument(SubtitleDocument):
    """An SRT file. As players do, it accepts cues with no number, no blank line after them, or one within them."""

    suffixes = (".srt",)
    syntax = Syntax(_TAG, unescape=str, escape=_escape)

    def read_cues(self, file: SourceFile, lines: Sequence[Span]) -> list[Cue]:
        texts = [line.of(file.text).strip(" \t\ufeff\x1a") for line in lines]
        timings = [*map(read_timing, texts), None]
        cues: list[Cue] = []
        for index, text in enumerate(texts):
            follows_blank = index == 0 or not texts[index - 1]
            if cue := timings[index]:
                cues.append(cue)
            elif not text or (text.isdecimal() and timings[index + 1]):
                continue
            elif text.isdecimal() and follows_blank:
                raise file.error(min(index + 2, len(texts)), f"cue {text} has no times such as {_EXAMPLE}.")
            elif not cues or _LOOKS_LIKE_TIMES.match(text):
                raise file.error(index + 1, f"expected a cue's times, such as {_EXAMPLE}.")
            else:
                cues[-1].lines.append(lines[index])
        return cues
