"""What a model's tokenizer tells of words and characters: which it knows well, and which it cannot read at all."""

import functools
import unicodedata
from collections.abc import Callable, Container, Iterator

import regex

from zhuyi.languages import is_spaced
from zhuyi.text.kinds import Role
from zhuyi.text.protected import Protected
from zhuyi.text.spans import Edit, Span

CASED_WORD = regex.compile(r"(?:[\p{Lu}\p{Ll}\p{Lt}]\p{M}*+)++")
_PLAIN_FORMS = dict.fromkeys("“”„«»", '"') | dict.fromkeys("‘’‚", "'") | dict.fromkeys("‐‑–—", "-") | {"…": "..."}
_PLAIN_FORMS |= dict.fromkeys("\u00a0\u2009\u202f\u3000", " ") | dict.fromkeys("\u00ad\u200b\ufeff", "")
_PLAIN_FORMS |= {chr(code): chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}  # The full-width forms.
_CLUSTER = regex.compile(r"\P{M}\p{M}++|.", regex.DOTALL)
_UNIT = regex.compile(rf"{CASED_WORD.pattern}|\p{{Lo}}\p{{M}}*+|\S")
CACHED_WORDS = 100_000
_SHORT_PIECES = 3.5  # Letters a token. A compound of known words has longer pieces, and a foreign name shorter ones.


class Lexicon:
    def __init__(
        self,
        encode: Callable[[str], list[int]],
        unknown: int | None,
        alphabet: Container[str] | None = None,
        has_words: bool = True,
    ) -> None:
        """`alphabet` has the characters that the model has seen; None stands for all, as in training.

        Without `has_words` the tokens are single characters, and tell nothing of a word.
        """
        self.tokens = functools.lru_cache(CACHED_WORDS)(encode)
        self._unknown, self._alphabet, self._has_words = unknown, alphabet, has_words
        self._seen = {" "}

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Pickle it for a worker process, without the cache."""
        return type(self), (self.tokens.__wrapped__, self._unknown, self._alphabet, self._has_words)

    def is_known(self, word: str) -> bool:
        """Whether the word is common enough to have a token of its own."""
        tokens = self.tokens(word)
        return len(tokens) == 1 and tokens[0] != self._unknown

    def is_split(self, word: str) -> bool:
        """Whether the word is too uncommon to have a token of its own."""
        return self._unknown in self.tokens(word) or (self._has_words and len(self.tokens(word)) > 1)

    def is_rare(self, word: str) -> bool:
        """Whether the word falls apart into fragments, as names and foreign words do."""
        tokens = self.tokens(word)
        if self._unknown in tokens:
            return True
        return self._has_words and len(tokens) > 1 and len(word) < _SHORT_PIECES * len(tokens)

    def cost(self, word: str) -> tuple[bool, int, int]:
        """Orders the spellings of a word from the most familiar. A vocabulary lists its common tokens first."""
        tokens = self.tokens(word)
        return self._unknown in tokens, len(tokens), max(tokens, default=0)

    def has_seen(self, text: str) -> bool:
        if self._alphabet is None or self._seen.issuperset(text):
            return True
        self._seen.update(character for character in set(text) if character in self._alphabet)
        return self._seen.issuperset(text)

    def simplifications(self, text: str) -> list[Edit]:
        """Edits that give plain quotes, dashes, spaces and digits, and composed accents, for forms that are unseen."""
        if self.has_seen(text):
            return []
        edits = []
        for match in _CLUSTER.finditer(text):
            if not self.has_seen(match[0]) and (plain := self._plain(match[0])) != match[0]:
                edits.append(Edit(*match.span(), plain))
        return edits

    def _plain(self, unit: str) -> str:
        plain = _PLAIN_FORMS.get(unit, unicodedata.normalize("NFC", unit))
        return _without_accents(plain) if plain.islower() and not self.has_seen(plain) else plain

    def unreadable(self, text: str, language: str | None) -> Iterator[Protected]:
        """Find the symbols and words that the model cannot read, and that can only be copied."""
        if self.has_seen(text):
            return
        # Spelt in bytes, a punctuation mark or a rare character of Chinese may still make sense to the model.
        readable_in_bytes = "P" if is_spaced(language) else "LP"
        for match in _UNIT.finditer(text):
            unit = self._plain(match[0])
            if self.has_seen(unit) or unit.isdecimal() or (unit.isupper() and self.has_seen(unit.lower())):
                continue
            if CASED_WORD.fullmatch(unit):
                yield Protected(Span(*match.span()), "word", Role.WORD)
            elif unicodedata.category(unit[0])[0] not in readable_in_bytes or self._unknown in self.tokens(unit):
                yield Protected(Span(*match.span()), "symbol", Role.WORD)


def _without_accents(word: str) -> str:
    """For a loan word such as "naïve". A word with a capital may be a name, and is copied instead."""
    return regex.sub(r"(?<=[a-z])\p{M}+", "", unicodedata.normalize("NFD", word))
