"""An encoder with no attention or recurrence, for an image whose front end has done the work."""

from torch import Tensor, nn

from zhuyi.attention import Attention, padding_mask
from zhuyi.config.model import ModelConfig
from zhuyi.models.protocol import Memory
from zhuyi.runtime.rng import dropout


class NormOnlyEncoder(nn.Module):
    """Applies only LayerNorm and dropout to the front end's vectors, each by itself."""

    def __init__(self, config: ModelConfig, _: nn.Embedding | None) -> None:
        super().__init__()
        self.dropout = config.dropout
        self.norm = nn.LayerNorm(config.width)

    def forward(self, patches: Tensor, lengths: Tensor) -> Memory:
        """Return the memory of `patches` `[images, patches, width]`, which have no padding. The summary is the mean."""
        states = dropout(self.norm(patches), self.dropout if self.training else 0)
        return Memory(states, states.mean(1), padding_mask(lengths, patches.shape[1]))

    def attentions(self) -> dict[str, list[Attention]]:
        return {}
