"""A frozen ViT, whose states are what a captioner reads. The captioner's folder holds all of it."""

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
    """Follows `data.media.Sense`."""

    def __init__(self, vit: LoadedModel) -> None:
        assert vit.feature_extractor is not None and vit.family_files is not None
        self.module, self._sight = cast(EncoderModel, vit.module), vit.feature_extractor
        self._packing = PackedWeights(int8=False)
        self.module.head = torch.nn.Identity()
        self.files = {f"{BASE_FILES}/{name}": content for name, content in vit.family_files.small_files().items()}

    @classmethod
    def read(cls, folder: ModelFolder, manifest: Manifest) -> Self:
        frozen_vit = cls(Checkpoint(folder.read_base_files(manifest)).unfilled())
        frozen_vit.module.assign(
            to_tensors(read_tensors(folder.vit)[0], dict(frozen_vit.module.named_parameters()), folder.vit)
        )
        return frozen_vit

    def write(self, folder: ModelFolder) -> None:
        write_tensors(folder.vit, to_arrays(self.module.named_parameters()))

    @torch.inference_mode()
    def __call__(self, path: Path, limits: Limits) -> Floats:
        """`[cells, width]`, without the token that stands for the whole."""
        cells = torch.from_numpy(self._sight(path, limits)).to(self.module.device)
        image = self.module.apply_frontend(Padded(cells[None], torch.tensor([len(cells)], device=cells.device)))
        with self._packing.active():
            return self.module.encoder(*image).states[0, 1:].float().cpu().numpy()
