"""Anchors: sentences on which a model in fine-tuning is held to the predictions of its base, against forgetting.

The penalty is the KL divergence from the base's distribution of each next token, as in knowledge distillation (Li and
Hoiem, 2016). Anchors are pairs of the old data if the user has any, and otherwise synthetic sources with the base's
own translations. They follow from the base, the data and the seed, so none is saved.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
import regex
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, kl_div

from zhuyi.attention import padding_mask
from zhuyi.config.finetune import anchor_batch_tokens
from zhuyi.data.batching import EncodedPairs, Indices, Sequences
from zhuyi.inference.model import LoadedModel
from zhuyi.models.base import Padded
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.runtime.rng import current_generator
from zhuyi.runtime.workers import Workers
from zhuyi.storage.manifest import Manifest
from zhuyi.text.masking import SYMBOLS, Slot

_BATCHES = 128  # Each is used many times, since translating it costs about as much as training on it.
_MIN_SYNTHETIC_BATCHES = 32  # Even beside old data, which may have nothing that is like the new pairs.
_HELD_OUT_LENGTHS = (3, 6, 12)  # In tokens. There is a batch of each to validate on.

# How synthetic sources are made.
_SHORT_LENGTHS = range(2, 25)  # Half of the batches have one of these lengths, and the others that of a new pair.
_MAX_LENGTH = 64
_FRAGMENT_SHARE = 0.3  # Of the draws. Text that is like the new pairs is the most likely to change.
_MAX_SHARE_OF_ONE_PAIR = 0.02  # With more, anchors that are nearly its source would keep it from being learnt.
_MAX_FRAGMENT_TOKENS = 3
_ZIPF_OFFSET = 10  # A token's probability is 1 / (its rank + this), so that the first few do not dominate.
_SPECIAL_PIECE = regex.compile(r"<.+>|\[.+\]|>>.+<<")  # Special tokens, bytes and language tags.
_RARE_SYMBOLS = set(SYMBOLS) - {Slot.TEXT.value[0], Slot.NUMBER.value[0]}

# The base's translation of an anchor is cut off at somewhat over its expected length.
_LENGTH_LIMIT_FACTOR = 1.3
_LENGTH_LIMIT_MARGIN = 3
_PRETRAINED_LENGTH_RATIO = 1.2


class Drift(NamedTuple):
    """How far a model is from its base, on anchors that it was not trained on."""

    divergence: float
    """The mean KL divergence of a token."""
    changed_anchors: float
    """The share of anchors in which the most likely token has changed at some position."""
    changed_tokens: float
    """The share of positions at which it has."""


class _Batch(NamedTuple):
    """Some anchors, with the base's final decoder states `[target tokens, width]`, which give its predictions."""

    source: Padded
    target: Padded
    base_states: Tensor


class SourceSampler:
    """Makes synthetic sources from tokens of the vocabulary, and from fragments of the new pairs' sources."""

    def __init__(self, model: LoadedModel, sources: Sequences) -> None:
        self._tokenizer = model.source
        self._prompt = model.default_generation.prompt
        self._prompt_length = len(self._tokenizer.encode(self._prompt.strip()))
        self._sources = sources
        self._fragment_share = min(_FRAGMENT_SHARE, _MAX_SHARE_OF_ONE_PAIR * len(sources))
        pieces = self._tokenizer.pieces(range(len(self._tokenizer)))
        self._vocabulary = [token for token, piece in enumerate(pieces) if _is_ordinary(piece)]
        # Common tokens have low ids, so Zipf's law stands in for the counts, which no model keeps.
        weights = 1 / (np.arange(len(self._vocabulary)) + _ZIPF_OFFSET)
        self._probabilities = weights / weights.sum()

    def draw_length(self, rng: np.random.Generator) -> int:
        """Draw the length of a batch's sources. Batches have equally many tokens, so a long source counts for more."""
        new_lengths = self._sources.lengths
        new_length = rng.choice(new_lengths, p=(new_lengths + 1) / (new_lengths + 1).sum()) - self._prompt_length
        lengths = [int(rng.choice(_SHORT_LENGTHS)), int(new_length)]
        return max(1, min(_MAX_LENGTH, int(rng.choice(lengths))))

    def draw(self, rng: np.random.Generator, count: int, length: int) -> list[list[int]]:
        """Draw `count` sources of about `length` tokens, each after the prompt."""
        texts = []
        for words in rng.choice(self._vocabulary, (count, length), p=self._probabilities).tolist():
            tokens: list[int] = []
            while len(tokens) < length:
                tokens += self._draw_fragment(rng) if rng.random() < self._fragment_share else [words.pop()]
            texts.append(self._prompt + self._tokenizer.decode(tokens[:length]).strip())
        return self._tokenizer.encode_all(texts)

    def _draw_fragment(self, rng: np.random.Generator) -> list[int]:
        source = self._sources[int(rng.integers(len(self._sources)))][self._prompt_length :]
        start = rng.integers(max(1, len(source)))
        return source[start : start + rng.integers(1, _MAX_FRAGMENT_TOKENS + 1)]


def _is_ordinary(piece: str) -> bool:
    return not _SPECIAL_PIECE.fullmatch(piece) and piece not in _RARE_SYMBOLS


class Anchors:
    """Measures how far a model has moved from its `base`: as a loss in training, and as scores in validation."""

    def __init__(
        self, model: LoadedModel, base: LoadedModel, manifest: Manifest, new: EncodedPairs, replay: EncodedPairs
    ) -> None:
        """`new` are the pairs that the model is to learn, and `replay` those of the old data, if there is any."""
        assert manifest.tuning is not None and manifest.tuning.anchor_weight is not None
        self.weight = manifest.tuning.anchor_weight
        self._student = cast(EncoderDecoder, model.module)
        self._teacher = cast(EncoderDecoder, base.module)
        self._base = base
        self._seed = manifest.seed
        self._max_length = manifest.tuning.max_length
        self._batch_tokens = anchor_batch_tokens(manifest.tuning.batch_tokens, manifest.tuning.micro_batches)
        self._length_ratio = base.profile.length_ratio if base.profile else _PRETRAINED_LENGTH_RATIO

        self._sampler = SourceSampler(base, new.source)
        self._new_sources = {hash(tuple(new.source[index])) for index in range(len(new))}
        is_anchor = np.array([not self._is_new(replay.source[index]) for index in range(len(replay))], bool)
        self._replay = replay.where(is_anchor)
        self._replay_batches = self._replay.batches(self._batch_tokens)
        self._batch_count = max(_BATCHES, len(self._replay_batches) + _MIN_SYNTHETIC_BATCHES)
        self._cached_batch = functools.lru_cache(2 * _BATCHES)(self._make_batch)

    def loss(self) -> Tensor:
        """Return the weighted loss, summed over a batch that the seed of the micro-batch chooses.

        It is the cross-entropy with the base's predictions, which has the gradient of the divergence and costs less.
        """
        generator = current_generator()
        assert generator is not None
        batch = self._cached_batch(generator.initial_seed() % self._batch_count)
        ours, theirs = self._logits(batch)
        return self.weight * cross_entropy(ours, theirs.softmax(-1), reduction="sum")

    def drift(self, workers: Workers) -> Drift:
        """Compare the model with its base on the held-out anchors."""
        results = workers.map(self._compare, self._held_out)
        changes = [row for _, rows in results for row in rows]
        tokens = sum(map(len, changes))
        return Drift(
            divergence=max(0.0, sum(divergence for divergence, _ in results) / tokens),
            changed_anchors=sum(map(any, changes)) / len(changes),
            changed_tokens=sum(map(sum, changes)) / tokens,
        )

    @property
    def held_out_count(self) -> int:
        """The number of anchors that `drift` is measured on."""
        return sum(len(batch.source.lengths) for batch in self._held_out)

    @torch.no_grad()
    def _compare(self, batch: _Batch) -> tuple[float, list[list[bool]]]:
        """Return a batch's summed divergence, and for each anchor where its most likely token has changed."""
        ours, theirs = self._logits(batch)
        divergence = kl_div(ours.log_softmax(-1), theirs.softmax(-1), reduction="sum")
        has_changed = ours.argmax(-1) != theirs.argmax(-1)
        rows = has_changed.split((batch.target.lengths - 1).tolist())
        return float(divergence), [row.tolist() for row in rows]

    def _logits(self, batch: _Batch) -> tuple[Tensor, Tensor]:
        """Return the model's and the base's logits `[target tokens, vocabulary]`."""
        states, _ = self._student.teacher_forced(batch.source, batch.target)
        ours = self._student.decoder.logits(states)
        theirs = self._teacher.decoder.logits(batch.base_states)
        return ours.float(), theirs.float()

    # Making batches.

    def _is_new(self, source: Sequence[int]) -> bool:
        """Tell whether a source is that of a new pair. As an anchor, it would hold the model to the old translation."""
        return hash(tuple(source)) in self._new_sources

    def _make_batch(self, index: int) -> _Batch:
        if index < len(self._replay_batches):
            return self._replay_batch(self._replay_batches[index])
        rng = np.random.default_rng([self._seed, index])
        return self._synthetic_batch(rng, self._sampler.draw_length(rng))

    @functools.cached_property
    def _held_out(self) -> list[_Batch]:
        rng = np.random.default_rng([self._seed, self._batch_count])
        return [self._synthetic_batch(rng, length) for length in _HELD_OUT_LENGTHS]

    def _replay_batch(self, rows: Indices) -> _Batch:
        base = self._base
        source = base.padded(self._replay.source, rows, base.source.special_tokens)
        target = base.padded(self._replay.target, rows, base.target_special_tokens())
        states, _ = self._teacher.teacher_forced(source, target)
        return _Batch(source, target, states)

    def _synthetic_batch(self, rng: np.random.Generator, length: int) -> _Batch:
        base = self._base
        limit = math.ceil(_LENGTH_LIMIT_FACTOR * self._length_ratio * length) + _LENGTH_LIMIT_MARGIN
        count = math.ceil(self._batch_tokens / (length + 1))
        drawn = [source[: self._max_length] for source in self._sampler.draw(rng, count, length)]
        sources = [source for source in drawn if not self._is_new(source)] or drawn
        source = base.padded(Sequences.of(sources), np.arange(len(sources)), base.source.special_tokens)
        return self._translate(source, min(limit, self._max_length))

    def _translate(self, source: Padded, limit: int) -> _Batch:
        """Decode greedily with the base. Unlike a search, this keeps the decoder's states, which saves a pass."""
        decoder = self._teacher.decoder
        state = self._teacher.start(source)
        special_tokens = self._base.target_special_tokens()
        inputs = source.tokens.new_tensor(special_tokens.before).expand(len(source.lengths), -1)
        ends = source.tokens.new_tensor(self._base.default_generation.ends)
        lengths = torch.full_like(source.lengths, len(special_tokens.before))
        is_running = torch.ones_like(lengths, dtype=torch.bool)

        tokens = [inputs]
        states: list[Tensor] = []
        while len(states) < limit and is_running.any():
            states.append(decoder(tokens[-1], state).states)
            tokens.append(decoder.logits(states[-1][:, -1:]).argmax(-1))
            lengths += is_running
            is_running &= ~torch.isin(tokens[-1][:, 0], ends)
        target = Padded(torch.cat(tokens, 1), lengths)
        predicts_token = padding_mask(lengths - 1, target.tokens.shape[1] - 1)
        return _Batch(source, target, torch.cat(states, 1)[predicts_token])
