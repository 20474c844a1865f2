"""What training changes: which of a model's weights, and which further ones that are merged into those."""

import re
from collections.abc import Iterator
from typing import cast

import torch
from torch import Tensor, nn

from zhuyi.config.finetune import FinetuneConfig
from zhuyi.layers.char_ngrams import CharNgramEmbedding
from zhuyi.layers.lora import LoRALinear
from zhuyi.models.base import BaseNetwork
from zhuyi.tokenization.base import Tokenizer

_EMBEDDING = re.compile(r"front\.|\w+\.(embedding|embedding_norm|positions|types|distances)\.")
_LAYER = re.compile(r"\w+\.(?:blocks|layers)\.(\d+)\.")


def freeze_and_add_lora(module: nn.Module, tuning: FinetuneConfig, seed: int) -> None:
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
            module.set_submodule(name, LoRALinear(layer, tuning.lora, generator))


def add_char_ngrams(module: BaseNetwork, tokenizer: Tokenizer) -> None:
    """Of the tokens that its encoder reads."""
    spellings = [tokenizer.decode([token]).strip("\ufffd") for token in range(len(tokenizer))]
    table = cast(nn.Embedding, module.get_submodule("encoder.embedding"))
    module.set_submodule("encoder.embedding", CharNgramEmbedding(table, spellings, module.config.dropout))


@torch.no_grad()
def merged_parameters(module: nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Those of a plain model that gives the same."""
    merging = {
        name: layer for name, layer in module.named_modules() if isinstance(layer, LoRALinear | CharNgramEmbedding)
    }
    for name, parameter in module.named_parameters():
        owner, _, attribute = name.replace(".runs.weight", ".runs").rpartition(".")
        if owner not in merging or attribute == "bias":
            yield name, parameter
        elif attribute == "weight":
            yield name, merging[owner].merged()
