"""Front ends, which turn audio or image features `[batch, positions, features]` into an encoder's input vectors."""

import itertools
import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear, pad

from zhuyi.attention import padding_mask
from zhuyi.config.model import ModelConfig
from zhuyi.runtime.rng import current_generator

_FRAMES_PER_TIME_MASK = 50  # Many short masks, so that no word is lost whole.
_FREQUENCY_MASKS = 2


class AudioFrontend(nn.Module):
    """Two convolutions over time, which subsample log-mel frames to one vector a position, as in Whisper."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.first = nn.Conv1d(config.bands, config.width, kernel_size=3, stride=config.frames // 2, padding=1)
        self.second = nn.Conv1d(config.width, config.width, kernel_size=3, stride=2, padding=1)

    def forward(self, vectors: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        config = self.config
        if config.source_positions:
            vectors = _pad_with_silence(vectors, lengths, config.source_positions)
            lengths = torch.full_like(lengths, config.source_positions)
        frames = vectors.reshape(len(vectors), -1, config.bands)  # [batch, frames, mel bands]
        if self.training and config.token_dropout:  # For audio, this setting is the strength of SpecAugment.
            frames = _spec_augment(frames, lengths * config.frames, config.token_dropout)
        states = gelu(self.first(frames.mT))
        states = gelu(self.second(states))  # [batch, width, positions]
        return states.mT, lengths


def _pad_with_silence(vectors: Tensor, lengths: Tensor, length: int) -> Tensor:
    """Pad each recording to `length` positions with the level of silence.

    The feature extractor ends a recording that needs padding with a silent frame, so its last value is that level.
    """
    valid = padding_mask(lengths, vectors.shape[1])[..., None]
    missing = length - vectors.shape[1]
    if missing > 0:
        vectors = pad(vectors, (0, 0, 0, missing))
        valid = pad(valid, (0, 0, 0, missing))
    silence = vectors[range(len(vectors)), lengths - 1, -1]
    return torch.where(valid, vectors, silence[:, None, None])


def _spec_augment(frames: Tensor, lengths: Tensor, share: float) -> Tensor:
    """Apply SpecAugment (Park et al., 2019): mask about `share` of the bands, and half that share of the time."""

    def keep_mask(size: int, count: int, extent: Tensor | int, max_width: Tensor | float) -> Tensor:
        """Return `[batch, size]`, False in `count` random spans whose middles lie within `extent`."""
        middles, widths = torch.rand(2, len(frames), count, 1, generator=current_generator(), device=frames.device)
        distances = (torch.arange(size, device=frames.device) - middles * extent).abs()
        return (distances >= widths * max_width / 2).all(1)

    _, length, bands = frames.shape
    lengths = lengths[:, None, None]
    time_masks = 1 + length // _FRAMES_PER_TIME_MASK
    kept_frames = keep_mask(length, time_masks, lengths, share * lengths / time_masks)
    kept_bands = keep_mask(bands, _FREQUENCY_MASKS, bands, share * bands)
    return frames * kept_frames[..., None] * kept_bands[:, None]


class ConvFrontend(nn.Module):
    """A small CNN over an image. Its receptive field is small, so attention to a patch points at that region."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.width
        self.patch_size = config.patch_size
        channels = (3, max(8, width // 4), max(8, width // 2), width)
        self.layers = nn.ModuleList(
            nn.Conv2d(inputs, outputs, kernel_size=4, stride=2, padding=1)
            for inputs, outputs in itertools.pairwise(channels)
        )
        self.mixing = nn.Linear(width, width)
        # The position embeddings of the patches. Saved weights use this name.
        self.places = nn.Parameter(torch.empty((config.image_size // self.patch_size) ** 2, width))

    def forward(self, vectors: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Map patches `[batch, patches, 3 * patch size ** 2]` to `[batch, patches, width]`."""
        states = self._join_patches(vectors)
        for layer in self.layers:
            states = gelu(layer(states))
        states = states.flatten(2).mT  # [batch, patches, width]
        # A residual layer on the states and their positions, which lets a patch's content interact with its position.
        mixed = gelu(self.mixing(states + self.places))
        return states + mixed + self.places, lengths

    def _join_patches(self, vectors: Tensor) -> Tensor:
        """Put the flattened patches of a square grid back together, as images `[batch, 3, height, width]`."""
        side = math.isqrt(vectors.shape[1])
        size = self.patch_size
        patches = vectors.view(-1, side, side, 3, size, size)  # [batch, row, column, channel, y, x]
        pixels = patches.permute(0, 1, 4, 2, 5, 3)  # [batch, row, y, column, x, channel]
        images = pixels.reshape(-1, side * size, side * size, 3)
        return images.permute(0, 3, 1, 2)


class FeatureFrontend(nn.Module):
    """Projects the features of a frozen image encoder to the model's width."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.projection = nn.Linear(config.features, config.width)

    def forward(self, vectors: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return self.projection(vectors), lengths


class PatchEmbedding(nn.Module):
    """ViT's patch embedding, with a class token and learnt position embeddings."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, patch_size = config.width, config.patch_size
        self.projection = nn.Conv2d(3, width, patch_size, patch_size)
        # Saved weights use these names: `whole` is the class token, and `places` are the position embeddings.
        self.whole = nn.Parameter(torch.empty(1, width))
        self.places = nn.Parameter(torch.empty(1 + (config.image_size // patch_size) ** 2, width))

    def forward(self, vectors: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        states = linear(vectors, self.projection.weight.flatten(1), self.projection.bias)
        class_token = self.whole.expand(len(states), 1, -1)
        return torch.cat([class_token, states], 1) + self.places, lengths + 1


FRONTENDS: dict[str, type[AudioFrontend | ConvFrontend | FeatureFrontend | PatchEmbedding]] = {
    "sound": AudioFrontend,
    "pixels": ConvFrontend,
    "features": FeatureFrontend,
    "patches": PatchEmbedding,
}
