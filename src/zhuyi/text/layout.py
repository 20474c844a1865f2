"""Finding the text within its layout: lines and cells, list markers, and whatever stands around a whole segment."""

from collections.abc import Iterator, Sequence

import regex

from zhuyi.text.kinds import Role
from zhuyi.text.locales import ORDINALS_TAKE_A_STOP, month_names
from zhuyi.text.protected import Protected
from zhuyi.text.skeleton import CLOSE, MARK, OPEN, WORD
from zhuyi.text.spans import Span

_SEPARATOR = regex.compile(r"[\t\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]+| {3,}")
_ORNAMENT = r"[-–—=*#~<>+_•◦▪‣⁃·●○■□◆◇▶►→←⇒✓✗]"
_MARKER = regex.compile(
    rf"(?:{_ORNAMENT}++|\[[ xX]\]|\(?(?:\d{{1,3}}|\p{{L}}|[ivx]{{2,5}}|[IVX]{{2,5}})\))\s++"  # -, ##, [x], 2), (a)
    rf"|(?:[a-z]|[ivx]{{2,5}}|[IVX]{{2,5}})\.\s++(?!\p{{L}}\.)"  # a. and IV., but not "z. B."
    r"|\d{1,3}(?:\.\d{1,2})*+\.(?:\s++|(?=\p{Lo}))(?<after>\p{L}*+)"  # 1. and 4.2.
    r"|\d{1,3}(?:\.\d{1,2})++\s++(?!\p{Ll}|[KMGT]i?B\b|[MB]illi)"  # 4.2, but not "4.2 GB"
    r"|(?:[•◦▪‣●■◆①-⑳]|[\d一二三四五六七八九十]{1,3}(?:）|、(?![\d二三四五六七八九十]))|\d{1,3}．(?!\d)|（[\d一二三四五六七八九十]{1,3}）)"
)
_LAST_ORNAMENT = regex.compile(rf"(?r)\s{_ORNAMENT}++$")
_AFTER_LAST_STOP = regex.compile(rf"(?r)(?<=[.!?。！？]){WORD}++$")
_ENCLOSERS = ['""', "''", "“”", "„“", "„”", "””", "‘’", "‚‘", "«»", "»«", "‹›", "›‹", "()", "[]", "{}", "<>"]
_ENCLOSERS += ["「」", "『』", "（）", "【】", "《》"]
_MOST_ENCLOSERS = 20  # Each costs a pass over the segment.


class Layout:
    """Works on a text's skeleton. All that lies outside the spans that it gives is copied to the translation."""

    def __init__(self, skeleton: str, protected: Sequence[Protected], language: str | None) -> None:
        self._skeleton, self._language = skeleton, language
        ends = [item for item in protected if item.pair is not None]
        self._starting_at = {item.span.start: item for item in ends}
        self._ending_at = {item.span.end: item for item in ends}
        self._pairs = {(item.pair, item.role): item.span for item in ends}

    def lines(self) -> Iterator[Span]:
        """The text of each line or cell, without its list marker or heading mark."""
        start = 0
        for separator in _SEPARATOR.finditer(self._skeleton + "\n"):
            line = self.trimmed(Span(start, separator.start()))
            while length := self._marker_length(line):
                line = self.trimmed(Span(line.start + length, line.end))
            if ornament := _LAST_ORNAMENT.match(self._skeleton, *line):
                line = self.trimmed(Span(line.start, ornament.start()))
            if self._skeleton[line.start : line.start + 1].isupper() and (
                tail := _AFTER_LAST_STOP.match(self._skeleton, *line)
            ):
                line = self.trimmed(Span(line.start, tail.start()))
            if line.start < line.end:
                yield line
            start = separator.end()

    def _marker_length(self, line: Span) -> int:
        marker = _MARKER.match(self._skeleton, *line)
        if marker is None:
            return 0
        following = marker["after"] or ""
        is_ordinal = following.islower() or following.lower() in month_names(self._language)
        if is_ordinal and self._language in ORDINALS_TAKE_A_STOP:  # As in "3. Mai".
            return 0
        return len(marker[0]) - len(following)

    def trimmed(self, span: Span) -> Span:
        """Take off space, marks, and the tags, quotation marks and brackets that are around all of the span."""
        for _ in range(_MOST_ENCLOSERS):
            span = self._without_markup(span)
            inner = self._without_enclosers(span)
            if inner == span:
                break
            span = inner
        return self._without_markup(span)

    def _without_markup(self, span: Span) -> Span:
        skeleton, (start, end) = self._skeleton, span
        while start < end:
            first, last = skeleton[start], skeleton[end - 1]
            if first.isspace() or first == MARK:
                start += 1
            elif last.isspace() or last == MARK:
                end -= 1
            elif first == CLOSE or (first == OPEN and self._partner(self._starting_at[start]).end >= end):
                start = self._starting_at[start].span.end
            elif last == OPEN or (last == CLOSE and self._partner(self._ending_at[end]).start < start):
                end = self._ending_at[end].span.start
            else:
                break
        return Span(start, max(start, end))

    def _partner(self, item: Protected) -> Span:
        return self._pairs[item.pair, Role.CLOSE if item.role is Role.OPEN else Role.OPEN]

    def _without_enclosers(self, span: Span) -> Span:
        """Take off a mark at either end whose partner is at the other end, or in another segment."""
        skeleton, (start, end) = self._skeleton, span
        if end - start < 2:
            return span
        first, last = skeleton[start], skeleton[end - 1]
        if first + last in _ENCLOSERS and not self._has_mark(first + last, Span(start + 1, end - 1)):
            return Span(start + 1, end - 1)
        closers = "".join(pair[1] for pair in _ENCLOSERS if pair[0] == first)
        if closers and first not in "'<" and not self._has_mark(closers, Span(start + 1, end)):
            return Span(start + 1, end)
        openers = "".join(pair[0] for pair in _ENCLOSERS if pair[1] == last)
        if openers and skeleton[end - 2] in ".!?。！？" and not self._has_mark(openers, Span(start, end - 1)):
            return Span(start, end - 1)
        return span

    def _has_mark(self, marks: str, span: Span) -> bool:
        text = span.of(self._skeleton)
        if "'" in marks or "’" in marks:
            text = regex.sub(r"(?<=\w)['’](?=\w)", "", text)  # An apostrophe is no quotation mark.
        return any(mark in text for mark in marks)
