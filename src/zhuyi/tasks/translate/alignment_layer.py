"""Choose the cross-attention layer that aligns words best, without gold links."""

import numpy as np
from numpy.typing import NDArray

from zhuyi.data.batching import EncodedPairs, Indices
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.storage.manifest import AlignmentChoice

_COUNTED_PAIRS = 2000
_SCORED_PAIRS = 64
_MAX_TOKENS = 60
_BATCH_SIZE = 16


class AlignmentLayerSelector:
    """Scores each cross-attention layer by how much it attends to source tokens that co-occur with the target token.

    Co-occurrences are counted once, on a sample of the training data.
    """

    def __init__(self, pairs: EncodedPairs) -> None:
        sample = _sample_short_pairs(pairs)
        counts = _Cooccurrences(pairs, sample)
        self._pairs = pairs
        self._scored = sample[:_SCORED_PAIRS]
        self._dice = [
            counts.dice(np.array(pairs.source[index][:_MAX_TOKENS]), np.array(pairs.target[index][:_MAX_TOKENS]))
            for index in self._scored
        ]

    def choose(self, generator: SequenceGenerator) -> AlignmentChoice | None:
        """Return the best layer and decoder step, or None if the model has no cross-attention."""
        layers = generator.module.attentions().get("cross")
        if not layers:
            return None
        # With a shift of 0, a target token gets the row of the step that predicts it. With 1, that of the next step.
        scores = np.zeros((2, len(layers)))
        for start in range(0, len(self._scored), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            attention = generator.attention(self._pairs, self._scored[batch]).swapaxes(0, 1)
            for weights, dice in zip(attention, self._dice[batch], strict=True):
                rows, columns = dice.shape
                for shift in (0, 1):
                    scores[shift] += (weights[:, shift : shift + rows, :columns] * dice).sum((1, 2))
        best_shift, best_layer = np.unravel_index(scores.argmax(), scores.shape)
        return AlignmentChoice(layer=int(best_layer), step="reads" if best_shift else "writes")


def _sample_short_pairs(pairs: EncodedPairs) -> Indices:
    """Draw a fixed sample of the short pairs. In a corpus of long pairs, the shortest tenth count as short."""
    lengths = np.maximum(pairs.source.lengths, pairs.target.lengths)
    short = np.flatnonzero(lengths <= max(_MAX_TOKENS, np.percentile(lengths, 10)))
    return np.random.default_rng(0).permutation(short)[:_COUNTED_PAIRS]


class _Cooccurrences:
    """Counts the sentence pairs that hold each source token, each target token, and each combination of the two."""

    def __init__(self, pairs: EncodedPairs, sample: Indices) -> None:
        sources = [np.unique(pairs.source[index][:_MAX_TOKENS]) for index in sample]
        targets = [np.unique(pairs.target[index][:_MAX_TOKENS]) for index in sample]
        self._source_counts = np.bincount(np.concatenate(sources))
        self._target_counts = np.bincount(np.concatenate(targets))
        keys = [self._keys(source, target).ravel() for source, target in zip(sources, targets, strict=True)]
        self._sorted_keys, self._joint_counts = np.unique(np.concatenate(keys), return_counts=True)

    def _keys(self, source: Indices, target: Indices) -> Indices:
        """Return `[target, source]`, with a unique integer for each combination of token ids."""
        return target[:, None] * len(self._source_counts) + source

    def dice(self, source: Indices, target: Indices) -> NDArray[np.float64]:
        """Return the Dice coefficients `[target, source]` for the tokens of a pair that was counted."""
        joint_counts = self._joint_counts[np.searchsorted(self._sorted_keys, self._keys(source, target))]
        # Leave out this pair's own count, by which any two rare tokens would match.
        return 2 * (joint_counts - 1) / (self._source_counts[source] + self._target_counts[target, None])
