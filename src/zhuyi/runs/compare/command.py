"""`compare`: several runs on the same data, tokenizers and budget, one after the other."""

import dataclasses
import hashlib
import json
import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zhuyi.config.budget import Budget
from zhuyi.config.model_spec import ModelSpec, parse_model_specs
from zhuyi.config.presets import SEARCHING_TASKS
from zhuyi.config.run_options import CompareOptions, ResumeOptions
from zhuyi.config.schema import format_duration
from zhuyi.console import notifier
from zhuyi.data.corpus import files_among
from zhuyi.datasets import dataset_for
from zhuyi.errors import InputError, TrainingError, pluralize, warn
from zhuyi.runs import train as commands
from zhuyi.runs.distributed import distributed_command
from zhuyi.runs.resume import resume
from zhuyi.runs.saved_data import migrate, report_dropped
from zhuyi.runs.tokenize import RunInputs
from zhuyi.storage.comparison import ComparisonFolder
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import read_record
from zhuyi.storage.request import Request

Result = dict[str, Any]
_OTHER = {"budget": "another budget", "seed": "another seed", "settings": "other settings"}
_OTHER |= {"data": "other data or tokenizers"}
_USUAL_SPEED = 10_000  # Tokens a second. It sizes validation, which must be the same for quick and slow models.


@distributed_command
def compare(task: str, data: Sequence[Any], given: dict[str, Any], started: float) -> list[Result]:
    """A result for each model, in the order given; none after a dry run."""
    commands.require_scratch((dataset := dataset_for(task)).task)
    options = CompareOptions.parse(given)
    specs, study, notify = parse_model_specs(task, options), ComparisonFolder(options.out), notifier(options.quiet)
    folders = [ModelFolder(spec.options.out) for spec in specs]
    with study.root.locked():
        study.check_free(folders, options.overwrite, files_among([*data, *options.valid, *options.test]))
        # All models read the same tokens, so a comparison that began without placeholders goes on without.
        trained = [it for it in folders if not options.overwrite and (it.weights.exists() or it.state.exists())]
        masks = all(folder.read_manifest().placeholders for folder in trained)
        material = commands.gather(dataset, data, options, specs[0].fixed, started, masks=masks)
        material = dataclasses.replace(material, reach=_USUAL_SPEED * (material.budget.seconds or 0))
        from zhuyi.runs.compare import evaluators, results

        evaluator = evaluators.evaluator_for(options, material)
        _rehearse(specs, material, options)
        if others := [folder.path.name for folder in study.others(folders)]:
            notify(f"Left as they are, and out of the report, since no --arch names them: {', '.join(others)}.")
        if options.dry_run:
            report_dropped(material.dropped, notify)
            return []
        for folder in folders if options.overwrite else ():
            with folder.locked():
                folder.clear()
        # A later release may have other defaults.
        settled: dict[str, Any] = {"arch": [each.name for each in specs], "seed": options.seed}
        settled |= {"beam": options.beam} if task in SEARCHING_TASKS else {}
        study.begin(Request.of(task, data, options.model_copy(update=settled)))
        for folder in (*folders, *study.others(folders)):
            if folder.manifest.exists() and any(map(Path.exists, folder.own_data.all)):
                with folder.locked():
                    migrate(folder, notify)
        try:
            errors = _train_all(specs, material, options)
            return results.write_results(study, specs, errors, evaluator, options, material)
        except KeyboardInterrupt:
            notify(f"To go on with the whole comparison: zhuyi resume {shlex.quote(str(study.root))}")
            raise


def resume_comparison(folder: ModelFolder, given: dict[str, Any], started: float) -> list[Result] | None:
    options, request = ResumeOptions.parse(given), read_record(folder.comparison, Request)
    again = "To go on, run the same zhuyi compare again, with the data where it is now."
    if Budget.given(options):
        raise InputError(f"{folder} holds a comparison, which keeps its budget. Resume it with none.")
    if options.saved_data or options.data or options.valid or request.files is None:
        raise InputError(f"{folder} holds a comparison, which reads all its data anew. {again}")
    for name in request.all_paths:
        if not os.path.exists(name):  # noqa: PTH110 (Path raises on a name that is too long.)
            raise InputError(f"{name} is no longer there. {again}")
    return compare(request.task, request.paths, request.changed_by(options) | {"out": folder.path}, started)


def _conditions(spec: ModelSpec, material: RunInputs) -> dict[str, str]:
    """What a model must have been trained with to stand for the contender."""

    def digest(*parts: bytes) -> str:
        return hashlib.sha256(b"".join(parts)).hexdigest()[:16]

    prepared, options = material.prepared, spec.options
    validation = json.dumps([example.parts for example in prepared.validation]).encode()
    vocabularies = [tokenizer.pieces(list(range(len(tokenizer)))) for tokenizer in prepared.tokenizers]
    return {
        "budget": f"{material.budget.amount} {material.budget.unit}",
        "seed": str(options.seed),
        "settings": digest(json.dumps([options.arch, options.set], sort_keys=True).encode()),
        "data": digest(
            prepared.fingerprints.tobytes(),
            # Masked rows are left out: a later release may mask the same pairs a little differently.
            b"" if prepared.placeholders else prepared.training.target.tokens.tobytes(),
            validation,
            json.dumps([vocabularies, material.languages]).encode(),
        ),
    }


def _rehearse(specs: Sequence[ModelSpec], material: RunInputs, options: CompareOptions) -> None:
    """Meet every refusal before anything is trained or removed."""
    from zhuyi.runs import from_scratch

    for spec in specs:
        folder = ModelFolder(spec.options.out)
        if options.overwrite or not (folder.weights.exists() or folder.state.exists()):
            planning = spec.options.model_copy(update={"quiet": options.quiet or not options.dry_run, "dry_run": True})
            with from_scratch.planned(material, spec.fixed, planning, time.monotonic()):
                continue
        found, wanted = folder.read_manifest().conditions, _conditions(spec, material)
        if found != wanted:
            others = [_OTHER[name] for name in wanted if found and found.get(name) != wanted[name]]
            how = f"with {' and '.join(others)}" if others else "apart from this comparison, or further since"
            raise InputError(
                f"{folder} was trained {how}, so it would not compare. Move it away to have it trained anew, "
                "choose another folder, or train all anew with --overwrite."
            )


def _train_all(specs: Sequence[ModelSpec], material: RunInputs, options: CompareOptions) -> dict[str, str]:
    """Train what is not trained yet. One that fails does not stop the others: its error is given by its name."""
    notify, errors = notifier(options.quiet), {}
    waiting = [spec for spec in specs if not _is_trained(ModelFolder(spec.options.out))]
    if len(waiting) < len(specs):
        notify(f"Trained already: {', '.join(each.name for each in specs if each not in waiting)}.")
    if waiting and (seconds := material.budget.seconds):
        notify(f"Training {pluralize(len(waiting), 'model')} takes up to {format_duration(seconds * len(waiting))}.")
    for spec in waiting:
        notify(f"\n{spec.name} ({specs.index(spec) + 1} of {len(specs)})")
        try:
            _train(spec, material)
        except TrainingError as error:
            warn(f"{spec.name}: {error}")
            errors[spec.name] = str(error)
    return errors


def _is_trained(folder: ModelFolder) -> bool:
    return folder.weights.exists() and bool(folder.read_manifest().training.get("finished"))


def _train(spec: ModelSpec, material: RunInputs) -> None:
    from zhuyi.runs import from_scratch, planning

    options, folder, started = spec.options, ModelFolder(spec.options.out), time.monotonic()
    if folder.state.exists() and folder.weights.exists():
        # The data is at hand, so the run does not depend on what the cache has kept.
        count = folder.read_manifest().training["validation_examples"]
        data = material.saved_data(planning.affordable(material.prepared.validation, count))
        with folder.locked():
            data.write_to_cache(folder, notifier(quiet=True))
            data.write_origin(folder)
        resume(folder.path, options.model_dump(include={"device", "quiet"}) | {"saved_data": True}, started)
        return
    with folder.locked(), from_scratch.planned(material, spec.fixed, options, started) as run:
        run.manifest = run.manifest.model_copy(update={"conditions": _conditions(spec, material)})
        run.begin(folder, options.quiet).run(started)
