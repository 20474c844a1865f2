"""Splitting a text into words, and finding the character offsets of words and tokens."""

import codecs
import re
import unicodedata
from collections.abc import Sequence

from zhuyi.languages import UNSPACED_CHARACTER, WORDLESS_LETTER
from zhuyi.text.spans import Span

_ZERO_WIDTH_JOINER = "\u200d"
# Two Chinese or Japanese characters in a row. The group is the space between them, which may be empty.
_UNSPACED_NEIGHBOURS = re.compile(f"{UNSPACED_CHARACTER.pattern}(?=(\\s*){UNSPACED_CHARACTER.pattern})")
_SAMPLE_LINES = 1000
_SAMPLE_LINE_CHARACTERS = 500
_MIN_UNSPACED_FRACTION = 0.2  # Of the letters, for a text to count as Chinese or Japanese.
_MIN_SEGMENTED_FRACTION = 0.25  # Of the gaps between such characters, which are spaces if the text is segmented.


def spaced_words(text: str) -> list[Span]:
    """Split a text at whitespace."""
    return [Span(*match.span()) for match in re.finditer(r"\S+", text)]


def characters(text: str) -> list[Span]:
    """Return a span for each character that is not whitespace."""
    return [Span(*match.span()) for match in re.finditer(r"\S", text)]


def running_words(text: str) -> list[Span]:
    """Split untokenized text into words. Each punctuation mark and each Chinese or Japanese character is a word."""
    words: list[Span] = []
    for start, end in characters(text):
        if words and words[-1].end == start and continues_word(text, start):
            words[-1] = Span(words[-1].start, end)
        else:
            words.append(Span(start, end))
    return words


def continues_word(text: str, position: int) -> bool:
    """Return whether the character at `position` belongs to the same word as the one before it."""
    if not 0 < position < len(text):
        return False
    neighbours = text[position - 1 : position + 1]
    if "Co" in map(unicodedata.category, neighbours):  # A placeholder, which is for private use, is a word of its own.
        return False
    if _is_combining_mark(text[position]) or _ZERO_WIDTH_JOINER in neighbours:
        return True
    return _is_part_of_word(text, position - 1) and _is_part_of_word(text, position)


def _is_part_of_word(text: str, position: int) -> bool:
    character = text[position]
    if character in "'’-":  # As in "isn't" and "T-shirt".
        return 0 < position < len(text) - 1 and text[position - 1].isalnum() and text[position + 1].isalnum()
    return _is_word_character(character) and not UNSPACED_CHARACTER.match(character)


def splits_word(text: str, position: int) -> bool:
    """Return whether a cut at `position` is within a word. Unlike in `continues_word`, a hyphen ends a word."""
    if not 0 < position < len(text):
        return False
    return _is_combining_mark(text[position]) or all(map(_is_spaced_letter, text[position - 1 : position + 1]))


def _is_combining_mark(character: str) -> bool:
    return unicodedata.category(character)[0] == "M"


def _is_word_character(character: str) -> bool:
    """Return whether a character is a letter, a combining mark or a digit."""
    return unicodedata.category(character)[0] in "LMN"


def _is_spaced_letter(character: str) -> bool:
    return _is_word_character(character) and not WORDLESS_LETTER.match(character)


def plain_words(text: str) -> list[str]:
    """Return the lowercase words of a text, without punctuation. In Chinese, Japanese or Thai a character is a word."""
    parts = []
    for character in unicodedata.normalize("NFKC", text).casefold():
        if not _is_word_character(character):
            parts.append(" ")
        elif WORDLESS_LETTER.match(character):
            parts.append(f" {character} ")
        else:
            parts.append(character)
    return "".join(parts).split()


def is_unspaced(lines: Sequence[str]) -> bool:
    """Return whether these lines are Chinese or Japanese that has not been segmented into words."""
    stride = max(1, len(lines) // _SAMPLE_LINES)
    sample = "\0".join(line[:_SAMPLE_LINE_CHARACTERS] for line in lines[::stride])
    letter_count = sum(map(str.isalpha, sample))
    if len(UNSPACED_CHARACTER.findall(sample)) <= _MIN_UNSPACED_FRACTION * letter_count:
        return False
    gaps = _UNSPACED_NEIGHBOURS.findall(sample)
    spaces = [gap for gap in gaps if gap]
    return len(spaces) < _MIN_SEGMENTED_FRACTION * len(gaps)


def spelling_offsets(spellings: Sequence[bytes], spaced: bool) -> list[tuple[int, int]]:
    """Return each token's character offsets, without its leading space, in the text that the tokens' bytes spell.

    Tokens that share a character all get its span. If `spaced`, a space at the very start is not part of the text.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    has_prefix_space = spaced and b"".join(spellings).startswith(b" ")
    position = -1 if has_prefix_space else 0
    offsets = []
    for spelling in spellings:
        text = decoder.decode(spelling)
        start = position
        if text.strip(" "):
            start += len(text) - len(text.lstrip(" "))
        position += len(text)
        pending_bytes, _ = decoder.getstate()
        end = position + 1 if spelling and pending_bytes else position
        offsets.append((max(0, start), max(0, end)))
    return offsets
