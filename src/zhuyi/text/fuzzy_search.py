"""Finding the texts that are most similar to a query: candidates from an inverted index, ranked by edit distance."""

import array
import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from zhuyi.languages import WORDLESS_LETTER
from zhuyi.text.substitution import VARIABLE

_MIN_SIMILARITY = 0.55
_MAX_POSTINGS = 3000  # A query's commoner words are not looked up once its rarer ones have given this many texts.
_CANDIDATES = 24
_WORD = re.compile(r"[^\W_]+")
_ACCESS_KEY = re.compile(r"[_&~](?=\w)")


class FuzzyIndex:
    """An inverted index from terms to the texts that have them."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        term_ids: dict[str, int] = defaultdict(lambda: len(term_ids))
        terms_of_texts = array.array("i")
        term_counts = array.array("i")
        for text in texts:
            terms = _terms(normalize(text))
            terms_of_texts.extend([term_ids[term] for term in terms])
            term_counts.append(len(terms))
        self._term_ids = dict(term_ids)

        text_ids = np.repeat(np.arange(len(texts), dtype=np.int32), term_counts)
        all_terms = np.asarray(terms_of_texts)
        frequencies = np.bincount(all_terms)
        self._postings = text_ids[np.argsort(all_terms, kind="stable")]
        self._starts: list[int] = [0, *np.cumsum(frequencies).tolist()]
        self._weights = np.log1p(len(texts) / frequencies)  # The inverse document frequency.
        self._text_weights = np.bincount(text_ids, self._weights[all_terms], len(texts))

    def search(self, query: str, count: int) -> list[tuple[str, float]]:
        """Return up to `count` texts with their similarity to the query, the most similar first."""
        from rapidfuzz.distance import Indel

        normalized = normalize(query)
        scored = []
        for index in self._candidates(normalized):
            text = self._texts[index]
            similarity = Indel.normalized_similarity(normalized, normalize(text), score_cutoff=_MIN_SIMILARITY)
            if similarity:
                # Of texts that differ only in case, access keys and variables, the closest comes first.
                scored.append((similarity, Indel.normalized_similarity(query, text), text))
        scored.sort(reverse=True)
        return [(text, similarity) for similarity, _, text in scored[:count]]

    def _candidates(self, normalized_query: str) -> list[int]:
        """Return the texts that share the greatest part of their terms with the query, rare terms counting most."""
        terms = sorted(self._term_ids[term] for term in _terms(normalized_query) if term in self._term_ids)
        if not terms:
            return []
        terms.sort(key=lambda term: self._starts[term + 1] - self._starts[term])
        postings: list[NDArray[np.int32]] = []
        total = 0
        for term in terms:
            texts = self._postings[self._starts[term] : self._starts[term + 1]]
            total += len(texts)
            if postings and total > _MAX_POSTINGS:
                break
            postings.append(texts)

        candidates, positions = np.unique(np.concatenate(postings), return_inverse=True)
        if len(candidates) <= _CANDIDATES:
            return candidates.tolist()
        weights = self._weights[terms]
        shared = np.bincount(positions, np.repeat(weights[: len(postings)], list(map(len, postings))))
        dice = shared / (self._text_weights[candidates] + weights.sum())
        return candidates[np.argpartition(-dice, _CANDIDATES)[:_CANDIDATES]].tolist()


def normalize(text: str) -> str:
    """Put a text in lower case, without access keys, and with one sign for any number, tag or placeholder."""
    return _ACCESS_KEY.sub("", VARIABLE.sub("#", text)).lower()


def _terms(normalized: str) -> set[str]:
    """Return the words of a text. In a script without spaces, each two characters in a row are a term."""
    words = _WORD.findall(normalized)
    if not WORDLESS_LETTER.search(normalized):
        return set(words)
    terms: set[str] = set()
    for word in words:
        if len(word) > 2 and WORDLESS_LETTER.search(word):
            terms.update(word[start : start + 2] for start in range(len(word) - 1))
        else:
            terms.add(word)
    return terms
