"""Statistical alignment of the tokens of a parallel corpus: IBM Model 1 with a preference for the diagonal."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

_EM_ITERATIONS = 5
_DIAGONAL_TENSION = 2.0  # Half of fast_align's (Dyer et al., 2013), since some languages reorder a great deal.
_NULL_WEIGHT = 0.002  # The weight of aligning a token to nothing.
_DISCOUNT = 0.5  # It shrinks small counts, so that a rare token does not attract all the others in its sentence.


class TokenAlignment:
    """The alignment probabilities of every pair of a corpus, in both directions."""

    def __init__(self, pairs: Sequence[tuple[Sequence[int], Sequence[int]]]) -> None:
        """Train on (source ids, target ids). Time and memory grow with the sum of the products of their lengths."""
        # The `[target, source]` matrices of all pairs lie end to end in flat arrays. A cell is one element of those.
        self._shapes = np.array([(len(target), len(source)) for source, target in pairs])
        target_lengths, source_lengths = self._shapes.T
        cell_counts = target_lengths * source_lengths
        self._starts = _start_offsets(cell_counts)
        pair_index = np.repeat(np.arange(len(pairs)), cell_counts)
        index_in_pair = np.arange(cell_counts.sum()) - self._starts[pair_index]
        row, column = np.divmod(index_in_pair, source_lengths[pair_index])

        distance = np.abs((row + 0.5) / target_lengths[pair_index] - (column + 0.5) / source_lengths[pair_index])
        prior = np.exp(-_DIAGONAL_TENSION * distance)

        # Each cell's two tokens: their positions in the whole corpus, and their ids.
        target_position = _start_offsets(target_lengths)[pair_index] + row
        source_position = _start_offsets(source_lengths)[pair_index] + column
        source_id = np.concatenate([source for source, _ in pairs]).astype(np.int64)[source_position]
        target_id = np.concatenate([target for _, target in pairs]).astype(np.int64)[target_position]

        # The translation table has an entry for each (source id, target id) that occurs together.
        vocabulary_size = int(target_id.max()) + 1
        entries, entry_of_cell = np.unique(source_id * vocabulary_size + target_id, return_inverse=True)
        source_of_entry, target_of_entry = np.divmod(entries, vocabulary_size)
        self._forward = _run_em(entry_of_cell, source_of_entry, target_position, prior)
        self._backward = _run_em(entry_of_cell, target_of_entry, source_position, prior)

    def of_pair(self, index: int) -> tuple[Floats, Floats]:
        """Return a pair's two posteriors `[target, source]`: normalised for each target token, and for each source."""
        shape = self._shapes[index]
        cells = slice(self._starts[index], self._starts[index] + shape.prod())
        return self._forward[cells].reshape(shape), self._backward[cells].reshape(shape)


def _start_offsets(lengths: Indices) -> Indices:
    return np.cumsum(lengths) - lengths


def _run_em(entry_of_cell: Indices, given_of_entry: Indices, position: Indices, prior: Floats) -> Floats:
    """Fit a translation table p(token | given token) by expectation maximisation, and return each cell's posterior.

    Args:
        entry_of_cell: `[cells]`, the table entry of each cell.
        given_of_entry: `[entries]`, the id of the token that each entry is conditioned on.
        position: `[cells]`, the corpus position of the token that is generated.
        prior: `[cells]`, the preference for the diagonal.
    """

    def posteriors(weights: Floats) -> Floats:
        totals = np.bincount(position, weights) + _NULL_WEIGHT
        return weights / totals[position]

    weights = prior
    for _ in range(_EM_ITERATIONS):
        counts = np.bincount(entry_of_cell, posteriors(weights))
        discounted_counts = counts * counts / (counts + _DISCOUNT)
        given_counts = np.bincount(given_of_entry, counts) + 1
        table = discounted_counts / given_counts[given_of_entry]
        weights = table[entry_of_cell] * prior
    return posteriors(weights)
