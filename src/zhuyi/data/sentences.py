"""Cutting a paragraph into sentences, and a long sentence into pieces. No character but space is lost."""

import re
from collections.abc import Callable

import sentencex

_STOP = re.compile(r"[.!?…。！？؟।۔\n].", re.DOTALL)
_BREAKS = [re.compile(pattern) for pattern in (r"[.!?]\s|[。！？]", r"[;:]\s|[；：]", r",\s|[，、]", r"\s")]
_AT_ONCE = 5000  # Characters. The splitter's time grows faster than its input.


def split_sentences(text: str, language: str | None) -> list[str]:
    if not _STOP.search(text):
        return [text]
    sentences: list[str] = []
    for part in cut_to_fit(text, lambda part: len(part) <= _AT_ONCE):
        found = [sentence.strip() for sentence in sentencex.segment(language or "en", part)]
        whole = "".join("".join(found).split()) == "".join(part.split())
        sentences += filter(None, found) if whole else [part]
    return sentences


def cut_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve `text`, at the strongest break near its middle, until every piece fits."""
    if len(text) < 2 or fits(text):
        return [text]
    low, middle, high = len(text) // 4, len(text) // 2, 3 * len(text) // 4
    places = ([match.end() for match in pattern.finditer(text, low, high)] for pattern in _BREAKS)
    cut = min(next(filter(None, places), [middle]), key=lambda place: abs(place - middle))
    return [piece for half in (text[:cut].strip(), text[cut:].strip()) if half for piece in cut_to_fit(half, fits)]
