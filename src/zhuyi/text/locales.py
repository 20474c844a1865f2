"""What the Unicode CLDR says about numbers in a language: separators, scale words, number words and months."""

import contextlib
import functools
from collections.abc import Mapping
from typing import NamedTuple

import regex
from babel import Locale, UnknownLocaleError
from unicode_rbnf import FormatPurpose, RbnfEngine
from unicode_rbnf.engine import RbnfError

from zhuyi.languages import is_spaced
from zhuyi.text.spans import Span

MYRIADS = {"zh": ("万", "亿"), "yue": ("萬", "億"), "ja": ("万", "億"), "ko": ("만", "억")}
"""The languages that count in ten thousands, with their words for 10**4 and 10**8."""
ORDINALS_TAKE_A_STOP = frozenset(
    ["bs", "cs", "da", "de", "et", "eu", "fi", "hr", "hu", "is", "lv", "nb", "nn", "no", "pl", "sk", "sl", "sr", "tr"]
)
_SPELT_VALUES = (*range(100), *range(100, 1001, 100))
_SPELT_ORDINALS = range(32)
# Scale words that are in daily use, and that CLDR lacks.
_MORE_SCALES = {"en": {"bn": 10**9}, "zh": {"萬": 10**4, "億": 10**8, "千": 1000, "百万": 10**6}}
_MORE_SCALES["ja"] = _MORE_SCALES["zh"]


class NumberFormat(NamedTuple):
    decimal: str
    group: str
    scales: Mapping[str, int]
    """Words that multiply the digits before them, such as "million" and 万, in lower case."""


@functools.cache
def _locale(language: str | None) -> Locale | None:
    """The locale, unless CLDR lacks it or has only the root's defaults for its numbers."""
    try:
        locale = Locale.parse((language or "root").partition("-")[0])
    except (UnknownLocaleError, ValueError):
        return None
    return None if _scale_patterns(locale) == _scale_patterns(Locale("root")) else locale


def _scale_patterns(locale: Locale) -> list[tuple[int, str]]:
    forms = (by_size for length in locale.compact_decimal_formats.values() for by_size in length.values())
    return sorted({(int(size), form.pattern) for by_size in forms for size, form in by_size.items()})


@functools.cache
def number_format(language: str | None) -> NumberFormat | None:
    """How the language writes numbers, or None if that is not known."""
    locale = _locale(language)
    if locale is None:
        return None
    scales = dict(_MORE_SCALES.get(locale.language, {}))
    for size, pattern in _scale_patterns(locale):
        # "00 million" for 10,000,000 says that the word stands for 1,000,000.
        if match := regex.fullmatch(r"(0+)\s?([\p{L}\p{M}][\p{L}\p{M}\s]*)('\.')?", pattern):
            word, scale = match[2].casefold().replace("\xa0", " "), size // 10 ** (len(match[1]) - 1)
            scales = dict.fromkeys([word, f"{word}."] if match[3] else [word], scale) | scales
    symbols = locale.number_symbols["latn"]
    return NumberFormat(symbols["decimal"], symbols["group"], scales)


@functools.cache
def month_names(language: str | None) -> dict[str, int]:
    """Each month's names and abbreviations, in lower case, with its number."""
    locale = _locale(language)
    if locale is None:
        return {}
    tables = (locale.months[use][width] for use in ("format", "stand-alone") for width in ("wide", "abbreviated"))
    return {name.lower().rstrip("."): number for table in tables for number, name in table.items()}


@functools.cache
def number_words(language: str | None, ordinal: bool = False) -> dict[str, int]:
    """The words for 0 to 100 and for the hundreds, in lower case and in all inflections, with their values."""
    if language not in RbnfEngine.get_supported_languages():
        return {}
    assert language is not None
    engine = RbnfEngine.for_language(language)
    words: dict[str, int] = {}
    for value in _SPELT_ORDINALS if ordinal else _SPELT_VALUES:
        with contextlib.suppress(RbnfError, ValueError):  # Some languages have no rules for ordinals.
            forms = engine.format_number(value, FormatPurpose.ORDINAL if ordinal else FormatPurpose.CARDINAL)
            words |= dict.fromkeys(map(str.lower, forms.text_by_ruleset.values()), value)
    return words


class WordFinder:
    """Finds the words of a table in a text, in any case, and gives their values."""

    def __init__(self, table: Mapping[str, int], language: str | None) -> None:
        self._table, self.knows_words = table, bool(table)
        # In Chinese, Japanese and Korean a counter or a particle follows with no space.
        whole_words = is_spaced(language) and language != "ko"
        self._pattern = regex.compile(r"\b\L<words>\b" if whole_words else r"\L<words>", words=list(table))

    def find(self, text: str) -> list[tuple[Span, int]]:
        lower = text.lower()
        if not self._table or len(lower) != len(text):
            return []
        return [(Span(*match.span()), self._table[match[0]]) for match in self._pattern.finditer(lower)]

    def values(self, text: str) -> list[int]:
        return [self._table[word] for word in self._pattern.findall(text.lower())] if self._table else []


@functools.cache
def cardinal_finder(language: str | None) -> WordFinder:
    return WordFinder(number_words(language), language)


@functools.cache
def spelt_number_finder(language: str | None) -> WordFinder:
    """Finds all words that may stand for digits: cardinals, ordinals and months."""
    return WordFinder(month_names(language) | number_words(language, True) | number_words(language), language)
