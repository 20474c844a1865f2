"""What a run writes as it goes: the checkpoint, the best model, and the records."""

import json
from typing import Any

import torch
from torch import Tensor, nn

from zhuyi.storage.atomic import write_whole
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import FORMAT_VERSION, Manifest, parse_record, to_json
from zhuyi.storage.tensors import Arrays, damaged, read_tensors, write_tensors
from zhuyi.storage.weights import to_arrays, to_tensors
from zhuyi.training.freezing import merged_parameters
from zhuyi.training.optim import trained_parameters
from zhuyi.training.state import RunState
from zhuyi.version import __version__


def read_checkpoint(folder: ModelFolder) -> tuple[RunState, Arrays]:
    arrays, record = read_tensors(folder.state)
    return parse_record(record, folder.state, RunState), arrays


def read_records(folder: ModelFolder) -> list[dict[str, Any]]:
    """The run's records of training and validation; none if the file has been deleted."""
    try:
        return [json.loads(line) for line in folder.metrics.read_bytes().splitlines()]
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise damaged(folder.metrics, error) from None


def read_frozen(folder: ModelFolder, manifest: Manifest) -> Arrays:
    return read_tensors(folder.frozen)[0] if manifest.tuning else {}


def _scores(record: dict[str, Any], *without: str) -> dict[str, Any]:
    return {name: value for name, value in record.items() if name not in ("split", "seconds", *without)}


class Checkpointer:
    def __init__(
        self, folder: ModelFolder, manifest: Manifest, module: nn.Module, optimizer: dict[str, Tensor]
    ) -> None:
        self.folder, self._manifest, self._module = folder, manifest, module
        self._weights = {f"weights/{name}": tensor for name, tensor in trained_parameters(module).items()}
        self._optimizer = optimizer

    def _changing(self, state: RunState) -> dict[str, Tensor]:
        """Before the first step the optimiser holds only zeros."""
        return self._weights | (self._optimizer if state.step else {})

    @torch.no_grad()
    def restore(self, state: RunState, arrays: Arrays) -> None:
        changing = self._changing(state)
        for name, tensor in to_tensors(arrays, changing, self.folder.state).items():
            changing[name].copy_(tensor)

    def save_frozen(self) -> None:
        if self._manifest.tuning:
            frozen = ((name, it) for name, it in self._module.named_parameters() if not it.requires_grad)
            write_tensors(self.folder.frozen, to_arrays(frozen))

    def save(self, state: RunState) -> None:
        """The model goes first: a run killed between the two replays its way to the same one."""
        if state.best.get("step", state.step) == state.step:
            self.folder.write_weights(to_arrays(merged_parameters(self._module)))
        training = {"steps": state.step, "epochs": round(state.epochs, 2), "tokens": state.tokens}
        progress = {"seconds": round(state.seconds, 1), "finished": state.schedule.finished}
        base = self._manifest.base and self._manifest.base | _scores(state.before, "step", "epoch")
        changes: dict[str, Any] = {
            "training": self._manifest.training | training | progress,
            "scores": _scores(state.best),
        }
        changes |= {"base": base, "format_version": FORMAT_VERSION, "zhuyi_version": __version__}
        manifest = Manifest.model_validate(dict(self._manifest) | changes | state.findings)
        self.folder.write_manifest(manifest)
        origin: dict[str, Any] = {"arch": manifest.arch, "tokens": manifest.tokens}
        if base:
            origin = ({} if manifest.tuning else origin) | {"base": base["name"]}
            origin |= {"prompt": base["prompt"]} if "prompt" in base else {}
        languages = manifest.model_dump(include={"source_lang", "target_lang"}, exclude_none=True)
        repeat = origin | languages | {"seed": manifest.seed, "steps": max(1, state.step)}
        write_whole(self.folder.settings, to_json(repeat | manifest.training_config.model_dump(exclude_none=True)))
        record = state.model_dump() | {"format_version": FORMAT_VERSION}
        write_tensors(self.folder.state, to_arrays(self._changing(state).items()), record)

    def rewrite_records(self, state: RunState) -> None:
        """Drops what a killed run recorded after its last checkpoint."""
        write_whole(self.folder.metrics, "".join(json.dumps(record) + "\n" for record in state.records))

    def add_record(self, state: RunState, record: dict[str, Any]) -> None:
        state.records.append(record)
        with self.folder.metrics.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps(record) + "\n")
