"""The interfaces of encoders and decoders, by which any encoder works with any decoder, and with search."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

from torch import Tensor


@dataclass(frozen=True)
class Memory:
    """An encoded batch of sources."""

    states: Tensor
    """`[sources, length, width]`"""
    summary: Tensor
    """`[sources, width]`: each source as one vector."""
    valid: Tensor
    """`[sources, length]`, False at padding."""


class Decoded(NamedTuple):
    """The output of a decoder."""

    states: Tensor
    """`[hypotheses, length, width]`"""
    attention: Tensor | None = None
    """If asked for, of a decoder that has it: cross-attention, `[layers, hypotheses, heads, length, source length]`."""


class DecoderState(Protocol):
    """What a decoder has computed for one request so far, such as its KV cache. The caller owns it.

    Every source has the same number of hypotheses, at first one, and they lie next to each other.
    """

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        """Reorder the state for beam search: keep these hypotheses, which may repeat, and these sources (or all)."""


State = TypeVar("State", bound=DecoderState)


class Decoder(Protocol[State]):
    """An autoregressive decoder."""

    def start(self, memory: Memory | None) -> State:
        """Return the initial state for these encoded sources. A language model has no memory."""

    def __call__(self, tokens: Tensor, state: State, *, attention: bool = False) -> Decoded:
        """Read `tokens` `[hypotheses, length]` and advance `state`: a whole target, a prompt or one step.

        Padding at the end needs no mask, since no token sees a later one.
        """

    def logits(self, states: Tensor) -> Tensor:
        """Map states `[..., width]` to logits `[..., vocabulary]`."""
