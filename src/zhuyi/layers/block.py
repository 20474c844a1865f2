"""The Transformer block, for encoders and decoders alike."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from zhuyi.attention import Attention, KeyValueCache
from zhuyi.config.blueprint import Blueprint
from zhuyi.layers.positions import Rotation
from zhuyi.layers.source import Source
from zhuyi.runtime.products import Linear, through_each
from zhuyi.runtime.randomness import add_dropped

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
}


class Places(NamedTuple):
    """What every self-attention of a stack is told of where its tokens are."""

    valid: Tensor | None
    """`[batch, keys]`, False at padding."""
    rotation: Rotation | None
    bias: Tensor | None
    """`[1, heads, queries, keys]`"""


def norm(blueprint: Blueprint) -> nn.Module:
    return (nn.LayerNorm if blueprint.norm == "layer" else nn.RMSNorm)(blueprint.width, blueprint.norm_epsilon)


class FeedForward(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        width, inner, bias = blueprint.width, blueprint.feed_forward, blueprint.bias
        self.activation = ACTIVATIONS[blueprint.activation]
        self.input = Linear(width, inner, bias)
        self.gate = Linear(width, inner, bias) if blueprint.gated else None
        self.output = Linear(inner, width, bias)

    def forward(self, states: Tensor) -> Tensor:
        if self.gate is None:
            return self.output(self.activation(self.input(states)))
        gate, inner = through_each(states, self.gate, self.input)
        return self.output(self.activation(gate) * inner)


class Block(nn.Module):
    def __init__(self, blueprint: Blueprint, *, decoder: bool) -> None:
        super().__init__()
        self.causal, self.norm_first, self.dropout = decoder, blueprint.norm_first, blueprint.dropout
        self.self_norm, self.self_attention = norm(blueprint), _attention(blueprint)
        if decoder and blueprint.encoder_layers:
            self.cross_norm, self.cross_attention = norm(blueprint), _attention(blueprint)
        self.feed_norm, self.feed_forward = norm(blueprint), FeedForward(blueprint)

    def forward(
        self,
        states: Tensor,
        places: Places,
        *,
        past: KeyValueCache | None = None,
        source: Source | None = None,
        return_weights: bool = False,
        kept: int | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """`[batch, length, width]` to the same, and cross-attention `[batch, heads, length, source length]`.

        With `kept`, all tokens attend, but only so many first ones go on.
        """
        reading, weights = self._before(self.self_norm, states), None
        change = self.self_attention(
            reading, key_mask=places.valid, causal=self.causal, bias=places.bias, cache=past, rotate=places.rotation
        )
        states = self._after(self.self_norm, states, change)
        if source is not None:
            change, weights = source.read(self._before(self.cross_norm, states), return_weights)
            states = self._after(self.cross_norm, states, change)
        states = states if kept is None else states[:, :kept]
        change = self.feed_forward(self._before(self.feed_norm, states))
        return self._after(self.feed_norm, states, change), weights

    def _before(self, norm: nn.Module, states: Tensor) -> Tensor:
        return norm(states) if self.norm_first else states

    def _after(self, norm: nn.Module, states: Tensor, change: Tensor) -> Tensor:
        states = add_dropped(states, change, self.dropout if self.training else 0)
        return states if self.norm_first else norm(states)


def _attention(blueprint: Blueprint) -> Attention:
    # Unscaled, a bilinear score between three learnt matrices soon saturates the softmax.
    scale = blueprint.features_a_head**-0.5 if blueprint.score == "bilinear" else None
    options = blueprint.model_dump(include={"head_width", "key_value_heads", "bias", "qk_norm"})
    attention = Attention(blueprint.width, scale=scale, **options, **blueprint.attending)
    if not blueprint.key_bias:
        attention.key.register_parameter("bias", None)
    return attention
