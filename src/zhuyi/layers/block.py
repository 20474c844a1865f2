"""The Transformer block, for encoders and decoders alike."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from zhuyi.attention import Attention, KeyValueCache
from zhuyi.config.model import ModelConfig
from zhuyi.layers.cross_attention import CrossAttentionCache
from zhuyi.layers.positions import RotaryEmbedding
from zhuyi.runtime.linear import Linear, fused_linear
from zhuyi.runtime.rng import dropout_add

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh,
}


class PositionInfo(NamedTuple):
    """The padding mask and the positional encoding that all self-attention layers of a stack share."""

    valid: Tensor | None
    """`[batch, keys]`, False at padding."""
    rotation: RotaryEmbedding | None
    bias: Tensor | None
    """`[1, heads, queries, keys]`"""


def norm(config: ModelConfig) -> nn.Module:
    """Make the model's normalisation layer: LayerNorm or RMSNorm."""
    return (nn.LayerNorm if config.norm == "layer" else nn.RMSNorm)(config.width, config.norm_epsilon)


class FeedForward(nn.Module):
    """The position-wise feed-forward network, plain or gated (as SwiGLU is)."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, inner, bias = config.width, config.feed_forward, config.bias
        self.activation = ACTIVATIONS[config.activation]
        self.input = Linear(width, inner, bias)
        self.gate = Linear(width, inner, bias) if config.gated else None
        self.output = Linear(inner, width, bias)

    def forward(self, states: Tensor) -> Tensor:
        if self.gate is None:
            return self.output(self.activation(self.input(states)))
        gate, inner = fused_linear(states, self.gate, self.input)
        return self.output(self.activation(gate) * inner)


class Block(nn.Module):
    """One Transformer layer: self-attention, cross-attention if it has a source, and the feed-forward network."""

    def __init__(self, config: ModelConfig, *, decoder: bool) -> None:
        super().__init__()
        self.causal = decoder
        self.norm_first = config.norm_first
        self.dropout = config.dropout
        self.self_norm, self.self_attention = norm(config), _attention(config)
        if decoder and config.encoder_layers:
            self.cross_norm, self.cross_attention = norm(config), _attention(config)
        self.feed_norm, self.feed_forward = norm(config), FeedForward(config)

    def forward(
        self,
        states: Tensor,
        position_info: PositionInfo,
        *,
        past: KeyValueCache | None = None,
        source: CrossAttentionCache | None = None,
        return_weights: bool = False,
        output_length: int | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Return new states `[batch, length, width]`, and the cross-attention weights if asked for.

        The weights are `[batch, heads, length, source length]`. Only the first `output_length` tokens go through
        the feed-forward network and are returned.
        """
        inputs = self._pre_norm(self.self_norm, states)
        update = self.self_attention(
            inputs,
            key_mask=position_info.valid,
            causal=self.causal,
            bias=position_info.bias,
            cache=past,
            rotate=position_info.rotation,
        )
        states = self._add_and_norm(self.self_norm, states, update)
        weights = None
        if source is not None:
            update, weights = source.read(self._pre_norm(self.cross_norm, states), return_weights)
            states = self._add_and_norm(self.cross_norm, states, update)
        if output_length is not None:
            states = states[:, :output_length]
        update = self.feed_forward(self._pre_norm(self.feed_norm, states))
        return self._add_and_norm(self.feed_norm, states, update), weights

    def _pre_norm(self, norm: nn.Module, states: Tensor) -> Tensor:
        return norm(states) if self.norm_first else states

    def _add_and_norm(self, norm: nn.Module, states: Tensor, update: Tensor) -> Tensor:
        states = dropout_add(states, update, self.dropout if self.training else 0)
        return states if self.norm_first else norm(states)


def _attention(config: ModelConfig) -> Attention:
    # Unscaled, a bilinear score between three learnt matrices soon saturates the softmax.
    scale = config.head_dim**-0.5 if config.score == "bilinear" else None
    options = config.model_dump(include={"head_width", "key_value_heads", "bias", "qk_norm"})
    attention = Attention(config.width, scale=scale, **options, **config.attention_options)
    if not config.key_bias:
        attention.key.register_parameter("bias", None)
    return attention
