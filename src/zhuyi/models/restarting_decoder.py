"""Generation past the end of a language model's context."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from zhuyi.models.protocol import Decoded, Decoder, DecoderState, Memory


@dataclass
class RestartingState:
    """The state of the wrapped decoder, and the tokens `[hypotheses, length]` that it has read."""

    inner: DecoderState
    history: Tensor | None = None

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        if self.history is not None:
            self.history = self.history[hypotheses]
        self.inner.select(hypotheses, sources)


class RestartingDecoder:
    """Wraps a `Decoder` for search. When the context is full, it empties the KV cache and rereads the second half."""

    def __init__(self, decoder: Decoder[Any], context: int) -> None:
        self._decoder = decoder
        self._context = context
        self.logits = decoder.logits

    def start(self, memory: Memory | None) -> RestartingState:
        return RestartingState(self._decoder.start(None))

    def __call__(self, tokens: Tensor, state: RestartingState, *, attention: bool = False) -> Decoded:
        """Read `tokens` `[hypotheses, length]`, and return the decoder's output.

        After a restart the output covers all the tokens that were read again, so use only its last position.
        """
        state.history = tokens if state.history is None else torch.cat([state.history, tokens], 1)
        if state.history.shape[1] > self._context:
            state.history = state.history[:, -max(1, self._context // 2) :]
            state.inner = self._decoder.start(None)
            tokens = state.history
        return self._decoder(tokens, state.inner)
