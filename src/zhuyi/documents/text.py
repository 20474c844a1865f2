"""Plain text whose paragraphs are hard-wrapped."""

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from zhuyi.cancellation import interruptible
from zhuyi.documents.base import Document, SourceFile, Translated, Unit
from zhuyi.documents.passages import Lines
from zhuyi.documents.wrapping import break_points, fill, join_lines, one_line, width
from zhuyi.text.spans import Edit, Span, apply_edits

_MARKER = (
    r"(?:[-*+•◦▪‣·–—]|#{1,6}|\d{1,3}(?:\.\d{1,2})*[.)]|[a-z][.)]|[ivx]{2,4}[.)]|[(\[](?:\d{1,3}|[a-z]|[ivx]{2,4})[)\]])"
)
_LIST_MARKER = re.compile(rf"{_MARKER}[ \t]+(?:\[[ xX]\] +)?|[\d一二三四五六七八九十]{{1,3}}、")
_INDENTATION = re.compile(r"\s*(?:>(?!>> )[ \t]*)*")  # With the marks of a quotation in an e-mail.
_RULE = re.compile(r"([-=~^*#+_.])\1{2,}")
_PROMPT = re.compile(r"(?:\$|>>>) ")
_COLUMNS = re.compile(r"\t|(?<![.!?:])   |^[|+]")
_FIELD = re.compile(r"[A-Z][\w-]*: ")  # As in the header of an e-mail.
_MIN_WIDTH = 40  # Lines that are all shorter, as in an address, were not wrapped to fit.
_MIN_WIDTH_BEFORE_LOWER_CASE = 0.5  # The fraction of the longest line after which a word in lower case continues it.
_FULL = 0.85  # The fraction of the longest line at which one counts as full, since people wrap by hand too.
_MIN_WORDS = 3  # A shorter line is an item of a list, even before a word in lower case.


class _Line(NamedTuple):
    number: int
    span: Span
    """Of its text, without indentation, list marker or trailing space."""
    indentation: str
    marker: str
    text: str

    @property
    def width(self) -> int:
        return self.column + width(self.text)

    @property
    def column(self) -> int:
        return width((self.indentation + self.marker).expandtabs())

    @property
    def is_prose(self) -> bool:
        """Whether it can be a part of a wrapped paragraph, as a rule, a command or a row of a table cannot."""
        is_special = _RULE.fullmatch(self.text) or _PROMPT.match(self.text) or _COLUMNS.search(self.text)
        return not is_special and not self.marker.startswith("#")


class _Paragraph(NamedTuple):
    lines: list[_Line]
    rules: list[_Line]
    """The lines under and over a heading."""


class TextDocument(Document):
    """A text file in which each paragraph, list item and heading is a unit."""

    suffixes = ()

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        self._text = file.text
        lines = Lines(self._text)
        self._newline = lines.newline
        parsed = [_read_line(self._text, number, span) for number, span in enumerate(interruptible(lines.spans), 1)]
        blocks = [
            list(block) for has_text, block in itertools.groupby(parsed, lambda line: bool(line.text)) if has_text
        ]
        self._paragraphs = []
        self.units = []
        for block_number, block in enumerate(blocks, 1):
            for number, paragraph in interruptible(enumerate(_paragraphs(block), 1)):
                source = join_lines([line.text for line in paragraph.lines])
                if any(map(str.isalpha, source)) and not _PROMPT.match(source):
                    self._paragraphs.append(paragraph)
                    self.units.append(Unit(source, f"{block_number}.{number}", paragraph.lines[0].number))
        widths = sorted(max(line.width for line in lines) for lines, _ in self._paragraphs if len(lines) > 1)
        self._usual_width = widths[len(widths) // 2] if widths else None

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        edits = []
        for paragraph, unit, translation in interruptible(zip(self._paragraphs, self.units, translations, strict=True)):
            if translation is None or translation.text == unit.source or not (text := one_line(translation.text)):
                continue
            first, last = paragraph.lines[0], paragraph.lines[-1]
            edits.append(Edit(first.span.start, last.span.end, self._wrap(paragraph, text)))
            for rule in paragraph.rules:
                edits.append(Edit(*rule.span, rule.text[0] * _rule_length(rule, first, text)))
        return apply_edits(self._text, sorted(edits)).encode()

    def _wrap(self, paragraph: _Paragraph, text: str) -> str:
        """Wrap a translation as its source was. One line is wrapped only in a file whose paragraphs are."""
        first, *others = paragraph.lines
        if self._usual_width is None or paragraph.rules or not first.is_prose:
            return text
        if others:
            indentation = others[0].indentation
        elif first.width <= self._usual_width:
            indentation = first.indentation + " " * width(first.marker.expandtabs())
        else:
            return text
        limit = max(self._usual_width, *(line.width for line in paragraph.lines))
        points = [point for point in break_points(text) if not _starts_block(text, point)]
        lines = fill(text, points, limit - first.column, limit - width(indentation.expandtabs()))
        return (self._newline + indentation).join(lines)


def _read_line(text: str, number: int, span: Span) -> _Line:
    line = span.of(text)
    indentation = _INDENTATION.match(line)
    assert indentation is not None
    marker = _LIST_MARKER.match(line, indentation.end())
    start = marker.end() if marker else indentation.end()
    words = line[start:].rstrip()
    words_span = Span(start, start + len(words)).shifted(span.start)
    return _Line(number, words_span, indentation[0], marker[0] if marker else "", words)


def _starts_block(text: str, position: int) -> bool:
    return text[position] == ">" or any(pattern.match(text, position) for pattern in (_LIST_MARKER, _RULE, _PROMPT))


def _paragraphs(block: Sequence[_Line]) -> Iterator[_Paragraph]:
    """Split lines with no blank line between them into paragraphs."""
    longest = max((line.width for line in block if line.is_prose), default=0)
    rules = {line.number: line for line in block if _RULE.fullmatch(line.text)}
    groups: list[list[_Line]] = []
    for line in block:
        is_underlined = line.number + 1 in rules and _is_underline(rules[line.number + 1], line)
        if groups and not is_underlined and _continues(groups[-1], line, longest):
            groups[-1].append(line)
        else:
            groups.append([line])
    for lines in groups:
        heading = lines[0]
        own_rules = []
        if len(lines) == 1 and heading.number not in rules and (underline := rules.get(heading.number + 1)):
            own_rules.append(underline)
            if heading.number == block[0].number + 1 and block[0].text == underline.text:
                own_rules.append(block[0])
        yield _Paragraph(lines, own_rules)


def _is_underline(rule: _Line, line: _Line) -> bool:
    return rule.width == line.width


def _rule_length(rule: _Line, heading: _Line, translation: str) -> int:
    """Fit a rule to the translated heading. One that was drawn across the page only grows."""
    change = width(translation) - width(heading.text)
    is_fitted = abs(rule.width - heading.width) <= max(2, heading.column - rule.column)
    if is_fitted:
        return max(len("==="), len(rule.text) + change)
    if rule.width < heading.width:
        return len(rule.text)
    return max(len(rule.text), heading.width + change - rule.column)


def _continues(paragraph: Sequence[_Line], line: _Line, longest: int) -> bool:
    """Return whether the break before a line was made only to fit the width."""
    previous = paragraph[-1]
    if line.marker or not line.is_prose or not previous.is_prose:
        return False
    if line.indentation.count(">") != previous.indentation.count(">"):
        return False
    if len(paragraph) > 1 and line.column != previous.column:  # Only the first line may be indented differently.
        return False
    if line.column > previous.column and previous.text.endswith(":"):
        return False
    if _FIELD.match(line.text) and _FIELD.match(paragraph[0].text):
        return False
    if line.text[0].islower() and len(previous.text.split()) >= _MIN_WORDS:
        return previous.width >= _MIN_WIDTH_BEFORE_LOWER_CASE * longest or previous.text[-1] not in ".!?:"
    first_word = line.text[: next(iter(break_points(line.text)), len(line.text))]
    return longest >= _MIN_WIDTH and previous.width + 1 + width(first_word) > _FULL * longest
