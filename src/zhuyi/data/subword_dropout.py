"""Subword dropout on encoded text: some tokens are split in two, much as in BPE-dropout (Provilkov et al., 2020)."""

import numpy as np

from zhuyi.data.batching import Indices, Sequences

_REFERENCE_COUNT = 100
_MAX_PROBABILITY = 0.5


class SubwordDropout:
    """Gives other segmentations of the same texts. Rare tokens, which a model would learn by heart, split most."""

    def __init__(self, sequences: Sequences, splits: Indices, rate: float, max_length: int) -> None:
        """`splits` `[vocabulary, 2]` has the two tokens that spell each token, or zeros.

        A token that occurs 100 times is split with the probability `rate`, which falls with the root of the count.
        """
        self._sequences = sequences
        self._splits = splits.astype(np.int32)
        self._max_length = max_length
        counts = np.maximum(1, sequences.counts(len(splits)))
        probabilities = np.minimum(_MAX_PROBABILITY, rate * np.sqrt(_REFERENCE_COUNT / counts))
        self._probabilities = np.where(splits[:, 0] > 0, probabilities, 0).astype(np.float32)

    def sample(self, rng: np.random.Generator) -> Sequences:
        """Draw a segmentation of every sequence. One that would become too long stays as it is."""
        tokens, lengths = self._sequences.tokens, self._sequences.lengths
        is_split = rng.random(len(tokens), np.float32) < self._probabilities[tokens]
        positions = np.flatnonzero(is_split)
        rows = np.searchsorted(self._sequences.starts, positions, side="right") - 1
        new_lengths = lengths + np.bincount(rows, minlength=len(lengths)).astype(np.int32)
        fits = new_lengths <= self._max_length
        positions = positions[fits[rows]]

        first, second = self._splits[tokens[positions]].T
        new_tokens = tokens.astype(np.int32)
        new_tokens[positions] = first
        return Sequences(np.insert(new_tokens, positions + 1, second), np.where(fits, new_lengths, lengths))
