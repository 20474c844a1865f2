"""The `compare` command: train several models in turn on the same data, tokenizers and budget, and score them."""

import hashlib
import json
import os
import shlex
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zhuyi.config.budget import Budget
from zhuyi.config.model_spec import ModelSpec, parse_model_specs
from zhuyi.config.run_options import CompareOptions, ResumeOptions
from zhuyi.config.schema import format_duration
from zhuyi.config.tasks import TaskSpec, task_spec
from zhuyi.console import Notify, notifier
from zhuyi.data.corpus import files_among
from zhuyi.errors import InputError, TrainingError, pluralize, warn
from zhuyi.inference.loading import check_plugin
from zhuyi.runs.data import read_run_examples
from zhuyi.runs.distributed import distributed_command
from zhuyi.runs.options import check_max_length, check_trains_from_scratch
from zhuyi.runs.resume import resume
from zhuyi.runs.saved_data import SavedData, move_data_to_cache, report_dropped
from zhuyi.runs.tokenize import TokenizedData, tokenize_from_scratch, warn_if_preparation_is_slow
from zhuyi.storage.comparison import ComparisonFolder
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import read_record
from zhuyi.storage.request import Request

if TYPE_CHECKING:
    from zhuyi.runs.from_scratch import FromScratch

Result = dict[str, Any]

# The validation set is sized for this speed and not for a model's own, so that fast and slow models get the same one.
_ASSUMED_TOKENS_PER_SECOND = 10_000
_CONDITION_DIFFERS = {
    "budget": "another budget",
    "seed": "another seed",
    "settings": "other settings",
    "data": "other data or tokenizers",
}


@distributed_command
def compare(task_name: str, sources: Sequence[Any], arguments: dict[str, Any], started: float) -> list[Result]:
    """Train and score each model, and return a result for each `--arch`. A dry run returns none.

    `arguments` are the fields of `CompareOptions`. Models that the folder already holds are not trained again.
    """
    task = task_spec(task_name)
    check_trains_from_scratch(task)
    options = CompareOptions.parse(arguments)
    specs = parse_model_specs(task.name, options)
    notify = notifier(options.quiet)
    comparison = ComparisonFolder(options.out)
    folders = [ModelFolder(spec.options.out) for spec in specs]

    with comparison.root.locked():
        comparison.check_free(folders, options.overwrite, files_among([*sources, *options.valid, *options.test]))
        tokenized = _read_and_tokenize(task, sources, specs, options, started)
        from zhuyi.runs.compare.evaluators import evaluator_for
        from zhuyi.runs.compare.results import write_results

        # Find every error in the input before anything is trained or removed.
        evaluator = evaluator_for(tokenized, options)
        for spec in specs:
            if _keeps_earlier_run(spec, options):
                _check_same_conditions(spec, tokenized)
            elif spec.name == spec.group:  # Another seed has the same plan.
                _dry_run(spec, tokenized, quiet=options.quiet or not options.dry_run)
        if others := comparison.others(folders):
            names = ", ".join(folder.path.name for folder in others)
            notify(
                f"These models are kept, but left out of the report, since no --arch or --seeds names them: {names}."
            )
        if options.dry_run:
            report_dropped(tokenized.data.dropped, notify)
            return []

        _prepare_folder(comparison, task, sources, specs, options)
        try:
            errors = _train_all(specs, tokenized, notify)
            return write_results(comparison, specs, errors, evaluator, tokenized, options)
        except KeyboardInterrupt:
            notify(f"To continue the whole comparison: zhuyi resume {shlex.quote(str(comparison.root))}")
            raise


def resume_comparison(folder: ModelFolder, arguments: dict[str, Any], started: float) -> list[Result] | None:
    """Run the comparison in the folder again from its saved request, which trains only what is unfinished."""
    options = ResumeOptions.parse(arguments)
    request = read_record(folder.comparison, Request)
    advice = "To continue, run the same zhuyi compare again, with the data where it is now."
    if Budget.given(options):
        raise InputError(f"{folder} holds a comparison, which keeps its budget. Resume it without one.")
    if options.saved_data or options.data or options.valid or request.files is None:
        raise InputError(f"{folder} holds a comparison, which must read its original files again. {advice}")
    for name in request.all_paths:
        if not os.path.exists(name):  # noqa: PTH110 (Path raises on a name that is too long.)
            raise InputError(f"{name} is no longer there. {advice}")
    return compare(request.task, request.paths, request.changed_by(options) | {"out": folder.path}, started)


# Before training.


def _read_and_tokenize(
    task: TaskSpec, sources: Sequence[Any], specs: Sequence[ModelSpec], options: CompareOptions, started: float
) -> TokenizedData:
    """Prepare the data once for all the models."""
    fixed = specs[0].fixed  # The models agree in every setting that affects tokenization.
    check_max_length(fixed, options)
    # All the models must read the same tokens, so a comparison that began without placeholders continues without.
    kept = [ModelFolder(spec.options.out) for spec in specs if _keeps_earlier_run(spec, options)]
    allow_placeholders = all(folder.read_manifest().placeholders for folder in kept)

    warn_if_preparation_is_slow(task, sources, options, started)
    examples = read_run_examples(task, sources, options.valid, options, notifier(options.quiet), options.languages)
    return tokenize_from_scratch(examples, fixed, options, allow_placeholders=allow_placeholders)


def _keeps_earlier_run(spec: ModelSpec, options: CompareOptions) -> bool:
    """Tell whether the model's folder holds a run, finished or not, that this comparison will use."""
    folder = ModelFolder(spec.options.out)
    return not options.overwrite and (folder.weights.exists() or folder.state.exists())


def _conditions(spec: ModelSpec, tokenized: TokenizedData) -> dict[str, str]:
    """Summarize how a model is trained. Its manifest keeps this, so that a later `compare` can tell whether it fits."""
    data = tokenized.data
    settings = json.dumps([spec.options.arch, spec.options.set], sort_keys=True).encode()
    # Rows with placeholders are left out: a later release may mask the same pairs a little differently.
    target_tokens = b"" if tokenized.has_placeholders else data.training.target.tokens.tobytes()
    validation = json.dumps([example.parts for example in data.validation]).encode()
    vocabularies = [tokenizer.pieces(list(range(len(tokenizer)))) for tokenizer in tokenized.tokenizers]
    tokenizers = json.dumps([vocabularies, data.languages]).encode()
    return {
        "budget": f"{tokenized.budget.amount} {tokenized.budget.unit}",
        "seed": str(spec.options.seed),
        "settings": _short_digest(settings),
        "data": _short_digest(data.fingerprints.tobytes(), target_tokens, validation, tokenizers),
    }


def _short_digest(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:16]


def _check_same_conditions(spec: ModelSpec, tokenized: TokenizedData) -> None:
    """Raise an `InputError` unless the model in the spec's folder was trained as this comparison would train it."""
    folder = ModelFolder(spec.options.out)
    manifest = folder.read_manifest()
    check_plugin(folder, manifest)
    recorded = manifest.conditions
    expected = _conditions(spec, tokenized)
    if recorded == expected:
        return
    differences = [_CONDITION_DIFFERS[name] for name in expected if recorded and recorded.get(name) != expected[name]]
    how = f"with {' and '.join(differences)}" if differences else "outside this comparison, or trained further since"
    raise InputError(
        f"{folder} was trained {how}, so it is not comparable. Move it away to have it trained again, "
        "choose another folder, or train all the models again with --overwrite."
    )


def _dry_run(spec: ModelSpec, tokenized: TokenizedData, quiet: bool) -> None:
    """Plan and build a model without weights, to raise any error that its settings would cause."""
    from zhuyi.runs import planning

    options = spec.options.model_copy(update={"quiet": quiet, "dry_run": True})
    builder = _builder(spec._replace(options=options), tokenized)
    with planning.hardware(options.device) as hardware:
        plan = builder.plan(hardware, time.monotonic())
        builder.build(plan)
        planning.report_plan(plan, builder.data, hardware, notifier(quiet))


def _builder(spec: ModelSpec, tokenized: TokenizedData) -> "FromScratch":
    from zhuyi.runs.from_scratch import FromScratch

    seconds = tokenized.budget.seconds
    assumed_tokens = _ASSUMED_TOKENS_PER_SECOND * seconds if seconds else None
    return FromScratch(tokenized, spec.fixed, spec.options, assumed_tokens)


def _prepare_folder(
    comparison: ComparisonFolder,
    task: TaskSpec,
    sources: Sequence[Any],
    specs: Sequence[ModelSpec],
    options: CompareOptions,
) -> None:
    """Clear the models that are overwritten, save the request for `resume`, and upgrade folders of format 1."""
    folders = [ModelFolder(spec.options.out) for spec in specs]
    if options.overwrite:
        for folder in folders:
            with folder.locked():
                folder.clear()

    # Save the defaults too, since a later release may change them.
    explicit: dict[str, Any] = {"arch": [spec.name for spec in specs if spec.name == spec.group], "seed": options.seed}
    if task.is_scored_by_search:
        explicit["beam"] = options.beam
    comparison.begin(Request.of(task.name, sources, options.model_copy(update=explicit)))

    for folder in [*folders, *comparison.others(folders)]:
        if folder.manifest.exists() and any(map(Path.exists, folder.own_data.all)):
            with folder.locked():
                move_data_to_cache(folder, notifier(options.quiet))


# Training.


def _train_all(specs: Sequence[ModelSpec], tokenized: TokenizedData, notify: Notify) -> dict[str, str]:
    """Train the models that are unfinished. A failure does not stop the others: its message is returned, by name."""
    finished = [spec.name for spec in specs if _is_finished(ModelFolder(spec.options.out))]
    remaining = [spec for spec in specs if spec.name not in finished]
    if finished:
        notify(f"Trained already: {', '.join(finished)}.")
    if remaining and tokenized.budget.seconds:
        duration = format_duration(tokenized.budget.seconds * len(remaining))
        notify(f"Training {pluralize(len(remaining), 'model')} takes up to {duration}.")

    errors = {}
    for spec in remaining:
        notify(f"\n{spec.name} ({specs.index(spec) + 1} of {len(specs)})")
        folder = ModelFolder(spec.options.out)
        try:
            if folder.state.exists() and folder.weights.exists():
                _resume_model(spec, folder, tokenized)
            else:
                _train_model(spec, folder, tokenized)
        except TrainingError as error:
            warn(f"{spec.name}: {error}")
            errors[spec.name] = str(error)
    return errors


def _is_finished(folder: ModelFolder) -> bool:
    return folder.weights.exists() and bool(folder.read_manifest().training.get("finished"))


def _train_model(spec: ModelSpec, folder: ModelFolder, tokenized: TokenizedData) -> None:
    """Plan, build and fit one model, as `train` does, and record its conditions."""
    from zhuyi.runs import fit, planning

    started = time.monotonic()
    builder = _builder(spec, tokenized)
    with folder.locked(), planning.hardware(spec.options.device) as hardware:
        plan = builder.plan(hardware, started)
        initial = builder.build(plan)
        planning.report_plan(plan, builder.data, hardware, notifier(spec.options.quiet))
        manifest = initial.manifest.model_copy(update={"conditions": _conditions(spec, tokenized)})
        trainer = fit.start_run(folder, initial._replace(manifest=manifest), builder.data, plan, hardware, spec.options)
        trainer.run(started)


def _resume_model(spec: ModelSpec, folder: ModelFolder, tokenized: TokenizedData) -> None:
    """Finish one model's run. Its data is cached again first, in case the cache has lost it."""
    from zhuyi.runs.planning import sample_validation

    started = time.monotonic()
    validation_size = folder.read_manifest().training["validation_examples"]
    saved = SavedData.for_new_run(tokenized.data, sample_validation(tokenized.data.validation, validation_size))
    with folder.locked():
        saved.write_to_cache(folder, notifier(quiet=True))
        saved.write_origin(folder)
    options = spec.options.model_dump(include={"device", "quiet", "tensorboard"})
    resume(folder.path, options | {"saved_data": True}, started)
