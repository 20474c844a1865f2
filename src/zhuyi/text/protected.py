"""The spans of a text that a translation must not change: placeholders, markup, addresses, code and numbers."""

import bisect
import dataclasses
from collections import defaultdict
from dataclasses import dataclass

import regex

from zhuyi.cancellation import check_cancelled
from zhuyi.text import printf
from zhuyi.text.icu import Choice, find_choices
from zhuyi.text.kinds import KINDS, POSSIBLE_START, Role
from zhuyi.text.numerals import Numeral, numeral_at
from zhuyi.text.spans import Span


@dataclass(frozen=True, slots=True)
class Protected:
    span: Span
    kind: str
    role: Role
    pair: int | None = None
    """The two ends of a pair have the same number."""
    ordered: bool = False
    """Whether it must keep its order among others of which that is true."""
    numeral: Numeral | None = None
    choice: Choice | None = None


_ANY_KIND = regex.compile("|".join(f"(?<k{n}>{kind.pattern})" for n, kind in enumerate(KINDS)), regex.VERSION1)
_POSSIBLE_START = regex.compile(POSSIBLE_START, regex.VERSION1)
_TAG = regex.compile(r"[<\[](/?)([^\s/>=\]]+)(.*?)(/?)[>\]]", regex.DOTALL)
_BLOCK_TAG = regex.compile(
    r"(?i)p|br|hr|div|li|[uod]l|d[td]|table|thead|tbody|t[rdh]|caption|h[1-6]|blockquote|section|article|header|footer"
    r"|nav|main|aside|figure|figcaption|html|head|body|title|option"
)
# A placeholder with such a name stands for a number.
_COUNT = regex.compile(r"(?i)(?<![a-z])(?:count|num|number|n|total|limit)(?![a-z])|Count\b")
_ALSO_WORDS = frozenset(["title", "option", "table", "section", "head", "body", "header", "main"])
_VOID_TAGS = frozenset(["br", "hr", "img", "input", "wbr"])


def find_protected(text: str, language: str | None, in_plural: bool = False) -> list[Protected]:
    """Find the protected spans, in order. `in_plural`, the text is a branch of an ICU plural."""
    found, position = [], 0
    for choice in find_choices(text):
        found += _scan(text, Span(position, choice.span.start), language, in_plural)
        found.append(Protected(choice.span, "icu", Role.WORD, choice=choice))
        position = choice.span.end
    found += _scan(text, Span(position, len(text)), language, in_plural)
    return _with_order(text, _with_pairs(text, found)) if found else []


def _scan(text: str, within: Span, language: str | None, in_plural: bool) -> list[Protected]:
    found, position = [], within.start
    while start := _POSSIBLE_START.search(text, position, within.end):
        match = _ANY_KIND.match(text, start.start(), within.end)
        if match is None:
            position = start.end()
            continue
        check_cancelled()
        assert match.lastgroup is not None
        kind, span = KINDS[int(match.lastgroup[1:])], Span(*match.span())
        if kind.name == "number":
            numeral = numeral_at(text, span.end - 1, language)
            # The parts of 3万5000 are one span. A scale word at the end is translated like any other word.
            end = numeral.span.end if any(map(str.isdecimal, text[numeral.digits.end : numeral.span.end])) else 0
            span = Span(span.start, max(end, numeral.digits.end))
            found.append(Protected(span, kind.name, kind.role, numeral=numeral))
        elif _stands_for_number(kind.name, match[0]):
            found.append(Protected(span, kind.name, Role.NUMBER))
        else:
            found.append(Protected(span, kind.name, kind.role))
        position = span.end
    if in_plural:
        signs = (Span(*match.span()) for match in regex.finditer("#", text, pos=within.start, endpos=within.end))
        found = with_more(found, [Protected(span, "placeholder", Role.NUMBER) for span in signs])
    return found


def _stands_for_number(kind: str, written: str) -> bool:
    if kind == "printf":
        return printf.is_numeric(written)
    return kind == "placeholder" and _COUNT.search(written) is not None


def with_more(found: list[Protected], more: list[Protected]) -> list[Protected]:
    """Add those of `more` that overlap none of `found`."""
    ends = [item.span.end for item in found]

    def is_free(span: Span) -> bool:
        index = bisect.bisect_right(ends, span.start)
        return index == len(found) or found[index].span.start >= span.end

    return sorted([*found, *(item for item in more if is_free(item.span))], key=lambda item: item.span)


def _with_pairs(text: str, found: list[Protected]) -> list[Protected]:
    """Match the ends of tags, links and emphasis. An end with no partner stands alone, or is plain text."""
    partners: dict[int, int] = {}
    stack: list[tuple[str, int]] = []
    open_counts: dict[str, int] = defaultdict(int)
    for index, item in enumerate(found):
        name, opens, closes = _pair_end(text, item)
        if closes and open_counts[name]:
            while True:  # Whatever was opened since has no end within this pair.
                other, start = stack.pop()
                open_counts[other] -= 1
                if other == name:
                    break
            partners[start], partners[index] = index, start
        elif opens:
            stack.append((name, index))
            open_counts[name] += 1

    results = []
    for index, item in enumerate(found):
        tag = _TAG.fullmatch(item.span.of(text)) if item.kind == "tag" else None
        # "<title>" alone is what a user is to fill in, as in a command's usage.
        if tag and _BLOCK_TAG.fullmatch(tag[2]) and (index in partners or tag[2].lower() not in _ALSO_WORDS):
            results.append(dataclasses.replace(item, role=Role.BREAK))
        elif index in partners:
            role = Role.OPEN if index < partners[index] else Role.CLOSE
            results.append(dataclasses.replace(item, role=role, pair=min(index, partners[index])))
        elif tag and (tag[1] or tag[4] or "=" in tag[3] or tag[2].lower() in _VOID_TAGS):
            results.append(dataclasses.replace(item, role=Role.MARK, ordered=not tag[4]))
        elif item.kind == "link" and item.role is Role.CLOSE:
            results.append(dataclasses.replace(item, role=Role.MARK))
        elif item.kind not in ("link", "emphasis") and not (tag and tag[3].strip()):  # "<no name>" is text.
            results.append(item)
    return results


def _pair_end(text: str, item: Protected) -> tuple[str, bool, bool]:
    """The name of the pair that a span may be an end of, whether it can open that, and whether it can close it."""
    written = item.span.of(text)
    if item.kind == "link":
        return "](", item.role is Role.OPEN, item.role is Role.CLOSE
    if item.kind == "emphasis":
        before, after = text[item.span.start - 1 : item.span.start], text[item.span.end : item.span.end + 1]
        is_within_word = written == "*" and before.isalnum() and (after.islower() or after.isdecimal())  # Lehrer*innen
        return written, bool(after.strip()) and not is_within_word, bool(before.strip()) and not is_within_word
    if item.kind == "tag" and (tag := _TAG.fullmatch(written)):
        return written[0] + tag[2].lower(), not tag[1] and not tag[4], bool(tag[1])
    return "", False, False


def _with_order(text: str, found: list[Protected]) -> list[Protected]:
    """Mark the placeholders that get their values in turn, and that have no syntax for another order."""
    can_number = printf.can_be_numbered([item.span.of(text) for item in found if item.kind == "printf"])

    def is_ordered(item: Protected) -> bool:
        written = item.span.of(text)
        if item.kind == "printf":
            return not can_number and printf.takes_next_argument(written)
        return item.kind == "lisp" or (item.kind == "placeholder" and written.startswith(("{}", "{:", "{!r", "{!s")))

    return [dataclasses.replace(item, ordered=True) if is_ordered(item) else item for item in found]
