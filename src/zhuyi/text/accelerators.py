"""The access keys of menus and buttons: `_Open`, `Sa&ve`, `~Print`, and in Chinese 打开(_O)."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from zhuyi.text.lexicon import Lexicon
from zhuyi.text.protected import find_protected
from zhuyi.text.spans import Edit, Span

_APPENDED = regex.compile(r" ?[(（](?<marker>[_&~])(?<key>[A-Z\d]|(?<=\p{Lo} ?..)[a-z])[)）]")
_INLINE = regex.compile(
    r"""(?<![^\s(>"'“/-]|\w\()(?<before>\p{L}*+)(?<marker>[_&~])(?<after>\p{L}++|\d\p{Lu}?)(?![\w;=/\\]|\.\w|\(\))"""
)
_LABEL_END = regex.compile(r"(?r)(?:\.\.\.|[…:：?？.。\s])*$")
_APPENDS_KEY = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_SHORT_LABEL, _MOST_WORDS, _MOST_CHARACTERS = 3, 12, 120


class Accelerator(NamedTuple):
    marker: str
    key: str
    removal: Edit
    """Takes it out of the label."""


def find_accelerator(text: str, lexicon: Lexicon) -> Accelerator | None:
    """Find a label's one access key. `snake_case`, `_emphasis_`, code and "R&D" have none."""
    if len(text) > _MOST_CHARACTERS or not ("_" in text or "&" in text or "~" in text):
        return None
    match = _APPENDED.search(text) or _INLINE.search(text)
    if match is None or _is_protected(text, match):
        return None
    if match.re is _APPENDED:
        return Accelerator(match["marker"], match["key"], Edit(*match.span(), ""))
    words = len(text.split())
    if text.count(match["marker"]) > 1 + text.count(" & ") or words > _MOST_WORDS:
        return None
    if _is_key(match["before"], match["marker"], match["after"], words, lexicon):
        return Accelerator(match["marker"], match["after"][0], Edit(*match.span("marker"), ""))
    return None


def _is_protected(text: str, match: regex.Match[str]) -> bool:
    """Whether the marker lies in a protected span. One that only the marker makes an identifier does not count."""
    place = match.start("marker")
    around = (item for item in find_protected(text, None) if item.span.start <= place < item.span.end)
    return any(item.kind != "identifier" or item.span != match.span() for item in around)


def _is_key(before: str, marker: str, after: str, words: int, lexicon: Lexicon) -> bool:
    """Tell an access key from an identifier, by the letters around the marker and the words that the model knows."""
    word = before + after
    if not before:
        if marker == "&" or (after[0].isupper() and len(after) > 1):
            return True
        is_word = len(after) > 1 and after[0].isalpha()
        return is_word and (words <= _SHORT_LABEL or (len(after) > 2 and lexicon.is_known(after)))
    if not after[0].islower():
        return word.isupper() and len(after) > 1 and lexicon.is_known(word.lower())
    if marker != "_" or lexicon.is_known(word) or lexicon.is_known(word.lower()):
        return True
    are_words = len(before) > 1 and len(after) > 2 and lexicon.is_known(before.lower()) and lexicon.is_known(after)
    return before[0].isupper() and not are_words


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
