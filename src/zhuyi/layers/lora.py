"""LoRA: a matrix stays as it is, and an update of low rank is learnt beside it (Hu et al., 2021)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

_ALPHA = 16  # Over the rank it scales the update, so that one learning rate suits all ranks.


class LoRALinear(nn.Module):
    """In the place of a linear layer, whose parameters keep their names. At first it gives the same."""

    def __init__(self, layer: nn.Linear, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight, self.bias, self.scale = layer.weight, layer.bias, _ALPHA / rank
        down = (2 * torch.rand(rank, layer.in_features, generator=generator) - 1) * layer.in_features**-0.5
        self.down, self.up = nn.Parameter(down), nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, states: Tensor) -> Tensor:
        """`[..., inputs]` to `[..., outputs]`."""
        return linear(states, self.weight, self.bias) + linear(linear(states, self.down) * self.scale, self.up)

    def merged(self) -> Tensor:
        return torch.addmm(self.weight, self.up, self.down, alpha=self.scale)
