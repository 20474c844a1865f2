"""An encoder with no layers, for an image whose front end has done the work."""

from torch import Tensor, nn

from zhuyi.attention import Attention, padding_mask
from zhuyi.config.model import ModelConfig
from zhuyi.models.protocol import Memory
from zhuyi.runtime.rng import dropout


class IdentityEncoder(nn.Module):
    def __init__(self, config: ModelConfig, _: nn.Embedding | None) -> None:
        super().__init__()
        self.dropout, self.norm = config.dropout, nn.LayerNorm(config.width)

    def forward(self, cells: Tensor, lengths: Tensor) -> Memory:
        """`cells` is `[images, cells, width]`, with no padding. The summary is their mean."""
        states = dropout(self.norm(cells), self.dropout * self.training)
        return Memory(states, states.mean(1), padding_mask(lengths, cells.shape[1]))

    def attentions(self) -> dict[str, list[Attention]]:
        return {}
