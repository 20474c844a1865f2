"""Reading the numbers of a text as its language writes them."""

import functools
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import regex

from zhuyi.text.locales import MYRIADS, number_format
from zhuyi.text.spans import Span

# Digits with their separators: a quantity, but also a time, a date or a version.
_DIGITS = regex.compile(
    r"\d{1,3}(?:[\xa0\u202f\u2009'’]\d{3}(?!\d)){1,6}(?:[.,]\d+)?|\d+(?:(?:[.,:．٫٬]|，(?=[０-９]{3}))\d+)*"
)
# A plain space groups digits only where the language uses a space for that, or before "000".
_SPACED_DIGITS = regex.compile(r"(?<![\d.,])\d{1,3}(?: \d{3}(?!\d)){1,6}(?:[.,]\d+)?")
_MOST_DIGITS = 24  # Longer runs are codes, and past the precision of `Decimal`.
_MOST_PARTS = 8
_SMALL_SCALES = {"十": 10, "百": 100, "십": 10, "백": 100}  # They count only within a number such as 3千5百.
# 千 also begins units such as 千米, 만 is also a particle, and 조 also means "article".
_NO_SCALE = regex.compile(r"千[米克瓦字赫帕卡焦伏位兆]|百分|만[큼이에으을]|조(?! ?(?:원|달러|\d))|兆(?![円\d])")
_RANGE = regex.compile(r" ?[-–~～到至或] ?| (?:to|and|or|bis|und|oder|à|et|ou|a|y|o|e|до|и) ")


class Numeral(NamedTuple):
    span: Span
    """The digits and any scale word, as in "2.5 million" or 3万."""
    digits: Span
    """The digits alone."""
    value: Decimal | None
    """In units of the scale. None for what is no quantity in this language, such as 10:15 or 1.2.3."""
    scale: int = 1

    @property
    def scaled_value(self) -> Decimal | None:
        return None if self.value is None else self.value * self.scale


def find_numerals(text: str, language: str | None) -> list[Numeral]:
    numerals: list[Numeral] = []
    for match in _DIGITS.finditer(text):
        if not numerals or match.start() >= numerals[-1].span.end:
            numerals.append(numeral_at(text, match.start(), language))
    return numerals


def numeral_at(text: str, start: int, language: str | None) -> Numeral:
    """Read the numeral that begins at `start`. In "5 to 10 million", the first has the scale of the second."""
    numeral = _numeral_alone(text, start, language)
    link = _RANGE.match(text, numeral.span.end) if numeral.value and numeral.scale == 1 else None
    if link and text[link.end() : link.end() + 1].isdecimal():
        upper = _numeral_alone(text, link.end(), language)
        if numeral.value and upper.value and numeral.value < upper.value:
            return numeral._replace(scale=upper.scale)
    return numeral


def _numeral_alone(text: str, start: int, language: str | None) -> Numeral:
    format_ = number_format(language)
    match = _SPACED_DIGITS.match(text, start)
    if not (match and (" 000" in match[0] or (format_ and format_.group.isspace()))):
        match = _DIGITS.match(text, start)
    assert match is not None
    digits, value = Span(*match.span()), _value(match[0], language)
    if value is None or not _scale_at(text, digits.end, language, first=True):
        return Numeral(digits, digits, value)
    parts, end = _scaled_parts(text, digits.end, value, language)
    total, scale = sum((part for part, _ in parts), Decimal()), parts[0][1]
    return Numeral(Span(start, end), digits, total / scale, scale)


def _scaled_parts(text: str, end: int, value: Decimal, language: str | None) -> tuple[list[tuple[Decimal, int]], int]:
    """Read on after some digits, as through 1亿2000万 or 5千万. Gives each part's value and scale, and their end."""
    parts = [(value, 1)]
    for _ in range(_MOST_PARTS):
        if word := _scale_at(text, end, language):
            # A scale word multiplies all the smaller parts before it.
            scale, end = word
            smaller = [part for part, other in parts if other < scale]
            parts = [*parts[: len(parts) - len(smaller)], (sum(smaller, Decimal()) * scale, scale)]
        elif further := _further_part(text, end, parts, language):
            parts.append((further[0], 1))
            end = further[1]
        else:
            break
    return parts, end


def _further_part(
    text: str, end: int, parts: Sequence[tuple[Decimal, int]], language: str | None
) -> tuple[Decimal, int] | None:
    """The value and the end of digits that go on with a number after its scale word."""
    last_scale, has_space = parts[-1][1], text[end : end + 1] == " "
    match = _DIGITS.match(text, end + has_space)
    value = _value(match[0], language) if match else None
    if match is None or value is None:
        return None
    word = _scale_at(text, match.end(), language)
    if value * (word[0] if word else 1) >= last_scale or (has_space and not word):
        return None
    is_elliptic = language == "zh" and not word and len(match[0]) == 1  # 1万5 is 15,000.
    return value * last_scale / 10 if is_elliptic else value, match.end()


def _scale_at(text: str, start: int, language: str | None, first: bool = False) -> tuple[int, int] | None:
    """The value and the end of a scale word."""
    match, format_ = _scale_pattern(language).match(text, start), number_format(language)
    if match is None or format_ is None or _NO_SCALE.match(text, match.start(1)):
        return None
    scale = format_.scales.get(match[1].casefold()) or (None if first else _SMALL_SCALES.get(match[1]))
    return (scale, match.end()) if scale else None


@functools.cache
def _scale_pattern(language: str | None) -> regex.Pattern[str]:
    format_ = number_format(language)
    # One Latin letter is more often a unit, as in 5m or 4K.
    words = [word for word in format_.scales if len(word) > 1 or not word.isascii()] if format_ else []
    if language in MYRIADS:
        return regex.compile(r"(?:(?<=\d) (?!\p{Hangul}))?(\L<words>)", words=[*words, *_SMALL_SCALES])
    # An abbreviation's stop is a part of it, unless it ends the text.
    return regex.compile(
        r"[ \xa0]?(\L<words>)(?!\w)(?<!\.$)" if words else "(?!)", regex.IGNORECASE, words=words, ignore_unused=True
    )


def ascii_digits(numeral: str, language: str | None) -> str:
    """Rewrite a numeral with ASCII digits and separators."""
    if numeral.isascii():
        return numeral
    format_ = number_format(language)
    marks = {"．": ".", "，": ",", "٫": format_.decimal if format_ else ".", "٬": format_.group if format_ else ","}
    return "".join(str(unicodedata.decimal(it)) if it.isdecimal() else marks.get(it, it) for it in numeral)


def _value(numeral: str, language: str | None) -> Decimal | None:
    numeral, format_ = ascii_digits(numeral, language), number_format(language)
    if len(numeral) > _MOST_DIGITS:
        return None
    if numeral.isdecimal():
        return Decimal(numeral)
    if format_ is None:
        return None
    whole, point, fraction = numeral.partition(format_.decimal)
    groups = regex.split(rf"[\s'’{regex.escape(format_.group)}]", whole)
    # The last group has three digits. Those before it have three, or two as in India.
    is_grouped = regex.fullmatch(r"[1-9]\d{0,2}(?: \d{2,3})* \d{3}", " ".join(groups))
    if (is_grouped or whole.isdecimal()) and (fraction.isdecimal() or not point):
        return Decimal("".join(groups) + "." + fraction)
    return None
