"""The feed-forward language model (Bengio et al., 2003), and generation past any language model's context."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from zhuyi.attention import Attention
from zhuyi.config.model import ModelConfig
from zhuyi.layers.embeddings import embed
from zhuyi.models.protocol import Decoded, Decoder, DecoderState, Memory
from zhuyi.runtime.linear import linear
from zhuyi.runtime.rng import dropout


@dataclass
class WindowState:
    """The last tokens or their embeddings, `[hypotheses, length, ...]`, and the state of a wrapped decoder."""

    history: Tensor | None = None
    inner: DecoderState | None = None

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        self.history = None if self.history is None else self.history[hypotheses]
        if self.inner is not None:
            self.inner.select(hypotheses, sources)


class NNLMDecoder(nn.Module):
    """A `Decoder` that passes the concatenated embeddings of the last few tokens through one hidden layer."""

    def __init__(self, config: ModelConfig, embedding: nn.Embedding) -> None:
        super().__init__()
        self.config, self.embedding = config, embedding
        self.hidden = nn.Linear(config.window * config.width, 2 * config.width)
        self.join = nn.Linear(2 * config.width, config.width)
        self.output_bias = nn.Parameter(torch.zeros(embedding.num_embeddings))

    def start(self, memory: Memory | None) -> WindowState:
        return WindowState()

    def forward(self, tokens: Tensor, state: WindowState, *, attention: bool = False) -> Decoded:
        window = self.config.window
        rate = self.config.dropout if self.training else 0
        token_dropout = self.config.token_dropout if self.training else 0
        vectors = dropout(embed(self.embedding, tokens, token_dropout), rate)
        before = (
            vectors.new_zeros(len(tokens), window - 1, vectors.shape[2]) if state.history is None else state.history
        )
        vectors = torch.cat([before, vectors], 1)
        state.history = vectors[:, tokens.shape[1] :]
        hidden = self.hidden(vectors.unfold(1, window, 1).mT.flatten(2)).tanh()
        return Decoded(self.join(dropout(hidden, rate)))

    def attentions(self) -> dict[str, list[Attention]]:
        return {}

    @property
    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        return self.embedding.weight, self.output_bias

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, *self.output_layer)


class SlidingWindowDecoder:
    """Wraps a `Decoder` for search. When the context is full, it starts again on the second half."""

    def __init__(self, decoder: Decoder[Any], context: int) -> None:
        self._decoder = decoder
        self._context = context
        self.logits = decoder.logits

    def start(self, memory: Memory | None) -> WindowState:
        return WindowState(inner=self._decoder.start(None))

    def __call__(self, tokens: Tensor, state: WindowState, *, attention: bool = False) -> Decoded:
        """Advance by `tokens`. After a restart, only the last of the returned states belongs to one of them."""
        state.history = tokens if state.history is None else torch.cat([state.history, tokens], 1)
        if state.history.shape[1] > self._context:
            tokens = state.history = state.history[:, -max(1, self._context // 2) :]
            state.inner = self._decoder.start(None)
        return self._decoder(tokens, state.inner)
