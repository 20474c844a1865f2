"""Telling translations from copies of their sources, in a catalogue that has no mark for either."""

from collections.abc import Iterable

from zhuyi.documents.base import Unit
from zhuyi.documents.wrapping import width
from zhuyi.languages import WORDLESS_LETTER

_MIN_PHRASE_WORDS = 3  # A name or a term is often its own translation, and a phrase seldom.
_MIN_PHRASE_WIDTH = 10  # The same, in columns, for a script without spaces.
_MAX_MEANT_FRACTION = 0.25  # Of the phrases. A few, such as a slogan or a copyright line, may be left on purpose.


def forget_copies(units: Iterable[tuple[Unit, str]]) -> None:
    """Clear the targets that repeat their originals, if the translated file began as a copy of its source.

    Each unit comes with the text that the source file has in its place.
    """
    translated = [(unit, original) for unit, original in units if unit.target is not None]
    copies = [unit for unit, original in translated if unit.target == original]
    phrases = [unit.target == original for unit, original in translated if _is_phrase(original)]
    if len(copies) == len(translated) or sum(phrases) > max(1, _MAX_MEANT_FRACTION * len(phrases)):
        for unit in copies:
            unit.target = None


def _is_phrase(text: str) -> bool:
    if WORDLESS_LETTER.search(text):
        return width(text) >= _MIN_PHRASE_WIDTH
    return sum(word.strip(",.:!?").isalpha() for word in text.split()) >= _MIN_PHRASE_WORDS
