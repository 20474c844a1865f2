"""Going on from a checkpoint: with the same data, with the checkpoint's copy of it, or with new data."""

import dataclasses
from pathlib import Path

import numpy as np

from zhuyi.config.budget import Budget
from zhuyi.config.errors import InputError, counted, warn
from zhuyi.config.messages import notifier
from zhuyi.config.run_options import ResumeOptions
from zhuyi.courses import COURSES
from zhuyi.data.corpus import files_among
from zhuyi.data.media.senses import remembering
from zhuyi.runs import fine_tuning, planning
from zhuyi.runs.jobs import job_for
from zhuyi.runs.preparation import profile
from zhuyi.runs.texts import read_texts
from zhuyi.runtime.devices import has_bfloat16
from zhuyi.storage.folder import Folder
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData, digests
from zhuyi.storage.tensors import Arrays
from zhuyi.storage.weights import to_tensors
from zhuyi.tasks.loaded import Loaded
from zhuyi.tasks.loading import unfilled
from zhuyi.training.checkpoint import read_checkpoint, read_frozen
from zhuyi.training.schedule import Schedule
from zhuyi.training.state import RunState
from zhuyi.training.trainable import restrict, share_spelling
from zhuyi.training.trainer import Trainer


def resume(folder: Folder, options: ResumeOptions, started: float) -> None:
    notify, budget = notifier(options.quiet), Budget.given(options)
    manifest = folder.read_manifest()
    state, arrays = read_checkpoint(folder)
    if state.schedule.finished and budget is None:
        message = f"The run in {folder} is complete. To train on, give a budget, as in --time 10m."
        if options.data:
            raise InputError(message)
        notify(message)
        return
    data, model = RunData.read(folder.data), model_of(folder, manifest, arrays)
    folders = [*filter(None, [options.media]), *(file.parent for file in files_among(options.data))]
    if (validation := COURSES[manifest.task].found_again(data.validation, folders)) != data.validation:
        (data := dataclasses.replace(data, validation=validation)).write(folder.data)
    with planning.hardware(options.device) as at:
        model.move(at.device)
        model.sense = remembering(model.sense)
        if options.data:
            data, manifest = _with_new_data(folder, manifest, model, data, state, options)
        elif not options.saved_data:
            _require_unchanged(data.files)
        if budget or options.data:
            manifest = manifest.model_copy(update={"conditions": None})
        if at.name not in (before := manifest.training.get("hardware", at.name)):
            manifest.training["hardware"] = f"{before}, then {at.name}"
        if manifest.recipe.precision == "bfloat16" and not has_bfloat16(at.device):
            notify("This machine is slow in bfloat16, so the run goes on in float32.")
            recipe = manifest.recipe.model_copy(update={"precision": "float32"})
            manifest = manifest.model_copy(update={"tuning" if manifest.tuning else "settings": recipe})
        state.save_every = options.save_every or state.save_every
        if budget:
            state.schedule, state.validation_seconds, state.stalls = Schedule(budget=budget), 0, 0
            state.planned_validations = _validation_count(manifest, model, data, budget, at, started)

        trainer = Trainer(job_for(model, manifest, data), state, folder, manifest, at.workers, options.quiet)
        trainer.saver.restore(state, arrays)
        extent = f"for {budget} more" if budget else f"{state.schedule.done:.0%} through {state.schedule.budget}"
        notify(f"Resuming at step {state.step:,}, {extent}, on {at.name}.")
        if at.processes > (shares := manifest.recipe.micro_batches):
            warn(f"A step of this run has {shares} micro-batches, so only that many processes have work.")
        reached = state.step
        trainer.run(started)
        if budget and state.best["step"] <= reached:
            warn(f"No step after {reached:,} did better in validation, so the model in {folder} is as it was.")


def model_of(folder: Folder, manifest: Manifest, checkpoint: Arrays) -> Loaded:
    """As it was trained, but for the weights that serve training alone, which are restored with the optimiser."""
    weights = {name.removeprefix("weights/"): it for name, it in checkpoint.items() if name.startswith("weights/")}
    weights |= read_frozen(folder, manifest)
    model = unfilled(folder, manifest, weights)
    expected = dict(model.module.named_parameters())
    model.module.assign(to_tensors({name: weights[name] for name in expected.keys() & weights}, expected, folder.state))
    if manifest.tuning:
        restrict(model.module, manifest.tuning, manifest.seed)
    elif manifest.settings and manifest.settings.spelling:
        share_spelling(model.module, model.source)
    return model


def _validation_count(
    manifest: Manifest, model: Loaded, data: RunData, budget: Budget, at: planning.Hardware, started: float
) -> int:
    fixed, rows = manifest.recipe.model_dump(), data.training
    examples = manifest.training.get("examples", len(rows))
    if manifest.tuning:
        tokens = fine_tuning.expected(model, manifest.tuning, fixed, rows, budget, at).tokens
        cost = fine_tuning.validation_cost(model, manifest.tuning, rows, examples)
    else:
        tokens = planning.plan(
            fixed, planning.data_size(manifest.task, rows, len(model.target)), budget, at, started
        ).tokens
        cost = planning.validation_cost(manifest.task, rows, examples)
    return planning.validation_count(cost * len(data.validation), tokens, budget)


def _require_unchanged(files: dict[str, str]) -> None:
    now = digests([Path(name) for name in files])
    for name, digest in files.items():
        if now.get(name) != digest:
            raise InputError(
                f"{name} {'has changed' if name in now else 'is no longer there'} since training began. Go on with "
                "the checkpoint's copy of the data (--saved-data), or name the training files (--data FILE, for each)."
            )


def _with_new_data(
    folder: Folder, manifest: Manifest, model: Loaded, old: RunData, state: RunState, options: ResumeOptions
) -> tuple[RunData, Manifest]:
    """The examples of validation stay, so that scores compare from before to after."""
    notify, course = notifier(options.quiet), COURSES[manifest.task]
    coding = model.coding(manifest.recipe.max_length, options.limit)
    texts = read_texts(course, options.data, [], options, notify, manifest.languages)
    selection = texts.training
    for label in sorted({*course.outputs(selection.examples(selection.kept), coding.reads_trees)} - {*model.labels}):
        raise InputError(f"The model has no label {label!r}. For new labels, train another with --base {folder}.")
    held = {course.sides(example)[0].strip() for example in old.validation}
    fresh = np.array([source not in held for source in selection.sources], bool)
    fresh &= ~np.isin(selection.fingerprints, course.fingerprints(map(course.sides, old.validation)))
    for chosen in (selection.kept, fresh, fresh & ~course.overlapping(selection.sources, held)):
        training, cut = texts.encode(selection, chosen & selection.kept, coding)
        if training.equals(old.training):
            notify(f"These are the {course.noun}s that the run began with.")
            break
    else:
        if not len(training):
            raise InputError(f"Nothing is left to train on: all these {course.noun}s are the run's validation data.")
        texts.report_losses(cut, coding)
        folder.dropped.unlink(missing_ok=True)
        texts.write_dropped(folder)
        count = counted(int((chosen & selection.kept).sum()), course.noun)
        notify(f"Training on {count}, none of which shares a source with validation.")
        state.epoch, state.cursor = state.epoch + 1, 0
    fingerprints = selection.fingerprints[learnt := chosen & selection.kept]
    data = RunData(training, old.validation, digests(files_among(options.data)))
    folder.write_fingerprints(np.concatenate([folder.read_fingerprints(), fingerprints]))
    data.write(folder.data)
    wider = model.profile and model.profile | profile(selection, learnt, training, model.source)
    sizes = manifest.training | {"examples": len(fingerprints)}
    return data, manifest.model_copy(update={"source_profile": wider, "training": sizes})
