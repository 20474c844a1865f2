"""The folder of an export; and in it a model of a pretrained family, in the layout that transformers loads."""

import contextlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from zhuyi.errors import InputError
from zhuyi.pretrained.config import PretrainedConfig
from zhuyi.storage.atomic import remove, replacing, write_whole
from zhuyi.storage.checkpoint_files import CONFIG, SMALL_FILES
from zhuyi.storage.manifest import to_json
from zhuyi.storage.tensors import Arrays, write_safetensors
from zhuyi.version import __version__

_WEIGHTS, CTRANSLATE2_WEIGHTS = "model.safetensors", "model.bin"
_VOCABULARIES = (f"{side}vocabulary.json" for side in ("", "shared_", "source_", "target_"))
_EXPORTED = (_WEIGHTS, CTRANSLATE2_WEIGHTS, *_VOCABULARIES, *SMALL_FILES)
MARK = "exported_by", f"zhuyi {__version__}"
"""In the config, by which a later export knows that it may replace this one."""


def check_target(out: Path, overwrite: bool, kept: Sequence[Path]) -> None:
    """Refuse to write where it would cost the user a file. `kept` are the folders of the model and its base."""
    if any(out.resolve().is_relative_to(folder.resolve()) for folder in kept):
        raise InputError(f"-o names {out}, which would change the model or its base. Choose another folder.")
    if out.exists() and not out.is_dir():
        raise InputError(f"-o names a folder for the model, but {out} is a file.")
    there = sorted(path.name for path in out.iterdir()) if out.is_dir() else []
    if there and not overwrite:
        raise InputError(f"{out} holds files already, such as {there[0]}. Choose another folder, or give --overwrite.")
    with contextlib.suppress(OSError, ValueError, TypeError):
        if MARK[0] in json.loads((out / CONFIG).read_bytes()):
            return
    for name in sorted({*there} & {*_EXPORTED}):
        raise InputError(f"{out / name} is not of an export, and this one would replace it. Choose another folder.")


def clear(out: Path) -> None:
    """Make the folder, or remove an earlier export from it but for its config."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write to {out}: {error.strerror}.") from None
    for name in _EXPORTED:
        if name != CONFIG:
            remove(out / name)


def write_checkpoint(out: Path, description: PretrainedConfig, files: Mapping[str, bytes], weights: Arrays) -> None:
    """`files` are the small ones, and `weights` have zhuyi's names. Those come last, so a part never loads."""
    config = json.loads(files[CONFIG])
    config |= {"architectures": [description.class_of(description.variant)]} | dict([MARK])
    config |= dict.fromkeys({"dtype"} | ({"torch_dtype"} & config.keys()), "float32")
    model_config = description.model_config
    has_output_layer = model_config.head == "words" or (model_config.decoder_layers and not model_config.head)
    if has_output_layer and description.family.stem != "T5":  # There the same key also turns on a scale.
        config["tie_word_embeddings"] = model_config.tied  # The base's config may say otherwise.
    clear(out)
    write_whole(out / CONFIG, to_json(config))
    for name in files.keys() - {CONFIG}:
        write_whole(out / name, files[name])
    with replacing(out / _WEIGHTS) as file:
        write_safetensors(file, as_stored(description, weights), {"format": "pt"})


def as_stored(description: PretrainedConfig, weights: Arrays) -> Arrays:
    parts: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for name, array in weights.items():
        stored = description.stored(name)
        laid = array[None] if stored.row else array.T if stored.transposed else array
        parts[stored.name.replace("~", description.family.prefix)][stored.third or 0] = laid
    # Thirds of the outputs are stored only transposed, so they lie along the last axis.
    arrays = {name: np.concatenate([it[0], it[1], it[2]], -1) if 1 in it else it[0] for name, it in parts.items()}
    if not description.model_config.tied:  # transformers then ties no other tensor either.
        copies = (
            [name.replace("~", description.family.prefix) for name in it] for it in description.family.copies.items()
        )
        arrays |= {copy: arrays[name] for copy, name in copies if name in arrays}
    return arrays
