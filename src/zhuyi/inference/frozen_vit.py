"""A frozen Vision Transformer that serves a captioning model as its feature extractor."""

from pathlib import Path
from typing import Self, cast

import torch

from zhuyi.config.limits import Limits
from zhuyi.data.media import Floats
from zhuyi.inference.model import LoadedModel
from zhuyi.inference.pretrained import Checkpoint
from zhuyi.models.base import Padded
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.runtime.linear import PackedWeights
from zhuyi.storage.folder import BASE_FILES, ModelFolder
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.tensors import read_tensors, write_tensors
from zhuyi.storage.weights import to_arrays, to_tensors


class FrozenViT:
    """A `FeatureExtractor` that turns an image into a ViT's hidden states. It is saved with the captioning model."""

    def __init__(self, vit: LoadedModel) -> None:
        assert vit.feature_extractor is not None and vit.family_files is not None
        self.module = cast(EncoderModel, vit.module)
        self.module.head = torch.nn.Identity()
        self.files = {f"{BASE_FILES}/{name}": content for name, content in vit.family_files.small_files().items()}
        """The ViT's config files, by their paths in the captioning model's folder."""
        self._image_processor = vit.feature_extractor
        self._packed_weights = PackedWeights()

    @classmethod
    def read(cls, folder: ModelFolder, manifest: Manifest) -> Self:
        """Load the ViT from a captioning model's folder."""
        vit = cls(Checkpoint(folder.read_base_files(manifest)).build())
        arrays, _ = read_tensors(folder.vit)
        vit.module.assign(to_tensors(arrays, dict(vit.module.named_parameters()), folder.vit))
        return vit

    def write(self, folder: ModelFolder) -> None:
        """Save the ViT's weights in a captioning model's folder."""
        write_tensors(folder.vit, to_arrays(self.module.named_parameters()))

    @torch.inference_mode()
    def __call__(self, path: Path, limits: Limits) -> Floats:
        """Return the last layer's states for an image, `[patches, width]`, without the class token."""
        patches = torch.from_numpy(self._image_processor(path, limits)).to(self.module.device)
        lengths = torch.tensor([len(patches)], device=patches.device)
        embedded = self.module.apply_frontend(Padded(patches[None], lengths))
        with self._packed_weights.active():
            states = self.module.encoder(*embedded).states
        return states[0, 1:].float().cpu().numpy()
