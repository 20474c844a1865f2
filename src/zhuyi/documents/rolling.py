"""Captions that roll up, as YouTube's automatic ones do: each cue first shows the last line of the one before."""

import itertools
import re
from collections.abc import Sequence

from zhuyi.documents.cues import Cue
from zhuyi.text.spans import Span

WORD_TIMING = re.compile(r"<\d[\d:.]*+>|</?c>")
"""Matches the marks by which the words of a line appear one by one."""


def find_repeats(text: str, cues: Sequence[Cue]) -> dict[Span, Span]:
    """Map each line that rolled up to the line where it first appeared. It is empty unless most cues have one."""
    originals: dict[Span, Span] = {}
    shown = [cue for cue in cues if cue.lines]
    for before, cue in itertools.pairwise(shown):
        last, first = before.lines[-1], cue.lines[0]
        if cue.start <= before.end and _words(last.of(text)) == _words(first.of(text)):
            originals[first] = originals.get(last, last)
    has_second_line = any(len(cue.lines) > 1 and cue.lines[0] in originals for cue in shown)
    return originals if has_second_line and len(originals) > len(shown) / 2 else {}


def _words(line: str) -> list[str]:
    return WORD_TIMING.sub("", line).split()
