"""An encoder with no layers, for an image whose front end has done the work."""

from torch import Tensor, nn

from zhuyi.attention import Attention, padding_mask
from zhuyi.config.blueprint import Blueprint
from zhuyi.models.protocol import Memory
from zhuyi.runtime.randomness import dropout


class PlainEncoder(nn.Module):
    def __init__(self, blueprint: Blueprint, _: nn.Embedding | None) -> None:
        super().__init__()
        self.dropout, self.norm = blueprint.dropout, nn.LayerNorm(blueprint.width)

    def forward(self, cells: Tensor, lengths: Tensor) -> Memory:
        """`cells` is `[images, cells, width]`, with no padding. The summary is their mean."""
        states = dropout(self.norm(cells), self.dropout * self.training)
        return Memory(states, states.mean(1), padding_mask(lengths, cells.shape[1]))

    def attentions(self) -> dict[str, list[Attention]]:
        return {}
