"""Which of a base's weights fine-tuning changes."""

import re

import torch
from torch import nn

from zhuyi.config.tuning import Tuning
from zhuyi.layers.lora import LowRank

_EMBEDDING = re.compile(r"\w+\.(embedding|embedding_norm|positions|types|distances)\.")
_LAYER = re.compile(r"\w+\.(?:blocks|layers)\.(\d+)\.")


def restrict(module: nn.Module, tuning: Tuning, seed: int) -> None:
    """Freeze what is to stay, and give LoRA's updates to the matrices of the layers above. A head always learns."""

    def is_frozen(name: str) -> bool:
        layer = _LAYER.match(name)
        return (
            int(layer[1]) < tuning.freeze_layers if layer else tuning.freeze_embeddings and bool(_EMBEDDING.match(name))
        )

    for name, parameter in module.named_parameters():
        parameter.requires_grad_(name.startswith(("head.", "pooling.")) or not (tuning.lora or is_frozen(name)))
    generator = torch.Generator().manual_seed(seed)
    for name, layer in list(module.named_modules()) if tuning.lora else ():
        if isinstance(layer, nn.Linear) and _LAYER.match(name) and not is_frozen(name):
            module.set_submodule(name, LowRank(layer, tuning.lora, generator))
