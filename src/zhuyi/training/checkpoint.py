"""Save and restore a run: its checkpoint, its best model, and its log of metrics."""

import json
from typing import Any

import torch
from torch import Tensor, nn

from zhuyi.storage.atomic import write_atomic
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import FORMAT_VERSION, Manifest, parse_record, to_json
from zhuyi.storage.tensors import CAN_RELEASE_PAGES, Arrays, damaged, read_tensors, write_tensors
from zhuyi.storage.weights import lazy_array, to_arrays, to_tensors
from zhuyi.training.freezing import counted_tensors, merged_arrays
from zhuyi.training.optim import trained_parameters
from zhuyi.training.state import RunState
from zhuyi.training.tensorboard import EventFile
from zhuyi.version import __version__


def read_checkpoint(folder: ModelFolder) -> tuple[RunState, Arrays]:
    """Read a run's state, and the tensors for `Checkpointer.restore`."""
    arrays, record = read_tensors(folder.state)
    return parse_record(record, folder.state, RunState), arrays


def read_records(folder: ModelFolder) -> list[dict[str, Any]]:
    """Read the training and validation records from `metrics.jsonl`, or none if that file has been deleted."""
    try:
        return [json.loads(line) for line in folder.metrics.read_bytes().splitlines()]
    except FileNotFoundError:
        return []
    except ValueError as error:
        raise damaged(folder.metrics, error) from None


def read_frozen(folder: ModelFolder, manifest: Manifest) -> Arrays:
    """Read the frozen weights of a fine-tuning run. A run from scratch has none."""
    if not manifest.tuning:
        return {}
    arrays, _ = read_tensors(folder.frozen, mapped=CAN_RELEASE_PAGES)
    return arrays


def restore_counted(folder: ModelFolder, module: nn.Module) -> None:
    """Restore the lexicon or the naive Bayes that the run began with. Its data may have changed since."""
    arrays, _ = read_tensors(folder.frozen)
    live = counted_tensors(module)
    for name, saved in to_tensors(arrays, live, folder.frozen).items():
        live[name].copy_(saved)


def _scores(record: dict[str, Any], *without: str) -> dict[str, Any]:
    """Return the fields of a validation record that the manifest keeps."""
    return {name: value for name, value in record.items() if name not in ("split", "seconds", *without)}


class Checkpointer:
    """Writes a run's files into its model folder, and loads a checkpoint back into the module and the optimizer."""

    def __init__(
        self, folder: ModelFolder, manifest: Manifest, module: nn.Module, optimizer_state: dict[str, Tensor]
    ) -> None:
        self.folder = folder
        self._manifest = manifest
        self._module = module
        self._weights = {f"weights/{name}": tensor for name, tensor in trained_parameters(module).items()}
        self._optimizer_state = optimizer_state
        self._event_file: EventFile | None = None

    def _checkpoint_tensors(self, state: RunState) -> dict[str, Tensor]:
        if state.step == 0:  # The optimizer holds only zeros so far.
            return self._weights
        return self._weights | self._optimizer_state

    @torch.no_grad()
    def restore(self, state: RunState, arrays: Arrays) -> None:
        """Copy a checkpoint's tensors into the trained parameters and the optimizer's state."""
        live = self._checkpoint_tensors(state)
        for name, saved in to_tensors(arrays, live, self.folder.state).items():
            live[name].copy_(saved)

    def save_frozen(self) -> None:
        """Save what checkpoints leave out, since it never changes: frozen weights, a lexicon or naive Bayes.

        A run with anchors needs the whole base model to resume, so it saves all weights as they are at the start.
        """
        if tuning := self._manifest.tuning:
            frozen = {
                name: lazy_array(weight)
                for name, weight in self._module.named_parameters()
                if tuning.anchor_weight or not weight.requires_grad
            }
            write_tensors(self.folder.frozen, frozen)
        elif counted := counted_tensors(self._module):
            write_tensors(self.folder.frozen, to_arrays(counted.items()))

    def save(self, state: RunState) -> None:
        """Save the model if it is the best so far, and then the manifest, the settings and the checkpoint.

        The checkpoint goes last, so that a run killed in between resumes from the previous one to the same model.
        """
        if not state.best or state.best["step"] == state.step:
            self.folder.write_weights(merged_arrays(self._module))
        manifest = _updated_manifest(self._manifest, state)
        self.folder.write_manifest(manifest)
        write_atomic(self.folder.settings, to_json(_settings_to_repeat(manifest, state.step)))
        record = state.model_dump() | {"format_version": FORMAT_VERSION}
        write_tensors(self.folder.state, to_arrays(self._checkpoint_tensors(state).items()), record)

    def rewrite_records(self, state: RunState) -> None:
        """Rewrite `metrics.jsonl` from the state, which drops what a killed run logged after its last checkpoint."""
        write_atomic(self.folder.metrics, "".join(json.dumps(record) + "\n" for record in state.records))
        if state.tensorboard:
            self._event_file = EventFile(self.folder, state.records)

    def add_record(self, state: RunState, record: dict[str, Any]) -> None:
        """Append a record to the state, to `metrics.jsonl` and to any event file."""
        state.records.append(record)
        with self.folder.metrics.open("a", encoding="utf-8", newline="\n") as file:
            file.write(json.dumps(record) + "\n")
        if self._event_file:
            self._event_file.add(record)


def _updated_manifest(manifest: Manifest, state: RunState) -> Manifest:
    """Return the manifest with the run's progress and the scores of its best model."""
    progress = {
        "steps": state.step,
        "epochs": round(state.epochs, 2),
        "tokens": state.tokens,
        "seconds": round(state.seconds, 1),
        "finished": state.schedule.finished,
    }
    changes: dict[str, Any] = {
        "training": manifest.training | progress,
        "scores": _scores(state.best),
        "format_version": FORMAT_VERSION,
        "zhuyi_version": __version__,
    }
    if manifest.base:
        changes["base"] = manifest.base | _scores(state.before, "step", "epoch")
    return Manifest.model_validate(dict(manifest) | changes | state.findings)


def _settings_to_repeat(manifest: Manifest, steps: int) -> dict[str, Any]:
    """Return the content of `settings.json`, with which `--config` repeats the run."""
    settings: dict[str, Any] = {}
    if not (manifest.base and manifest.tuning):  # A captioner may have a base and still be trained from scratch.
        settings.update(arch=manifest.arch, tokens=manifest.tokens)
    if manifest.base:
        settings["base"] = manifest.base["name"]
        if "prompt" in manifest.base:
            settings["prompt"] = manifest.base["prompt"]
    settings.update(manifest.model_dump(include={"source_lang", "target_lang"}, exclude_none=True))
    settings.update(seed=manifest.seed, steps=max(1, steps))
    return settings | manifest.training_config.model_dump(exclude_none=True)
