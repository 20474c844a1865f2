"""Opening a model. Its files are checked before torch is imported, so a wrong name fails at once."""

from collections.abc import Container
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zhuyi.config.options import LoadOptions
from zhuyi.errors import warn
from zhuyi.pretrained.hub import pretrained_files
from zhuyi.storage.cache import CacheEntry
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest

if TYPE_CHECKING:
    from zhuyi.inference.model import LoadedModel

_SHOWN = {"width", "encoder_layers", "decoder_layers", "heads", "key_value_heads", "feed_forward", "activation"}
_SHOWN |= {"gated", "positions", "norm", "norm_first", "tied"}


def load(name: str | Path, options: LoadOptions) -> "LoadedModel":
    """From a folder of zhuyi's, a Hugging Face folder, or a name on the Hub."""
    if files := pretrained_files(name):
        from zhuyi.inference.pretrained import Checkpoint

        return Checkpoint(files).load(options)
    folder = ModelFolder(Path(name))
    manifest, weights = folder.read_manifest(), folder.read_weights()
    model = unfilled(folder, manifest, weights)

    from zhuyi.runtime.devices import device_and_dtype
    from zhuyi.runtime.linear import PackedWeights
    from zhuyi.storage.weights import to_tensors

    model.module.assign(to_tensors(weights, dict(model.module.named_parameters()), folder.weights))
    model.move(*device_and_dtype(options.device, options.precision))
    model.packed_weights = PackedWeights(options.precision == "int8")
    model.module.eval()
    if not manifest.scores:
        warn(f"The run in {folder} is not finished, and has yet to validate a model: this one is barely trained.")
    return model


def unfilled(folder: ModelFolder, manifest: Manifest, weights: Container[str]) -> "LoadedModel":
    """The folder's model, but for its weights, whose names these are."""
    whole = ModelFolder(folder.path.absolute())
    if manifest.settings:
        tokenizers = folder.read_tokenizers(manifest)
        from zhuyi.inference.model import LoadedModel

        model = LoadedModel.own(tokenizers, manifest)
        if manifest.settings.front == "features":
            from zhuyi.inference.frozen_vit import FrozenViT

            model.feature_extractor = FrozenViT.read(whole, manifest)
    else:
        from zhuyi.inference.pretrained import Checkpoint

        model = Checkpoint(whole.read_base_files(manifest)).tuned(manifest, weights)
    model.name, model.folder, model.files = str(folder), whole, whole.run_files
    return model


def model_info(model: "LoadedModel") -> dict[str, Any]:
    parameters = sum(parameter.numel() for parameter in model.module.parameters())
    sizes = {"parameters": parameters, "vocabulary": {"source": len(model.source), "target": len(model.target)}}
    if model.manifest and model.folder and model.profile:
        return _own_facts(model.folder, model.manifest, sizes)
    facts = {
        **{"arch": model.arch, "tasks": list(model.tasks), "context": model.context, **sizes},
        **{name: code for name, code in zip(("source_lang", "target_lang"), model.languages, strict=True) if code},
        **({"labels": list(model.labels)} if model.labels else {}),
        **{name or "generation": generation.as_options() for name, generation in model.generations.items()},
        "settings": model.module.config.model_dump(include=_SHOWN, exclude_none=True),
    }
    return _own_facts(model.folder, model.manifest, facts) if model.manifest and model.folder else facts


def model_info_by_name(name: str) -> dict[str, Any]:
    """Of one of zhuyi's own models they need no torch."""
    folder = ModelFolder(Path(name))
    if pretrained_files(name) or not (manifest := folder.read_manifest()).settings:
        return model_info(load(name, LoadOptions.parse({"device": "cpu"})))
    tokenizers, weights = folder.read_tokenizers(manifest), folder.read_weights()
    vocabulary = {"source": len(tokenizers.source), "target": len(tokenizers.target)}
    return _own_facts(folder, manifest, {"parameters": sum(a.size for a in weights.values()), "vocabulary": vocabulary})


def _own_facts(folder: ModelFolder, manifest: Manifest, sizes: dict[str, Any]) -> dict[str, Any]:
    hidden = ("tokenizers", "source_profile", "conditions", "data_id")
    recorded = {key: it for key, it in manifest.dump().items() if key not in hidden}
    if manifest.data_id and (cached := CacheEntry(manifest.data_id).path).exists():
        recorded["data_cache"] = str(cached)
    if manifest.task != "translate":
        recorded = {key: it for key, it in recorded.items() if it is not None}
    return {"tasks": [manifest.task]} | recorded | sizes | {"resumable": folder.state.exists()}
