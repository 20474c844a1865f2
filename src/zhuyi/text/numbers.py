"""Numbers in translation: how the target language writes them, and whether a translation has kept them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import NamedTuple

import regex

from zhuyi.languages import Languages
from zhuyi.text.locales import MYRIADS, NumberFormat, cardinal_finder, number_format, spelt_number_finder
from zhuyi.text.numerals import Numeral, ascii_digits, find_numerals

# English has most of the versions and times that look like decimal fractions, so these words are English.
_LABEL_BEFORE = regex.compile(r"(?i)(?<=\b(?:version|release|section|chapter|figure|table|step)s? )")
_NAME_BEFORE = regex.compile(r"(?<=\p{Lu}[\w.]{0,30} )")
_UNIT_AFTER = regex.compile(
    r"[ \xa0-]?(?!(?:[ap]\.?m|and|are|as|at|but|by|can|for|from|has|in|is|now|on|or|to|was|will|with)\b)"
    r"(?:°|\p{Ll}|[KMGT]i?B\b)"
)
_MONEY_OR_PERCENT = regex.compile(r"(?<=\p{Sc})|[\d.]+ ?%")
_IN_FUNCTION_CALL = regex.compile(r"(?<=\w\()")  # As in rgb(255,128,100).
# Not with three digits after the point, which would be misread as thousands if the point stayed.
_VERSION_DIGITS = regex.compile(r"[1-9]\d*\.(?!\d{3}$)\d+")
_AFTERNOON = regex.compile(r"(?i)\d ?p\.?m\b")


def changes_scale(numeral: Numeral, languages: Languages) -> bool:
    """Return whether a numeral's digits change in translation, because only one language counts in ten thousands."""
    source, target = languages
    return numeral.scale > 1 and number_format(target) is not None and (source in MYRIADS) != (target in MYRIADS)


def localize(text: str, numeral: Numeral, languages: Languages) -> str:
    """Return a numeral's digits as the target language writes them; if it `changes_scale`, its whole value."""
    source_language, target_language = languages
    source_format = number_format(source_language)
    target_format = number_format(target_language)
    digits = numeral.digits.of(text)
    value = numeral.scaled_value
    is_number_word = not digits[0].isdecimal()
    if is_number_word:
        return str(value)
    if target_format and target_language not in MYRIADS:
        digits = ascii_digits(digits, source_language)
    if value is None or source_format is None or target_format is None:
        return digits
    if changes_scale(numeral, languages):
        return _format_value(value, target_language, target_format)
    if _may_be_version(text, numeral, source_format):
        return digits
    separators = {source_format.group: target_format.group, source_format.decimal: target_format.decimal}
    return digits.translate(str.maketrans(separators))


def _format_value(value: Decimal, language: str | None, separators: NumberFormat) -> str:
    """Format a value with the language's largest word for 10**4 or 10**8 that fits, or else in digits alone."""
    scale = 1
    scale_word = ""
    if language in MYRIADS:
        for size, word in zip((10**4, 10**8), MYRIADS[language], strict=True):
            if size <= value:
                scale = size
                scale_word = word
    scaled = (value / scale).normalize()
    digits = f"{scaled:f}" if scale_word else f"{scaled:,f}"
    return digits.translate(str.maketrans({".": separators.decimal, ",": separators.group})) + scale_word


def _may_be_version(text: str, numeral: Numeral, source_format: NumberFormat) -> bool:
    """Return whether digits such as 3.11 may be a version, a section or code, which are the same in any language."""
    start, end = numeral.digits
    if _IN_FUNCTION_CALL.match(text, start) or _LABEL_BEFORE.match(text, start):
        return True
    if source_format.decimal != "." or not _VERSION_DIGITS.fullmatch(text[start:end]):
        return False
    if numeral.scale > 1 or _MONEY_OR_PERCENT.match(text, start):
        return False
    return bool(_NAME_BEFORE.match(text, start)) or not _UNIT_AFTER.match(text, end)


class NumberMismatch(NamedTuple):
    """How the numbers of a translation differ from its source's. It is false if they do not."""

    missing: list[Numeral]
    """The numerals of the source that the translation lacks."""
    extra: list[Numeral]
    """The numerals of the translation that the source lacks."""
    word_changed: bool = False
    """Whether a number word became another, as "zwei" would if it became "three"."""

    def __bool__(self) -> bool:
        return bool(self.missing or self.extra or self.word_changed)


def compare_numbers(source: str, output: str, languages: Languages) -> NumberMismatch:
    """Compare the numbers of a text and its translation by value, whether they are in digits or in words."""
    source_language, target_language = languages
    missing = find_numerals(source, source_language)
    extra = find_numerals(output, target_language)
    missing, extra = _drop_matches(missing, _values(missing), extra, _values(extra))
    source_keys = [_digit_groups(source, numeral, source_language) for numeral in missing]
    output_keys = [_digit_groups(output, numeral, target_language) for numeral in extra]
    missing, extra = _drop_matches(missing, source_keys, extra, output_keys)
    if _are_same_dates(source, missing, output, extra):
        missing = []
        extra = []

    # Digits on one side may be a word on the other.
    if missing:
        output_words = spelt_number_finder(target_language).values(output)
        missing = _unmatched(missing, _values(missing), list(map(Decimal, output_words)))
    if extra:
        source_words = spelt_number_finder(source_language).values(source)
        extra = _unmatched(extra, _values(extra), list(map(Decimal, source_words)))
        # The tables lack compounds such as "three hundred", and some languages altogether.
        may_have_unknown_words = len(source_words) > 1 or not cardinal_finder(source_language).knows_words
        if not missing and may_have_unknown_words and not any(map(str.isdecimal, source)):
            extra = []
    return NumberMismatch(missing, extra, _changes_number_word(source, output, languages))


def _values(numerals: Sequence[Numeral]) -> list[Decimal | None]:
    return [numeral.scaled_value for numeral in numerals]


def _digit_groups(text: str, numeral: Numeral, language: str | None) -> tuple[str, ...] | None:
    """Return a looser key than a numeral's value, by which 10:15 equals 10.15, and "5m" equals "5 Millionen"."""
    if numeral.scale > 1 and language in MYRIADS:
        return None
    digits = ascii_digits(numeral.digits.of(text), language) if numeral.value is None else f"{numeral.value:f}"
    first, *others = regex.split(r"\D", digits)
    return first.lstrip("0"), *others


def _are_same_dates(source: str, source_numerals: list[Numeral], output: str, output_numerals: list[Numeral]) -> bool:
    """Return whether both sides have the same dates and times: 12/25/2020 and 25.12.2020, or 3:30 pm and 15.30."""
    if all(numeral.value is not None for numeral in source_numerals + output_numerals):
        return False
    has_12_hour_clock = _AFTERNOON.search(f"{source} {output}") is not None
    source_parts = _date_parts(source, source_numerals, has_12_hour_clock)
    return source_parts == _date_parts(output, output_numerals, has_12_hour_clock)


def _date_parts(text: str, numerals: Sequence[Numeral], has_12_hour_clock: bool) -> list[int]:
    """Return the sorted integers in the numerals, without zeros, since "3 pm" is 15:00."""
    parts = []
    for numeral in numerals:
        for part in map(int, regex.findall(r"\d{1,9}", numeral.digits.of(text))):
            if has_12_hour_clock and 12 < part < 24:
                parts.append(part - 12)
            elif part != 0:
                parts.append(part)
    return sorted(parts)


def _drop_matches(
    first: list[Numeral], first_keys: Sequence[Hashable], second: list[Numeral], second_keys: Sequence[Hashable]
) -> tuple[list[Numeral], list[Numeral]]:
    """Return both lists without the numerals that the other has too, going by their keys."""
    return _unmatched(first, first_keys, second_keys), _unmatched(second, second_keys, first_keys)


def _unmatched(numerals: list[Numeral], keys: Sequence[Hashable], other_keys: Sequence[Hashable]) -> list[Numeral]:
    """Return the numerals whose keys are not in `other_keys`. Each of those matches once, and None never does."""
    available = Counter(other_keys)
    unmatched = []
    for numeral, key in zip(numerals, keys, strict=True):
        if key is not None and available[key]:
            available[key] -= 1
        else:
            unmatched.append(numeral)
    return unmatched


def _changes_number_word(source: str, output: str, languages: Languages) -> bool:
    """Return whether each side has one number word, and they differ."""
    ignored = {0, 1}  # "One" is also an article and a pronoun.
    source_values = set(cardinal_finder(languages[0]).values(source)) - ignored
    if not source_values:
        return False
    output_values = set(cardinal_finder(languages[1]).values(output)) - ignored
    # With several words on a side, they may be parts of one number, which languages build in different ways.
    if len(source_values) != 1 or len(output_values) != 1 or source_values == output_values:
        return False
    source_digit_values = {numeral.value for numeral in find_numerals(source, languages[0])}
    return output_values.isdisjoint(source_digit_values)
