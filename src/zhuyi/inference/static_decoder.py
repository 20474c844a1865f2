"""A Transformer's decoding step with static shapes, which a GPU replays as a CUDA graph."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor

from zhuyi.attention.cache import KeyValueCache, StaticCache
from zhuyi.models.protocol import Decoded, Memory
from zhuyi.models.transformer import TransformerDecoder, TransformerState
from zhuyi.runtime.graphs import GraphedFunction, GraphPool

# A step reads all of the cache, filled or not, and a full cache needs a new graph. So few rows get more free slots.
_FREE_SLOTS, _FEWEST_FREE, _MOST_FREE = 2**15, 32, 512
_MOST_IDLE_ROWS = 512  # Fewer cost less than a new graph.


class _StaticStep:
    """A decoder's state at fixed addresses, with the graph that advances it. The live hypotheses are its first rows."""

    def __init__(self, decoder: TransformerDecoder, state: TransformerState, pool: GraphPool) -> None:
        keys = state.pasts[0].keys
        self.rows, heads, self.length, features = keys.shape
        free = min(_MOST_FREE, max(_FEWEST_FREE, _FREE_SLOTS // self.rows))
        self.capacity = (self.length + free) // 16 * 16  # The attention kernels would pad any other length.
        # Zeros, since a masked NaN would still spoil the sum. One tensor, so that one call reorders every layer.
        self._cache = keys.new_zeros(len(state.pasts), 2, self.rows, heads, self.capacity, features)
        for store, past in zip(self._cache[..., : self.length, :], state.pasts, strict=True):
            store[0], store[1] = past.keys, past.values

        self._sources = [source for source in state.cross_caches if source is not None]
        self._source_count = self._sources[0].batch_size if self._sources else 0
        self._per_source = self.rows // max(1, self._source_count)
        for source in self._sources:  # Each layer gets copies of its own, which can then be changed in place.
            source.select(torch.arange(self._source_count, device=keys.device))
        cursor = torch.full((1,), self.length, device=keys.device)
        padding = None if state.padding is None else state.padding.clone()
        pasts: list[KeyValueCache] = [StaticCache(store[0], store[1], cursor) for store in self._cache]
        self._state = TransformerState(pasts, state.cross_caches, padding, cursor)
        self._tokens = torch.zeros(self.rows, 1, dtype=torch.int64, device=keys.device)
        self._output = keys.new_zeros(self.rows, 1, decoder.config.width)
        self._graph = GraphedFunction(functools.partial(_step, decoder, self._state, self._tokens, self._output), pool)

    def __call__(self, tokens: Tensor) -> Tensor:
        """`[hypotheses, 1]` to `[hypotheses, 1, width]`."""
        self._tokens[: len(tokens)] = tokens
        self._graph()
        self.length += 1
        return self._output[: len(tokens)].clone()

    def fits(self, hypotheses: Tensor, sources: Tensor | None) -> bool:
        """Whether this selection keeps the layout of the rows, and uses enough of them."""
        count = len(hypotheses)
        source_count = self._source_count if sources is None else len(sources)
        if self._sources and count != source_count * self._per_source:
            return False
        return count <= self.rows and self.rows - count <= max(_MOST_IDLE_ROWS, count)

    def select(self, hypotheses: Tensor, sources: Tensor | None) -> None:
        """Reorder the hypotheses in place, since the graph has the cache's address."""
        count, filled = len(hypotheses), self._cache[..., : self.length, :]
        filled[:, :, :count] = filled[:, :, hypotheses]
        if (padding := self._state.padding) is not None:
            padding[:count] = padding[hypotheses]
            padding[count:] = self.capacity  # An idle row stays at position 0, and so within the model's context.
        if sources is not None:
            self._source_count = len(sources)
            for source in self._sources:
                source.move_to_front(sources)

    def release(self, hypotheses: Tensor, sources: Tensor | None = None) -> TransformerState:
        """Return an ordinary state of these hypotheses."""
        pasts = [KeyValueCache() for _ in self._cache]
        for past, (keys, values) in zip(pasts, self._cache[..., : self.length, :], strict=True):
            past.append(keys, values)
        state = TransformerState(pasts, self._state.cross_caches, self._state.padding)
        live = torch.arange(self._source_count, device=hypotheses.device)
        state.select(hypotheses, live if sources is None else sources)
        return state


def _step(decoder: TransformerDecoder, state: TransformerState, tokens: Tensor, output: Tensor) -> None:
    assert state.cursor is not None
    output.copy_(decoder(tokens, state).states)
    state.cursor += 1


@dataclass
class StaticState:
    """Follows `protocol.DecoderState`. It holds an ordinary state or a static one, and changes between them."""

    current: TransformerState | _StaticStep

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        if isinstance(self.current, _StaticStep) and not self.current.fits(hypotheses, sources):
            self.current = self.current.release(hypotheses, sources)
        else:
            self.current.select(hypotheses, sources)


class StaticDecoder:
    """Follows `protocol.Decoder`. A prompt is read as usual, and each single token after it by a graph."""

    def __init__(self, decoder: TransformerDecoder, pool: GraphPool) -> None:
        self._decoder, self._pool = decoder, pool
        self._is_capturable = decoder.config.has_static_steps

    def start(self, memory: Memory | None) -> StaticState:
        return StaticState(self._decoder.start(memory))

    def __call__(self, tokens: Tensor, state: StaticState, *, attention: bool = False) -> Decoded:
        is_step = tokens.shape[1] == 1 and not attention and self._is_capturable
        current = state.current
        if isinstance(current, _StaticStep) and (not is_step or current.length == current.capacity):
            current = state.current = current.release(torch.arange(len(tokens), device=tokens.device))
        if isinstance(current, TransformerState):
            if not is_step or len(current.pasts[0]) == 0:
                return self._decoder(tokens, current, attention=attention)
            current = state.current = _StaticStep(self._decoder, current, self._pool)
        return Decoded(current(tokens))

    def logits(self, states: Tensor) -> Tensor:
        return self._decoder.logits(states)
