"""Separating text from its layout: lines and cells, list markers, and the tags or quotes around a whole segment."""

from collections.abc import Iterator, Sequence

import regex

from zhuyi.text.kinds import Role
from zhuyi.text.locales import ORDINAL_PERIOD_LANGUAGES, month_names
from zhuyi.text.protected import ProtectedSpan
from zhuyi.text.skeleton import CLOSE, MARK, OPEN, WORD
from zhuyi.text.spans import Span

_SEPARATOR = regex.compile(r"[\t\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]+| {3,}")
_BULLET = r"[-–—=*#~<>+_•◦▪‣⁃·●○■□◆◇▶►→←⇒✓✗]"
_LIST_MARKER = regex.compile(
    rf"(?:{_BULLET}++|\[[ xX]\]|\(?(?:\d{{1,3}}|\p{{L}}|[ivx]{{2,5}}|[IVX]{{2,5}})\))\s++"  # -, ##, [x], 2), (a)
    rf"|(?:[a-z]|[ivx]{{2,5}}|[IVX]{{2,5}})\.\s++(?!\p{{L}}\.)"  # a. and IV., but not "z. B."
    r"|\d{1,3}(?:\.\d{1,2})*+\.(?:\s++|(?=\p{Lo}))(?<next_word>\p{L}*+)"  # 1. and 4.2.
    r"|\d{1,3}(?:\.\d{1,2})++\s++(?!\p{Ll}|[KMGT]i?B\b|[MB]illi)"  # 4.2, but not "4.2 GB"
    # Markers that need no space after them: •, ①, 一、, 1．and （一）
    r"|(?:[•◦▪‣●■◆①-⑳]|[\d一二三四五六七八九十]{1,3}(?:）|、(?![\d二三四五六七八九十]))|\d{1,3}．(?!\d)|（[\d一二三四五六七八九十]{1,3}）)"
)
# These two are matched backwards, from the end of a line.
_TRAILING_BULLETS = regex.compile(rf"(?r)\s{_BULLET}++$")  # As in "## Title ##".
_SPANS_AFTER_LAST_STOP = regex.compile(rf"(?r)(?<=[.!?。！？]){WORD}++$")
# Pairs of quotation marks and of brackets.
_BRACKET_PAIRS = [
    *('""', "''", "“”", "„“", "„”", "””", "‘’", "‚‘", "«»", "»«", "‹›", "›‹"),
    *("()", "[]", "{}", "<>", "「」", "『』", "（）", "【】", "《》"),
]
_MAX_BRACKET_DEPTH = 20  # Each level costs a pass over the segment.


class Layout:
    """Finds the spans to translate in a text's skeleton. All that lies outside them is copied to the translation."""

    def __init__(self, skeleton: str, protected: Sequence[ProtectedSpan], language: str | None) -> None:
        self._skeleton = skeleton
        self._language = language
        tags = [item for item in protected if item.pair is not None]
        self._tag_starting_at = {tag.span.start: tag for tag in tags}
        self._tag_ending_at = {tag.span.end: tag for tag in tags}
        self._tag_spans = {(tag.pair, tag.role): tag.span for tag in tags}

    def lines(self) -> Iterator[Span]:
        """Yield the text of each line or table cell, without its list marker or heading mark."""
        start = 0
        for separator in _SEPARATOR.finditer(self._skeleton + "\n"):
            line = self._text_of_line(Span(start, separator.start()))
            if line.start < line.end:
                yield line
            start = separator.end()

    def trimmed(self, span: Span) -> Span:
        """Strip a span of space and marks, and of the tags, quotation marks and brackets that enclose all of it."""
        for _ in range(_MAX_BRACKET_DEPTH):
            span = self._without_markup(span)
            inner = self._without_brackets(span)
            if inner == span:
                break
            span = inner
        return self._without_markup(span)

    def _text_of_line(self, line: Span) -> Span:
        line = self.trimmed(line)
        while length := self._list_marker_length(line):
            line = self.trimmed(Span(line.start + length, line.end))
        if bullets := _TRAILING_BULLETS.match(self._skeleton, *line):
            line = self.trimmed(Span(line.start, bullets.start()))
        begins_with_capital = self._skeleton[line.start : line.start + 1].isupper()
        if begins_with_capital and (spans := _SPANS_AFTER_LAST_STOP.match(self._skeleton, *line)):
            line = self.trimmed(Span(line.start, spans.start()))  # As in "Saved.{details}".
        return line

    def _list_marker_length(self, line: Span) -> int:
        marker = _LIST_MARKER.match(self._skeleton, *line)
        if marker is None:
            return 0
        next_word = marker["next_word"] or ""
        may_be_ordinal = next_word.islower() or next_word.lower() in month_names(self._language)
        if may_be_ordinal and self._language in ORDINAL_PERIOD_LANGUAGES:  # As in "3. Mai".
            return 0
        return len(marker[0]) - len(next_word)

    def _without_markup(self, span: Span) -> Span:
        """Strip space and marks from both ends, and tags whose partners are not strictly inside the span."""
        start, end = span
        while start < end:
            first = self._skeleton[start]
            last = self._skeleton[end - 1]
            if first.isspace() or first == MARK:
                start += 1
            elif last.isspace() or last == MARK:
                end -= 1
            elif first == CLOSE or (first == OPEN and self._partner(self._tag_starting_at[start]).end >= end):
                start = self._tag_starting_at[start].span.end
            elif last == OPEN or (last == CLOSE and self._partner(self._tag_ending_at[end]).start < start):
                end = self._tag_ending_at[end].span.start
            else:
                break
        return Span(start, max(start, end))

    def _partner(self, tag: ProtectedSpan) -> Span:
        other_role = Role.CLOSE if tag.role is Role.OPEN else Role.OPEN
        return self._tag_spans[tag.pair, other_role]

    def _without_brackets(self, span: Span) -> Span:
        """Strip a bracket or quotation mark from an end if its partner is at the other end, or in another segment."""
        start, end = span
        if end - start < 2:
            return span
        first = self._skeleton[start]
        last = self._skeleton[end - 1]
        if first + last in _BRACKET_PAIRS and not self._contains_any(first + last, Span(start + 1, end - 1)):
            return Span(start + 1, end - 1)
        partners = "".join(pair[1] for pair in _BRACKET_PAIRS if pair[0] == first)
        if partners and first not in "'<" and not self._contains_any(partners, Span(start + 1, end)):
            return Span(start + 1, end)
        partners = "".join(pair[0] for pair in _BRACKET_PAIRS if pair[1] == last)
        follows_sentence_end = self._skeleton[end - 2] in ".!?。！？"
        if partners and follows_sentence_end and not self._contains_any(partners, Span(start, end - 1)):
            return Span(start, end - 1)
        return span

    def _contains_any(self, brackets: str, span: Span) -> bool:
        text = span.of(self._skeleton)
        if "'" in brackets or "’" in brackets:
            text = regex.sub(r"(?<=\w)['’](?=\w)", "", text)  # An apostrophe is not a quotation mark.
        return any(bracket in text for bracket in brackets)
