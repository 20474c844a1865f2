"""The feed-forward language model (Bengio et al., 2003)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from zhuyi.attention import Attention
from zhuyi.config.model import ModelConfig
from zhuyi.layers.embeddings import embed
from zhuyi.models.protocol import Decoded, Memory
from zhuyi.runtime.linear import linear
from zhuyi.runtime.rng import dropout


@dataclass
class WindowState:
    """The `DecoderState` of an NNLM: the embeddings of the last tokens, `[hypotheses, window - 1, width]`."""

    history: Tensor | None = None

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        self.history = None if self.history is None else self.history[hypotheses]


class NNLMDecoder(nn.Module):
    """A `Decoder` that passes the concatenated embeddings of the last few tokens through one hidden layer."""

    def __init__(self, config: ModelConfig, embedding: nn.Embedding) -> None:
        super().__init__()
        self.config = config
        self.embedding = embedding
        self.hidden = nn.Linear(config.window * config.width, 2 * config.width)
        # Projects the hidden layer back to the width of the tied output layer. Saved weights use this name.
        self.join = nn.Linear(2 * config.width, config.width)
        self.output_bias = nn.Parameter(torch.zeros(embedding.num_embeddings))

    def start(self, memory: Memory | None) -> WindowState:
        return WindowState()

    def forward(self, tokens: Tensor, state: WindowState, *, attention: bool = False) -> Decoded:
        window = self.config.window
        rate = self.config.dropout if self.training else 0
        token_dropout = self.config.token_dropout if self.training else 0
        vectors = dropout(embed(self.embedding, tokens, token_dropout), rate)
        if state.history is None:  # Zeros stand for the tokens before the text.
            state.history = vectors.new_zeros(len(tokens), window - 1, vectors.shape[2])
        vectors = torch.cat([state.history, vectors], 1)  # [batch, window - 1 + length, width]
        state.history = vectors[:, tokens.shape[1] :]
        windows = vectors.unfold(1, window, 1).mT  # [batch, length, window, width]
        hidden = self.hidden(windows.flatten(2)).tanh()
        return Decoded(self.join(dropout(hidden, rate)))

    def attentions(self) -> dict[str, list[Attention]]:
        return {}

    @property
    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        return self.embedding.weight, self.output_bias

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, *self.output_layer)
