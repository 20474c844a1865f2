"""The access keys (accelerators) of menus and buttons: `_Open`, `Sa&ve`, `~Print`, and in Chinese 打开(_O)."""

from collections.abc import Sequence
from typing import NamedTuple

import regex

from zhuyi.text.lexicon import Lexicon
from zhuyi.text.protected import find_protected
from zhuyi.text.spans import Edit, Span

_APPENDED_KEY = regex.compile(r" ?[(（](?<marker>[_&~])(?<key>[A-Z\d]|(?<=\p{Lo} ?..)[a-z])[)）]")
_INLINE_KEY = regex.compile(
    r"""(?<![^\s(>"'“/-]|\w\()(?<before>\p{L}*+)(?<marker>[_&~])(?<after>\p{L}++|\d\p{Lu}?)(?![\w;=/\\]|\.\w|\(\))"""
)
_FINAL_PUNCTUATION = regex.compile(r"(?r)(?:\.\.\.|[…:：?？.。\s])*$")
_CJK_CHARACTER = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_WORD = regex.compile(r"[\p{L}\d]+")
# A longer text is not the label of a menu item or a button.
_MAX_LABEL_WORDS = 12
_MAX_LABEL_CHARACTERS = 120
_SHORT_LABEL_WORDS = 3  # In a text this short, `_word` is more often an access key than an identifier.


class Accelerator(NamedTuple):
    """A label's access key."""

    marker: str
    key: str
    removal: Edit
    """The edit that takes it out of the label."""


def find_accelerator(text: str, lexicon: Lexicon) -> Accelerator | None:
    """Find a label's one access key. `snake_case`, `_emphasis_`, code and "R&D" have none."""
    if len(text) > _MAX_LABEL_CHARACTERS or not ("_" in text or "&" in text or "~" in text):
        return None
    match = _APPENDED_KEY.search(text) or _INLINE_KEY.search(text)
    if match is None or _is_protected(text, match):
        return None
    marker = match["marker"]
    if match.re is _APPENDED_KEY:
        return Accelerator(marker, match["key"], Edit(*match.span(), ""))
    word_count = len(text.split())
    marker_count = text.count(marker) - text.count(" & ")
    if marker_count > 1 or word_count > _MAX_LABEL_WORDS:
        return None
    if _is_access_key(match["before"], marker, match["after"], word_count, lexicon):
        return Accelerator(marker, match["after"][0], Edit(*match.span("marker"), ""))
    return None


def _is_protected(text: str, match: regex.Match[str]) -> bool:
    """Return whether the marker is in a protected span, other than a word that only the marker makes an identifier."""
    position = match.start("marker")
    enclosing = [item for item in find_protected(text, None) if item.span.start <= position < item.span.end]
    return any(item.kind != "identifier" or item.span != match.span() for item in enclosing)


def _is_access_key(before: str, marker: str, after: str, word_count: int, lexicon: Lexicon) -> bool:
    """Tell an access key from an identifier, by the letters around the marker and the words that the model knows."""
    if not before:
        if marker == "&":
            return True
        if len(after) < 2:
            return False
        if after[0].isupper():
            return True
        is_common_word = len(after) > 2 and lexicon.is_known(after)
        return after[0].isalpha() and (word_count <= _SHORT_LABEL_WORDS or is_common_word)

    word = before + after
    if not after[0].islower():  # "E_XIT" has a key, and "R&D" has none.
        return word.isupper() and len(after) > 1 and lexicon.is_known(word.lower())
    if marker != "_" or lexicon.is_known(word) or lexicon.is_known(word.lower()):
        return True
    # "Open_file" is an identifier.
    if len(before) > 1 and len(after) > 2 and lexicon.is_known(before.lower()) and lexicon.is_known(after):
        return False
    return before[0].isupper()


def place_accelerator(accelerator: Accelerator, text: str, translated: Sequence[Span]) -> Edit:
    """Return the edit that gives a translated label its access key. `translated` are its unprotected spans."""
    words = [word for span in translated for word in _WORD.finditer(text, *span)]
    if not words or _CJK_CHARACTER.search(text):
        ending = _FINAL_PUNCTUATION.search(text)
        assert ending is not None  # It matches an empty text.
        return Edit(ending.start(), ending.start(), f"({accelerator.marker}{accelerator.key.upper()})")
    # Keep the source's key if the label has that letter, preferably at the start of a word. Else mark the first letter.
    key = accelerator.key.lower()
    at_word_starts = [word.start() for word in words if text[word.start()].lower() == key]
    anywhere = [position for word in words for position in range(*word.span()) if text[position].lower() == key]
    candidates = at_word_starts or anywhere or [words[0].start()]
    return Edit(candidates[0], candidates[0], accelerator.marker)
