"""What SRT and WebVTT share: a sentence is gathered from its cues, and its translation is shared out over them."""

import abc
import bisect
import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from zhuyi.cancellation import interruptible
from zhuyi.documents.base import Document, SourceFile, Translated, Unit
from zhuyi.documents.cues import Cue, Syntax, Turn, read_turns
from zhuyi.documents.inline import CodeKind, InlineText
from zhuyi.documents.passages import Item, Lines, Piece, identify, inline_text, partners, translated_items
from zhuyi.documents.rolling import WORD_TIMING, find_repeats
from zhuyi.documents.wrapping import joint, proportional_cuts, width
from zhuyi.text.spans import Edit, Span, apply_edits, apply_edits_within

_LINE_WIDTH = 42  # The usual limit of broadcasters. A cue whose own lines are longer keeps their width.
_MAX_LINES = 2  # Likewise.
# Seconds between two cues of one sentence. A cue that starts in lower case plainly goes on, so it may come later.
_MAX_PAUSE = 2.0
_MAX_PAUSE_IN_CLAUSE = 6.0
# Captions that run on for longer than a sentence does are taken to lack punctuation, and are cut into small groups.
_MAX_SENTENCE_CUES = 8
_MAX_SENTENCE_WIDTH = 400
_MAX_UNPUNCTUATED_CUES = 3
_CAPITALISED = regex.compile(r"\p{Lu}\p{Ll}")
_SENTENCE_END = regex.compile(r"(?r)[\p{Sentence_Terminal}…]\p{P}*$")


@dataclass(eq=False)
class _Fragment:
    """The part of a turn that belongs to one unit."""

    turn: Turn
    within: slice

    @property
    def pieces(self) -> list[Piece]:
        return self.turn.pieces[self.within]

    @property
    def text(self) -> str:
        return _plain(self.pieces)


class _Sentence(NamedTuple):
    fragments: list[_Fragment]
    inline: InlineText[Piece]


@dataclass
class _Capitals:
    """How a file spells its words, which tells a name from the first word of a sentence."""

    lower_case: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)

    def learn(self, text: str) -> None:
        self.lower_case.update(regex.findall(r"\b\p{Ll}+\b", text))
        self.names.update(regex.findall(r"(?<=[\p{Ll},] )\p{Lu}\p{Ll}*\b", text))

    def starts_sentence(self, text: str) -> bool:
        word = regex.match(r"\p{Lu}\p{Ll}*\b", text)
        return word is not None and word[0].lower() in self.lower_case and word[0] not in self.names


class SubtitleDocument(Document):
    """A file of timed cues. A subclass finds them, and gives the syntax of their text."""

    has_anchored_keys = True
    syntax: Syntax

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        self._original_text = file.text
        cues = self._read(file)
        if self._repeats:  # The times of single words do not suit a translation.
            content = WORD_TIMING.sub("", file.text).encode()
            cues = self._read(dataclasses.replace(file, content=content, decode=bytes.decode))
        turns = [
            turn
            for cue in interruptible(cues)
            for turn in read_turns(self._text, cue, self.syntax, self._lines.newline)
        ]
        self._sentences = [_Sentence(group, _joined_text(group)) for group in _group(turns)]
        self.units = []
        key_counts: Counter[str] = Counter()
        for fragments, inline in interruptible(self._sentences):
            key = _key(fragments)
            key_counts[key] += 1
            if key_counts[key] > 1:
                key += f" ({key_counts[key]})"
            line = self._lines.index_at(fragments[0].pieces[0].span.start) + 1
            codes = inline.identities(functools.partial(identify, self._text))
            self.units.append(Unit(inline.source, key, line, codes=codes))

    def _read(self, file: SourceFile) -> list[Cue]:
        """Read the cues, without the lines that only repeat the cue before."""
        self._text = file.text
        self._lines = Lines(self._text)
        cues = self.read_cues(file, self._lines.spans)
        self._repeats = find_repeats(self._text, cues)
        return [cue._replace(lines=[line for line in cue.lines if line not in self._repeats]) for cue in cues]

    @abc.abstractmethod
    def read_cues(self, file: SourceFile, lines: Sequence[Span]) -> list[Cue]:
        """Find the cues, or raise `file.error`."""

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        shares: dict[Turn, list[tuple[slice, list[Item]]]] = {}
        for (fragments, inline), translation in zip(self._sentences, translations, strict=True):
            if items := translated_items(inline, translation):
                for fragment, share in zip(fragments, _share_out(items, fragments), strict=True):
                    shares.setdefault(fragment.turn, []).append((fragment.within, share))
        edits = [
            Edit(*turn.span, self._write(turn, turn_shares)) for turn, turn_shares in interruptible(shares.items())
        ]
        if not edits:
            return self._original_text.encode()
        edits.sort()
        return apply_edits(self._text, sorted([*edits, *self._repeat_edits(edits)])).encode()

    def _repeat_edits(self, edits: Sequence[Edit]) -> Iterator[Edit]:
        """Give each line that rolled up the translation of its original, given the sorted edits of all turns."""
        for repeat, original in self._repeats.items():
            first = bisect.bisect_right(edits, original.start, key=lambda edit: edit.end)
            stop = bisect.bisect_left(edits, original.end, key=lambda edit: edit.start)
            if first < stop:
                start = min(original.start, edits[first].start)
                translated = apply_edits_within(self._text, Span(start, original.end), edits[first:stop])
                yield Edit(*repeat, translated.splitlines()[-1])

    def _write(self, turn: Turn, shares: Sequence[tuple[slice, list[Item]]]) -> str:
        """Write a turn with its shares of translations, on lines of about equal length."""
        items: list[Item] = []
        position = 0
        for within, share in [*shares, (slice(len(turn.pieces), None), [])]:
            [kept] = _cut(_as_items(turn.pieces[position : within.start]), [])
            for part in (kept, share):
                if items and part:
                    items.append(joint(_plain(items), _plain(part)))
                items += part
            position = within.stop

        line_width = max(_LINE_WIDTH, turn.line_width)
        max_lines = turn.line_count if turn.shares_cue or self._repeats else max(_MAX_LINES, turn.line_count)
        line_count = min(max_lines, math.ceil(width(_plain(items)) / line_width))
        lines = _cut(items, proportional_cuts(_plain(items), [1] * max(1, line_count)))
        return turn.line_break.join(map(self._write_line, lines))

    def _write_line(self, items: Sequence[Item]) -> str:
        parts = []
        for is_text, group in itertools.groupby(items, lambda item: isinstance(item, str)):
            if is_text:
                parts.append(self.syntax.escape(_plain(list(group))))
            else:
                parts += [item.span.of(self._text) for item in group if isinstance(item, Piece)]
        return "".join(parts)


def _as_items(pieces: Sequence[Piece]) -> list[Item]:
    return [piece if piece.kind else piece.text.replace("\n", " ") for piece in pieces]


def _plain(items: Sequence[Item]) -> str:
    """Return the text without its tags."""
    return "".join(item if isinstance(item, str) else item.text.replace("\n", " ") for item in items)


def _group(turns: Sequence[Turn]) -> Iterator[list[_Fragment]]:
    """Yield the fragments of each unit: a sentence that runs over several cues, or else what is left of a turn."""
    capitals = _Capitals()
    for turn in interruptible(turns):
        capitals.learn(_plain(turn.pieces))
    links = [False, *(_continues(before, after, capitals) for before, after in itertools.pairwise(turns)), False]
    group: list[_Fragment] = []
    for index, turn in enumerate(turns):
        gaps = _sentence_gaps(turn) if links[index] or links[index + 1] else []
        chosen = (gaps[:1] if links[index] else []) + (gaps[-1:] if links[index + 1] else [])
        start = 0
        for end, next_start in sorted(set(chosen)):
            yield from _limited([*group, _Fragment(turn, slice(start, end))])
            group = []
            start = next_start
        group.append(_Fragment(turn, slice(start, len(turn.pieces))))
        if not links[index + 1]:
            yield from _limited(group)
            group = []


def _continues(before: Turn, after: Turn, capitals: _Capitals) -> bool:
    """Return whether a sentence runs from one turn into the next."""
    if after.number > 1 or after.has_speaker_mark or before.stands_alone or after.stands_alone:
        return False
    if before.voice != after.voice and after.voice:
        return False
    first, second = _plain(before.pieces), _plain(after.pieces)
    max_pause = _MAX_PAUSE_IN_CLAUSE if second[0].islower() else _MAX_PAUSE
    if after.cue.start - before.cue.end > max_pause or after.cue.start <= before.cue.start:
        return False
    if before.is_wide != after.is_wide and (before.shares_cue or after.shares_cue):  # Subtitles in two languages.
        return False
    if not _SENTENCE_END.search(first):
        return not capitals.starts_sentence(second)
    return all(gap.start != len(first) for gap in _gaps_between_sentences(f"{first} {second}"))


def _gaps_between_sentences(text: str) -> list[Span]:
    from zhuyi.text.sentences import sentence_gaps  # It is slow to import, and `--help` lists the formats.

    return [gap for _, gap in sentence_gaps(text, Span(0, len(text)), None)]


def _sentence_gaps(turn: Turn) -> list[tuple[int, int]]:
    """Return where each sentence of a turn ends and the next starts, as indices of its pieces outside any pair."""
    closing = partners(turn.pieces)
    index_at: dict[int, int] = {}
    offset = index = 0
    while index < len(turn.pieces):
        index_at.setdefault(offset, index)
        stop = closing.get(index, index) + 1
        offset += len(_plain(turn.pieces[index:stop]))
        index = stop
    gaps = _gaps_between_sentences(_plain(turn.pieces))
    return [(index_at[gap.start], index_at[gap.end]) for gap in gaps if gap.start in index_at and gap.end in index_at]


def _limited(group: list[_Fragment]) -> Iterator[list[_Fragment]]:
    """Yield a group whole if it is a sentence of a likely length, and else in parts. Each has a letter."""
    is_short = len(group) <= _MAX_SENTENCE_CUES and sum(width(part.text) for part in group) <= _MAX_SENTENCE_WIDTH
    is_sentence = is_short and _SENTENCE_END.search(group[-1].text)
    start = 0
    while start < len(group):
        stop = len(group) if is_sentence else _end_of_part(group, start)
        if any(piece.has_letter for fragment in group[start:stop] for piece in fragment.pieces):
            yield group[start:stop]
        start = stop


def _end_of_part(group: Sequence[_Fragment], start: int) -> int:
    """Return where to cut captions that lack punctuation: before a capital, else at a comma or the longest pause."""
    stops = range(start + 1, min(start + _MAX_UNPUNCTUATED_CUES, len(group)) + 1)
    for stop in stops:
        if stop == len(group) or _CAPITALISED.match(group[stop].text):
            return stop
        if group[stop].turn.is_wide:  # Chinese captions have a clause a cue, and by custom no stops.
            return stop

    def strength(stop: int) -> tuple[bool, float, int]:
        before, after = group[stop - 1], group[stop]
        return not before.text[-1].isalnum(), round(after.turn.cue.start - before.turn.cue.end, 1), stop

    return max(stops, key=strength)


def _joined_text(fragments: Sequence[_Fragment]) -> InlineText[Piece]:
    pieces = list(fragments[0].pieces)
    for fragment in fragments[1:]:
        pieces += [Piece(Span(0, 0), text="\n"), *fragment.pieces]
    return inline_text(pieces)


def _key(fragments: Sequence[_Fragment]) -> str:
    """Name a unit by its times. `#2` is the second turn of a cue, and `+` a place in the middle of a turn."""
    first, last = fragments[0], fragments[-1]
    start = _time(first.turn.cue.start, first.turn, first.within.start > 0)
    end = _time(last.turn.cue.end, last.turn, last.within.stop < len(last.turn.pieces))
    return f"{start} --> {end}"


def _time(seconds: float, turn: Turn, is_within_turn: bool) -> str:
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(int(minutes), 60)
    number = f"#{turn.number}" if turn.number > 1 else ""
    return f"{hours:02}:{minutes:02}:{seconds:06.3f}{number}{'+' if is_within_turn else ''}"


def _share_out(items: list[Item], fragments: Sequence[_Fragment]) -> list[list[Item]]:
    """Give each fragment a share of the translation. If it has too few words, a share stays on screen for longer."""
    weights = [max(1, width(fragment.text)) for fragment in fragments]
    shares = []
    open_pairs: list[tuple[Piece, Piece]] = []
    closing = {items[start]: items[end] for start, end in partners(items).items()}
    for share in _cut(items, proportional_cuts(_plain(items), weights)):
        reopened = [opening for opening, _ in open_pairs]
        for item in share:
            if isinstance(item, Piece) and isinstance(end := closing.get(item), Piece):
                open_pairs.append((item, end))
            elif isinstance(item, Piece) and item.kind is CodeKind.CLOSE:
                open_pairs.pop()
        shares.append([*reopened, *share, *(end for _, end in reversed(open_pairs))])
    return [shares[index * len(shares) // len(fragments)] for index in range(len(fragments))]


def _cut(items: Sequence[Item], cuts: Sequence[int]) -> list[list[Item]]:
    """Cut at offsets in the text without its tags, and drop the space there. A closing tag stays before a cut."""
    text = _plain(items)
    starts = [len(text) - len(text.lstrip()), *cuts]
    ends = [len(text[:cut].rstrip()) for cut in [*cuts, len(text)]]
    parts: list[list[Item]] = [[] for _ in starts]
    index = offset = 0
    for item in items:
        if isinstance(item, Piece):
            if item.kind is not CodeKind.CLOSE and index + 1 < len(starts) and offset >= starts[index + 1]:
                index += 1
            parts[index].append(item)
            continue
        end = offset + len(item)
        while True:
            if words := text[max(offset, starts[index]) : min(end, ends[index])]:
                parts[index].append(words)
            if index + 1 == len(starts) or end <= starts[index + 1]:
                break
            index += 1
        offset = end
    return parts
