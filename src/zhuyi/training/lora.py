"""LoRA: low-rank adaptation of a frozen linear layer (Hu et al., 2021)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from zhuyi.runtime.matmul_kernels import plain

_ALPHA = 16  # The update is scaled by alpha / rank, so that one learning rate suits all ranks.


class LoRALinear(nn.Module):
    """A linear layer plus a low-rank update, which starts at zero. The layer's parameters keep their names."""

    def __init__(self, layer: nn.Linear, rank: int, generator: torch.Generator) -> None:
        super().__init__()
        self.weight = layer.weight
        self.bias = layer.bias
        self.scale = _ALPHA / rank
        down = (2 * torch.rand(rank, layer.in_features, generator=generator) - 1) * layer.in_features**-0.5
        self.down = nn.Parameter(down)
        self.up = nn.Parameter(torch.zeros(layer.out_features, rank))

    def forward(self, states: Tensor) -> Tensor:
        """Map `[..., inputs]` to `[..., outputs]`."""
        return plain(self.weight, states, self.bias) + linear(linear(states, self.down) * self.scale, self.up)

    def merged(self) -> Tensor:
        """Return the weight matrix with the update merged in."""
        return torch.addmm(self.weight.float(), self.up, self.down, alpha=self.scale)
