"""Running text with inline markup, located by offsets, so that translations are spliced into the file as it is."""

import bisect
import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from zhuyi.cancellation import interruptible
from zhuyi.documents.base import Translated, Unit
from zhuyi.documents.inline import Code, CodeKind, InlineText
from zhuyi.documents.wrapping import fill, joint, one_line, width
from zhuyi.languages import WORDLESS_LETTER
from zhuyi.text.spans import Edit, Span, apply_edits, apply_edits_within

LINE_END = re.compile(r"\r\n|\r|\n")
_MIN_WRAP_WIDTH = 40  # Shorter lines say nothing about the width at which a file is wrapped.
_ADDRESS = re.compile(r"\b(?:href|src)=[^\s>]+|\]\([^\s)]+")
_SAFE_BREAK = re.compile(r"(?<=[^\s\\]) (?=[^\W\d_])")  # No markup opens with a letter.


class Piece(NamedTuple):
    """A span of a file that is either text or one inline code."""

    span: Span
    kind: CodeKind | None = None
    """None for text."""
    text: str = ""
    """The text with its escapes undone. White space is a piece of its own: " ", or a newline if it wraps a line."""
    name: str = ""
    """The kind of markup. The two ends of a pair have the same name."""
    is_object: bool = False
    """Whether it is a picture or a control, which counts as a word only in the middle of a sentence."""
    stands_alone: bool = False
    """Whether it opens a pair that is a text of its own where no sentence surrounds it, as a link in a menu is."""
    label: str = ""
    """For the end of a Markdown link whose text is also its label: that label, which a translation must spell out."""

    @property
    def is_space(self) -> bool:
        return self.kind is None and self.text.isspace()

    @property
    def has_letter(self) -> bool:
        return any(map(str.isalpha, self.text))


Item = str | Piece
"""A part of a translated passage: new text, or a piece of the file."""


class Lines:
    """The lines of a text, by index and by offset."""

    def __init__(self, text: str) -> None:
        ends = list(LINE_END.finditer(text))
        self._starts = [1 if text.startswith("\ufeff") else 0, *(end.end() for end in ends)]
        self.spans = list(map(Span, self._starts, [*(end.start() for end in ends), len(text)]))
        """Each line without its line end, or a byte-order mark."""
        self.newline = ends[0][0] if ends else "\n"

    def index_at(self, offset: int) -> int:
        return max(0, bisect.bisect_right(self._starts, offset) - 1)


def text_pieces(text: str, span: Span, unescape: Callable[[str], str]) -> Iterator[Piece]:
    """Split a span of text into its lines and the white space around them."""
    pattern = re.compile(r"(?P<space>[ \t\f\r\n]+)|[^\r\n]*[^ \t\f\r\n]")
    for match in pattern.finditer(text, *span):
        if match["space"]:
            yield Piece(Span(*match.span()), text="\n" if LINE_END.search(match[0]) else " ")
        else:
            yield Piece(Span(*match.span()), text=re.sub(r"[ \t\f\r\n]+", " ", unescape(match[0])))


def pair_up(pieces: Sequence[Piece]) -> list[Piece]:
    """Make the pairs nest properly. An end with no partner becomes a mark, and a pair with no words a single code."""
    result: list[Piece] = []
    open_indices: list[int] = []
    open_counts: Counter[str] = Counter()
    last_word = -1

    def pop() -> int:
        index = open_indices.pop()
        open_counts[result[index].name] -= 1
        return index

    for piece in pieces:
        if piece.kind is CodeKind.OPEN:
            open_indices.append(len(result))
            open_counts[piece.name] += 1
        elif piece.kind is CodeKind.CLOSE and not open_counts[piece.name]:
            piece = Piece(piece.span, CodeKind.MARK)
        elif piece.kind is CodeKind.CLOSE:
            while result[start := pop()].name != piece.name:
                result[start] = Piece(result[start].span, CodeKind.MARK)
            if last_word < start and (merged := _as_one_code([*result[start:], piece])):
                del result[start:]
                piece = merged
        elif not _is_outside_sentence(piece):
            last_word = len(result)
        result.append(piece)
    for index in open_indices:
        result[index] = Piece(result[index].span, CodeKind.MARK)
    return result


def _as_one_code(pair: Sequence[Piece]) -> Piece | None:
    """Merge a pair that has no words, such as an icon or a linked picture, unless it is what separates two words."""
    span = Span(pair[0].span.start, pair[-1].span.end)
    if any(piece.is_object for piece in pair):
        return Piece(span, CodeKind.WORD, is_object=True)
    if any(piece.is_space or piece.kind is CodeKind.BREAK for piece in pair):
        return None
    return Piece(span, CodeKind.MARK)


def _is_outside_sentence(piece: Piece) -> bool:
    return piece.is_space or piece.is_object or piece.kind in (CodeKind.MARK, CodeKind.BREAK)


def partners(items: Sequence[Item]) -> dict[int, int]:
    """Map the index of each opening code to that of its closing code. The pairs must nest properly."""
    found = {}
    open_indices = []
    for index, item in enumerate(items):
        if isinstance(item, Piece) and item.kind is CodeKind.OPEN:
            open_indices.append(index)
        elif isinstance(item, Piece) and item.kind is CodeKind.CLOSE:
            found[open_indices.pop()] = index
    return found


def trim(pieces: Sequence[Piece], closing: dict[int, int], within: slice) -> slice:
    """Leave out the space and marks at both ends, and the pairs that enclose all the rest."""
    start, stop = within.start, within.stop
    while start < stop:
        if _is_outside_sentence(pieces[start]):
            start += 1
        elif _is_outside_sentence(pieces[stop - 1]):
            stop -= 1
        elif closing.get(start) == stop - 1:
            start += 1
            stop -= 1
        else:
            break
    return slice(start, stop)


def _unit_slices(pieces: Sequence[Piece]) -> Iterator[slice]:
    """Yield the pieces of each unit, in order. There is one, unless all words are in pairs that stand alone."""
    closing = partners(pieces)
    pending = [slice(0, len(pieces))]
    while pending:
        within = trim(pieces, closing, pending.pop())
        children = []
        index = within.start
        while index < within.stop:
            children.append(slice(index, closing.get(index, index) + 1))
            index = children[-1].stop
        worded = [child for child in children if any(piece.has_letter for piece in pieces[child])]
        if all(pieces[child.start].stands_alone for child in worded):
            pending += reversed(worded)
        else:
            yield within


def inline_text(pieces: Sequence[Piece]) -> InlineText[Piece]:
    """Build the text of a unit. Line breaks that only wrap it become spaces."""
    inline: InlineText[Piece] = InlineText()
    previous = " "
    for piece, following in itertools.pairwise([*pieces, None]):
        assert piece is not None
        if piece.kind is not None:
            inline.add_code(piece.kind, piece)
            previous = ""
            continue
        text = piece.text
        if text == "\n":
            text = joint(previous, following.text if following else "")
        if previous.endswith(" "):
            text = text.lstrip(" ")
        inline.add_text(text)
        previous = text or previous
    return inline


def identify(text: str, code: Piece) -> tuple[Hashable, ...]:
    """Describe a code by its markup, by the address in it, and by its name. Its attributes may be translated."""
    markup = code.span.of(text)
    address = _ADDRESS.search(markup)
    return markup, address[0] if address else markup, code.name


def translated_items(inline: InlineText[Piece], translation: Translated | None) -> list[Item] | None:
    """Split a translation into text and the file's own codes. Return None if the source is to stay as it is."""
    if translation is None or translation.text == inline.source:
        return None
    items: list[Item] = []
    for is_code, group in itertools.groupby(inline.split(one_line(translation.text)), lambda p: isinstance(p, Code)):
        if is_code:
            items += [part.native for part in group if isinstance(part, Code)]
        else:
            items.append(re.sub(r"[ \t]+", " ", "".join(map(str, group))))
    has_text = any(isinstance(item, str) and item.strip() for item in items)
    return items if has_text else None


@dataclass
class Draft:
    """A translated passage, for its format to write."""

    items: list[Item]
    source: Sequence[Piece]
    text: str
    """The whole file."""
    lines: Lines
    wrap_point: Piece | None
    """A line break within the source's sentences, if it is hard-wrapped."""
    inner_edits: list[Edit]
    """The translations within its codes, such as a picture's description."""

    def copy(self, piece: Piece) -> str:
        """Return a piece as the file has it, with the translations within it."""
        start, end = piece.span
        first = bisect.bisect_left(self.inner_edits, start, key=lambda edit: edit.start)
        stop = bisect.bisect_left(self.inner_edits, end, key=lambda edit: edit.start)
        return apply_edits_within(self.text, piece.span, self.inner_edits[first:stop])

    def wrap(self, parts: Sequence[str]) -> str:
        """Join the written form of each item, and wrap the new text as the source was wrapped.

        Chinese and the like stay on one line, since a line break within them would show as a space.
        """
        written = "".join(parts)
        if self.wrap_point is None or WORDLESS_LETTER.search(written):
            return written
        newline = self.wrap_point.span.of(self.text).lstrip(" \t")
        first_line = self.lines.index_at(self.source[0].span.start)
        last_line = self.lines.index_at(self.source[-1].span.end)
        source_lines = self.lines.spans[first_line : last_line + 1]
        limit = max(_MIN_WRAP_WIDTH, *(width(line.of(self.text)) for line in source_lines))
        first_width = limit - (self.source[0].span.start - source_lines[0].start)
        other_width = limit - width(LINE_END.split(newline)[-1])

        points = []
        start = 0
        for item, part in zip(self.items, parts, strict=True):
            if isinstance(item, str):
                points += [space.end() for space in _SAFE_BREAK.finditer(written, start, start + len(part))]
            start += len(part)
        return newline.join(fill(written, points, first_width, other_width))


Writer = Callable[[Draft], str]


class _Slot(NamedTuple):
    """A unit, with its pieces in a passage."""

    within: slice
    inline: InlineText[Piece]
    unit: Unit


@dataclass
class _Passage:
    pieces: list[Piece]
    write: Writer
    slots: list[_Slot] = field(default_factory=list)

    @property
    def span(self) -> Span:
        return Span(self.pieces[0].span.start, self.pieces[-1].span.end)


def _outermost_first(span: Span) -> tuple[int, bool, int]:
    """Order spans by their start. Of those that start together, an insertion comes first, and then the longest."""
    return span.start, span.end > span.start, -span.end


class Passages:
    """All running text of a file. One passage may lie within a code of another, as an attribute does."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.lines = Lines(text)
        self._passages: list[_Passage] = []
        self._key_counts: Counter[str] = Counter()

    def add(self, pieces: Sequence[Piece], key: str, write: Writer) -> None:
        """Add a passage, given as pieces that follow each other with no gap. A key that is in use gets a number."""
        passage = _Passage(pair_up(pieces), write)
        for within in _unit_slices(passage.pieces):
            inline = inline_text(passage.pieces[within])
            self._key_counts[key] += 1
            count = self._key_counts[key]
            line = self.lines.index_at(passage.pieces[within.start].span.start) + 1
            codes = inline.identities(functools.partial(identify, self.text))
            unit = Unit(inline.source, key if count == 1 else f"{key}#{count}", line, codes=codes)
            passage.slots.append(_Slot(within, inline, unit))
        if passage.slots:
            self._passages.append(passage)

    def units(self) -> list[Unit]:
        """Return the units in the order of the file."""
        by_start = {
            passage.pieces[slot.within.start].span.start: slot.unit
            for passage in self._passages
            for slot in passage.slots
        }
        return [by_start[start] for start in sorted(by_start)]

    def render(self, translations: Sequence[Translated | None], other_edits: Sequence[Edit] = ()) -> str:
        """Return the file with a translation for each unit, and with other edits, which may be within codes."""
        by_key = {unit.key: translation for unit, translation in zip(self.units(), translations, strict=True)}
        changes: list[tuple[Span, _Passage | Edit]] = [(passage.span, passage) for passage in self._passages]
        changes += [(Span(edit.start, edit.end), edit) for edit in other_edits]
        changes.sort(key=lambda change: _outermost_first(change[0]))
        edits: list[Edit] = []  # From the end of the file backwards, so a passage comes after those within it.
        for span, change in interruptible(reversed(changes)):
            if isinstance(change, Edit):
                edits.append(change)
            elif draft := self._draft(change, by_key):
                while edits and edits[-1].start < span.end:
                    draft.inner_edits.append(edits.pop())
                edits.append(Edit(*span, change.write(draft)))
        return apply_edits(self.text, edits[::-1])

    def _draft(self, passage: _Passage, translations: dict[str, Translated | None]) -> Draft | None:
        """Put the translations into a passage, or return None if it stays as it is."""
        items: list[Item] = []
        position = 0
        wrap_point = None
        for slot in passage.slots:
            if translated := translated_items(slot.inline, translations[slot.unit.key]):
                items += [*passage.pieces[position : slot.within.start], *translated]
                position = slot.within.stop
                wrap_point = next((piece for piece in passage.pieces[slot.within] if piece.text == "\n"), wrap_point)
        if not items:
            return None
        return Draft([*items, *passage.pieces[position:]], passage.pieces, self.text, self.lines, wrap_point, [])
