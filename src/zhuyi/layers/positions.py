"""Positional encodings: sinusoidal, rotary (RoPE), and the buckets of T5's relative position bias."""

import math

import torch
from torch import Tensor

from zhuyi.config.model import ModelConfig


def _angles(positions: Tensor, width: int, rope_theta: float) -> Tensor:
    """Return angles `[..., width / 2]` for positions `[...]`, with wavelengths from 2π to `rope_theta` · 2π."""
    return positions[..., None] * (1 / rope_theta ** (torch.arange(0, width, 2, device=positions.device) / width))


def sinusoids(positions: Tensor, config: ModelConfig) -> Tensor:
    """Return the sinusoidal encoding `[..., width]` of positions `[...]` (Vaswani et al., 2017)."""
    angles = _angles(positions, config.width, config.rope_theta)
    return torch.stack([angles.sin(), angles.cos()], -2 if config.in_halves else -1).flatten(-2)


class RotaryEmbedding:
    """RoPE: rotates pairs of features, so that scores depend on relative position (Su et al., 2021)."""

    def __init__(self, positions: Tensor, config: ModelConfig) -> None:
        """Compute the rotations for `positions`, which is `[length]` or `[batch, length]`."""
        angles = _angles(positions, config.head_dim, config.rope_theta).unsqueeze(-2)
        self._rotations = torch.complex(angles.cos(), angles.sin())
        self._in_halves = config.in_halves

    def __call__(self, heads: Tensor) -> Tensor:
        """Rotate queries or keys `[batch, length, heads, head_width]`."""
        if self._in_halves:
            rotated = torch.complex(*heads.float().chunk(2, -1)) * self._rotations
            return torch.cat([rotated.real, rotated.imag], -1).to(heads.dtype)
        pairs = torch.view_as_complex(heads.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self._rotations).flatten(-2).to(heads.dtype)


def distance_buckets(distances: Tensor, config: ModelConfig, causal: bool) -> Tensor:
    """Return the relative position bucket of each distance from a query back to a key (Raffel et al., 2020).

    Short distances have a bucket each, and long ones share buckets on a log scale. An encoder uses half of the buckets
    for the keys ahead.
    """
    offset: Tensor | int
    if causal:
        count = config.buckets
        offset = 0
        distances = distances.clamp_min(0)
    else:
        count = config.buckets // 2
        offset = torch.where(distances < 0, count, 0)
        distances = distances.abs()
    near = count // 2
    share = (distances.clamp_min(near) / near).log() / math.log(config.bucket_distance / near)
    far = (near + (share * (count - near)).long()).clamp_max(count - 1)
    return offset + torch.where(distances < near, distances, far)
