"""Numbers in a text: their values, how another language writes them, and whether a translation has kept them."""

import functools
import unicodedata
from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import NamedTuple

import regex

from zhuyi.config.languages import Languages
from zhuyi.text.locales import cardinal_finder, number_format, spelt_number_finder
from zhuyi.text.spans import Span

NUMERAL = r"\d{1,3}(?:[\xa0\u202f\u2009'’]\d{3}(?!\d)){1,6}(?:[.,]\d+)?|\d+(?:[.,:．]\d+)*"
"""Digits with their separators: a quantity, but also a time, a date or a version."""
_NUMERAL = regex.compile(NUMERAL)
# A plain space groups digits only where the language uses a space for that, or before "000".
_SPACED_NUMERAL = regex.compile(r"(?<![\d.,])\d{1,3}(?: \d{3}(?!\d)){1,6}(?:[.,]\d+)?")
_MYRIADS = {"zh": ("万", "亿"), "yue": ("萬", "億"), "ja": ("万", "億"), "ko": ("만", "억")}
"""The languages that count in ten thousands, with their words for 10**4 and 10**8."""
_MOST_DIGITS = 24  # Longer runs are codes, and past the precision of `Decimal`.
_NAMED_BEFORE = regex.compile(r"(?:\p{Lu}[\w.]*|\b(?:version|release|section|chapter|figure|table|step)s?) $")
_UNIT_AFTER = regex.compile(r"[ \xa0-]?(?:[%°]|\p{Ll}|[KMGT]i?B\b)")


class Numeral(NamedTuple):
    span: Span
    """With any scale word, as in "2.5 million" or 3万."""
    digits: Span
    """Without it."""
    value: Decimal | None
    """Of the digits alone. None for what is no quantity in this language, such as 10:15 or 1.2.3."""
    scale: int = 1


def find_numerals(text: str, language: str | None) -> list[Numeral]:
    numerals: list[Numeral] = []
    for match in _NUMERAL.finditer(text):
        if not numerals or match.start() >= numerals[-1].span.end:
            numerals.append(numeral_at(text, match.start(), language))
    return numerals


def numeral_at(text: str, start: int, language: str | None) -> Numeral:
    """Read the numeral that begins at `start`."""
    format_ = number_format(language)
    match = _SPACED_NUMERAL.match(text, start)
    if not (match and (" 000" in match[0] or (format_ and format_.group.isspace()))):
        match = _NUMERAL.match(text, start)
    assert match is not None
    digits, value = Span(*match.span()), _value(match[0], language)
    scaled = _scale_pattern(language).match(text, digits.end)
    if not (scaled and format_ and value is not None):
        return Numeral(digits, digits, value)
    scale, end = format_.scales[scaled[1].lower()], scaled.end()
    if language in _MYRIADS and text[end : end + 1].isdecimal() and end - start < _MOST_DIGITS:
        # 3万5000 is one number. Each further part is smaller, which bounds the recursion.
        rest = _NUMERAL.match(text, end)
        further = rest and _scale_pattern(language).match(text, rest.end())
        if rest and (not further or format_.scales[further[1].lower()] < scale):
            part = numeral_at(text, end, language)
            if part.value is not None and part.value * part.scale < scale:
                return Numeral(Span(start, part.span.end), digits, value + part.value * part.scale / scale, scale)
    return Numeral(Span(start, end), digits, value, scale)


@functools.cache
def _scale_pattern(language: str | None) -> regex.Pattern[str]:
    format_ = number_format(language)
    # One Latin letter is more often a unit, as in 5m or 4K.
    words = [word for word in format_.scales if len(word) > 1 or not word.isascii()] if format_ else []
    if not words:
        return regex.compile("(?!)")
    # 千 also begins the units of the metric system, such as 千米.
    ending = r"(?!(?<=千)[米克瓦字赫帕卡焦伏位兆])" if language in _MYRIADS else r"\b"
    return regex.compile(rf"[ \xa0]?(\L<words>){ending}", regex.IGNORECASE, words=words)


def _ascii_digits(numeral: str) -> str:
    if numeral.isascii():
        return numeral
    return "".join(str(unicodedata.decimal(it)) if it.isdecimal() else it.replace("．", ".") for it in numeral)


def _value(numeral: str, language: str | None) -> Decimal | None:
    numeral, format_ = _ascii_digits(numeral), number_format(language)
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


def changes_scale(numeral: Numeral, languages: Languages) -> bool:
    """Whether the digits change in translation, since just one of the languages counts in ten thousands."""
    source, target = languages
    return numeral.scale > 1 and bool(number_format(target)) and (source in _MYRIADS) != (target in _MYRIADS)


def localize(text: str, numeral: Numeral, languages: Languages) -> str:
    """Write a numeral's digits as the target language does; where the scale changes, its whole value."""
    written = numeral.digits.of(text)
    source, target = map(number_format, languages)
    if languages[1] not in _MYRIADS and not regex.search(r"[^\x00-\x7f０-９．]", written):
        written = _ascii_digits(written)
    if numeral.value is None or source is None or target is None:
        return written
    if changes_scale(numeral, languages):
        value, word = numeral.value * numeral.scale, ""
        for size, name in zip((10**4, 10**8), _MYRIADS.get(languages[1] or "", ()), strict=False):
            if numeral.value * numeral.scale >= size:
                value, word = numeral.value * numeral.scale / size, name
        digits = f"{value.normalize():f}" if word else f"{value.normalize():,f}"
        return digits.translate({ord("."): target.decimal, ord(","): target.group}) + word
    if _may_be_version(text, numeral, source.decimal):
        return written
    return written.translate({ord(source.group): target.group, ord(source.decimal): target.decimal})


def _may_be_version(text: str, numeral: Numeral, decimal: str) -> bool:
    """Whether digits such as 3.11 may number a version or a section, which keeps its point in any language."""
    start, end = numeral.digits
    if decimal != "." or not regex.fullmatch(r"[1-9]\d*\.(?!\d{3}$)\d+", text[start:end]) or numeral.scale > 1:
        return False
    if text[end : end + 1] == "%" or regex.match(r"\p{Sc}", text[start - 1 : start]):
        return False
    return bool(_NAMED_BEFORE.search(text[max(0, start - 30) : start])) or not _UNIT_AFTER.match(text, end)


class NumberMismatch(NamedTuple):
    missing: list[Numeral]
    """Of the source."""
    extra: list[Numeral]
    """Of the translation."""
    word_changed: bool = False
    """Whether a number word became another, as "zwei" would if it became "three"."""

    def __bool__(self) -> bool:
        return bool(self.missing or self.extra or self.word_changed)


def compare_numbers(source: str, output: str, languages: Languages) -> NumberMismatch:
    """Compare the numbers of a text and its translation by value, whether they are in digits or in words."""
    missing, extra = find_numerals(source, languages[0]), find_numerals(output, languages[1])
    for key in (_scaled_value, _digit_groups):
        source_keys = [key(source, numeral, languages[0]) for numeral in missing]
        output_keys = [key(output, numeral, languages[1]) for numeral in extra]
        missing, extra = _unmatched(missing, source_keys, output_keys), _unmatched(extra, output_keys, source_keys)

    if missing:
        spelt = spelt_number_finder(languages[1]).values(output)
        missing = _unmatched(missing, [_scaled_value(source, it, None) for it in missing], list(map(Decimal, spelt)))
    if extra:
        spelt = spelt_number_finder(languages[0]).values(source)
        extra = _unmatched(extra, [_scaled_value(output, it, None) for it in extra], list(map(Decimal, spelt)))
        # The tables lack compounds such as "three hundred", and some languages altogether.
        has_compound = len(spelt) > 1 or not cardinal_finder(languages[0]).knows_words
        if not missing and has_compound and not _NUMERAL.search(source):
            extra = []
    return NumberMismatch(missing, extra, _changes_number_word(source, output, languages))


def _scaled_value(text: str, numeral: Numeral, language: str | None) -> Decimal | None:
    return None if numeral.value is None else numeral.value * numeral.scale


def _digit_groups(text: str, numeral: Numeral, language: str | None) -> tuple[str, ...] | None:
    """A looser key, by which 10:15 equals 10.15, and "5m" equals "5 Millionen"."""
    if numeral.scale > 1 and language in _MYRIADS:
        return None
    digits = _ascii_digits(numeral.digits.of(text)) if numeral.value is None else f"{numeral.value:f}"
    return tuple(group.lstrip("0") if place == 0 else group for place, group in enumerate(regex.split(r"\D", digits)))


def _unmatched(numerals: list[Numeral], keys: Sequence[Hashable], others: Sequence[Hashable]) -> list[Numeral]:
    """Those of the numerals whose keys are left when each of the others has taken one."""
    available, left = Counter(others), []
    for numeral, key in zip(numerals, keys, strict=True):
        if key is not None and available[key]:
            available[key] -= 1
        else:
            left.append(numeral)
    return left


def _changes_number_word(source: str, output: str, languages: Languages) -> bool:
    # "One" is also an article and a pronoun, so it does not count.
    in_source = set(cardinal_finder(languages[0]).values(source)) - {0, 1}
    if not in_source:
        return False
    in_output = set(cardinal_finder(languages[1]).values(output)) - {0, 1}
    digits = {numeral.value for numeral in find_numerals(source, languages[0])}
    # With several words on a side, they may be parts of one number, which languages build in different ways.
    return len(in_source) == len(in_output) == 1 and in_source != in_output and not in_output & digits
