"""Finding the spans that a translation must not change: placeholders, markup, URLs, code and numbers."""

import bisect
import dataclasses
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import regex

from zhuyi.cancellation import check_cancelled
from zhuyi.text import printf
from zhuyi.text.icu import Choice, find_choices
from zhuyi.text.kinds import KINDS, POSSIBLE_START, Kind, Role
from zhuyi.text.numerals import Numeral, numeral_at
from zhuyi.text.spans import Span

_ANY_KIND = regex.compile("|".join(f"(?<k{index}>{kind.pattern})" for index, kind in enumerate(KINDS)), regex.VERSION1)
_POSSIBLE_START = regex.compile(POSSIBLE_START, regex.VERSION1)
_TAG = regex.compile(r"[<\[](?<closing>/?)(?<name>[^\s/>=\]]+)(?<attributes>.*?)(?<self_closing>/?)[>\]]", regex.DOTALL)
_BLOCK_TAG = regex.compile(
    r"(?i)p|br|hr|div|li|[uod]l|d[td]|table|thead|tbody|t[rdh]|caption|h[1-6]|blockquote|section|article|header|footer"
    r"|nav|main|aside|figure|figcaption|html|head|body|title|option"
)
# With no partner, such a tag is more often something for a user to fill in, as in "usage: rename <title>".
_BLOCK_TAGS_THAT_ARE_WORDS = frozenset(["title", "option", "table", "section", "head", "body", "header", "main"])
_VOID_TAGS = frozenset(["br", "hr", "img", "input", "wbr"])
# A placeholder with such a name stands for a number.
_COUNT_NAME = regex.compile(r"(?i)(?<![a-z])(?:count|num|number|n|total|limit)(?![a-z])|Count\b")
_AUTO_NUMBERED_FIELDS = ("{}", "{:", "{!r", "{!s")  # Of Python's str.format.


@dataclass(frozen=True, slots=True)
class ProtectedSpan:
    """A span of a text that is copied to the translation instead of being translated."""

    span: Span
    kind: str
    """The name of a row of `KINDS`; or "icu", "term", or "word" for a word that the model cannot translate."""
    role: Role
    pair: int | None = None
    """An id that an opening tag shares with its closing tag."""
    ordered: bool = False
    """Whether it must keep its order among the other ordered spans, as `{}` must."""
    numeral: Numeral | None = None
    choice: Choice | None = None


def find_protected(text: str, language: str | None, in_plural: bool = False) -> list[ProtectedSpan]:
    """Find the protected spans, in order. `in_plural` says that the text is a branch of an ICU plural."""
    found = []
    position = 0
    for choice in find_choices(text):
        found += _scan(text, Span(position, choice.span.start), language, in_plural)
        found.append(ProtectedSpan(choice.span, "icu", Role.WORD, choice=choice))
        position = choice.span.end
    found += _scan(text, Span(position, len(text)), language, in_plural)
    if not found:
        return []
    return _mark_ordered(text, _pair_tags(text, found))


def merge_protected(found: list[ProtectedSpan], extra: list[ProtectedSpan]) -> list[ProtectedSpan]:
    """Return the sorted spans `found`, together with those of `extra` that overlap none of them."""
    ends = [item.span.end for item in found]

    def is_free(span: Span) -> bool:
        index = bisect.bisect_right(ends, span.start)
        return index == len(found) or found[index].span.start >= span.end

    added = [item for item in extra if is_free(item.span)]
    return sorted(found + added, key=lambda item: item.span)


def _scan(text: str, within: Span, language: str | None, in_plural: bool) -> list[ProtectedSpan]:
    """Find the matches of `KINDS` in a part of the text that has no ICU choice."""
    found = []
    position = within.start
    while start := _POSSIBLE_START.search(text, position, within.end):
        match = _ANY_KIND.match(text, start.start(), within.end)
        if match is None:
            position = start.end()
            continue
        check_cancelled()
        assert match.lastgroup is not None
        kind = KINDS[int(match.lastgroup.removeprefix("k"))]
        item = _protected_span(text, Span(*match.span()), kind, language)
        found.append(item)
        position = item.span.end
    if in_plural:  # There, # stands for the number.
        signs = regex.finditer("#", text, pos=within.start, endpos=within.end)
        counts = [ProtectedSpan(Span(*sign.span()), "placeholder", Role.NUMBER) for sign in signs]
        found = merge_protected(found, counts)
    return found


def _protected_span(text: str, span: Span, kind: Kind, language: str | None) -> ProtectedSpan:
    if kind.name == "number":  # Its pattern has matched only the sign and the first digit.
        numeral = numeral_at(text, span.end - 1, language)
        # The parts of 3万5000 are one span. A scale word at the end is translated like any other word.
        has_more_digits = any(map(str.isdecimal, text[numeral.digits.end : numeral.span.end]))
        end = numeral.span.end if has_more_digits else numeral.digits.end
        return ProtectedSpan(Span(span.start, end), kind.name, kind.role, numeral=numeral)
    role = Role.NUMBER if _stands_for_number(kind.name, span.of(text)) else kind.role
    return ProtectedSpan(span, kind.name, role)


def _stands_for_number(kind: str, span_text: str) -> bool:
    if kind == "printf":
        return printf.is_numeric(span_text)
    return kind == "placeholder" and _COUNT_NAME.search(span_text) is not None


def _pair_tags(text: str, found: list[ProtectedSpan]) -> list[ProtectedSpan]:
    """Give tags, links and emphasis their roles. One with no partner stands alone, or is dropped as plain text."""
    partners = _find_partners(text, found)
    results = []
    for index, item in enumerate(found):
        tag = _TAG.fullmatch(item.span.of(text)) if item.kind == "tag" else None
        if tag and _is_block_tag(tag["name"], has_partner=index in partners):
            results.append(dataclasses.replace(item, role=Role.BREAK))
        elif index in partners:
            role = Role.OPEN if index < partners[index] else Role.CLOSE
            results.append(dataclasses.replace(item, role=role, pair=min(index, partners[index])))
        elif tag and _is_surely_markup(tag):
            results.append(dataclasses.replace(item, role=Role.MARK, ordered=not tag["self_closing"]))
        elif item.kind == "link" and item.role is Role.CLOSE:
            results.append(dataclasses.replace(item, role=Role.MARK))
        elif item.kind in ("link", "emphasis") or (tag and tag["attributes"].strip()):
            continue  # A lone asterisk and "<no name>" are text.
        else:
            results.append(item)
    return results


def _is_block_tag(name: str, has_partner: bool) -> bool:
    return bool(_BLOCK_TAG.fullmatch(name)) and (has_partner or name.lower() not in _BLOCK_TAGS_THAT_ARE_WORDS)


def _is_surely_markup(tag: regex.Match[str]) -> bool:
    """Return whether a tag with no partner is markup, and not a word in angle brackets such as `<file>`."""
    if tag["closing"] or tag["self_closing"]:
        return True
    return "=" in tag["attributes"] or tag["name"].lower() in _VOID_TAGS


def _find_partners(text: str, found: list[ProtectedSpan]) -> dict[int, int]:
    """Map the index of each opening span to that of its closing span, and the reverse."""
    partners = {}
    stack: list[tuple[str, int]] = []
    open_counts: dict[str, int] = defaultdict(int)
    for index, item in enumerate(found):
        delimiter = _as_delimiter(text, item)
        if delimiter.can_close and open_counts[delimiter.name]:
            while True:  # Whatever was opened after its partner stays unpaired.
                name, opening_index = stack.pop()
                open_counts[name] -= 1
                if name == delimiter.name:
                    break
            partners[opening_index] = index
            partners[index] = opening_index
        elif delimiter.can_open:
            stack.append((delimiter.name, index))
            open_counts[delimiter.name] += 1
    return partners


class _Delimiter(NamedTuple):
    """What a span can do in a pair. Only spans of the same `name` are paired."""

    name: str
    can_open: bool
    can_close: bool


def _as_delimiter(text: str, item: ProtectedSpan) -> _Delimiter:
    span_text = item.span.of(text)
    if item.kind == "link":
        return _Delimiter("link", can_open=item.role is Role.OPEN, can_close=item.role is Role.CLOSE)
    if item.kind == "emphasis":
        before = text[item.span.start - 1 : item.span.start]
        after = text[item.span.end : item.span.end + 1]
        is_within_word = span_text == "*" and before.isalnum() and (after.islower() or after.isdecimal())
        if not is_within_word:  # As in the German "Lehrer*innen".
            return _Delimiter(span_text, can_open=bool(after.strip()), can_close=bool(before.strip()))
    if item.kind == "tag" and (tag := _TAG.fullmatch(span_text)):
        name = span_text[0] + tag["name"].lower()  # The bracket keeps <b> apart from [b].
        return _Delimiter(name, can_open=not tag["closing"] and not tag["self_closing"], can_close=bool(tag["closing"]))
    return _Delimiter("", can_open=False, can_close=False)


def _mark_ordered(text: str, found: list[ProtectedSpan]) -> list[ProtectedSpan]:
    """Mark the placeholders that take their arguments in order, and that cannot be given explicit positions."""
    can_number = printf.can_be_numbered([item.span.of(text) for item in found if item.kind == "printf"])

    def is_ordered(item: ProtectedSpan) -> bool:
        if item.kind == "printf":
            return not can_number and printf.takes_next_argument(item.span.of(text))
        if item.kind == "placeholder":
            return item.span.of(text).startswith(_AUTO_NUMBERED_FIELDS)
        return item.kind == "lisp"

    return [dataclasses.replace(item, ordered=True) if is_ordered(item) else item for item in found]
