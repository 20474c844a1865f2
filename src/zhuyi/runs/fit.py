"""Set up the trainer on a model folder: for a new run, or to continue from the folder's checkpoint."""

import copy
import dataclasses
from collections.abc import Mapping
from typing import NamedTuple, Protocol

from zhuyi.config.budget import Budget
from zhuyi.config.run_options import ResumeOptions, TrainOptions
from zhuyi.config.tasks import task_spec
from zhuyi.console import Notify, notifier
from zhuyi.data.media.feature_extraction import cached_extractor
from zhuyi.data.translation_table import TranslationTable
from zhuyi.errors import InputError, warn
from zhuyi.inference.frozen_vit import FrozenViT
from zhuyi.inference.loading import build_without_weights
from zhuyi.inference.model import LoadedModel
from zhuyi.inference.network import Network
from zhuyi.runs import planning
from zhuyi.runs.data import EncodedData
from zhuyi.runs.distributed import send_data
from zhuyi.runs.planning import Hardware, Plan
from zhuyi.runs.resumed_data import DataFinder
from zhuyi.runs.saved_data import SavedData
from zhuyi.runtime.allocator import adapt_to_model
from zhuyi.runtime.devices import has_bfloat16
from zhuyi.runtime.distributed import current_group
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData
from zhuyi.storage.tensors import Arrays
from zhuyi.storage.weights import to_tensors
from zhuyi.tasks.job import TaskJob, job_for
from zhuyi.tasks.translate.corrections import AnchoredJob, CorrectionJob
from zhuyi.training.checkpoint import read_checkpoint, read_frozen, restore_counted
from zhuyi.training.freezing import add_char_ngrams, add_lexicon, add_naive_bayes, freeze_and_add_lora
from zhuyi.training.schedule import Schedule
from zhuyi.training.state import RunState
from zhuyi.training.tensorboard import EventFile
from zhuyi.training.trainer import Trainer

_HARDWARE_SEPARATOR = ", then "  # The manifest lists all the hardware of a run in one string.


class InitialModel(NamedTuple):
    """A model before its first training step, with what its folder needs besides the weights."""

    model: LoadedModel
    manifest: Manifest
    files: Mapping[str, bytes]
    """The tokenizer and config files, by their names in the folder."""
    image_encoder: FrozenViT | None = None


class ModelBuilder(Protocol):
    """A way to make the initial model of a run: `from_scratch.FromScratch` or `finetune.FromBase`."""

    data: EncodedData
    """The run's data, encoded with the model's tokenizers."""

    def plan(self, hardware: Hardware, started: float) -> Plan:
        """Choose the settings that are not fixed. A time budget counts from `started`."""

    def build(self, plan: Plan) -> InitialModel:
        """Return the model with the planned settings."""


def count_parameters_within_limit(model: LoadedModel, options: TrainOptions) -> int:
    """Count a model's parameters, and raise an `InputError` if they are past the limit."""
    parameters = sum(parameter.numel() for parameter in model.module.parameters())
    options.limit.check("parameters", parameters, f"A model of {parameters:,} parameters")
    return parameters


def start_run(
    folder: ModelFolder, initial: InitialModel, data: EncodedData, plan: Plan, hardware: Hardware, options: TrainOptions
) -> Trainer:
    """Cache the data, replace the folder's contents with the checkpoint of step 0, and return the trainer."""
    validation = plan.choose_validation(data.validation)
    saved = SavedData.for_new_run(data, validation)
    initial.model.module.to(hardware.device)
    saved.write_to_cache(folder, notifier(options.quiet))

    training = {"examples": data.example_count, "validation_examples": len(validation), "hardware": hardware.name}
    manifest = initial.manifest.model_copy(update={"training": training, "data_id": saved.entry.name})
    state = RunState(
        schedule=Schedule(budget=plan.budget),
        planned_validations=plan.validation_count(len(validation)),
        save_every=options.save_every,
        tensorboard=options.tensorboard,
    )
    job = create_job(initial.model, manifest, saved.encoded)
    trainer = Trainer(job, state, folder, manifest, hardware.workers, options.quiet)

    folder.clear()
    folder.write_manifest(manifest)
    folder.write_files(initial.files)
    if initial.image_encoder:
        initial.image_encoder.write(folder)
    saved.write_origin(folder)
    trainer.saver.save_frozen()
    trainer.save()
    send_data(current_group(), saved.entry)
    folder.request.unlink(missing_ok=True)  # From here on, `resume` uses the checkpoint.
    return trainer


def continue_run(folder: ModelFolder, options: ResumeOptions, started: float) -> None:
    """Train from the folder's checkpoint, to the end of the run's budget or for the new one in `options`."""
    notify = notifier(options.quiet)
    new_budget = Budget.given(options)
    has_new_data = bool(options.data or options.valid)
    manifest = folder.read_manifest()
    state, checkpoint = read_checkpoint(folder)
    if state.schedule.finished and new_budget is None:
        message = f"The run in {folder} is complete. To train further, give a budget, as in --time 10m."
        if has_new_data:
            raise InputError(message)
        notify(message)
        if options.tensorboard:
            EventFile(folder, state.records)
        return

    model = restore_model(folder, manifest, checkpoint)
    with planning.hardware(options.device) as hardware:
        model.module.to(hardware.device)
        model.move_feature_extractor(hardware.device)
        model.feature_extractor = cached_extractor(model.feature_extractor)

        finder = DataFinder(folder, manifest, model, options)
        saved = finder.find(state)
        saved.write_to_cache(folder, notify)
        saved.write_origin(folder)
        manifest = finder.manifest.model_copy(update={"data_id": saved.entry.name})
        if new_budget or has_new_data:
            # `conditions` records the data and budget that `compare` gave all its models. This one now differs.
            manifest = manifest.model_copy(update={"conditions": None})
        manifest = _on_hardware(manifest, hardware, notify)

        state.save_every = options.save_every or state.save_every
        state.tensorboard = options.tensorboard or state.tensorboard
        if new_budget:
            plan = _plan_again(model, manifest, saved.encoded, new_budget, hardware, started)
            state.schedule = Schedule(budget=new_budget)
            state.planned_validations = plan.validation_count(len(saved.encoded.validation))
            state.validation_seconds = 0
            state.stalls = 0  # The patience of early stopping starts again.
            extent = f"for {new_budget} more"
        else:
            extent = f"{state.schedule.done:.0%} through {state.schedule.budget}"

        job = create_job(model, manifest, saved.encoded, folder)
        trainer = Trainer(job, state, folder, manifest, hardware.workers, options.quiet)
        trainer.saver.restore(state, checkpoint)
        notify(f"Resuming at step {state.step:,}, {extent}, on {hardware.name}.")
        micro_batches = manifest.training_config.micro_batches
        if hardware.processes > micro_batches:
            warn(f"A step of this run has {micro_batches} micro-batches, so only that many processes have work.")

        first_step = state.step
        send_data(current_group(), saved.entry)
        trainer.run(started)
        if new_budget and state.best["step"] <= first_step:
            warn(f"No step after {first_step:,} did better in validation, so the model in {folder} is unchanged.")


def create_job(model: LoadedModel, manifest: Manifest, data: RunData, folder: ModelFolder | None = None) -> TaskJob:
    """Create the job of a new run, or of the one in `folder`. With anchors, it gets a frozen copy of the base."""
    if not manifest.tuning or not manifest.tuning.anchor_weight:
        return job_for(model, manifest, data)
    module = restore_model(folder, manifest, {}).module if folder else copy.deepcopy(model.module)
    module.requires_grad_(False).eval().to(model.module.device)
    base = dataclasses.replace(model, network=Network(model.config, lambda: module), copy_test_cache={}, graph_pools={})
    job_class = CorrectionJob if manifest.tuning.corrections else AnchoredJob
    return job_class(model, base, manifest, data)


def restore_model(folder: ModelFolder, manifest: Manifest, checkpoint: Arrays) -> LoadedModel:
    """Rebuild the model in training from a checkpoint.

    Weights that exist only during training, such as LoRA's, are added here and restored with the optimizer.
    """
    prefix = "weights/"
    weights = {name.removeprefix(prefix): array for name, array in checkpoint.items() if name.startswith(prefix)}
    weights = read_frozen(folder, manifest) | weights
    model = build_without_weights(folder, manifest, weights)
    parameters = dict(model.module.named_parameters())
    adapt_to_model(sum(parameter.numel() for parameter in parameters.values()))
    needed = {name: array for name, array in weights.items() if name in parameters}
    model.module.assign(to_tensors(needed, parameters, folder.state))
    if manifest.tuning:
        freeze_and_add_lora(model.module, manifest.tuning, manifest.seed)
    elif settings := manifest.settings:
        if settings.spelling:
            add_char_ngrams(model.module, model.source)
        if settings.lexicon_pairs:
            add_lexicon(model.module, TranslationTable.empty(len(model.source)))
        if manifest.has_naive_bayes:
            add_naive_bayes(model.module)
        if settings.lexicon_pairs or manifest.has_naive_bayes:
            restore_counted(folder, model.module)
    return model


def _on_hardware(manifest: Manifest, hardware: Hardware, notify: Notify) -> Manifest:
    """Record the hardware if it is new to the run, and fall back to float32 if it is slow in bfloat16."""
    earlier = manifest.training.get("hardware", hardware.name).split(_HARDWARE_SEPARATOR)
    if hardware.name not in earlier:
        training = manifest.training | {"hardware": _HARDWARE_SEPARATOR.join([*earlier, hardware.name])}
        manifest = manifest.model_copy(update={"training": training})
    if manifest.training_config.precision == "bfloat16" and not has_bfloat16(hardware.device):
        notify("This machine is slow in bfloat16, so the run continues in float32.")
        config = manifest.training_config.model_copy(update={"precision": "float32"})
        manifest = manifest.model_copy(update={"tuning" if manifest.tuning else "settings": config})
    return manifest


def _plan_again(
    model: LoadedModel, manifest: Manifest, data: RunData, budget: Budget, hardware: Hardware, started: float
) -> Plan:
    """Estimate how far a new budget will go, with all the run's settings fixed."""
    task = task_spec(manifest.task)
    fixed = manifest.training_config.model_dump()
    rows = data.training
    count = manifest.training.get("examples", len(rows))
    if manifest.tuning:
        return planning.plan_finetuning(task, model, manifest.tuning, fixed, rows, count, budget, hardware, started)
    return planning.plan_from_scratch(task, fixed, rows, count, len(model.target), budget, hardware, started)
