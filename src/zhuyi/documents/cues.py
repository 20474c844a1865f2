"""The times and the text of a subtitle cue, split into what each speaker says."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import regex

from zhuyi.documents.inline import CodeKind
from zhuyi.documents.passages import Piece, pair_up, partners, trim
from zhuyi.documents.wrapping import width
from zhuyi.languages import UNSPACED_CHARACTER
from zhuyi.text.spans import Span

_TIME = r"(?:(\d{1,5}):)?(\d{1,2}):(\d{1,2})(?:[,.:](\d{1,4}))?"
_TIMING = regex.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(?:\s|$)")
_SPEAKER_MARK = r"[-‐–—]++(?!\d)|>>++|(?:&gt;){2,}+"
_SPEAKER_NAME = regex.compile(r"\p{Lu}[\w.'-]*+(?: (?:[\p{Lu}\d][\w.'-]*+|&|and|by|of)){0,4}:\s")
_SOUND = regex.compile(r"[(\[（【][^()\[\]（）【】]*[)\]）】]")
# Words are pieces, so that a turn can be cut between two sentences.
_WORD_OR_SPACE = regex.compile(r"\s+|[^\s。！？]+(?:[。！？]+[”」』]*)?|[。！？]+")
_MIN_LIST_LINES = 3  # So many lines that all start with a capital are a list, such as credits.


class Cue(NamedTuple):
    start: float
    """In seconds."""
    end: float
    lines: list[Span]


class Syntax(NamedTuple):
    """How a format marks up and escapes the text of its cues."""

    tag: str
    """The pattern of a tag. One that pairs has the groups `name` and `end`, and a voice has the group `voice`."""
    unescape: Callable[[str], str]
    escape: Callable[[str], str]


@dataclass(eq=False)
class Turn:
    """The lines of a cue that belong together, without the dash or the tags around them."""

    cue: Cue
    pieces: list[Piece]
    line_break: str
    """What stands between its lines: a line end, and perhaps tags that close and open again."""
    line_count: int
    line_width: int
    has_speaker_mark: bool
    voice: str
    stands_alone: bool
    """Whether it is a sound, a line of a song or an item of a list, which no sentence runs into or out of."""
    is_wide: bool
    """Whether it is Chinese or Japanese."""
    number: int = 1
    """Its place among the turns of its cue."""
    shares_cue: bool = False

    @property
    def span(self) -> Span:
        return Span(self.pieces[0].span.start, self.pieces[-1].span.end)


class _Line(NamedTuple):
    pieces: list[Piece]
    text: str
    """Without its tags and marks."""
    has_speaker_mark: bool
    voice: str
    is_sung: bool


def read_timing(line: str) -> Cue | None:
    """Return a cue with no text yet, if the line has a cue's times."""
    match = _TIMING.match(line)
    if match is None:
        return None
    fields = match.groups("0")
    return Cue(_seconds(*fields[:4]), _seconds(*fields[4:]), [])


def _seconds(hours: str, minutes: str, seconds: str, fraction: str) -> float:
    return (int(hours) * 60 + int(minutes)) * 60 + float(f"{seconds}.{fraction}")


def read_turns(text: str, cue: Cue, syntax: Syntax, newline: str) -> list[Turn]:
    """Split a cue into its turns."""
    lines = [line for span in cue.lines for line in _read_lines(text, span, syntax)]
    is_list = len(lines) >= _MIN_LIST_LINES and not any(line.text[:1].islower() or _is_wide(line) for line in lines)
    groups: list[list[_Line]] = []
    for line in lines:
        if groups and not is_list and _is_same_turn(text, groups[-1][-1], line):
            groups[-1].append(line)
        else:
            groups.append([line])
    turns = [_turn(text, cue, group, newline, is_list) for group in groups]
    turns = [turn for turn in turns if any(piece.text.strip() for piece in turn.pieces)]
    return [dataclasses.replace(turn, number=number, shares_cue=len(turns) > 1) for number, turn in enumerate(turns, 1)]


def _read_lines(text: str, span: Span, syntax: Syntax) -> Iterator[_Line]:
    """Read a line of a cue. It counts as several if another voice begins within it."""
    pattern = regex.compile(rf"(?<tag>{syntax.tag})|(?<note>[♪♫]+)|(?<mark>{_SPEAKER_MARK})|(?<dots>\.\.\.|…)")
    pieces: list[Piece] = []
    has_words = has_speaker_mark = is_sung = False
    voice = ""
    position = span.start

    def line() -> _Line:
        return _Line(pieces, "".join(piece.text for piece in pieces).strip(), has_speaker_mark, voice, is_sung)

    for match in pattern.finditer(text, *span):
        has_words = has_words or bool(text[position : match.start()].strip())
        if has_words and (match["mark"] or match["dots"]):
            continue
        pieces += _word_pieces(text, Span(position, match.start()), syntax)
        position = match.end()
        groups = match.groupdict()
        if groups.get("voice") and has_words:
            yield line()
            pieces = []
            has_words = has_speaker_mark = False
        voice = groups.get("voice") or voice
        has_speaker_mark = has_speaker_mark or bool(match["mark"])
        is_sung = is_sung or bool(match["note"])
        if groups["name"]:
            kind = CodeKind.CLOSE if groups["end"] else CodeKind.OPEN
            pieces.append(Piece(Span(*match.span()), kind, name=match["name"].lower()))
        else:
            pieces.append(Piece(Span(*match.span()), CodeKind.MARK))
    pieces += _word_pieces(text, Span(position, span.end), syntax)
    yield line()


def _word_pieces(text: str, span: Span, syntax: Syntax) -> Iterator[Piece]:
    for match in _WORD_OR_SPACE.finditer(text, *span):
        is_space = match[0].isspace() and match[0] != "\xa0"
        yield Piece(Span(*match.span()), text=" " if is_space else regex.sub(r"[\r\n]", " ", syntax.unescape(match[0])))


def _is_wide(line: _Line) -> bool:
    return UNSPACED_CHARACTER.search(line.text) is not None


def _is_same_turn(text: str, before: _Line, line: _Line) -> bool:
    between = text[before.pieces[-1].span.end : line.pieces[0].span.start]
    if between not in ("\n", "\r\n", "\r") or line.has_speaker_mark or line.voice or _SPEAKER_NAME.match(line.text):
        return False
    if _SOUND.fullmatch(before.text) or _SOUND.fullmatch(line.text) or not before.text or not line.text:
        return False
    return _is_wide(before) == _is_wide(line) and not (before.is_sung and line.is_sung and line.text[0].isupper())


def _turn(text: str, cue: Cue, lines: Sequence[_Line], newline: str, is_list: bool) -> Turn:
    opening, closing = _style_of_each_line(text, lines)
    pieces: list[Piece] = []
    for line in lines:
        if pieces:
            pieces.append(Piece(Span(pieces[-1].span.end, line.pieces[0].span.start), text="\n"))
        pieces += _trimmed(line.pieces) if opening else line.pieces
    words = " ".join(line.text for line in lines)
    return Turn(
        cue,
        _trimmed(pieces),
        line_break=closing + newline + opening,
        line_count=len(lines),
        line_width=max(width(line.text) for line in lines),
        has_speaker_mark=lines[0].has_speaker_mark or bool(_SPEAKER_NAME.match(words)),
        voice=lines[0].voice,
        stands_alone=is_list or lines[0].is_sung or bool(_SOUND.fullmatch(words)),
        is_wide=_is_wide(lines[0]),
    )


def _style_of_each_line(text: str, lines: Sequence[_Line]) -> tuple[str, str]:
    """Return the tags that open and close each of several lines, as with `<i>one</i>` and `<i>two</i>`."""
    styles = set()
    for line in lines:
        words = _trimmed(line.pieces)
        if len(lines) == 1 or not words:
            return "", ""
        opening = text[line.pieces[0].span.start : words[0].span.start]
        closing = text[words[-1].span.end : line.pieces[-1].span.end]
        styles.add((opening.strip(), closing.strip()))
    return styles.pop() if len(styles) == 1 else ("", "")


def _trimmed(pieces: Sequence[Piece]) -> list[Piece]:
    paired = pair_up(pieces)
    return paired[trim(paired, partners(paired), slice(0, len(paired)))]
