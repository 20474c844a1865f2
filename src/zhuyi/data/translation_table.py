"""The likeliest translations of each source token, by IBM Model 1 with online EM (Liang and Klein, 2009).

Unlike `word_alignment.py`, this keeps nothing of a sentence pair, so a large corpus takes little memory.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zhuyi.data.batching import EncodedPairs, Indices, batch_by_length
from zhuyi.tokenization.base import SpecialTokens

Floats = NDArray[np.float32]

TRANSLATIONS_PER_TOKEN = 2
_MAX_TOKENS = 50  # A longer pair costs more, and says less about which token translates which.
_BATCH_TOKENS = 2000
_PASSES = 3
_KEPT_BETWEEN_PASSES = 0.2  # The share of the counts. Older ones come from a worse table.
_MAX_HASH_BITS = 24
_DISCOUNT = 0.5  # It shrinks small counts, so that a rare token does not attract all the others in its sentence.
_PRIOR_COUNT = 1e-3
_NULL_WEIGHT = 1e-4  # The weight of aligning a token to nothing.


class TranslationTable(NamedTuple):
    """Both arrays are `[source vocabulary, TRANSLATIONS_PER_TOKEN]`, with the likeliest translation first."""

    tokens: Indices
    probabilities: Floats
    """p(target token | source token), or 0 where there is no translation."""

    @classmethod
    def empty(cls, source_vocabulary: int) -> "TranslationTable":
        shape = source_vocabulary, TRANSLATIONS_PER_TOKEN
        return cls(np.zeros(shape, np.int64), np.zeros(shape, np.float32))


def estimate_translations(pairs: EncodedPairs, max_pairs: int, vocabularies: tuple[int, int]) -> TranslationTable:
    """Estimate the table from a fixed sample of the short pairs. `vocabularies` are the source's and target's sizes."""
    rng = np.random.default_rng(0)
    source_lengths, target_lengths = pairs.source.lengths, pairs.target.lengths
    is_usable = (np.maximum(source_lengths, target_lengths) <= _MAX_TOKENS) & (source_lengths * target_lengths > 0)
    sample = rng.permutation(np.flatnonzero(is_usable))[:max_pairs]
    if not len(sample):
        return TranslationTable.empty(vocabularies[0])

    batches = batch_by_length([target_lengths[sample], source_lengths[sample]], _BATCH_TOKENS)
    batches = [sample[batches[index]] for index in rng.permutation(len(batches))]
    model = _OnlineModel1(vocabularies, cells=int(source_lengths[sample].astype(np.int64) @ target_lengths[sample]))
    for _ in range(_PASSES):
        links = list(model.run_pass(pairs, batches))
    source, target, weights = map(np.concatenate, zip(*links, strict=True))
    return _likeliest(source, target, weights, vocabularies)


class _OnlineModel1:
    """The expected counts of (source token, target token), in a hash table that ignores collisions."""

    def __init__(self, vocabularies: tuple[int, int], cells: int) -> None:
        size = 2 ** min(_MAX_HASH_BITS, cells.bit_length())
        rng = np.random.default_rng(0)
        self._source_hashes, self._target_hashes = (rng.integers(size, size=count) for count in vocabularies)
        self._counts = np.zeros(size, np.float32)
        self._source_counts = np.zeros(vocabularies[0], np.float32)

    def run_pass(self, pairs: EncodedPairs, batches: list[Indices]) -> Iterator[tuple[Indices, Indices, Floats]]:
        """Update the counts after each batch. Yield its target tokens' best links: source, target and posterior."""
        self._counts *= _KEPT_BETWEEN_PASSES
        self._source_counts *= _KEPT_BETWEEN_PASSES
        for batch in batches:
            source, source_lengths = pairs.source.padded(batch, SpecialTokens())
            target, target_lengths = pairs.target.padded(batch, SpecialTokens())
            in_source = np.arange(source.shape[1]) < source_lengths[:, None]
            in_target = np.arange(target.shape[1]) < target_lengths[:, None]

            # These are [batch, target length, source length].
            slots = self._target_hashes[target][:, :, None] ^ self._source_hashes[source][:, None]
            counts = self._counts.take(slots)
            posteriors = counts * counts / (counts + _DISCOUNT) + _PRIOR_COUNT
            posteriors *= (in_source / (self._source_counts[source] + 1))[:, None]
            posteriors *= (in_target / (posteriors.sum(2) + _NULL_WEIGHT))[:, :, None]

            np.add.at(self._counts, slots.ravel(), posteriors.ravel())
            np.add.at(self._source_counts, source.ravel(), posteriors.sum(1).ravel())
            best = np.take_along_axis(source, posteriors.argmax(2), 1)
            yield best[in_target], target[in_target], posteriors.max(2)[in_target]


def _likeliest(source: Indices, target: Indices, weights: Floats, vocabularies: tuple[int, int]) -> TranslationTable:
    """Add up the weights of equal links, and keep each source token's heaviest."""
    source_vocabulary, target_vocabulary = vocabularies
    source_totals = np.bincount(source, weights, source_vocabulary)
    distinct, link_index = np.unique(source * target_vocabulary + target, return_inverse=True)
    source, target = np.divmod(distinct, target_vocabulary)
    counts = np.bincount(link_index, weights)
    probabilities = counts * counts / (counts + _DISCOUNT) / (source_totals[source] + 1)

    order = np.lexsort([-probabilities, source])
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(source, source)
    kept = ranks < TRANSLATIONS_PER_TOKEN
    table = TranslationTable.empty(source_vocabulary)
    table.tokens[source[kept], ranks[kept]] = target[kept]
    table.probabilities[source[kept], ranks[kept]] = probabilities[kept]
    return table
