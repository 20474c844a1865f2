"""Front ends: from sound or an image `[batch, positions, features]` to what an encoder reads in the place of tokens."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, pad

from zhuyi.attention import padding_mask
from zhuyi.config.model import ModelConfig
from zhuyi.runtime.rng import current_generator


class AudioFrontend(nn.Module):
    """Two convolutions over time, which together take the frames of a position to one vector."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.first = nn.Conv1d(config.bands, config.width, 3, config.frames // 2, 1)
        self.second = nn.Conv1d(config.width, config.width, 3, 2, 1)

    def forward(self, vectors: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        config, real = self.config, padding_mask(lengths, vectors.shape[1])[..., None]
        if missing := max(0, config.source_positions - vectors.shape[1]):
            vectors, real = pad(vectors, (0, 0, 0, missing)), pad(real, (0, 0, 0, missing))
        if config.source_positions:  # What is shorter ends in a silent frame, and goes on with that.
            vectors = torch.where(real, vectors, vectors[range(len(vectors)), lengths - 1, -1][:, None, None])
            lengths = torch.full_like(lengths, config.source_positions)
        frames = vectors.reshape(len(vectors), -1, config.bands)
        if self.training and config.token_dropout:
            frames = _augmented(frames, lengths * config.frames, config.token_dropout)
        return gelu(self.second(gelu(self.first(frames.mT)))).mT, lengths


def _augmented(frames: Tensor, lengths: Tensor, share: float) -> Tensor:
    """SpecAugment (Park et al., 2019): about this share of the bands is blanked, and half of it of the time."""

    def kept(size: int, count: int, extent: Tensor | int, widest: Tensor | float) -> Tensor:
        middles, widths = torch.rand(2, len(frames), count, 1, generator=current_generator(), device=frames.device)
        return ((torch.arange(size, device=frames.device) - middles * extent).abs() >= widths * widest / 2).all(1)

    (_, length, bands), lengths = frames.shape, lengths[:, None, None]
    count = 1 + length // 50  # Short gaps, so that no word is lost whole.
    return (
        frames
        * kept(length, count, lengths, share * lengths / count)[..., None]
        * kept(bands, 2, bands, share * bands)[:, None]
    )


class ConvFrontend(nn.Module):
    """A small convolutional network. A cell sees little beyond itself, so attention to it means that place."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, self.cell = config.width, config.cell_size
        sizes = (3, max(8, width // 4), max(8, width // 2), width)
        self.layers = nn.ModuleList(nn.Conv2d(*pair, 4, 2, 1) for pair in itertools.pairwise(sizes))
        self.mixing = nn.Linear(width, width)
        self.places = nn.Parameter(torch.empty((config.image_size // self.cell) ** 2, width))

    def forward(self, vectors: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        side, cell = math.isqrt(vectors.shape[1]), self.cell
        cells = vectors.view(-1, side, side, 3, cell, cell).permute(0, 1, 4, 2, 5, 3)
        states = cells.reshape(-1, side * cell, side * cell, 3).permute(0, 3, 1, 2)
        for layer in self.layers:
            states = gelu(layer(states))
        states = states.flatten(2).mT
        return states + gelu(self.mixing(states + self.places)) + self.places, lengths


class FeatureFrontend(nn.Module):
    """The states of a frozen model, brought to the width."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.projection = nn.Linear(config.features, config.width)

    def forward(self, vectors: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.projection(vectors), lengths


class PatchEmbedding(nn.Module):
    """ViT's: each cell projected, after a token that stands for the whole image."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, cell = config.width, config.cell_size
        self.projection = nn.Conv2d(3, width, cell, cell)
        self.whole = nn.Parameter(torch.empty(1, width))
        self.places = nn.Parameter(torch.empty(1 + (config.image_size // cell) ** 2, width))

    def forward(self, vectors: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        states = linear(vectors, self.projection.weight.flatten(1), self.projection.bias)
        return torch.cat([self.whole.expand(len(states), 1, -1), states], 1) + self.places, lengths + 1


FRONTENDS: dict[str, type[AudioFrontend | ConvFrontend | FeatureFrontend | PatchEmbedding]] = {
    "sound": AudioFrontend,
    "pixels": ConvFrontend,
    "features": FeatureFrontend,
    "patches": PatchEmbedding,
}
