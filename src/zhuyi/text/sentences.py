"""Splitting a line into sentences, and a long sentence into pieces."""

import functools
from collections.abc import Callable, Iterator

import regex
import sentencex

from zhuyi.cancellation import check_cancelled
from zhuyi.text.locales import ORDINALS_TAKE_A_STOP, month_names
from zhuyi.text.skeleton import CLOSE, MARK, OPEN, WORD
from zhuyi.text.spans import Span

_CLOSERS = r""""'”’»«›‹)\]」』）】》"""
_ENDING = regex.compile(
    r"(?<stop>[\p{Sentence_Terminal}…።。]++)"
    # A closing mark stays with its sentence. German closes with “, and French sets » apart.
    rf"(?<tail>(?:[{_CLOSERS}{CLOSE}{MARK}]|(?<!\p{{Lo}}[。！？]+)[“‘](?!\w)|\s++[{MARK}{CLOSE}]|\s»(?!\w))*+)"
    rf"(?<glued>{WORD}*+)(?<space>\s*+)"
)
_BEGINNING = regex.compile(
    rf"""[\s{MARK}{OPEN}"'“„‘‚«»(\[¿¡「『（《–—-]{{0,200}}+(?<word>[\w{WORD}]{{1,30}}|[^\s,;:.])"""
)
_LAST_WORD = regex.compile(rf"(?r)(?<word>[\w.{WORD}]{{0,40}})[{CLOSE}{MARK}]{{0,200}}$")
_MARKUP = regex.compile(f"[{MARK}{OPEN}{CLOSE}]")
# sentencex has a list of abbreviations for each language. These are common, and missing there.
_ABBREVIATION = regex.compile(
    r"(?i:abs|approx|avg|bzw|ca|cf|e\.?g|esp|evtl|excl|exkl|ggf|i\.?e|incl|inkl|max|min|misc|opt|orig|param|prev|resp"
    r"|sog|vgl|viz|vol|vs|zzgl|рис|см|стр|табл)|Abb|Bd|Dipl|Mlle|Mme|Ms|Tel"
)
_INITIALS = regex.compile(r"\p{Lu}|(?!\p{Han}|\p{Hangul})\p{Lo}\p{M}*|\p{L}{1,2}(?:\.\p{L}{1,2})+")
_ANY_NAME = "Xxx"
_BREAKS = [regex.compile(pattern) for pattern in (r"[.!?]\s|[。！？]", r"[;:]\s|[；：]", r",\s|[，、]", r"\s")]


def sentence_gaps(skeleton: str, line: Span, language: str | None) -> Iterator[tuple[int, Span]]:
    """Find the boundaries within a line: where each sentence ends, and the space, if any, before the next."""
    start = line.start
    for ending in _ENDING.finditer(skeleton, *line):
        following = _BEGINNING.match(skeleton, ending.end(), line.end)
        if following and _is_boundary(skeleton, start, ending, following, language):
            yield ending.end("tail"), Span(*ending.span("space"))
            start = ending.end()


def _is_boundary(
    skeleton: str, start: int, ending: regex.Match[str], following: regex.Match[str], language: str | None
) -> bool:
    stop, next_word = ending["stop"], following["word"]
    if not stop.isascii() and "…" not in stop:
        # The stop of another script is never an abbreviation's. But Japanese goes on after a quotation: 「…。」と
        is_decimal = stop == "．" and next_word[0].isdecimal()
        return not is_decimal and not (ending["tail"].endswith(("」", "』")) and next_word.startswith(("と", "っ")))

    is_capital = next_word[0].isupper() or regex.match(r"\p{Lo}", next_word) is not None
    is_set_apart = bool(ending["space"] or _MARKUP.search(ending["tail"] + following[0]))
    last = _LAST_WORD.match(skeleton, start, ending.start())
    word = last["word"] if last else ""
    if not is_set_apart or ending["glued"]:
        # With no space, only the clearest case counts: "läuft.Eine", or the same around a placeholder.
        return is_capital and len(word) > 1 and word[-1].isalpha() and not _is_abbreviation(word, _ANY_NAME, language)
    if stop != ".":
        trails_off = stop[-1] in ".…" or any(mark in ending["tail"] for mark in "\"'”’“»«)")
        return not (trails_off and next_word[0].islower())  # As in: "Stop!" she said.
    if word[-1:].isdecimal():
        return _ends_after_digits(skeleton[max(start, ending.start() - 20) : ending.start()], next_word, language)
    if not is_capital and word[-1:].isalpha() and not _is_plain_word(word):
        return False
    return not _is_abbreviation(word, next_word if is_capital else _ANY_NAME, language)


def _ends_after_digits(before: str, next_word: str, language: str | None) -> bool:
    """Tell the stop of a sentence from that of an ordinal, as in "am 3. Mai"."""
    if before.isdecimal():
        return False
    if language not in ORDINALS_TAKE_A_STOP or not regex.search(r"(?<![\d.,:])\d{1,3}$|\d\.\d\d?$", before):
        return True
    if not next_word[0].isupper() or next_word.lower() in month_names(language):
        return False
    # German has capitals for its nouns, so there the article before an ordinal has to tell.
    return not regex.search(
        r"(?i)\b(?:[aiu]m|zu[mr]|vom|beim|bis|und|d(?:e[mnrs]|ie|as)|\w*(?:ein|ihr|jed)\w*) \d+$", before
    )


def _is_plain_word(word: str) -> bool:
    """Before a small letter a stop is more often an abbreviation's, so the word must not look like one."""
    has_vowel = not word.isascii() or regex.search("(?i)[aeiouy]", word) is not None
    return len(word) > 1 and "." not in word and has_vowel


@functools.lru_cache(maxsize=10_000)
def _is_abbreviation(word: str, next_word: str, language: str | None) -> bool:
    """Ask the splitter about these two words alone, so that neither quotation marks nor a small letter sway it.

    The next word counts since some, such as "The", begin a sentence even after an abbreviation.
    """
    if not regex.match(r"[\p{L}\p{M}]", word[-1:]):
        return False
    if _ABBREVIATION.fullmatch(word):
        return True
    if _INITIALS.fullmatch(word):
        word, language = "U.S", "en"
    return len(sentencex.segment(language or "en", f"Xxx xxx {word}. {next_word} xxx.")) == 1


def best_cut(text: str) -> int:
    """Choose where to halve a text: at the strongest break near its middle."""
    low, middle, high = len(text) // 4, len(text) // 2, 3 * len(text) // 4
    places = ([match.end() for match in pattern.finditer(text, low, high)] for pattern in _BREAKS)
    return min(next(filter(None, places), [middle]), key=lambda place: abs(place - middle))


def cut_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve `text` until every piece fits. No character but space is lost."""
    check_cancelled()
    if len(text) < 2 or fits(text):
        return [text]
    cut = best_cut(text)
    return [piece for half in (text[:cut].strip(), text[cut:].strip()) if half for piece in cut_to_fit(half, fits)]
