"""A checkpoint's tensors as a model's parameters. Each must be used, and each parameter filled."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from zhuyi.errors import InputError
from zhuyi.pretrained.config import PretrainedConfig, read_pretrained_config
from zhuyi.pretrained.families.base import Stored
from zhuyi.pretrained.tensor_files import StoredTensor, stored_tensors
from zhuyi.storage.checkpoint_files import CONFIG, Files
from zhuyi.storage.tensors import damaged

_FILES = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_OLD_ENDINGS = {"gamma": "weight", "beta": "bias"}


def weight_files(files: Files) -> list[Path]:
    first = files.require(*_FILES)
    if first.suffix != ".json":
        return [first]
    places = files.json(first.name).get("weight_map")
    shards = set(map(str, places.values())) if isinstance(places, dict) else set()
    if not shards or not all(re.fullmatch(r"\w[\w.-]*", shard) for shard in shards):
        raise damaged(first, "it does not list the shards beside it")
    return [files.require(shard) for shard in sorted(shards)]


class Weights:
    """The tensors stay in their files, mapped into memory, unless their type or device has to change."""

    def __init__(self, files: Files, paths: list[Path], description: PretrainedConfig) -> None:
        self._files, self._family = files, description.family
        self._tensors: dict[str, StoredTensor] = {}
        self._copies: list[tuple[str, str, StoredTensor]] = []
        copies = {self._plain(copy): self._plain(name) for copy, name in self._family.copies.items()}
        found = {self._plain(name): tensor for path in paths for name, tensor in stored_tensors(path)}
        for name in sorted(found, key=copies.__contains__):
            if (first := copies.get(name, name)) in self._tensors:
                self._copies.append((name, first, found[name]))
            else:
                self._tensors[first] = found[name]
        self.description = self._as_stored(description)

    def _plain(self, name: str) -> str:
        stem, dot, ending = name.removeprefix("~").removeprefix(self._family.prefix).rpartition(".")
        return stem + dot + _OLD_ENDINGS.get(ending, ending)

    def _as_stored(self, description: PretrainedConfig) -> PretrainedConfig:
        """What a config does not tell, or tells wrongly: whether there is a head, a tied output and its bias."""
        masked = self._family.variants.get("ForMaskedLM")
        if (
            masked
            and not description.variant.tasks
            and self._plain(str(masked.names["head.output_bias"])) in self._tensors
        ):
            description = read_pretrained_config(self._files, masked)
        self.description, changes = description, {}
        writes = description.model_config.head is None and description.model_config.decoder_layers
        if writes or description.model_config.head == "words":
            side, first = ("decoder", "encoder" if description.model_config.reads_text else "decoder")
            output = self._stored(f"{side if writes else 'head'}.output.weight").name
            embedding = self._stored(f"{first}.embedding.weight").name
            changes["tied"] = bool(description.config["tie_word_embeddings"]) and self._tie(output, embedding)
        if description.model_config.decoder_layers and description.model_config.output_bias:
            changes["output_bias"] = self._stored("decoder.output_bias").name in self._tensors
        return dataclasses.replace(description, model_config=description.model_config.model_copy(update=changes))

    def _tie(self, output: str, embedding: str) -> bool:
        """Decide whether an output layer that the config ties is tied, and if so keep only the embedding.

        Where both are stored and differ, the stored output counts, as in transformers 5: its T5 configs claim the
        tie for every model. Only a family with `stale_output` is tied even so.
        """
        if output not in self._tensors:
            return True
        stored = self._tensors[output]
        if embedding in self._tensors and not (self._family.stale_output or _equal(stored, self._tensors[embedding])):
            return False
        self._tensors.setdefault(embedding, self._tensors.pop(output))
        return True

    def _stored(self, parameter: str) -> Stored:
        stored = self.description.stored(parameter)
        return stored._replace(name=self._plain(stored.name))

    def fill(self, expected: Mapping[str, Tensor], device: torch.device, dtype: torch.dtype) -> dict[str, Tensor]:
        """A tensor for each of the `expected` parameters."""
        places = {name: self._stored(name) for name in expected}
        needed = {stored.name for stored in places.values()}
        if absent := sorted(needed - self._tensors.keys()):
            raise InputError(f"{self._files} lacks {_listed(absent)}, which its {CONFIG} calls for.")
        if unused := sorted(name for name in self._tensors.keys() - needed if not re.match(self._family.idle, name)):
            raise InputError(f"{self._files} holds {_listed(unused)}, for which its {CONFIG} has no place.")
        for name, first, copy in self._copies:
            if not _equal(copy, self._tensors[first]):
                raise InputError(f"In {self._files}, {name} differs from {first}, which zhuyi does not implement.")
        # The three parts of one tensor come one after another, and share it.
        read_checked = functools.lru_cache(2)(lambda name: self._checked(name, device, dtype))
        return {name: self._fitted(read_checked(places[name].name), places[name], p) for name, p in expected.items()}

    def _checked(self, name: str, device: torch.device, dtype: torch.dtype) -> Tensor:
        """Return a tensor, unless it looks like an overflow or an unfinished download. These files have no checksum."""
        stored = self._tensors[name]
        path, tensor = stored.path, stored.value
        if tensor is None:
            raise InputError(f"{path} holds {name} as {stored.kind}: zhuyi runs plain floats.")
        extremes = torch.stack(tensor.aminmax())
        if not extremes.isfinite().all():
            raise damaged(path, f"{name} holds numbers that are not finite")
        if tensor.ndim == 2 and min(tensor.shape) > 2 and not extremes.any():
            raise damaged(path, f"{name} is all zeros")
        converted = tensor.to(device, dtype)
        stored.release()  # The rows of an embedding then take memory only when they are used.
        return converted

    def _fitted(self, tensor: Tensor, stored: Stored, parameter: Tensor) -> Tensor:
        shape = [len(parameter) * (1 if stored.third is None else 3), *parameter.shape[1:]]
        shape = [1, *shape] if stored.row else shape[::-1] if stored.transposed else shape
        if list(tensor.shape) != shape:
            reason = f"{stored.name} is {list(tensor.shape)}, but by {CONFIG} it is {shape}"
            raise damaged(self._tensors[stored.name].path, reason)
        tensor = tensor[0] if stored.row else tensor.t() if stored.transposed else tensor
        return tensor if stored.third is None else tensor.chunk(3)[stored.third]


def _equal(first: StoredTensor, second: StoredTensor) -> bool:
    is_equal = first.value is not None and second.value is not None and torch.equal(first.value, second.value)
    first.release()
    second.release()
    return is_equal


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more tensors" if names[3:] else "")
