"""Cutting a paragraph into sentences, and a long sentence into pieces. No character but space is lost."""

import itertools
import re
from collections.abc import Callable

import sentencex

_STOP = re.compile(r"[.!?…。！？؟।۔\n].", re.DOTALL)
_ENCLOSING = re.compile(r"""["“”„«»‹›‚「」『』（）《》()\[\]]|(?<!\w)['‘’]|['‘’](?!\w)""")
_BREAKS = [re.compile(pattern) for pattern in (r"[.!?]\s|[。！？]", r"[;:]\s|[；：]", r",\s|[，、]", r"\s")]
_AT_ONCE = 5000  # Characters. The splitter's time grows faster than its input.


def split_sentences(text: str, language: str | None) -> list[str]:
    if not _STOP.search(text):
        return [text]
    parts = cut_to_fit(text, lambda part: len(part) <= _AT_ONCE)
    cut = (part[start:end].strip() for part in parts for start, end in itertools.pairwise(_bounds(part, language)))
    return list(filter(None, cut))


def _bounds(text: str, language: str | None) -> list[int]:
    """The splitter leaves whole what is quoted, and goes on before a digit or a small letter.

    A translator would then drop sentences. So the splitter gets a stand-in text without those hindrances.
    """
    starts = r"\w" if text.islower() else r"\d"
    stand_in = re.sub(rf"(?<=[^\W\d]{{2}}[.!?] ){starts}", "A", text)
    marks = {match.start() for match in _ENCLOSING.finditer(text)}
    places = [place for place, character in enumerate(text) if place not in marks and not character.isspace()]
    found = sentencex.segment(language or "en", "".join(c for place, c in enumerate(stand_in) if place not in marks))
    counts = list(itertools.accumulate(len("".join(sentence.split())) for sentence in found))
    bounds = [0]
    for count in counts if counts[-1:] == [len(places)] else ():
        if 0 < count < len(places) and (text.islower() or not text[places[count]].islower()):
            end = places[count - 1] + 1
            # Closing marks stay with their sentence. Without a space to tell, their shape does.
            while end in marks and (text[end] not in "“‘「『（《([" or text[end + 1 : end + 2].isspace()):
                end += 1
            bounds.append(end)
    return [*bounds, len(text)]


def cut_to_fit(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve `text`, at the strongest break near its middle, until every piece fits."""
    if len(text) < 2 or fits(text):
        return [text]
    low, middle, high = len(text) // 4, len(text) // 2, 3 * len(text) // 4
    places = ([match.end() for match in pattern.finditer(text, low, high)] for pattern in _BREAKS)
    cut = min(next(filter(None, places), [middle]), key=lambda place: abs(place - middle))
    return [piece for half in (text[:cut].strip(), text[cut:].strip()) if half for piece in cut_to_fit(half, fits)]
