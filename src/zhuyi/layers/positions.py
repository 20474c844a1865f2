"""Positions as angles: added to the embeddings (sinusoidal), or turning queries and keys (rotary)."""

import torch
from torch import Tensor


def _angles(positions: Tensor, width: int) -> Tensor:
    """`[length]` to `[length, width / 2]`, with wavelengths from 2π to 10,000 · 2π."""
    return positions[:, None] * 10_000 ** -(torch.arange(0, width, 2, device=positions.device) / width)


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """`[length]` to `[length, width]`: sines at even features, cosines at odd (Vaswani et al., 2017)."""
    angles = _angles(positions, width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class Rotation:
    """Turns neighbouring pairs of features, so that scores depend on distance (Su et al., 2021)."""

    def __init__(self, positions: Tensor, head_width: int) -> None:
        angles = _angles(positions, head_width)[:, None]
        self._turns = torch.complex(angles.cos(), angles.sin())

    def __call__(self, heads: Tensor) -> Tensor:
        """`[batch, length, heads, head_width]` to the same."""
        pairs = torch.view_as_complex(heads.float().unflatten(-1, (-1, 2)))
        return torch.view_as_real(pairs * self._turns).flatten(-2).to(heads.dtype)
