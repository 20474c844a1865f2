"""Going on from a checkpoint."""

from zhuyi.config.budget import Budget
from zhuyi.config.run_options import ResumeOptions
from zhuyi.console import notifier
from zhuyi.data.media.feature_extraction import cached_extractor
from zhuyi.errors import InputError, warn
from zhuyi.inference.loading import unfilled
from zhuyi.inference.model import LoadedModel
from zhuyi.runs import finetune, planning
from zhuyi.runs.data_transfer import send_data
from zhuyi.runs.resumed_data import DataFinder
from zhuyi.runtime.devices import has_bfloat16
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData
from zhuyi.storage.tensors import Arrays
from zhuyi.storage.weights import to_tensors
from zhuyi.tasks.job import job_for
from zhuyi.training.checkpoint import read_checkpoint, read_frozen
from zhuyi.training.freezing import add_char_ngrams, freeze_and_add_lora
from zhuyi.training.schedule import Schedule
from zhuyi.training.trainer import Trainer


def resume(folder: ModelFolder, options: ResumeOptions, started: float) -> None:
    notify, budget = notifier(options.quiet), Budget.given(options)
    manifest = folder.read_manifest()
    state, arrays = read_checkpoint(folder)
    if state.schedule.finished and budget is None:
        message = f"The run in {folder} is complete. To train on, give a budget, as in --time 10m."
        if options.data or options.valid:
            raise InputError(message)
        notify(message)
        return
    model = model_of(folder, manifest, arrays)
    with planning.hardware(options.device) as at:
        model.move(at.device)
        model.feature_extractor = cached_extractor(model.feature_extractor)
        finder = DataFinder(folder, manifest, model, options)
        saved = finder.to_resume(state)
        saved.write_to_cache(folder, notify)
        saved.write_origin(folder)
        data, manifest = saved.encoded, finder.manifest.model_copy(update={"data_id": saved.entry.name})
        if budget or options.data or options.valid:
            manifest = manifest.model_copy(update={"conditions": None})
        if at.name not in (before := manifest.training.get("hardware", at.name)):
            manifest.training["hardware"] = f"{before}, then {at.name}"
        if manifest.training_config.precision == "bfloat16" and not has_bfloat16(at.device):
            notify("This machine is slow in bfloat16, so the run goes on in float32.")
            training_config = manifest.training_config.model_copy(update={"precision": "float32"})
            manifest = manifest.model_copy(update={"tuning" if manifest.tuning else "settings": training_config})
        state.save_every = options.save_every or state.save_every
        if budget:
            state.schedule, state.validation_seconds, state.stalls = Schedule(budget=budget), 0, 0
            state.planned_validations = _validation_count(manifest, model, data, budget, at, started)

        trainer = Trainer(job_for(model, manifest, data), state, folder, manifest, at.workers, options.quiet)
        trainer.saver.restore(state, arrays)
        extent = f"for {budget} more" if budget else f"{state.schedule.done:.0%} through {state.schedule.budget}"
        notify(f"Resuming at step {state.step:,}, {extent}, on {at.name}.")
        if at.processes > (shares := manifest.training_config.micro_batches):
            warn(f"A step of this run has {shares} micro-batches, so only that many processes have work.")
        reached = state.step
        send_data(saved.entry)
        trainer.run(started)
        if budget and state.best["step"] <= reached:
            warn(f"No step after {reached:,} did better in validation, so the model in {folder} is as it was.")


def model_of(folder: ModelFolder, manifest: Manifest, checkpoint: Arrays) -> LoadedModel:
    """As it was trained, but for the weights that serve training alone, which are restored with the optimiser."""
    weights = {name.removeprefix("weights/"): it for name, it in checkpoint.items() if name.startswith("weights/")}
    weights |= read_frozen(folder, manifest)
    model = unfilled(folder, manifest, weights)
    expected = dict(model.module.named_parameters())
    model.module.assign(to_tensors({name: weights[name] for name in expected.keys() & weights}, expected, folder.state))
    if manifest.tuning:
        freeze_and_add_lora(model.module, manifest.tuning, manifest.seed)
    elif manifest.settings and manifest.settings.spelling:
        add_char_ngrams(model.module, model.source)
    return model


def _validation_count(
    manifest: Manifest, model: LoadedModel, data: RunData, budget: Budget, at: planning.Hardware, started: float
) -> int:
    fixed, rows = manifest.training_config.model_dump(), data.training
    examples = manifest.training.get("examples", len(rows))
    if manifest.tuning:
        tokens = finetune.expected(model, manifest.tuning, fixed, rows, budget, at).tokens
        cost = finetune.validation_cost(model, manifest.tuning, rows, examples)
    else:
        tokens = planning.plan(
            fixed, planning.data_size(manifest.task, rows, len(model.target)), budget, at, started
        ).tokens
        cost = planning.validation_cost(manifest.task, rows, examples)
    return planning.validation_count(cost * len(data.validation), tokens, budget)
