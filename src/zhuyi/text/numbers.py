"""Numbers in translation: how the target language writes them, and whether a translation has kept them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import NamedTuple

import regex

from zhuyi.languages import Languages
from zhuyi.text.locales import MYRIADS, cardinal_finder, number_format, spelt_number_finder
from zhuyi.text.numerals import Numeral, ascii_digits, find_numerals

# English has most of the versions and times that look like decimal fractions, so these words are English.
_LABEL_BEFORE = regex.compile(r"(?i)(?<=\b(?:version|release|section|chapter|figure|table|step)s? )")
_NAME_BEFORE = regex.compile(r"(?<=\p{Lu}[\w.]{0,30} )")
_UNIT_AFTER = regex.compile(
    r"[ \xa0-]?(?!(?:[ap]\.?m|and|are|as|at|but|by|can|for|from|has|in|is|now|on|or|to|was|will|with)\b)"
    r"(?:°|\p{Ll}|[KMGT]i?B\b)"
)
_AMOUNT = regex.compile(r"(?<=\p{Sc})|[\d.]+ ?%")
_IN_CALL = regex.compile(r"(?<=\w\()")  # As in rgb(255,128,100).
_AFTERNOON = regex.compile(r"(?i)\d ?p\.?m\b")


def changes_scale(numeral: Numeral, languages: Languages) -> bool:
    """Whether the digits change in translation, since just one of the languages counts in ten thousands."""
    source, target = languages
    return numeral.scale > 1 and bool(number_format(target)) and (source in MYRIADS) != (target in MYRIADS)


def localize(text: str, numeral: Numeral, languages: Languages) -> str:
    """Write a numeral's digits as the target language does; where the scale changes, its whole value."""
    written, total = numeral.digits.of(text), numeral.scaled_value
    source, target = map(number_format, languages)
    if not written[0].isdecimal():
        return str(total)  # It is a number word.
    if target and languages[1] not in MYRIADS:
        written = ascii_digits(written, languages[0])
    if total is None or source is None or target is None:
        return written
    if changes_scale(numeral, languages):
        scales = zip((10**4, 10**8), MYRIADS.get(languages[1] or "", ()), strict=False)
        size, word = max([(1, ""), *(scale for scale in scales if scale[0] <= total)])
        value = (total / size).normalize()
        digits = f"{value:f}" if word else f"{value:,f}"
        return digits.translate({ord("."): target.decimal, ord(","): target.group}) + word
    if _may_be_no_quantity(text, numeral, source.decimal):
        return written
    return written.translate({ord(source.group): target.group, ord(source.decimal): target.decimal})


def _may_be_no_quantity(text: str, numeral: Numeral, decimal: str) -> bool:
    """Whether digits such as 3.11 may number a version or a section, which keeps its point in any language."""
    start, end = numeral.digits
    if _IN_CALL.match(text, start) or _LABEL_BEFORE.match(text, start):
        return True
    # With three digits after the point, it would be misread as thousands if it stayed.
    if decimal != "." or not regex.fullmatch(r"[1-9]\d*\.(?!\d{3}$)\d+", text[start:end]):
        return False
    if numeral.scale > 1 or _AMOUNT.match(text, start):
        return False
    return bool(_NAME_BEFORE.match(text, start)) or not _UNIT_AFTER.match(text, end)


class NumberMismatch(NamedTuple):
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
    missing, extra = find_numerals(source, languages[0]), find_numerals(output, languages[1])
    for key in (_scaled_value, _digit_groups):
        source_keys = [key(source, numeral, languages[0]) for numeral in missing]
        output_keys = [key(output, numeral, languages[1]) for numeral in extra]
        missing, extra = _unmatched(missing, source_keys, output_keys), _unmatched(extra, output_keys, source_keys)
    if _are_the_same_dates(source, missing, output, extra):
        missing, extra = [], []

    if missing:
        spelt = spelt_number_finder(languages[1]).values(output)
        missing = _unmatched(missing, [it.scaled_value for it in missing], list(map(Decimal, spelt)))
    if extra:
        spelt = spelt_number_finder(languages[0]).values(source)
        extra = _unmatched(extra, [it.scaled_value for it in extra], list(map(Decimal, spelt)))
        # The tables lack compounds such as "three hundred", and some languages altogether.
        has_compound = len(spelt) > 1 or not cardinal_finder(languages[0]).knows_words
        if not missing and has_compound and not any(map(str.isdecimal, source)):
            extra = []
    return NumberMismatch(missing, extra, _changes_number_word(source, output, languages))


def _scaled_value(text: str, numeral: Numeral, language: str | None) -> Decimal | None:
    return numeral.scaled_value


def _digit_groups(text: str, numeral: Numeral, language: str | None) -> tuple[str, ...] | None:
    """A looser key, by which 10:15 equals 10.15, and "5m" equals "5 Millionen"."""
    if numeral.scale > 1 and language in MYRIADS:
        return None
    digits = ascii_digits(numeral.digits.of(text), language) if numeral.value is None else f"{numeral.value:f}"
    return tuple(group.lstrip("0") if place == 0 else group for place, group in enumerate(regex.split(r"\D", digits)))


def _are_the_same_dates(source: str, in_source: list[Numeral], output: str, in_output: list[Numeral]) -> bool:
    """Languages order and join the parts of dates and times as they like: 12/25/2020, 25.12.2020; 3:30 pm, 15.30."""
    if all(numeral.value is not None for numeral in [*in_source, *in_output]):
        return False
    has_afternoon = _AFTERNOON.search(f"{source} {output}") is not None

    def parts(text: str, numerals: list[Numeral]) -> list[int]:
        found = [int(part) for it in numerals for part in regex.findall(r"\d{1,9}", it.digits.of(text))]
        return sorted(part - 12 if has_afternoon and 12 < part < 24 else part for part in found if part)

    return parts(source, in_source) == parts(output, in_output)


def _unmatched(numerals: list[Numeral], keys: Sequence[Hashable], others: Sequence[Hashable]) -> list[Numeral]:
    """Return the numerals whose keys are not in `others`. Each of `others` matches one numeral at most."""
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
