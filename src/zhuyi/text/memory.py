"""A translation memory: approved pairs, looked up exactly, with other numbers and placeholders, or by similarity."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from zhuyi.languages import Languages
from zhuyi.text.fuzzy_search import FuzzyIndex, normalize
from zhuyi.text.substitution import VARIABLE, substitute_variables

Pair = tuple[str, str]
_MAX_TEMPLATE_TRIES = 20  # Entries that differ only in their variables nearly always translate alike.
_EDGE_SPACE = re.compile(r"(\s*)(.*\S|)(\s*)", re.DOTALL)  # The leading space, the text, the trailing space.


class Match(NamedTuple):
    """An entry of the memory that is similar to some text."""

    source: str
    target: str
    similarity: float
    """From 0 to 1, by edit distance."""


class TranslationMemory:
    """Pairs of a source and its approved translation."""

    def __init__(self, files: Iterable[Iterable[Pair]], languages: Languages) -> None:
        """Where a source has several translations, the first file that has it counts, and there the commonest."""
        self._languages = languages
        self._entries: dict[str, Pair] = {}
        for pairs in files:
            for key, pair in _commonest_translations(pairs).items():
                self._entries.setdefault(key, pair)

    def __len__(self) -> int:
        return len(self._entries)

    def translation(self, text: str) -> str | None:
        """Return the approved translation of a text, or of one that differs only in numbers and placeholders."""
        match = _EDGE_SPACE.fullmatch(text)
        assert match is not None
        leading_space, key, trailing_space = match.groups()
        if entry := self._entries.get(key):
            source, target = entry
            return target if source == text else leading_space + target.strip() + trailing_space
        if not VARIABLE.search(key):
            return None
        for source in self._sources_by_template.get(_template(key), ())[:_MAX_TEMPLATE_TRIES]:
            if adapted := substitute_variables(source, self._entries[source][1].strip(), key, self._languages):
                return leading_space + adapted + trailing_space
        return None

    def near_matches(self, text: str, count: int) -> list[Match]:
        """Return up to `count` entries whose sources are similar to a text, the most similar first."""
        found = self._index.search(text, count)
        return [Match(source, self._entries[source][1].strip(), similarity) for source, similarity in found]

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


def _commonest_translations(pairs: Iterable[Pair]) -> dict[str, Pair]:
    """Map each stripped source to its commonest pair. In a tie the last wins, as it is probably the newest."""
    chosen: dict[str, Pair] = {}
    repeated: dict[str, list[Pair]] = {}
    for pair in pairs:
        key = pair[0].strip()
        if not key or not pair[1].strip():
            continue
        if key in chosen:
            repeated.setdefault(key, [chosen[key]]).append(pair)
        chosen[key] = pair
    for key, candidates in repeated.items():
        chosen[key] = _commonest(candidates)
    return chosen


def _commonest(pairs: Sequence[Pair]) -> Pair:
    counts = Counter(target.strip() for _, target in pairs)
    return max(reversed(pairs), key=lambda pair: counts[pair[1].strip()])
