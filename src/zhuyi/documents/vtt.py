"""WebVTT subtitles."""

import html
import re
from collections.abc import Sequence

from zhuyi.documents.base import SourceFile
from zhuyi.documents.cues import Cue, Syntax, read_timing
from zhuyi.documents.subtitles import SubtitleDocument
from zhuyi.text.spans import Span

# A voice, a ruby annotation, a tag that pairs, and any other such as a timestamp.
_TAG = (
    r"<v(?<voice>[.\s][^<>]*+)>|<rt>[^<>]*+(?:</rt>)?"
    r"|<(?<end>/?)(?<name>[bciu]|lang|ruby)(?:[.\s][^<>]*+)?>|<[^\s<>][^<>]*+>"
)
_SIGNATURE = re.compile(r"WEBVTT(?:[ \t]|$)")
_OTHER_BLOCK = re.compile(r"(?:NOTE|STYLE|REGION)(?:[ \t]|$)")
_EXPECTED_TIMES = "expected a cue's times, such as 00:01.000 --> 00:03.500."


def _escape(text: str) -> str:
    return html.escape(text, quote=False).replace("\xa0", "&nbsp;")


class VttDocument(SubtitleDocument):
    """A WebVTT file. Its header, notes, styles and regions stay as they are."""

    suffixes = (".vtt",)
    syntax = Syntax(_TAG, html.unescape, _escape)

    def read_cues(self, file: SourceFile, lines: Sequence[Span]) -> list[Cue]:
        texts = [line.of(file.text) for line in lines]
        if not _SIGNATURE.match(texts[0]):
            raise file.error(1, "a WebVTT file starts with WEBVTT.")
        timings = [*map(read_timing, texts), None]
        cues: list[Cue] = []
        block = "other"  # The kind of block that a line is in: "cue", "other", or "" between two.
        for index, text in enumerate(texts):
            follows_blank = index > 0 and not texts[index - 1].strip()
            if cue := timings[index]:
                cues.append(cue)
                block = "cue"
            elif not text:
                block = ""
            elif not text.strip() or block == "other" or (follows_blank and timings[index + 1]):
                continue  # The last is a cue's identifier.
            elif not block and _OTHER_BLOCK.match(text):
                block = "other"
            elif block == "cue" and "-->" not in text:
                cues[-1].lines.append(lines[index])
            else:
                is_identifier = not block and "->" not in text and "->" in "".join(texts[index + 1 : index + 2])
                raise file.error(index + 2 if is_identifier else index + 1, _EXPECTED_TIMES)
        return cues
