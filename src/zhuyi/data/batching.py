"""Token sequences stored in flat arrays, and batching by token count."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from zhuyi.tokenization.base import SpecialTokens, Tokenizer

Indices = NDArray[np.int64]

_ENCODE_CHUNK_TEXTS = 10_000
_COUNT_CHUNK_TOKENS = 2**22
_MIN_BUCKET_WIDTH = 8
_BUCKETS_PER_OCTAVE = 4


class Sequences:
    """A ragged array of token ids: all sequences end to end, at four bytes a token, or two in a large corpus."""

    def __init__(self, tokens: NDArray[np.int32], lengths: NDArray[np.int32]) -> None:
        self.tokens = tokens
        self.lengths = lengths
        self.starts = _start_offsets(lengths)

    @classmethod
    def of(cls, sequences: Iterable[Sequence[int]]) -> Self:
        """Pack sequences in one pass, without holding them as Python lists."""
        lengths: list[int] = []

        def recording_lengths() -> Iterator[Sequence[int]]:
            for sequence in sequences:
                lengths.append(len(sequence))
                yield sequence

        tokens = np.fromiter(itertools.chain.from_iterable(recording_lengths()), np.int32)
        return cls(tokens, np.array(lengths, np.int32))

    @classmethod
    def encode(cls, tokenizer: Tokenizer, texts: Sequence[str]) -> Self:
        """Tokenize texts, a chunk at a time, and pack their ids."""
        chunks = (texts[start : start + _ENCODE_CHUNK_TEXTS] for start in range(0, len(texts), _ENCODE_CHUNK_TEXTS))
        return cls.of(ids for chunk in chunks for ids in tokenizer.encode_all(chunk))

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> list[int]:
        start = self.starts[index]
        return self.tokens[start : start + self.lengths[index]].tolist()

    def counts(self, vocabulary_size: int) -> Indices:
        """Count how often each token id occurs."""
        counts = np.zeros(vocabulary_size, np.int64)
        # In chunks, because `bincount` makes an int64 copy of its input.
        for chunk in np.array_split(self.tokens, 1 + len(self.tokens) // _COUNT_CHUNK_TOKENS):
            counts += np.bincount(chunk, minlength=vocabulary_size)
        return counts

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """Select sequences by a boolean mask."""
        return type(self)(self.tokens[np.repeat(keep, self.lengths)], self.lengths[keep])

    def padded(self, indices: Indices, special_tokens: SpecialTokens, min_length: int = 0) -> tuple[Indices, Indices]:
        """Collate a batch: return ids `[batch, length]` with special tokens and zero padding, and the rows' lengths.

        The batch is padded to at least `min_length`, not counting the special tokens.
        """
        lengths = self.lengths[indices].astype(np.int64)
        width = max(min_length, lengths.max()) + special_tokens.size()
        positions = np.arange(width) - len(special_tokens.before)  # Zero is the first token of the text.
        is_text = (positions >= 0) & (positions < lengths[:, None])

        batch = np.zeros(is_text.shape, np.int64)
        batch[:, : len(special_tokens.before)] = special_tokens.before
        batch[is_text] = self.tokens[(self.starts[indices, None] + positions)[is_text]]
        for offset, token in enumerate(special_tokens.after):
            batch[positions == lengths[:, None] + offset] = token
        return batch, lengths + special_tokens.size()


class Vectors(Sequences):
    """A ragged array of feature vectors, from images or audio. The captions of one image share its vectors."""

    def __init__(self, vectors: NDArray[Any], lengths: NDArray[np.int32], starts: Indices) -> None:
        self.tokens = vectors
        self.lengths = lengths
        self.starts = starts

    @classmethod
    def of(cls, sequences: Iterable[Any]) -> Self:
        """Pack arrays `[length, features]`. The same array several times in a row is stored once."""
        distinct: list[NDArray[Any]] = []
        indices = []
        for vectors in sequences:
            if not distinct or vectors is not distinct[-1]:
                distinct.append(vectors)
            indices.append(len(distinct) - 1)
        packed = np.concatenate(distinct) if distinct else np.zeros((0, 1), np.float16)
        lengths = np.array([len(vectors) for vectors in distinct], np.int32)
        return cls(packed, lengths[indices], _start_offsets(lengths)[indices])

    def padded(self, indices: Indices, special_tokens: SpecialTokens, min_length: int = 0) -> tuple[Indices, Indices]:
        """Collate a batch: return zero-padded `[batch, length, features]` and the lengths, with no special tokens."""
        lengths = self.lengths[indices].astype(np.int64)
        shape = len(indices), max(min_length, lengths.max()), self.tokens.shape[1]
        batch = np.zeros(shape, self.tokens.dtype)
        for row, start, length in zip(batch, self.starts[indices], lengths, strict=True):
            row[:length] = self.tokens[start : start + length]
        return batch, lengths


def _start_offsets(lengths: NDArray[np.int32]) -> Indices:
    return np.cumsum(lengths, dtype=np.int64) - lengths


@dataclass(frozen=True)
class EncodedPairs:
    """An encoded data set: a source and a target sequence for each example."""

    source: Sequences
    target: Sequences

    @classmethod
    def of(cls, pairs: Iterable[tuple[Sequence[int], Sequence[int]]]) -> Self:
        """Pack pairs of id sequences in one pass."""
        interleaved = Sequences.of(itertools.chain.from_iterable(pairs))
        is_source = np.arange(len(interleaved)) % 2 == 0
        return cls(interleaved.where(is_source), interleaved.where(~is_source))

    def __len__(self) -> int:
        return len(self.source)

    def where(self, keep: NDArray[np.bool_]) -> Self:
        """Select pairs by a boolean mask."""
        return type(self)(self.source.where(keep), self.target.where(keep))

    def equals(self, other: "EncodedPairs") -> bool:
        return all(
            np.array_equal(ours.tokens, theirs.tokens) and np.array_equal(ours.lengths, theirs.lengths)
            for ours, theirs in [(self.source, other.source), (self.target, other.target)]
        )

    def batches(self, max_tokens: float) -> list[Indices]:
        """Group the pairs into batches of similar length, unshuffled."""
        return batch_by_length([self.target.lengths, self.source.lengths], max_tokens)


def shuffled_batches(
    side_lengths: list[NDArray[np.int32]], max_tokens: float, seed: int, epoch: int, balanced: bool = False
) -> list[Indices]:
    """Return one epoch's batches in shuffled order, which depends on nothing but the arguments.

    If `balanced`, each batch of short texts is followed by one of long texts, so that every such couple of
    batches holds about the same number of examples.
    """
    rng = np.random.default_rng([seed, epoch])
    batches = batch_by_length(side_lengths, max_tokens, rng.permutation(len(side_lengths[0])))
    if not balanced:
        return [batches[index] for index in rng.permutation(len(batches))]

    half = len(batches) // 2
    shuffled = []
    for index in rng.permutation(half):
        shuffled += [batches[index], batches[-1 - index]]
    if len(batches) % 2 == 1:
        shuffled.append(batches[half])
    return shuffled


def batch_by_length(
    side_lengths: list[NDArray[np.int32]], max_tokens: float, order: Indices | None = None
) -> list[Indices]:
    """Sort the examples by length, and cut them into batches of at most `max_tokens`.

    Args:
        side_lengths: the examples' lengths on each side, such as target and source. The first is the main sort key.
        max_tokens: counts padding and an end token, as a mean over the sides. A longer example is a batch by itself.
        order: a permutation of the examples, which breaks ties.
    """
    main_lengths, *other_sides = side_lengths
    if order is None:
        order = np.arange(len(main_lengths))
    # The other sides sort up and down in turn, so that they do not jump where the main length changes.
    minor_keys = [np.where(main_lengths % 2, lengths, -lengths)[order] for lengths in other_sides]
    order = order[np.lexsort([*minor_keys, main_lengths[order]])]
    sorted_lengths = np.stack(side_lengths)[:, order] + 1  # With the end token.

    batches = []
    start = 0
    while start < len(order):
        max_rows = int(max_tokens / sorted_lengths[:, start].mean()) + 1
        candidates = sorted_lengths[:, start : start + max_rows]
        padded_widths = np.maximum.accumulate(candidates, axis=1).mean(0)
        batch_sizes = padded_widths * np.arange(1, candidates.shape[1] + 1)
        end = start + max(1, int(np.searchsorted(batch_sizes, max_tokens, side="right")))
        batches.append(order[start:end])
        start = end
    return batches


def bucket_lengths(lengths: NDArray[np.int32]) -> NDArray[np.int32]:
    """Round lengths up to a few buckets, so that batches have few distinct shapes.

    With an end token, the buckets are the multiples of 8, and from 64 on there are four in each octave. None is
    longer than the longest sequence, which may be all that the model has positions for.
    """
    octave_starts = 2 ** np.log2(np.maximum(lengths, 1)).astype(np.int32)
    widths = np.maximum(_MIN_BUCKET_WIDTH, octave_starts // _BUCKETS_PER_OCTAVE)
    return np.minimum((lengths // widths + 1) * widths - 1, lengths.max())


def static_shape(side_lengths: list[NDArray[np.int32]], batch: Indices, max_tokens: float) -> tuple[int, list[int]]:
    """Return the number of rows, and the length of each side, to pad a batch to for a static shape.

    `side_lengths` are the bucketed lengths that the batch was cut by. The rows are as many as fit in `max_tokens`,
    or half of that, or a quarter, and so on.
    """
    padded_lengths = [int(lengths[batch].max()) for lengths in side_lengths]
    rows = max(len(batch), int(max_tokens / (np.mean(padded_lengths) + 1)))
    while rows > 1 and math.ceil(rows / 2) >= len(batch):
        rows = math.ceil(rows / 2)
    return rows, padded_lengths
