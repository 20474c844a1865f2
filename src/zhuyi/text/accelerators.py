"""The access keys of menus and buttons: `_Open`, `Sa&ve`, `~Print`, and in Chinese 打开(_O)."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from zhuyi.text.lexicon import Lexicon
from zhuyi.text.spans import Edit, Span

_APPENDED = regex.compile(r" ?[(（](?<marker>[_&~])(?<key>[A-Za-z\d])[)）]")
_INLINE = regex.compile(
    r"""(?<![^\s(>"'“/-])(?<before>\p{L}*+)(?<marker>[_&~])(?<after>\p{L}++|\d\p{Lu}?)(?![\w;=/\\]|\.\w|\(\))"""
)
_LABEL_END = regex.compile(r"(?r)(?:\.\.\.|[…:：?？.。\s])*$")
_APPENDS_KEY = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_MOST_WORDS, _MOST_CHARACTERS = 12, 120


class Accelerator(NamedTuple):
    marker: str
    key: str
    removal: Edit
    """Takes it out of the label."""


def find_accelerator(text: str, lexicon: Lexicon) -> Accelerator | None:
    """Find a label's one access key. `snake_case`, `_emphasis_` and "R&D" have none."""
    if len(text) > _MOST_CHARACTERS or not ("_" in text or "&" in text or "~" in text):
        return None
    if match := _APPENDED.search(text):
        return Accelerator(match["marker"], match["key"], Edit(*match.span(), ""))
    match = _INLINE.search(text)
    if match is None or text.count(match["marker"]) > 1 + text.count(" & ") or len(text.split()) > _MOST_WORDS:
        return None
    before, marker, after = match.group("before", "marker", "after")
    word = before + after
    if not before:
        is_key = marker == "&" or (len(after) > 1 and not (marker == "~" and after[0].isdecimal()))
    elif after[0].isupper() or not after[0].isalpha():
        is_key = word.isupper() and len(word) > 2 and lexicon.is_known(word.lower())
    elif marker == "_" and not before[0].isupper():
        is_key = lexicon.is_known(word) and not (len(before) > 2 and lexicon.is_known(before) and len(after) > 2)
    else:
        is_key = True
    return Accelerator(marker, after[0], Edit(*match.span("marker"), "")) if is_key else None


def place_accelerator(accelerator: Accelerator, text: str, translated: Sequence[Span]) -> Edit:
    """The edit that gives a translated label its key. `translated` are the spans that are not protected."""
    words = [match for span in translated for match in regex.compile(r"[\p{L}\d]+").finditer(text, *span)]
    if not words or _APPENDS_KEY.search(text):
        ending = _LABEL_END.search(text)
        assert ending is not None
        return Edit(ending.start(), ending.start(), f"({accelerator.marker}{accelerator.key.upper()})")
    # The source's key where the label has it, best at the start of a word; else its first letter.
    key = accelerator.key.lower()
    initials = [word.start() for word in words if text[word.start()].lower() == key]
    others = [place for word in words for place in range(*word.span()) if text[place].lower() == key]
    place = [*initials, *others, words[0].start()][0]
    return Edit(place, place, accelerator.marker)
