"""Parsing the numbers of a text by the conventions of its language: separators and scale words."""

import functools
import unicodedata
from decimal import Decimal
from typing import NamedTuple

import regex

from zhuyi.text.locales import MYRIADS, number_format
from zhuyi.text.spans import Span

# Digits with their separators: a quantity, but also a time, a date or a version.
_DIGITS = regex.compile(
    r"\d{1,3}(?:[\xa0\u202f\u2009'’]\d{3}(?!\d)){1,6}(?:[.,]\d+)?"  # Grouped by special spaces or apostrophes.
    r"|\d+(?:(?:[.,:．٫٬]|，(?=[０-９]{3}))\d+)*"  # Joined by periods, commas or colons, if by anything.
)
_SPACE_GROUPED_DIGITS = regex.compile(r"(?<![\d.,])\d{1,3}(?: \d{3}(?!\d)){1,6}(?:[.,]\d+)?")
# Groups of digits, joined by spaces. The last has three digits. Those before it have three, or two as in India.
_VALID_GROUPS = regex.compile(r"[1-9]\d{0,2}(?: \d{2,3})* \d{3}")
_MAX_DIGITS = 24  # Longer runs are codes, and past the precision of `Decimal`.
_MAX_COMPOUND_STEPS = 8  # Scale words and further groups of digits in a number such as 1亿2000万.
_SMALL_SCALES = {"十": 10, "百": 100, "십": 10, "백": 100}  # They count only within a number such as 3千5百.
# 千 also begins units such as 千米, 만 is also a particle, and 조 also means "article".
_NOT_A_SCALE = regex.compile(r"千[米克瓦字赫帕卡焦伏位兆]|百分|만[큼이에으을]|조(?! ?(?:원|달러|\d))|兆(?![円\d])")
_RANGE_CONNECTOR = regex.compile(r" ?[-–~～到至或] ?| (?:to|and|or|bis|und|oder|à|et|ou|a|y|o|e|до|и) ")
_MATCHES_NOTHING = "(?!)"


class Numeral(NamedTuple):
    """A number as it is written in a text."""

    span: Span
    """The digits and any scale word, as in "2.5 million" or 3万."""
    digits: Span
    """The digits alone."""
    value: Decimal | None
    """In units of the scale. None for what is not a quantity in this language, such as 10:15 or 1.2.3."""
    scale: int = 1

    @property
    def scaled_value(self) -> Decimal | None:
        return None if self.value is None else self.value * self.scale


class _ScaleWord(NamedTuple):
    scale: int
    end: int


class _Term(NamedTuple):
    """A summand of a compound number: 1亿2000万 has two. Its `value` is already multiplied by its `scale`."""

    value: Decimal
    scale: int


def find_numerals(text: str, language: str | None) -> list[Numeral]:
    """Find all numbers that are written in digits, in order."""
    numerals: list[Numeral] = []
    for match in _DIGITS.finditer(text):
        if not numerals or match.start() >= numerals[-1].span.end:
            numerals.append(numeral_at(text, match.start(), language))
    return numerals


def numeral_at(text: str, start: int, language: str | None) -> Numeral:
    """Parse the numeral that begins at `start`. In "5 to 10 million", the first gets the scale of the second."""
    numeral = _parse_numeral(text, start, language)
    if not numeral.value or numeral.scale != 1:
        return numeral
    connector = _RANGE_CONNECTOR.match(text, numeral.span.end)
    if connector and text[connector.end() : connector.end() + 1].isdecimal():
        upper_bound = _parse_numeral(text, connector.end(), language)
        if upper_bound.value and numeral.value < upper_bound.value:
            return numeral._replace(scale=upper_bound.scale)
    return numeral


def _parse_numeral(text: str, start: int, language: str | None) -> Numeral:
    digits = _digits_at(text, start, language)
    value = _parse_value(digits.of(text), language)
    if value is None or not _scale_word_at(text, digits.end, language, allow_small=False):
        return Numeral(digits, digits, value)
    terms, end = _parse_compound(text, digits.end, value, language)
    total = sum((term.value for term in terms), Decimal())
    scale = terms[0].scale
    return Numeral(Span(start, end), digits, total / scale, scale)


def _digits_at(text: str, start: int, language: str | None) -> Span:
    # A plain space groups digits only before "000", or where the language groups them with a space.
    if match := _SPACE_GROUPED_DIGITS.match(text, start):
        conventions = number_format(language)
        if " 000" in match[0] or (conventions and conventions.group.isspace()):
            return Span(*match.span())
    match = _DIGITS.match(text, start)
    assert match is not None
    return Span(*match.span())


def _parse_compound(text: str, position: int, value: Decimal, language: str | None) -> tuple[list[_Term], int]:
    """Parse the rest of a number such as 1亿2000万 or 5千万, after its first digits. Return its terms and its end."""
    terms = [_Term(value, 1)]
    for _ in range(_MAX_COMPOUND_STEPS):
        if word := _scale_word_at(text, position, language):
            # A scale word multiplies all the smaller terms before it.
            smaller = [term.value for term in terms if term.scale < word.scale]
            terms = terms[: len(terms) - len(smaller)]
            terms.append(_Term(sum(smaller, Decimal()) * word.scale, word.scale))
            position = word.end
        elif further := _further_digits(text, position, terms[-1].scale, language):
            value, position = further
            terms.append(_Term(value, 1))
        else:
            break
    return terms, position


def _further_digits(text: str, position: int, last_scale: int, language: str | None) -> tuple[Decimal, int] | None:
    """Return the value and the end of digits that continue a number after a scale word, or None if none do."""
    has_space = text.startswith(" ", position)
    match = _DIGITS.match(text, position + 1 if has_space else position)
    if match is None:
        return None
    value = _parse_value(match[0], language)
    if value is None:
        return None
    if word := _scale_word_at(text, match.end(), language):
        return (value, match.end()) if value * word.scale < last_scale else None
    if has_space or value >= last_scale:
        return None
    if language == "zh" and len(match[0]) == 1:  # 1万5 is short for 1万5千.
        value = value * last_scale / 10
    return value, match.end()


def _scale_word_at(text: str, start: int, language: str | None, allow_small: bool = True) -> _ScaleWord | None:
    conventions = number_format(language)
    match = _scale_pattern(language).match(text, start)
    if match is None or conventions is None or _NOT_A_SCALE.match(text, match.start(1)):
        return None
    scale = conventions.scales.get(match[1].casefold())
    if not scale and allow_small:
        scale = _SMALL_SCALES.get(match[1])
    return _ScaleWord(scale, match.end()) if scale else None


@functools.cache
def _scale_pattern(language: str | None) -> regex.Pattern[str]:
    """Return a pattern for a language's scale words and any space before them. Its first group is the word."""
    conventions = number_format(language)
    scales = conventions.scales if conventions else {}
    # One Latin letter is more often a unit, as in 5m or 4K.
    words = [word for word in scales if len(word) > 1 or not word.isascii()]
    if language in MYRIADS:
        return regex.compile(r"(?:(?<=\d) (?!\p{Hangul}))?(\L<words>)", words=[*words, *_SMALL_SCALES])
    if not words:
        return regex.compile(_MATCHES_NOTHING)
    # An abbreviation's period is a part of it, unless it ends the text.
    return regex.compile(r"[ \xa0]?(\L<words>)(?!\w)(?<!\.$)", regex.IGNORECASE, words=words)


def ascii_digits(numeral: str, language: str | None) -> str:
    """Rewrite a numeral with ASCII digits and separators."""
    if numeral.isascii():
        return numeral
    separators = {"．": ".", "，": ",", "٫": ".", "٬": ","}  # Full-width and Arabic.
    if conventions := number_format(language):
        separators |= {"٫": conventions.decimal, "٬": conventions.group}
    return "".join(
        str(unicodedata.decimal(character)) if character.isdecimal() else separators.get(character, character)
        for character in numeral
    )


def _parse_value(digits: str, language: str | None) -> Decimal | None:
    """Return the value of digits with separators, or None if they are not a number in this language."""
    digits = ascii_digits(digits, language)
    if len(digits) > _MAX_DIGITS:
        return None
    if digits.isdecimal():
        return Decimal(digits)
    conventions = number_format(language)
    if conventions is None:
        return None
    whole, point, fraction = digits.partition(conventions.decimal)
    if point and not fraction.isdecimal():
        return None
    groups = regex.split(rf"[\s'’{regex.escape(conventions.group)}]", whole)
    if not whole.isdecimal() and not _VALID_GROUPS.fullmatch(" ".join(groups)):
        return None
    return Decimal("".join(groups) + "." + fraction)
