"""Encoded text in flat arrays, and batches by token count."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from zhuyi.tokenization.base import SpecialTokens, Tokenizer

Indices = NDArray[np.int64]
_ENCODED_AT_ONCE = 10_000


class Sequences:
    """Many token sequences, at four bytes a token; in a large corpus, at two."""

    def __init__(self, tokens: NDArray[np.int32], lengths: NDArray[np.int32]) -> None:
        self.tokens, self.lengths = tokens, lengths
        self.starts = np.cumsum(lengths, dtype=np.int64) - lengths

    @classmethod
    def of(cls, sequences: Iterable[Sequence[int]]) -> Self:
        lengths: list[int] = []

        def tokens() -> Iterator[Sequence[int]]:
            for sequence in sequences:
                lengths.append(len(sequence))
                yield sequence

        return cls(np.fromiter(itertools.chain.from_iterable(tokens()), np.int32), np.array(lengths, np.int32))

    @classmethod
    def encode(cls, tokenizer: Tokenizer, texts: Sequence[str]) -> Self:
        parts = (texts[start : start + _ENCODED_AT_ONCE] for start in range(0, len(texts), _ENCODED_AT_ONCE))
        return cls.of(ids for part in parts for ids in tokenizer.encode_all(part))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> list[int]:
        return self.tokens[self.starts[index] :][: self.lengths[index]].tolist()

    def counts(self, vocabulary: int) -> Indices:
        """Of each token. NumPy would widen them all at once to eight bytes."""
        parts = np.array_split(self.tokens, 1 + len(self.tokens) // 2**22)
        return sum((np.bincount(part, minlength=vocabulary) for part in parts), np.zeros(vocabulary, np.int64))

    def where(self, keep: NDArray[np.bool_]) -> Self:
        return type(self)(self.tokens[np.repeat(keep, self.lengths)], self.lengths[keep])

    def padded(self, indices: Indices, frame: SpecialTokens, longest: int = 0) -> tuple[Indices, Indices]:
        """Return tokens `[batch, length]`, each row in its frame and then zeros, and their lengths.

        There is room for `longest` tokens in a frame, even if all rows are shorter.
        """
        lengths = self.lengths[indices].astype(np.int64)
        places = np.arange(max(longest, lengths.max()) + frame.size()) - len(frame.before)
        real = (places >= 0) & (places < lengths[:, None])
        tokens = np.zeros(real.shape, np.int64)
        tokens[:, : len(frame.before)] = frame.before
        tokens[real] = self.tokens[(self.starts[indices, None] + places)[real]]
        for place, token in enumerate(frame.after):
            tokens[places == lengths[:, None] + place] = token
        return tokens, lengths + frame.size()


class Vectors(Sequences):
    """Sequences of vectors, from images or sound. Several may share a stretch of the array, as captions do."""

    def __init__(self, vectors: NDArray[Any], lengths: NDArray[np.int32], starts: Indices) -> None:
        self.tokens, self.lengths, self.starts = vectors, lengths, starts

    @classmethod
    def of(cls, sequences: Iterable[Any]) -> Self:
        """Each is `[length, features]`. One that comes again at once is held once."""
        held: list[NDArray[Any]] = []
        numbers = []
        for vectors in sequences:
            held += [vectors] * (not held or vectors is not held[-1])
            numbers.append(len(held) - 1)
        lengths = np.array(list(map(len, held)), np.int32)
        starts = np.cumsum(lengths, dtype=np.int64) - lengths
        return cls(np.concatenate(held) if held else np.zeros((0, 1), np.float16), lengths[numbers], starts[numbers])

    def padded(self, indices: Indices, frame: SpecialTokens, longest: int = 0) -> tuple[Indices, Indices]:
        """`[batch, length, features]`, with zeros at the ends; and their lengths. They have no frame."""
        lengths = self.lengths[indices].astype(np.int64)
        vectors = np.zeros((len(indices), max(longest, lengths.max()), self.tokens.shape[1]), self.tokens.dtype)
        for row, start, length in zip(vectors, self.starts[indices], lengths, strict=True):
            row[:length] = self.tokens[start : start + length]
        return vectors, lengths


@dataclass(frozen=True)
class EncodedPairs:
    source: Sequences
    target: Sequences

    @classmethod
    def of(cls, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> Self:
        both = Sequences.of(itertools.chain.from_iterable(pairs))
        is_source = np.arange(len(both)) % 2 == 0
        return cls(both.where(is_source), both.where(~is_source))

    def __len__(self) -> int:
        return len(self.source)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        return type(self)(self.source.where(keep), self.target.where(keep))

    def equals(self, other: "EncodedPairs") -> bool:
        sides = (self.source, other.source), (self.target, other.target)
        return all(np.array_equal(a.tokens, b.tokens) and np.array_equal(a.lengths, b.lengths) for a, b in sides)

    def batches(self, tokens: float) -> list[Indices]:
        """Batches of pairs of like length."""
        return batch_by_length([self.target.lengths, self.source.lengths], tokens)


def shuffled_batches(
    sides: list[NDArray[np.int32]], tokens: float, seed: int, epoch: int, balanced: bool = False
) -> list[Indices]:
    """One epoch, as a function of its arguments alone.

    If `balanced`, each batch of short texts is next to one of long texts, so that any two hold about as many examples.
    """
    generator = np.random.default_rng([seed, epoch])
    batches = batch_by_length(sides, tokens, generator.permutation(len(sides[0])))
    if not balanced:
        return [batches[index] for index in generator.permutation(len(batches))]
    half, odd = divmod(len(batches), 2)
    return [batches[i] for index in generator.permutation(half) for i in (index, -1 - index)] + [batches[half]] * odd


def batch_by_length(sides: list[NDArray[np.int32]], tokens: float, order: Indices | None = None) -> list[Indices]:
    """Batches of at most `tokens`, padding included, as a mean over the sides; but of one example at least."""
    order = np.arange(len(sides[0])) if order is None else order
    # The second side runs up and down in turn, so that it has no jump where the first side's length changes.
    keys = [np.where(sides[0] % 2, side, -side)[order] for side in sides[1:]]
    order = order[np.lexsort([*keys, sides[0][order]])]
    lengths = np.stack(sides)[:, order] + 1
    batches, start = [], 0
    while start < len(order):
        window = lengths[:, start : start + int(tokens / lengths[:, start].mean()) + 1]
        sizes = np.maximum.accumulate(window, axis=1).mean(0) * np.arange(1, window.shape[1] + 1)
        end = start + max(1, int(np.searchsorted(sizes, tokens, side="right")))
        batches.append(order[start:end])
        start = end
    return batches


def bucket_lengths(lengths: NDArray[np.int32]) -> NDArray[np.int32]:
    """Round lengths up to a few values: with an end token, to multiples of 8, and from 64 on to four in each octave.

    None becomes longer than the longest, which may be all that the model has positions for.
    """
    steps = np.maximum(8, 2 ** np.log2(np.maximum(lengths, 1)).astype(np.int32) // 4)
    return np.minimum((lengths // steps + 1) * steps - 1, lengths.max())


def static_shape(sides: list[NDArray[np.int32]], batch: Indices, tokens: float) -> tuple[int, list[int]]:
    """Return the rows and the lengths to pad a batch to, which was cut to `tokens` by these bucketed `sides`.

    The rows are as many as fit, or a half of that, or a quarter, and so on.
    """
    lengths = [int(side[batch].max()) for side in sides]
    rows = max(len(batch), int(tokens / (np.mean(lengths) + 1)))
    while rows > 1 and math.ceil(rows / 2) >= len(batch):
        rows = math.ceil(rows / 2)
    return rows, lengths
