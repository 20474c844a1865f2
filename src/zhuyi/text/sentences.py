"""Splitting a line into sentences, and a long sentence into pieces."""

import functools
from collections.abc import Callable, Iterator

import regex
import sentencex

from zhuyi.cancellation import check_cancelled
from zhuyi.text.locales import ORDINAL_PERIOD_LANGUAGES, month_names
from zhuyi.text.skeleton import CLOSE, MARK, OPEN, WORD
from zhuyi.text.spans import Span

_CLOSING_BRACKETS = r""""'”’»«›‹)\]」』）】》"""
_STOP = r"[\p{Sentence_Terminal}…።。]"
# What stays with a sentence after its stop.
_TAIL_PARTS = (
    rf"[{_CLOSING_BRACKETS}{CLOSE}{MARK}]",  # A closing quote, bracket or tag.
    r"(?<!\p{Lo}[。！？]+)[“‘](?!\w)",  # German closes a quotation with “, which in Chinese opens one.
    rf"\s++[{MARK}{CLOSE}]",  # A tag after a space.
    r"\s»(?!\w)",  # French sets » apart.
)
_SENTENCE_END = regex.compile(
    rf"(?<stop>{_STOP}++)"
    rf"(?<tail>(?:{'|'.join(_TAIL_PARTS)})*+)"
    rf"(?<attached_span>{WORD}*+)"  # A protected span with no space before it.
    r"(?<space>\s*+)"
)
_BEFORE_FIRST_WORD = rf"""[\s{MARK}{OPEN}"'“„‘‚«»(\[¿¡「『（《–—-]"""
_FIRST_WORD = rf"[\w{WORD}]{{1,30}}|[^\s,;:.]"  # Or a single character, such as an emoji.
_SENTENCE_START = regex.compile(rf"{_BEFORE_FIRST_WORD}{{0,200}}+(?<word>{_FIRST_WORD})")
# The word before a stop, past any tags. (?r) matches backwards from the end.
_LAST_WORD = regex.compile(rf"(?r)(?<word>[\w.{WORD}]{{0,40}})[{CLOSE}{MARK}]{{0,200}}$")
_MARKUP = regex.compile(f"[{MARK}{OPEN}{CLOSE}]")
# sentencex has a list of abbreviations for each language. These are common, and missing there.
_ABBREVIATION = regex.compile(
    r"(?i:abs|approx|avg|bzw|ca|cf|e\.?g|esp|evtl|excl|exkl|ggf|i\.?e|incl|inkl|max|min|misc|opt|orig|param|prev|resp"
    r"|sog|vgl|viz|vol|vs|zzgl|рис|см|стр|табл)|Abb|Bd|Dipl|Mlle|Mme|Ms|Tel"
)
_INITIALS = regex.compile(
    r"\p{Lu}"  # One capital.
    r"|(?!\p{Han}|\p{Hangul})\p{Lo}\p{M}*"  # One letter of a script without case, unless it is a whole word.
    r"|\p{L}{1,2}(?:\.\p{L}{1,2})+"  # As in U.S or Ph.D
)
_DUMMY_NAME = "Xxx"  # A next word that says nothing of whether a sentence begins.
_ORDINAL_DIGITS = regex.compile(
    r"(?<![\d.,:])\d{1,3}$"  # A small number by itself.
    r"|\d\.\d\d?$"  # A day and a month, as in 24.12
)
# An article, a contraction such as "am", or a possessive, and then a number: "der 3", "seinem 80".
_GERMAN_ARTICLE_AND_DIGITS = regex.compile(
    r"(?i)\b(?:[aiu]m|zu[mr]|vom|beim|bis|und|d(?:e[mnrs]|ie|as)|\w*(?:ein|ihr|jed)\w*) \d+$"
)
_ORDINAL_CONTEXT_CHARACTERS = 20
# Where a long sentence may be cut, the best first.
_BREAKS = [regex.compile(pattern) for pattern in (r"[.!?]\s|[。！？]", r"[;:]\s|[；：]", r",\s|[，、]", r"\s")]


def sentence_gaps(skeleton: str, line: Span, language: str | None) -> Iterator[tuple[int, Span]]:
    """Find the sentence boundaries in a line: where each sentence ends, and the space, if any, before the next."""
    start = line.start
    for ending in _SENTENCE_END.finditer(skeleton, *line):
        following = _SENTENCE_START.match(skeleton, ending.end(), line.end)
        if following and _is_boundary(skeleton, start, ending, following, language):
            yield ending.end("tail"), Span(*ending.span("space"))
            start = ending.end()


def _is_boundary(
    skeleton: str, start: int, ending: regex.Match[str], following: regex.Match[str], language: str | None
) -> bool:
    """Return whether the sentence that begins at `start` ends at `ending`."""
    stop = ending["stop"]
    next_word = following["word"]
    if not stop.isascii() and "…" not in stop:  # A full stop of another script never ends an abbreviation.
        is_decimal_point = stop == "．" and next_word[0].isdecimal()
        # A Japanese sentence goes on after a quotation: 「…。」と
        is_quotation = ending["tail"].endswith(("」", "』")) and next_word.startswith(("と", "っ"))
        return not is_decimal_point and not is_quotation

    next_is_capital = next_word[0].isupper() or regex.match(r"\p{Lo}", next_word) is not None
    last_word_match = _LAST_WORD.match(skeleton, start, ending.start())
    last_word = last_word_match["word"] if last_word_match else ""
    is_separated = ending["space"] or _MARKUP.search(ending["tail"] + following[0])
    if not is_separated or ending["attached_span"]:
        # With no space, only the clearest case counts: "läuft.Eine", or the same around a placeholder.
        is_word = len(last_word) > 1 and last_word[-1].isalpha()
        return next_is_capital and is_word and not _is_abbreviation(last_word, _DUMMY_NAME, language)
    if stop != ".":
        is_ellipsis_or_quoted = stop[-1] in ".…" or any(mark in ending["tail"] for mark in "\"'”’“»«)")
        return not (is_ellipsis_or_quoted and next_word[0].islower())  # As in: "Stop!" she said.
    if last_word[-1:].isdecimal():
        before = skeleton[max(start, ending.start() - _ORDINAL_CONTEXT_CHARACTERS) : ending.start()]
        return not _is_ordinal(before, next_word, language)
    if next_is_capital:
        return not _is_abbreviation(last_word, next_word, language)
    # Before a lowercase letter, a period more often ends an abbreviation, so it is enough to look like one.
    return not _looks_like_abbreviation(last_word) and not _is_abbreviation(last_word, _DUMMY_NAME, language)


def _is_ordinal(before: str, next_word: str, language: str | None) -> bool:
    """Return whether a period after the digits that end `before` makes them an ordinal, as in "am 3. Mai"."""
    if before.isdecimal():  # The sentence so far is only a number, so it numbers an item of a list.
        return True
    if language not in ORDINAL_PERIOD_LANGUAGES or not _ORDINAL_DIGITS.search(before):
        return False
    if not next_word[0].isupper() or next_word.lower() in month_names(language):
        return True
    # German capitalizes its nouns, so only an article before the digits shows an ordinal.
    return _GERMAN_ARTICLE_AND_DIGITS.search(before) is not None


def _looks_like_abbreviation(word: str) -> bool:
    if not word[-1:].isalpha():
        return False
    has_vowel = not word.isascii() or regex.search("(?i)[aeiouy]", word) is not None
    return len(word) == 1 or "." in word or not has_vowel


@functools.lru_cache(maxsize=10_000)
def _is_abbreviation(word: str, next_word: str, language: str | None) -> bool:
    """Return whether a period between two words ends an abbreviation and not a sentence.

    sentencex is asked about these two words alone, so that quotation marks and case do not affect it. The next word
    matters because some, such as "The", begin a sentence even after an abbreviation.
    """
    if not regex.match(r"[\p{L}\p{M}]", word[-1:]):
        return False
    if _ABBREVIATION.fullmatch(word):
        return True
    if _INITIALS.fullmatch(word):  # All initials are treated like ones that sentencex knows.
        word = "U.S"
        language = "en"
    return len(sentencex.segment(language or "en", f"Xxx xxx {word}. {next_word} xxx.")) == 1


def best_cut(text: str) -> int:
    """Return where to cut a text in two: at the strongest break in its middle half, and nearest to the middle."""
    middle = len(text) // 2
    for pattern in _BREAKS:
        positions = [match.end() for match in pattern.finditer(text, len(text) // 4, 3 * len(text) // 4)]
        if positions:
            return min(positions, key=lambda position: abs(position - middle))
    return middle


def cut_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve `text` until every piece fits. Only whitespace is lost."""
    check_cancelled()
    if len(text) < 2 or fits(text):
        return [text]
    cut = best_cut(text)
    pieces = []
    for half in (text[:cut].strip(), text[cut:].strip()):
        if half:
            pieces += cut_to_fit(half, fits)
    return pieces
