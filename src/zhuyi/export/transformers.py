"""Exporting a model as a checkpoint that transformers loads, by reading its family's table of names backwards."""

import dataclasses
import json
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from zhuyi.console import Notify
from zhuyi.data.chat import Turns
from zhuyi.export.folder import MARKER_KEY, MARKER_VALUE, TRANSFORMERS_WEIGHTS, prepare_output_folder
from zhuyi.export.gpt2 import gpt2_files
from zhuyi.inference.model import LoadedModel
from zhuyi.pretrained.config import PretrainedConfig, read_pretrained_config
from zhuyi.pretrained.families.base import StoredAs
from zhuyi.storage.atomic import open_atomic, write_atomic
from zhuyi.storage.checkpoint_files import CONFIG, Files
from zhuyi.storage.manifest import to_json
from zhuyi.storage.tensors import Arrays, write_safetensors
from zhuyi.storage.weights import to_arrays


def export_transformers(model: LoadedModel, out: Path, notify: Notify) -> None:
    """Export a model of a pretrained family, or one that was trained from scratch with GPT-2's architecture."""
    if model.family_files:
        _export_checkpoint(model, model.family_files, out, notify)
        return
    contents = gpt2_files(model)
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in contents.items():
            Path(scratch, name).write_bytes(content)
        _export_checkpoint(model, Files(Path(scratch)), out, notify)


def _export_checkpoint(model: LoadedModel, files: Files, out: Path, notify: Notify) -> None:
    """Write the model's weights, with the config and tokenizer in `files`."""
    config = read_pretrained_config(files)
    if not config.variant.tasks and model.tasks:  # Its weights have a head that its config does not name.
        config = read_pretrained_config(files, config.family.variants["ForMaskedLM"])
    config = dataclasses.replace(config, model_config=model.module.config)
    weights = to_arrays(model.module.named_parameters())
    contents = files.small_files()
    config_values = _updated_config(json.loads(contents.pop(CONFIG)), config)

    # The marker comes first and the weights last, so that an interrupted export can be replaced, and never loads.
    prepare_output_folder(out)
    write_atomic(out / CONFIG, to_json(config_values))
    for name, content in contents.items():
        write_atomic(out / name, content)
    with open_atomic(out / TRANSFORMERS_WEIGHTS) as file:
        write_safetensors(file, as_stored(config, weights), {"format": "pt"})
    notify(f"Wrote {out}, a {config.class_name}.")
    _explain_input_format(model, notify)


def _updated_config(values: dict[str, Any], config: PretrainedConfig) -> dict[str, Any]:
    """Return the values of config.json, brought into line with the exported weights."""
    changes: dict[str, Any] = {"architectures": [config.class_name], MARKER_KEY: MARKER_VALUE, "dtype": "float32"}
    if "torch_dtype" in values:  # The older name of that key.
        changes["torch_dtype"] = "float32"
    if config.has_lm_head and not config.family.tie_key_scales_output:
        changes["tie_word_embeddings"] = config.model_config.tied  # The base model's config may say otherwise.
    return values | changes


def _explain_input_format(model: LoadedModel, notify: Notify) -> None:
    """Tell the user what zhuyi adds to an input and transformers does not."""
    if model.generations and not model.feature_extractor:
        prompt = model.default_generation.prompt
        if prompt:
            notify(f"Put its prompt before each input: {prompt!r}. It is the `prefix` in config.json.")
    if model.is_language_model and "prompt" in model.finetuning:
        notify(f"Begin each message to it with its prompt: {model.finetuning['prompt']!r}.")
    if isinstance(model.template, Turns) and model.template.history:
        separator = "".join(model.source.pieces(model.source.special_tokens.after))
        notify(f"It reads the last {model.template.history + 1} turns of a dialogue, with {separator} between them.")


def as_stored(config: PretrainedConfig, weights: Arrays) -> Arrays:
    """Convert weights from zhuyi's names and layouts to those of the family's checkpoints."""

    def with_prefix(name: str) -> str:
        return name.replace("{prefix}", config.family.tensor_prefix)

    # A tensor has one part, unless it is a fused projection.
    parts: dict[StoredAs, dict[int, np.ndarray]] = defaultdict(dict)
    for name, array in weights.items():
        stored = config.stored_as(name)
        parts[stored._replace(part=0)][stored.part] = array

    tensors = {}
    for stored, arrays in parts.items():
        tensor = arrays[0] if len(arrays) == 1 else np.concatenate([arrays[index] for index in sorted(arrays)])
        if stored.transposed:
            tensor = tensor.T
        if stored.unsqueezed:
            tensor = tensor[None]
        tensors[with_prefix(stored.name)] = tensor

    if not config.model_config.tied:  # transformers then ties no other tensor either, so each alias is stored.
        for alias, name in config.tensor_aliases.items():
            if with_prefix(name) in tensors:
                tensors[with_prefix(alias)] = tensors[with_prefix(name)]
    return tensors
