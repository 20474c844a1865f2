"""Loading a model by its name or path, and describing it.

A model's files are checked before torch is imported, so that a wrong name fails at once.
"""

import contextlib
from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zhuyi.config.options import LoadOptions
from zhuyi.config.plugins import SCORE_FACTORIES, is_known_score
from zhuyi.config.tasks import task_spec
from zhuyi.errors import InputError, warn
from zhuyi.inference.network import InferenceNetwork
from zhuyi.native.library import NativeError
from zhuyi.native.model import StoredWeights
from zhuyi.pretrained.hub import pretrained_files
from zhuyi.storage.cache import CacheEntry
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.tensors import CAN_RELEASE_PAGES, Arrays, release_pages

if TYPE_CHECKING:
    from zhuyi.inference.model import LoadedModel

_SHOWN_MODEL_CONFIG = {
    "activation",
    "attention_window",
    "decoder_layers",
    "encoder_layers",
    "feed_forward",
    "gated",
    "heads",
    "key_value_heads",
    "latent_rank",
    "norm",
    "norm_first",
    "positions",
    "rope_factor",
    "rope_scaling",
    "tied",
    "width",
}
_HIDDEN_MANIFEST_KEYS = {"tokenizers", "source_profile", "calibration", "score_sample", "conditions", "data_id"}


def load(name: str | Path, options: LoadOptions) -> "LoadedModel":
    """Load a model from a folder that zhuyi wrote, a Hugging Face folder, or a name on the Hub."""
    if files := pretrained_files(name):
        from zhuyi.inference.pretrained import Checkpoint

        return Checkpoint(files).load(options)

    folder = ModelFolder(Path(name))
    manifest = folder.read_manifest()
    # A pretrained model is large, and its file can stand in for the copy that PyTorch may never need.
    weights = folder.read_weights(mapped=CAN_RELEASE_PAGES and not manifest.is_from_scratch)
    model = build_without_weights(folder, manifest, weights)
    _give_weights(model, weights, folder.weights, options)
    if not manifest.scores:
        warn(f"The run in {folder} is not finished, and has yet to validate a model: this one is barely trained.")
    return model


def _give_weights(model: "LoadedModel", weights: Arrays, path: Path, options: LoadOptions) -> None:
    """Ready a model for inference, or raise an `InputError` if its weights do not fit it."""
    empty = model.network
    stored = StoredWeights(weights, release=lambda name: release_pages(weights[name]))
    model.network = network = InferenceNetwork(empty, stored, options, model.is_from_scratch)

    # Packing a small model checks its weights without torch. PyTorch's module says which one is wrong.
    with contextlib.suppress(NativeError):
        if model.is_from_scratch and network.native():
            return
    from zhuyi.storage.weights import check_shapes

    check_shapes(weights, dict(empty.module.named_parameters()), path)
    if not network.decodes_natively:
        parameter = next(network.module.parameters())  # Nothing is gained by waiting, and a fault shows now.
        model.move_feature_extractor(parameter.device, parameter.dtype)


def build_without_weights(folder: ModelFolder, manifest: Manifest, weight_names: Container[str]) -> "LoadedModel":
    """Build the model that a folder describes, without its weights."""
    absolute_folder = ModelFolder(folder.path.absolute())
    if manifest.is_from_scratch:
        assert manifest.settings is not None
        check_plugin(folder, manifest)
        tokenizers = folder.read_tokenizers(manifest)
        from zhuyi.inference.model import LoadedModel

        model = LoadedModel.from_manifest(tokenizers, manifest)
        if manifest.settings.front == "features":
            from zhuyi.inference.frozen_vit import FrozenViT

            model.feature_extractor = FrozenViT.read(absolute_folder, manifest)
    else:
        from zhuyi.inference.pretrained import Checkpoint

        model = Checkpoint(absolute_folder.read_base_files(manifest)).build_finetuned(manifest, weight_names)
    model.name = str(folder)
    model.folder = absolute_folder
    model.files = absolute_folder.run_files
    return model


def check_plugin(folder: ModelFolder, manifest: Manifest) -> None:
    """Raise an `InputError` unless a model's score function is built in, or registered as it was in training."""
    if manifest.settings is None:
        return
    name = manifest.settings.score
    if not is_known_score(name):
        raise InputError(
            f"{folder} has the score function {name!r}, whose code a model never holds. "
            "Pass the file that registers it, as --plugin FILE.py."
        )
    if name in SCORE_FACTORIES and (sample := manifest.score_sample):
        from zhuyi.runtime.score_checks import ScoreTrial

        if not ScoreTrial(name, sample.head_width, sample.heads, sample.length).matches(sample.values):
            raise InputError(
                f"The score function {name!r} has changed since {folder} was trained with it. "
                "Pass the plugin as it was then, or train the model again."
            )


def model_info(model: "LoadedModel") -> dict[str, Any]:
    """Describe a loaded model, as `zhuyi info` does."""
    parameters = sum(parameter.numel() for parameter in model.module.parameters())
    info = _size_info(parameters, len(model.source), len(model.target))
    if not model.is_from_scratch:
        info = _pretrained_info(model, info)
    if model.manifest and model.folder:
        info = _run_info(model.folder, model.manifest, info)
    return info


def model_info_by_name(name: str) -> dict[str, Any]:
    """Describe a model by its name or path. For one trained from scratch, this does not import torch."""
    folder = ModelFolder(Path(name))
    manifest = None if pretrained_files(name) else folder.read_manifest()
    if manifest is None or not manifest.is_from_scratch:
        return model_info(load(name, LoadOptions.parse({"device": "cpu"})))
    tokenizers = folder.read_tokenizers(manifest)
    parameters = sum(array.size for array in folder.read_weights().values())
    return _run_info(folder, manifest, _size_info(parameters, len(tokenizers.source), len(tokenizers.target)))


def _size_info(parameters: int, source_vocab_size: int, target_vocab_size: int) -> dict[str, Any]:
    return {"parameters": parameters, "vocabulary": {"source": source_vocab_size, "target": target_vocab_size}}


def _pretrained_info(model: "LoadedModel", sizes: dict[str, Any]) -> dict[str, Any]:
    """Describe a model of a pretrained family, fine-tuned or not."""
    info = {"arch": model.arch, "tasks": list(model.tasks), "context": model.context, **sizes}
    for key, language in zip(("source_lang", "target_lang"), model.languages, strict=True):
        if language:
            info[key] = language
    if model.labels:
        info["labels"] = list(model.labels)
    for name, generation in model.generations.items():
        info[name or "generation"] = generation.as_options()
    info["settings"] = model.config.model_dump(include=_SHOWN_MODEL_CONFIG, exclude_none=True)
    return info


def _run_info(folder: ModelFolder, manifest: Manifest, details: dict[str, Any]) -> dict[str, Any]:
    """Describe the run that trained a model, and add the model's `details`."""
    recorded = {key: value for key, value in manifest.dump().items() if key not in _HIDDEN_MANIFEST_KEYS}
    if manifest.base:
        recorded["base"] = {key: value for key, value in manifest.base.items() if key not in _HIDDEN_MANIFEST_KEYS}
    if manifest.data_id:
        cache_path = CacheEntry(manifest.data_id).path
        if cache_path.exists():
            recorded["data_cache"] = str(cache_path)
    if not task_spec(manifest.task).is_bilingual:  # A translator lists its languages even if they are unknown.
        recorded = {key: value for key, value in recorded.items() if value is not None}
    return {"tasks": [manifest.task], **recorded, **details, "resumable": folder.state.exists()}
