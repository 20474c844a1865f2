"""Statistical alignment of the tokens of a parallel corpus: IBM Model 1 with a preference for the diagonal."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_ITERATIONS = 5
_DIAGONAL_TENSION = 2.0  # Half of fast_align's (Dyer et al., 2013), since some languages reorder a great deal.
_UNALIGNED = 0.002  # The weight with which a token goes with no other.
_DISCOUNT = 0.5  # Off each count, so that a rare token does not claim all the others in its sentence.


class TokenAlignment:
    def __init__(self, pairs: Sequence[tuple[Sequence[int], Sequence[int]]]) -> None:
        """Learn from the pairs, in both directions. Time and memory grow with the products of their lengths."""
        self._shapes = np.array([(len(target), len(source)) for source, target in pairs])
        target_lengths, source_lengths = self._shapes.T
        sizes = target_lengths * source_lengths
        self._starts = np.cumsum(sizes) - sizes
        # A cell is one target token with one source token of the same pair.
        pair = np.repeat(np.arange(len(pairs)), sizes)
        row, column = np.divmod(np.arange(sizes.sum()) - self._starts[pair], source_lengths[pair])
        distance = np.abs((row + 0.5) / target_lengths[pair] - (column + 0.5) / source_lengths[pair])
        prior = np.exp(-_DIAGONAL_TENSION * distance)
        target_place = (np.cumsum(target_lengths) - target_lengths)[pair] + row
        source_place = (np.cumsum(source_lengths) - source_lengths)[pair] + column
        source_token = np.concatenate([source for source, _ in pairs]).astype(np.int64)[source_place]
        target_token = np.concatenate([target for _, target in pairs]).astype(np.int64)[target_place]

        size = int(target_token.max()) + 1
        entries, entry = np.unique(source_token * size + target_token, return_inverse=True)
        self._forward = _posteriors(entry, entries // size, target_place, prior)
        self._backward = _posteriors(entry, entries % size, source_place, prior)

    def of_pair(self, index: int) -> tuple[Floats, Floats]:
        """Two matrices `[target, source]`: where each target token comes from, and where each source token goes."""
        shape = self._shapes[index]
        cells = slice(self._starts[index], self._starts[index] + shape.prod())
        return self._forward[cells].reshape(shape), self._backward[cells].reshape(shape)


def _posteriors(entry: NDArray[np.int64], given: NDArray[np.int64], place: NDArray[np.int64], prior: Floats) -> Floats:
    """Run expectation maximisation. Each cell has an `entry` of the table, and the `place` of the token to explain.

    `given` is the other token of each entry.
    """
    weights = prior
    for _ in range(_ITERATIONS):
        counts = np.bincount(entry, weights / (np.bincount(place, weights) + _UNALIGNED)[place])
        table = counts * counts / (counts + _DISCOUNT) / (np.bincount(given, counts) + 1)[given]
        weights = table[entry] * prior
    return weights / (np.bincount(place, weights) + _UNALIGNED)[place]
