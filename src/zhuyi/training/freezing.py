"""Choose the trained parameters: freeze weights, add LoRA, n-grams or a lexicon, and merge those in to save."""

import re
from typing import cast

import torch
from torch import Tensor, nn

from zhuyi.config.finetune import FinetuneConfig
from zhuyi.data.translation_table import TranslationTable
from zhuyi.layers.bag_of_ngrams import BagOfNgrams
from zhuyi.models.base import BaseNetwork
from zhuyi.runtime.linear import matrix_names
from zhuyi.runtime.upcast import bfloat16_if_exact
from zhuyi.storage.tensors import LazyArray
from zhuyi.storage.weights import lazy_array
from zhuyi.tokenization.base import Tokenizer
from zhuyi.training.char_ngrams import CharNgramEmbedding
from zhuyi.training.lexical_embedding import LexicalEmbedding
from zhuyi.training.lora import LoRALinear
from zhuyi.training.naive_bayes import BagWithNaiveBayes

_EMBEDDING = re.compile(r"front\.|\w+\.(embedding|embedding_norm|positions|types|distances)\.")
_LAYER = re.compile(r"\w+\.(?:blocks|layers)\.(\d+)\.")


def freeze_and_add_lora(module: nn.Module, tuning: FinetuneConfig, seed: int) -> None:
    """Freeze the weights that `tuning` names. With LoRA, freeze all, and add adapters to the other layers' matrices.

    The classification head is always trained.
    """
    for name, parameter in module.named_parameters():
        if name.startswith(("head.", "pooling.")):
            parameter.requires_grad_(True)
        else:
            parameter.requires_grad_(not tuning.lora and not _is_frozen(name, tuning))
    _choose_dtypes(module, tuning)
    if not tuning.lora:
        return
    generator = torch.Generator().manual_seed(seed)
    for name, layer in list(module.named_modules()):
        if isinstance(layer, nn.Linear) and _LAYER.match(name) and not _is_frozen(name, tuning):
            module.set_submodule(name, LoRALinear(layer, tuning.lora, generator))


def _choose_dtypes(module: nn.Module, tuning: FinetuneConfig) -> None:
    """Hold every parameter in float32, except the frozen matrices that bfloat16 holds exactly in half the memory."""
    matrices = set() if tuning.static_shapes else matrix_names(module)
    for name, parameter in module.named_parameters():
        is_frozen_matrix = name in matrices and not parameter.requires_grad
        parameter.data = bfloat16_if_exact(parameter.data) if is_frozen_matrix else parameter.data.float()


def _is_frozen(name: str, tuning: FinetuneConfig) -> bool:
    """Whether `freeze_layers` or `freeze_embeddings` covers the parameter or submodule of this name."""
    if layer := _LAYER.match(name):
        return int(layer[1]) < tuning.freeze_layers
    return tuning.freeze_embeddings and bool(_EMBEDDING.match(name))


def token_spellings(tokenizer: Tokenizer) -> list[str]:
    return [tokenizer.decode([token]).strip("\ufffd") for token in range(len(tokenizer))]


def add_naive_bayes(module: BaseNetwork) -> BagWithNaiveBayes:
    """Replace a classifier's bag of n-grams with one that also holds naive Bayes, which is still to be counted."""
    bag = BagWithNaiveBayes(cast(BagOfNgrams, module.get_submodule("head.phrases")))
    module.set_submodule("head.phrases", bag)
    return bag


def add_char_ngrams(module: BaseNetwork, tokenizer: Tokenizer) -> None:
    """Replace the encoder's embedding with one that adds character n-gram embeddings."""
    table = cast(nn.Embedding, module.get_submodule("encoder.embedding"))
    module.set_submodule(
        "encoder.embedding", CharNgramEmbedding(table, token_spellings(tokenizer), module.config.dropout)
    )


def add_lexicon(module: BaseNetwork, table: TranslationTable) -> None:
    """Replace the encoder's embedding with one that adds the decoder's embeddings of each token's translations."""
    source = cast(nn.Embedding, module.get_submodule("encoder.embedding"))
    target = cast(nn.Embedding, module.get_submodule("decoder.embedding"))
    lexical = LexicalEmbedding(source, target, torch.tensor(table.tokens), torch.tensor(table.probabilities))
    module.set_submodule("encoder.embedding", lexical)


def counted_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return what is counted from the data before training, a lexicon or naive Bayes, under its saved names."""
    tensors: dict[str, Tensor] = {}
    for layer in module.modules():
        if isinstance(layer, LexicalEmbedding):
            tensors.update(layer.named_buffers("lexicon"))
        elif isinstance(layer, BagWithNaiveBayes):
            tensors.update(layer.named_buffers())
    return tensors


def merged_arrays(module: nn.Module) -> dict[str, LazyArray]:
    """Return the parameters of an equivalent plain model, with all that training has added merged in, to be saved."""
    wrappers = LoRALinear, CharNgramEmbedding, LexicalEmbedding, BagWithNaiveBayes
    mergeable = {name: layer for name, layer in module.named_modules() if isinstance(layer, wrappers)}
    arrays = {}
    for name, parameter in module.named_parameters():
        # The n-gram table `runs` is a submodule, but counts as a parameter of the embedding that holds it.
        owner, _, attribute = name.replace(".runs.weight", ".runs").rpartition(".")
        if owner not in mergeable or attribute == "bias":
            arrays[name] = lazy_array(parameter)
        elif attribute == "weight":
            arrays[name] = lazy_array(parameter, torch.no_grad()(mergeable[owner].merged))
    return arrays
