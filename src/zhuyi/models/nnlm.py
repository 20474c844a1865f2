"""The feed-forward language model (Bengio et al., 2003), and writing on past any language model's context."""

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
    """The last tokens, or their vectors: `[hypotheses, length, ...]`. And the state of a decoder within."""

    read: Tensor | None = None
    inner: DecoderState | None = None

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        self.read = None if self.read is None else self.read[hypotheses]
        if self.inner is not None:
            self.inner.select(hypotheses, sources)


class NNLMDecoder(nn.Module):
    """Follows `protocol.Decoder`. The vectors of the last few tokens, side by side, go through one hidden layer."""

    def __init__(self, config: ModelConfig, embedding: nn.Embedding) -> None:
        super().__init__()
        self.config, self.embedding = config, embedding
        self.hidden = nn.Linear(config.window * config.width, 2 * config.width)
        self.join = nn.Linear(2 * config.width, config.width)
        self.output_bias = nn.Parameter(torch.zeros(embedding.num_embeddings))

    def start(self, memory: Memory | None) -> WindowState:
        return WindowState()

    def forward(self, tokens: Tensor, state: WindowState, *, attention: bool = False) -> Decoded:
        window, training = self.config.window, self.training
        vectors = dropout(
            embed(self.embedding, tokens, self.config.token_dropout * training), self.config.dropout * training
        )
        before = vectors.new_zeros(len(tokens), window - 1, vectors.shape[2]) if state.read is None else state.read
        vectors = torch.cat([before, vectors], 1)
        state.read = vectors[:, tokens.shape[1] :]
        hidden = self.hidden(vectors.unfold(1, window, 1).mT.flatten(2)).tanh()
        return Decoded(self.join(dropout(hidden, self.config.dropout * training)))

    def attentions(self) -> dict[str, list[Attention]]:
        return {}

    @property
    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        return self.embedding.weight, self.output_bias

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, *self.output_layer)


class SlidingWindowDecoder:
    """Follows `protocol.Decoder`, for search. When the context is full, the decoder begins anew on its last half."""

    def __init__(self, decoder: Decoder[Any], context: int) -> None:
        self._decoder, self._context, self.logits = decoder, context, decoder.logits

    def start(self, memory: Memory | None) -> WindowState:
        return WindowState(inner=self._decoder.start(None))

    def __call__(self, tokens: Tensor, state: WindowState, *, attention: bool = False) -> Decoded:
        """Only the last of its states is sure to be that of a token given."""
        state.read = tokens if state.read is None else torch.cat([state.read, tokens], 1)
        if state.read.shape[1] > self._context:
            tokens = state.read = state.read[:, -max(1, self._context // 2) :]
            state.inner = self._decoder.start(None)
        return self._decoder(tokens, state.inner)
