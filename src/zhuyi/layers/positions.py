"""Positions: added to the embeddings (sinusoidal), turning queries and keys (rotary), or added to scores (buckets)."""

import math

import torch
from torch import Tensor

from zhuyi.config.model import ModelConfig


def _angles(positions: Tensor, width: int, rope_theta: float) -> Tensor:
    """`[...]` to `[..., width / 2]`, with wavelengths from 2π to `wavelength` · 2π."""
    return positions[..., None] * (1 / rope_theta ** (torch.arange(0, width, 2, device=positions.device) / width))


def sinusoids(positions: Tensor, config: ModelConfig) -> Tensor:
    """`[...]` to `[..., width]`: sines at even features and cosines at odd (Vaswani et al., 2017), or in halves."""
    angles = _angles(positions, config.width, config.rope_theta)
    return torch.stack([angles.sin(), angles.cos()], -2 if config.in_halves else -1).flatten(-2)


class RotaryEmbedding:
    """Turns pairs of features, so that scores depend on distance (Su et al., 2021)."""

    def __init__(self, positions: Tensor, config: ModelConfig) -> None:
        """`positions` is `[length]` or `[batch, length]`."""
        angles = _angles(positions, config.head_dim, config.rope_theta).unsqueeze(-2)
        self._turns, self._in_halves = torch.complex(angles.cos(), angles.sin()), config.in_halves

    def __call__(self, heads: Tensor) -> Tensor:
        """`[batch, length, heads, head_width]` to the same."""
        if self._in_halves:
            turned = torch.complex(*heads.float().chunk(2, -1)) * self._turns
            return torch.cat([turned.real, turned.imag], -1).to(heads.dtype)
        pairs = torch.view_as_complex(heads.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self._turns).flatten(-2).to(heads.dtype)


def distance_buckets(distances: Tensor, config: ModelConfig, causal: bool) -> Tensor:
    """The bucket of each distance from a query back to a key (Raffel et al., 2020).

    Near ones have a bucket each, and far ones share by their logarithm. An encoder has half for the keys ahead.
    """
    count = config.buckets if causal else config.buckets // 2
    ahead = 0 if causal else (distances < 0) * count
    distances, near = distances.clamp_min(0) if causal else distances.abs(), count // 2
    share = (distances.clamp_min(near) / near).log() / math.log(config.bucket_distance / near)
    far = (near + (share * (count - near)).long()).clamp_max(count - 1)
    return ahead + torch.where(distances < near, distances, far)
