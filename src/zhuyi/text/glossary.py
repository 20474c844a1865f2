"""A glossary, and finding its terms in a source text: as whole words, the longest first."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from zhuyi.languages import WORDLESS_LETTER
from zhuyi.text.protected import ProtectedSpan
from zhuyi.text.spans import Span

CAPITALIZES_NOUNS = ("de", "lb")

# Korean has spaces, but joins its particles to the word before them.
_SPACED_LETTER = rf"[[\p{{L}}\p{{N}}]--{WORDLESS_LETTER.pattern}--\p{{Hangul}}]"
# What a term cannot begin or end within. "e-mail" and "can't" are one word each, but "PDF-Datei" is two.
_WORD = regex.compile(
    rf"(?V1)[\p{{Katakana}}ー][\p{{Katakana}}ー\p{{M}}]*+"
    rf"|(?:\p{{Latin}}-)?(?:{_SPACED_LETTER}\p{{M}}*+)++(?:['’]t\b)?"
    r"|\S\p{M}*+"
)
# The kinds of protected span that a term may contain, as in "MP3 player". The others are code or markup.
_KINDS_IN_TERMS = ("identifier", "number", "symbol", "word")

_Key = tuple[str, ...]


class Entry(NamedTuple):
    """A term of a glossary."""

    source: str
    targets: tuple[str, ...]
    """Its allowed translations, the preferred one first. With none, it is not to be translated."""


class Term(NamedTuple):
    """An occurrence of an entry in a message."""

    span: Span
    text: str
    """The term as the message spells it."""
    entry: Entry

    @property
    def targets(self) -> tuple[str, ...]:
        """What a translation may have for it, the preferred first."""
        return self.entry.targets or (self.text,)

    @property
    def is_name(self) -> bool:
        """Whether it stays the same in a translation."""
        return self.entry.targets in ((), (self.entry.source,))


class Glossary:
    """Finds terms in time that does not depend on how many it has."""

    def __init__(self, files: Iterable[Sequence[Entry]], source_language: str | None) -> None:
        """Index the entries. Those of one file add to each other's targets; of several files, the first counts."""
        self._entries: dict[_Key, list[Entry]] = {}
        self._prefixes: set[_Key] = set()
        self._ignores_first_capital: set[str] = set()
        for entries in files:
            if source_language not in CAPITALIZES_NOUNS:
                self._ignores_first_capital.update(_capitalized_by_habit(entries))
            for entry in _merge_targets(entries):
                key = tuple(word.casefold() for word in _words(entry.source))
                self._entries.setdefault(key, []).append(entry)
                self._prefixes.update(key[:length] for length in range(1, len(key)))

    def __len__(self) -> int:
        return len(self._entries)

    def find(self, message: str, within: Span, protected: Sequence[ProtectedSpan]) -> list[Term]:
        """Return the terms in a part of a message, in order. Of two that overlap, the longer is kept."""
        protected_at = {position: item for item in protected for position in range(*item.span)}
        candidates = [term for term in self._find_all(message, within) if _is_free(term.span, protected_at)]
        taken: set[int] = set()
        terms = []
        for term in sorted(candidates, key=lambda term: -len(term.text)):
            if taken.isdisjoint(range(*term.span)):
                taken.update(range(*term.span))
                terms.append(term)
        return sorted(terms)

    def _find_all(self, message: str, within: Span) -> Iterator[Term]:
        matches = list(_WORD.finditer(message, *within))
        words = [_normalize(match[0]) for match in matches]
        for first in range(len(words)):
            key: _Key = ()
            for last in range(first, len(words)):
                key += (words[last].casefold(),)
                if key in self._entries and (entry := self._choose_entry(key, words[first : last + 1])):
                    span = Span(matches[first].start(), matches[last].end())
                    yield Term(span, span.of(message), entry)
                if key not in self._prefixes:
                    break

    def _choose_entry(self, key: _Key, words: list[str]) -> Entry | None:
        """Return the entry whose letter case suits these words, preferably one that is spelt exactly like them."""
        suitable = []
        for entry in self._entries[key]:
            entry_words = _words(entry.source)
            if entry_words == words:
                return entry
            if entry.source in self._ignores_first_capital or all(map(_has_capitals_of, words, entry_words)):
                suitable.append(entry)
        return suitable[0] if suitable else None


def _normalize(word: str) -> str:
    return word if word.isascii() else unicodedata.normalize("NFKC", word).replace("’", "'")


def _words(text: str) -> list[str]:
    return [_normalize(word) for word in _WORD.findall(text)]


def _has_capitals_of(word: str, entry_word: str) -> bool:
    """Return whether a word has every capital of an entry's, as "File" has of "file", and "it" has not of "IT"."""
    letters = zip(word, entry_word, strict=False)
    return word.isupper() or all(letter == wanted for letter, wanted in letters if wanted.isupper())


def _capitalized_by_habit(entries: Sequence[Entry]) -> list[str]:
    """Return the translated terms of a file that begins each of them with a capital, which then marks no name."""
    sources = [entry.source for entry in entries if entry.targets and entry.source not in entry.targets]
    if any(source[0].islower() for source in sources):
        return []
    return [source for source in sources if not has_inner_capital(source)]


def has_inner_capital(text: str) -> bool:
    """Return whether a word has a capital after its first letter, as "iPhone" and "PDF" do."""
    return regex.search(r"\p{L}\p{Lu}", text) is not None


def _merge_targets(entries: Iterable[Entry]) -> list[Entry]:
    """Return one entry for each source term, with the targets of all that have it."""
    targets: dict[str, dict[str, None]] = {}
    for entry in entries:
        targets.setdefault(entry.source, {}).update(dict.fromkeys(entry.targets))
    return [Entry(source, tuple(allowed)) for source, allowed in targets.items()]


def _is_free(span: Span, protected_at: Mapping[int, ProtectedSpan]) -> bool:
    """Return whether a term may stand here: each protected span that it overlaps is a word wholly within it."""
    for item in filter(None, map(protected_at.get, range(*span))):
        is_within = span.start <= item.span.start and item.span.end <= span.end
        if not is_within or item.kind not in _KINDS_IN_TERMS:
            return False
    return True
