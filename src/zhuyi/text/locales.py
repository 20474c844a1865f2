"""Each language's number separators, scale words, number words and month names, from the Unicode CLDR."""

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
ORDINAL_PERIOD_LANGUAGES = frozenset(
    ["bs", "cs", "da", "de", "et", "eu", "fi", "hr", "hu", "is", "lv", "nb", "nn", "no", "pl", "sk", "sl", "sr", "tr"]
)
"""The languages that write an ordinal with a period, as in "3. Mai"."""

_CARDINALS = (*range(100), *range(100, 1001, 100))
_ORDINALS = range(32)  # Enough for the days of a month.
# Scale words that are in daily use, and that CLDR lacks.
_HAN_SCALES = {"萬": 10**4, "億": 10**8, "千": 1000, "百万": 10**6}
_EXTRA_SCALES = {"en": {"bn": 10**9}, "zh": _HAN_SCALES, "ja": _HAN_SCALES}
_COMPACT_PATTERN = regex.compile(r"(?<zeros>0+)\s?(?<word>[\p{L}\p{M}][\p{L}\p{M}\s]*)(?<period>'\.')?")


class NumberFormat(NamedTuple):
    """A language's decimal separator, digit group separator and scale words."""

    decimal: str
    group: str
    scales: Mapping[str, int]
    """Words that multiply the digits before them, such as "million" and 万, in lower case."""


@functools.cache
def _locale(language: str | None) -> Locale | None:
    """Return a language's locale, unless CLDR lacks it or has only the root's defaults for its numbers."""
    try:
        locale = Locale.parse((language or "root").partition("-")[0])
    except (UnknownLocaleError, ValueError):
        return None
    return None if _scale_patterns(locale) == _scale_patterns(Locale("root")) else locale


def _scale_patterns(locale: Locale) -> list[tuple[int, str]]:
    """Return the compact decimal formats of all lengths and plural forms, such as `(10_000_000, "00 million")`."""
    patterns = set()
    for by_plural_form in locale.compact_decimal_formats.values():
        for by_size in by_plural_form.values():
            patterns |= {(int(size), number_pattern.pattern) for size, number_pattern in by_size.items()}
    return sorted(patterns)


@functools.cache
def number_format(language: str | None) -> NumberFormat | None:
    """Return how a language writes numbers, or None if that is not known."""
    locale = _locale(language)
    if locale is None:
        return None
    scales = dict(_EXTRA_SCALES.get(locale.language, {}))
    for size, pattern in _scale_patterns(locale):
        # "00 million" for 10,000,000 says that the word stands for 1,000,000.
        if match := _COMPACT_PATTERN.fullmatch(pattern):
            word = match["word"].casefold().replace("\xa0", " ")
            scale = size // 10 ** (len(match["zeros"]) - 1)
            scales.setdefault(word, scale)
            if match["period"]:
                scales.setdefault(f"{word}.", scale)
    symbols = locale.number_symbols["latn"]
    return NumberFormat(symbols["decimal"], symbols["group"], scales)


@functools.cache
def month_names(language: str | None) -> dict[str, int]:
    """Map the lowercase names and abbreviations of the months to their numbers."""
    locale = _locale(language)
    if locale is None:
        return {}
    tables = (locale.months[use][width] for use in ("format", "stand-alone") for width in ("wide", "abbreviated"))
    return {name.lower().rstrip("."): number for table in tables for number, name in table.items()}


@functools.cache
def number_words(language: str | None, ordinal: bool = False) -> dict[str, int]:
    """Map the lowercase words for 0 to 100 and the hundreds, or for the first ordinals, in all forms, to values."""
    if language not in RbnfEngine.get_supported_languages():
        return {}
    assert language is not None
    engine = RbnfEngine.for_language(language)
    purpose = FormatPurpose.ORDINAL if ordinal else FormatPurpose.CARDINAL
    values = _ORDINALS if ordinal else _CARDINALS
    words: dict[str, int] = {}
    for value in values:
        with contextlib.suppress(RbnfError, ValueError):  # Some languages have no rules for ordinals.
            forms = engine.format_number(value, purpose)
            words |= dict.fromkeys(map(str.lower, forms.text_by_ruleset.values()), value)
    return words


class WordFinder:
    """Finds the words of a table in a text, in any case, and gives their values."""

    def __init__(self, table: Mapping[str, int], language: str | None) -> None:
        self._table = table
        self.knows_words = bool(table)
        # In Chinese, Japanese and Korean a counter or a particle follows with no space.
        whole_words = is_spaced(language) and language != "ko"
        self._pattern = regex.compile(r"\b\L<words>\b" if whole_words else r"\L<words>", words=list(table))

    def find(self, text: str) -> list[tuple[Span, int]]:
        """Return the span and the value of each word that is found."""
        lower = text.lower()
        if not self._table or len(lower) != len(text):  # The offsets would be wrong.
            return []
        return [(Span(*match.span()), self._table[match[0]]) for match in self._pattern.finditer(lower)]

    def values(self, text: str) -> list[int]:
        """Return the value of each word that is found."""
        if not self._table:
            return []
        return [self._table[word] for word in self._pattern.findall(text.lower())]


@functools.cache
def cardinal_finder(language: str | None) -> WordFinder:
    """Return a finder for cardinal number words."""
    return WordFinder(number_words(language), language)


@functools.cache
def spelt_number_finder(language: str | None) -> WordFinder:
    """Return a finder for all words that may stand for digits: cardinals, ordinals and months."""
    return WordFinder(month_names(language) | number_words(language, ordinal=True) | number_words(language), language)
