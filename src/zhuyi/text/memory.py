"""A translation memory: approved pairs, looked up exactly, with other numbers and placeholders, or by similarity."""

import functools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from zhuyi.languages import Languages
from zhuyi.text.fuzzy_search import FuzzyIndex, normalize
from zhuyi.text.substitution import VARIABLE, substitute_variables

_MAX_TEMPLATE_TRIES = 20  # Entries that differ only in their variables nearly always translate alike.
_EDGE_SPACE = re.compile(r"(\s*)(.*\S|)(\s*)", re.DOTALL)  # The leading space, the text, the trailing space.


class Entry(NamedTuple):
    """A source with its approved translation."""

    source: str
    target: str
    key: str | None = None
    """Its key in the document that it comes from, which has a PO entry's context and plural form."""


class ExactMatch(NamedTuple):
    text: str
    is_ambiguous: bool
    """Whether the memory has other translations too, and no key decides between them."""


class Match(NamedTuple):
    """An entry of the memory that is similar to some text."""

    source: str
    target: str
    similarity: float
    """From 0 to 1, by edit distance."""


class TranslationMemory:
    """Pairs of a source and its approved translation."""

    def __init__(self, files: Iterable[Iterable[Entry]], languages: Languages) -> None:
        """Where a source has several translations, the first file that has it counts, and there the commonest."""
        self._languages = languages
        self._entries: dict[str, Entry] = {}
        self._alternatives: dict[str, dict[str | None, Entry]] = {}
        """For each source that has several translations: its entries by their keys."""
        for entries in files:
            self._add(entries)

    def _add(self, entries: Iterable[Entry]) -> None:
        """Add those of a file's sources that no earlier file has."""
        added: dict[str, Entry] = {}
        repeated: dict[str, list[Entry]] = {}
        for entry in entries:
            source = _canonical(entry.source)
            if not source or not entry.target.strip() or source in self._entries:
                continue
            if source in added:
                repeated.setdefault(source, [added[source]]).append(entry)
            added[source] = entry
        for source, candidates in repeated.items():
            counts = Counter(entry.target.strip() for entry in candidates)
            # In a tie the last wins, as it is probably the newest.
            added[source] = max(reversed(candidates), key=lambda entry: counts[entry.target.strip()])
            if len(counts) > 1:
                self._alternatives[source] = {entry.key: entry for entry in candidates if entry.key is not None}
        self._entries |= added

    def __len__(self) -> int:
        return len(self._entries)

    def translation(self, text: str) -> str | None:
        """Return the approved translation of a text, or of one that differs only in numbers and placeholders."""
        match = self.exact_match(text)
        return match.text if match else None

    def exact_match(self, text: str, key: str | None = None) -> ExactMatch | None:
        """Find the approved translation of a text. Of several, one with the same key in its document is preferred."""
        edges = _EDGE_SPACE.fullmatch(text)
        assert edges is not None
        leading_space, _, trailing_space = edges.groups()
        wanted = _canonical(text)
        if wanted in self._entries:
            in_context = self._alternatives.get(wanted, {}).get(key)
            entry = in_context or self._entries[wanted]
            target = entry.target if entry.source == text else leading_space + entry.target.strip() + trailing_space
            return ExactMatch(target, wanted in self._alternatives and not in_context)
        if not VARIABLE.search(wanted):
            return None
        for source in self._sources_by_template.get(_template(wanted), ())[:_MAX_TEMPLATE_TRIES]:
            if adapted := substitute_variables(source, self._entries[source].target.strip(), wanted, self._languages):
                return ExactMatch(leading_space + adapted + trailing_space, source in self._alternatives)
        return None

    def near_matches(self, text: str, count: int) -> list[Match]:
        """Return up to `count` entries whose sources are similar to a text, the most similar first."""
        found = self._index.search(_canonical(text), count)
        return [Match(source, self._entries[source].target.strip(), similarity) for source, similarity in found]

    def build_indexes(self) -> None:
        """Build the indexes now, and not at the first lookup that needs them."""
        _ = self._sources_by_template, self._index

    @functools.cached_property
    def _sources_by_template(self) -> dict[int, list[str]]:
        sources = defaultdict(list)
        for source in self._entries:
            if VARIABLE.search(source):
                sources[_template(source)].append(source)
        return sources

    @functools.cached_property
    def _index(self) -> FuzzyIndex:
        return FuzzyIndex(list(self._entries))


def is_translation_of_other_source(source: str, output: str, matches: Iterable[Match]) -> bool:
    """Tell whether an output is the translation of a near match whose source has other words or punctuation."""
    normalized_output = normalize(output)
    same_output = [normalize(match.source) for match in matches if normalize(match.target) == normalized_output]
    return bool(same_output) and normalize(source) not in same_output


def _template(text: str) -> int:
    """Hash a text without its variables. A collision does no harm, since substitution compares the texts."""
    return hash(VARIABLE.sub("\0", text))


def _canonical(source: str) -> str:
    """Strip a source and compose its accents, which macOS and some keyboards write as characters of their own."""
    return unicodedata.normalize("NFC", source.strip())
