"""The words of a text, as spans of its characters."""

import codecs
import re
import unicodedata
from collections.abc import Sequence

from zhuyi.languages import UNSPACED_CHARACTER, WORDLESS_LETTER
from zhuyi.text.spans import Span

_SEAM = re.compile(f"{UNSPACED_CHARACTER.pattern}(?=(\\s*){UNSPACED_CHARACTER.pattern})")


def spaced_words(text: str) -> list[Span]:
    return [Span(*match.span()) for match in re.finditer(r"\S+", text)]


def characters(text: str) -> list[Span]:
    return [Span(*match.span()) for match in re.finditer(r"\S", text)]


def running_words(text: str) -> list[Span]:
    """Of text as people write it: punctuation stands apart, and so does each Chinese or Japanese character."""
    words: list[Span] = []
    for start, end in characters(text):
        if words and words[-1].end == start and continues_word(text, start):
            start = words.pop().start
        words.append(Span(start, end))
    return words


def continues_word(text: str, place: int) -> bool:
    """Whether the character at `place` belongs to the word of the one before."""
    if not 0 < place < len(text):
        return False
    if "Co" in map(unicodedata.category, text[place - 1 : place + 1]):  # A placeholder is a word of its own.
        return False
    if unicodedata.category(text[place])[0] == "M" or "\u200d" in text[place - 1 : place + 1]:
        return True

    def in_word(at: int) -> bool:
        if text[at] in "'’-":  # As in "isn't" and "T-shirt".
            return 0 < at < len(text) - 1 and text[at - 1].isalnum() and text[at + 1].isalnum()
        return unicodedata.category(text[at])[0] in "LMN" and not UNSPACED_CHARACTER.match(text[at])

    return in_word(place - 1) and in_word(place)


def splits_word(text: str, place: int) -> bool:
    """Whether a cut at `place` would part letters or digits. Unlike in `continues_word`, a hyphen ends a word."""
    if not 0 < place < len(text):
        return False
    return unicodedata.category(text[place])[0] == "M" or all(map(_is_spaced_letter, text[place - 1 : place + 1]))


def _is_spaced_letter(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" and not WORDLESS_LETTER.match(character)


def plain_words(text: str) -> list[str]:
    """For scores: in small letters and with no punctuation. In Chinese, Japanese or Thai a character is a word."""
    spaced = (
        c if _is_spaced_letter(c) else f" {c} " if unicodedata.category(c)[0] in "LMN" else " "
        for c in unicodedata.normalize("NFKC", text).casefold()
    )
    return "".join(spaced).split()


def is_unspaced(lines: Sequence[str]) -> bool:
    """Whether these lines are Chinese or Japanese that has not been cut into words."""
    text = "\0".join(line[:500] for line in lines[:: max(1, len(lines) // 1000)])
    gaps = _SEAM.findall(text)
    is_that_script = len(UNSPACED_CHARACTER.findall(text)) > 0.2 * sum(map(str.isalpha, text))
    return is_that_script and sum(map(bool, gaps)) < 0.25 * len(gaps)


def spelling_offsets(spellings: Sequence[bytes], spaced: bool) -> list[tuple[int, int]]:
    """Where each token lies in the text that they spell, without its leading space.

    A character's bytes all get its span. In `spaced` text, a space at the very start does not count.
    """
    decoder, offsets = codecs.getincrementaldecoder("utf-8")("replace"), []
    end = -(spaced and b"".join(spellings).startswith(b" "))
    for spelling in spellings:
        text, start = decoder.decode(spelling), end
        end += len(text)
        unfinished = bool(spelling and decoder.getstate()[0])
        start += len(text) - len(text.lstrip(" ")) if text.strip(" ") else 0
        offsets.append((max(0, start), max(0, end + unfinished)))
    return offsets
