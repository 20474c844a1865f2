"""Widening a span to a whole numeric value, with its sign, currency, exponent, fraction or unit symbol."""

import regex

from zhuyi.languages import language_of_text
from zhuyi.text.numerals import find_numerals
from zhuyi.text.spans import Span

_CONTEXT_CHARACTERS = 60  # On each side of a span.
# A dash after a word, a number or its unit is a hyphen or a range, as in COVID-19, 10%-15% and 3月-5月.
_AFTER_NO_WORD = r"(?<![\p{L}\d)--[\p{Han}\p{Hiragana}\p{Katakana}]])"
_AFTER_NO_UNIT = r"(?<!\d[^\s\p{P}]|\d%|[-–])"
_SIGN_WORD = r"(?<!\d )\b(?i:minus|negative) |零下|(?<![胜勝欺背担擔肩])[负負]"
_SIGN = rf"(?:{_AFTER_NO_WORD}{_AFTER_NO_UNIT}[-–+－＋]|(?<!\d ?)[−±∓] ?|\+/-|{_SIGN_WORD})"
_CURRENCY = r"(?:(?:\b[A-Z]{1,3})?\p{Sc}[ \xa0]?)"
_BOUND = r"(?:(?<![^\s(\p{Han}])(?:[<>]=?|[≤≥≈~＜＞]) ?)"
_POINT = r"(?:(?<![\w\p{P}--[-–(]])\.)"
# The pattern is matched backwards from the first digit.
_BEFORE = regex.compile(rf"(?V1r){_BOUND}?(?:{_SIGN}?{_CURRENCY}{_SIGN}?|{_SIGN})?{_POINT}?")
_EXPONENT = r"[eE][-−+]?\d+\b|(?: ?[×x] ?10)?(?:\^[-−+]?\d+|[⁻⁺]?[⁰¹²³⁴-⁹]+)"
_FRACTION = r"(?:(?<!\d{3}) \d)?(?:[/⁄]\d+)+| ?[¼-¾⅐-⅞]"
_SYMBOL = r"[ \xa0\u202f]?(?:[%％‰℃℉]|°(?: ?[CFNSEW]\b)?|\p{Sc}(?! ?\d))"
_AFTER = regex.compile(rf"(?:{_EXPONENT}|{_FRACTION})?(?:{_SYMBOL})?")


def with_whole_values(text: str, start: int, end: int) -> Span:
    """Widen a span so that it cuts no value: "12" becomes "-12.5%" where the text has that."""
    offset = max(0, start - _CONTEXT_CHARACTERS)
    nearby = text[offset : end + _CONTEXT_CHARACTERS]
    # They are taken in reverse, since an exponent or a denominator is found as a numeral of its own too.
    for numeral in reversed(find_numerals(nearby, language_of_text([nearby]) or "en")):
        before = _BEFORE.match(nearby, 0, numeral.span.start)
        after = _AFTER.match(nearby, numeral.span.end)
        assert before and after  # They match an empty text.
        if offset + numeral.span.start < end and start < offset + after.end():
            start = min(start, offset + before.start())
            end = max(end, offset + after.end())
    return Span(start, end)
