"""What a model's tokenizer shows about words and characters: which are common, rare, or out of vocabulary."""

import functools
import unicodedata
from collections.abc import Callable, Container, Iterator

import regex

from zhuyi.languages import is_spaced
from zhuyi.text.kinds import Role
from zhuyi.text.protected import ProtectedSpan
from zhuyi.text.spans import Edit, Span

CASED_WORD = regex.compile(r"(?:[\p{Lu}\p{Ll}\p{Lt}]\p{M}*+)++")
"""A word in a script that has upper and lower case."""
CACHED_WORDS = 100_000

_FULL_WIDTH_OFFSET = ord("！") - ord("!")
_PLAIN_FORMS = {
    **dict.fromkeys("“”„«»", '"'),
    **dict.fromkeys("‘’‚", "'"),
    **dict.fromkeys("‐‑–—", "-"),
    "…": "...",
    **dict.fromkeys("\u00a0\u2009\u202f\u3000", " "),
    **dict.fromkeys("\u00ad\u200b\ufeff", ""),  # Invisible characters.
    **{chr(code + _FULL_WIDTH_OFFSET): chr(code) for code in range(ord("!"), ord("~") + 1)},
}
_CHARACTER_WITH_MARKS = regex.compile(r"\P{M}\p{M}++|.", regex.DOTALL)
_WORD_OR_CHARACTER = regex.compile(rf"{CASED_WORD.pattern}|\p{{Lo}}\p{{M}}*+|\S")
# A compound of known words has more letters in a token than this, and a foreign name has fewer.
_RARE_LETTERS_PER_TOKEN = 3.5


class Lexicon:
    """Judges words by how a tokenizer encodes them.

    `alphabet` has the characters that the model has seen; None stands for all, as in training. If `has_words` is
    false, the tokens are single characters, and their number says nothing about a word.
    """

    def __init__(
        self,
        encode: Callable[[str], list[int]],
        unknown: int | None,
        alphabet: Container[str] | None = None,
        has_words: bool = True,
    ) -> None:
        self.tokens = functools.lru_cache(CACHED_WORDS)(encode)
        self._unknown = unknown
        self._alphabet = alphabet
        self._has_words = has_words
        self._seen_characters = {" "}  # A cache of lookups in `alphabet`, which may be slow.

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle it for a worker process, without the cache."""
        return type(self), (self.tokens.__wrapped__, self._unknown, self._alphabet, self._has_words)

    def is_known(self, word: str) -> bool:
        """Return whether a word is common enough to have a token of its own."""
        tokens = self.tokens(word)
        return len(tokens) == 1 and tokens[0] != self._unknown

    def is_split(self, word: str) -> bool:
        """Return whether a word is split into subwords, or is out of vocabulary."""
        tokens = self.tokens(word)
        return self._unknown in tokens or (self._has_words and len(tokens) > 1)

    def is_rare(self, word: str) -> bool:
        """Return whether a word is split into short subwords, as names and foreign words are."""
        tokens = self.tokens(word)
        if self._unknown in tokens:
            return True
        return self._has_words and len(tokens) > 1 and len(word) < _RARE_LETTERS_PER_TOKEN * len(tokens)

    def rarity(self, word: str) -> tuple[bool, int, int]:
        """Return a sort key that puts the most familiar spelling of a word first. Common tokens have low ids."""
        tokens = self.tokens(word)
        return self._unknown in tokens, len(tokens), max(tokens, default=0)

    def has_seen(self, text: str) -> bool:
        """Return whether the model has seen every character of a text."""
        if self._alphabet is None or self._seen_characters.issuperset(text):
            return True
        self._seen_characters.update(character for character in set(text) if character in self._alphabet)
        return self._seen_characters.issuperset(text)

    def simplifications(self, text: str) -> list[Edit]:
        """Return edits that replace unseen quotes, dashes, spaces, digits and accents with their plain forms."""
        if self.has_seen(text):
            return []
        edits = []
        for match in _CHARACTER_WITH_MARKS.finditer(text):
            if self.has_seen(match[0]):
                continue
            plain = self._plain_form(match[0])
            if plain != match[0]:
                edits.append(Edit(*match.span(), plain))
        return edits

    def _plain_form(self, text: str) -> str:
        plain = _PLAIN_FORMS.get(text, unicodedata.normalize("NFC", text))
        # A loan word such as "naïve" loses its accents. A word with a capital may be a name, and is copied instead.
        if plain.islower() and not self.has_seen(plain):
            return _without_accents(plain)
        return plain

    def unreadable(self, text: str, language: str | None) -> Iterator[ProtectedSpan]:
        """Find the symbols and words that the model cannot read, and that can only be copied."""
        if self.has_seen(text):
            return
        # With byte fallback, punctuation (P) or a rare Chinese character (L) may still make sense to the model.
        readable_categories = "P" if is_spaced(language) else "LP"
        for match in _WORD_OR_CHARACTER.finditer(text):
            plain = self._plain_form(match[0])
            if self.has_seen(plain) or plain.isdecimal() or (plain.isupper() and self.has_seen(plain.lower())):
                continue
            if CASED_WORD.fullmatch(plain):
                yield ProtectedSpan(Span(*match.span()), "word", Role.WORD)
            elif unicodedata.category(plain[0])[0] not in readable_categories or self._unknown in self.tokens(plain):
                yield ProtectedSpan(Span(*match.span()), "symbol", Role.WORD)


def _without_accents(word: str) -> str:
    return regex.sub(r"(?<=[a-z])\p{M}+", "", unicodedata.normalize("NFD", word))
