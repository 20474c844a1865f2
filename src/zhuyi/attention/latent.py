"""Multi-head latent attention (DeepSeek-AI, 2024): the keys and values of all heads come from one small vector."""

from collections import OrderedDict
from collections.abc import Callable

import torch
from torch import Tensor, nn

from zhuyi.runtime.linear import Linear

_NORM_EPSILON = 1e-6


def low_rank_projection(inputs: int, rank: int, outputs: int, bias: bool) -> nn.Module:
    """Make a projection that passes through `rank` normalised features."""
    down, up = Linear(inputs, rank, bias), Linear(rank, outputs, bias=False)
    return nn.Sequential(OrderedDict(down=down, norm=nn.RMSNorm(rank, _NORM_EPSILON), up=up))


class LatentProjection(nn.Module):
    """Compresses a position to `rank` features and a rotary key that all heads share. Only those are cached."""

    def __init__(self, width: int, heads: int, head_width: int, rank: int, rotary_width: int, bias: bool) -> None:
        super().__init__()
        self.heads, self.head_width, self.rank, self.rotary_width = heads, head_width, rank, rotary_width
        self.down = Linear(width, rank + rotary_width, bias)
        self.norm = nn.RMSNorm(rank, _NORM_EPSILON)
        self.up = Linear(rank, heads * 2 * head_width, bias=False)

    def rotated(self, heads: Tensor, rotate: Callable[[Tensor], Tensor] | None) -> Tensor:
        """Rotate the last `rotary_width` features of `[..., length, heads, features]`."""
        if rotate is None or not self.rotary_width:
            return heads
        return torch.cat([heads[..., : -self.rotary_width], rotate(heads[..., -self.rotary_width :].clone())], -1)

    def compress(self, states: Tensor, rotate: Callable[[Tensor], Tensor] | None) -> Tensor:
        """Map `[..., length, width]` to `[..., 1, length, rank + rotary_width]`."""
        latent, rotary = self.down(states).unsqueeze(-2).split([self.rank, self.rotary_width], -1)
        normalised = self.norm(latent.to(self.norm.weight.dtype)).to(latent.dtype)  # They differ under autocast.
        return torch.cat([normalised, self.rotated(rotary, rotate)], -1).transpose(-3, -2)

    def expand(self, compressed: Tensor) -> tuple[Tensor, Tensor]:
        """Return each head's keys `[..., heads, length, head_width + rotary_width]`, and its values."""
        latent, rotary = compressed.split([self.rank, self.rotary_width], -1)
        keys, values = self.up(latent.squeeze(-3)).unflatten(-1, (self.heads, -1)).transpose(-3, -2).chunk(2, -1)
        return torch.cat([keys, rotary.expand(*keys.shape[:-1], -1)], -1), values

    def absorb(self, queries: Tensor) -> Tensor:
        """Return queries for the compressed keys: q · (W c) is (Wᵀ q) · c, so a step need not expand the cache."""
        content, rotary = queries.split([self.head_width, self.rotary_width], -1)
        return torch.cat([torch.einsum("...hqf,hfr->...hqr", content, self._up_weights(0, content)), rotary], -1)

    def expand_values(self, mixed: Tensor) -> Tensor:
        """Map each head's weighted sum of compressed positions to that of its values."""
        return torch.einsum("...hqr,hfr->...hqf", mixed[..., : self.rank], self._up_weights(1, mixed))

    def _up_weights(self, part: int, like: Tensor) -> Tensor:
        """Return the weights `[heads, head_width, rank]` that make the keys (part 0) or the values (part 1)."""
        return self.up.weight.unflatten(0, (self.heads, 2, self.head_width))[:, part].to(like.dtype)
