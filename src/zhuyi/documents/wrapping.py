"""Joining hard-wrapped lines, and cutting a text again where a line may break, in Chinese and Japanese too."""

import bisect
import functools
import itertools
from collections.abc import Callable, Sequence

import regex
from rich.cells import cell_len

from zhuyi.languages import KANA, UNSPACED_CHARACTER, WORDLESS_LETTER
from zhuyi.text.words import splits_word

_GAP = regex.compile(r" +|(?<=[，。、；：！？…”）】》」』])(?=[^ ])")
# Closing punctuation belongs to the word before it, and a dash would look like a list item or a new speaker.
_CANNOT_START_LINE = regex.compile(r"[\p{Pe}\p{Pd}\p{M},.;:!?%’”，。、；：！？…ー々]|»(?!\w)")
_CANNOT_END_LINE = regex.compile(r"[\p{Ps}‘]|(?<=^|[\s\p{Lo}，：])“")
_CLAUSE_END = regex.compile(r"(?r)[,.;:!?，。、；：！？…–—]\p{P}? *$")
_LINE_END = regex.compile(r"[ \t]*+[\n-\r\x1c-\x1e\x85\u2028\u2029]\s*+")
_CONTROL = regex.compile(r"[\x00-\x08\x0e-\x1b\x7f]")
# To end a clause, a cut may move by this fraction of an average share.
_CLAUSE_BONUS = 0.4
# A cut within a phrase is the last resort.
_WITHIN_PHRASE_PENALTY = 2.0


def width(text: str) -> int:
    """Return the columns that a text takes. A Chinese character takes two."""
    return cell_len(text)


def joint(before: str, after: str) -> str:
    """Return what a line break between two texts stands for: a space, or nothing within Chinese or Japanese."""
    is_unspaced = UNSPACED_CHARACTER.match(before[-1:]) and UNSPACED_CHARACTER.match(after[:1])
    return "" if is_unspaced else " "


def join_lines(lines: Sequence[str]) -> str:
    """Join the stripped lines of a hard-wrapped text."""
    return "".join([*lines[:1], *(joint(before, after) + after for before, after in itertools.pairwise(lines))])


def one_line(text: str) -> str:
    """Strip a translation of line breaks and control characters, which could end its paragraph or cue."""
    return join_lines([line for line in _LINE_END.split(_CONTROL.sub("", text).strip()) if line])


def break_points(text: str) -> list[int]:
    """Return the offsets at which a new line may start: after spaces and punctuation, and between phrases."""
    points = {gap.end() for gap in _GAP.finditer(text)}
    if WORDLESS_LETTER.search(text):
        for point in itertools.accumulate(map(len, _phrase_splitter(text)(text))):
            if WORDLESS_LETTER.search(text, point - 1, point + 1):
                points.add(point)
    return [point for point in sorted(points) if _may_break(text, point)]


def _may_break(text: str, point: int) -> bool:
    if not 0 < point < len(text) or text[point].isspace() or splits_word(text, point):
        return False
    return not _CANNOT_START_LINE.match(text, point) and not _CANNOT_END_LINE.match(text, point - 1)


def _phrase_splitter(text: str) -> Callable[[str], list[str]]:
    if regex.search(f"[{KANA}]", text):
        return _load_splitter("japanese")
    return _load_splitter("thai" if regex.search(r"\p{Thai}", text) else "simplified_chinese")


@functools.cache
def _load_splitter(language: str) -> Callable[[str], list[str]]:
    import budoux

    return getattr(budoux, f"load_default_{language}_parser")().parse


def fill(text: str, points: Sequence[int], first_width: int, other_width: int) -> list[str]:
    """Break a text at some of these points, into lines that are as full as their width allows."""
    lines = []
    line_start = 0
    room = first_width
    for start, end in itertools.pairwise([0, *points, len(text)]):
        word = text[start:end]
        if start > line_start and width(word.rstrip()) > room:
            lines.append(text[line_start:start].rstrip())
            line_start = start
            room = other_width
        room -= width(word)
    return [*lines, text[line_start:]]


def proportional_cuts(text: str, weights: Sequence[int]) -> list[int]:
    """Return where to cut a text into a share for each weight, at the end of a clause if one is near.

    There are fewer cuts if the text has too few words.
    """
    penalties = {point: -_CLAUSE_BONUS if _CLAUSE_END.match(text, 0, point) else 0.0 for point in break_points(text)}
    for letter in WORDLESS_LETTER.finditer(text):
        if _may_break(text, letter.start()):
            penalties.setdefault(letter.start(), _WITHIN_PHRASE_PENALTY)
    points = sorted(penalties)
    count = min(len(weights) - 1, len(points))
    average_share = len(text) / len(weights)
    cuts: list[int] = []
    for index in range(count):
        start = cuts[-1] if cuts else 0
        ideal = start + (len(text) - start) * weights[index] / sum(weights[index:])
        later_cuts = count - index - 1
        candidates = points[bisect.bisect_right(points, start) : len(points) - later_cuts]
        costs = [(abs(point - ideal) / average_share + penalties[point], point) for point in candidates]
        cuts.append(min(costs)[1])
    return cuts
