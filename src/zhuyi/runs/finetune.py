"""A run from a base, from the point where it needs torch: the model, its data and the plan."""

import contextlib
import math
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from zhuyi.config import finetune
from zhuyi.config.budget import Budget
from zhuyi.config.finetune import FinetuneConfig
from zhuyi.config.options import LoadOptions, TranslateOptions
from zhuyi.config.presets import PAIR_TASKS
from zhuyi.config.run_options import TrainOptions
from zhuyi.config.schema import format_duration
from zhuyi.data.batching import EncodedPairs
from zhuyi.errors import pluralize, warn
from zhuyi.inference import loading
from zhuyi.inference.model import LoadedModel
from zhuyi.runs import adapt, planning
from zhuyi.runs.base_model import BaseCheckpoint
from zhuyi.runs.data import RunExamples
from zhuyi.runs.new_run import NewRun
from zhuyi.runs.saved_data import SavedData
from zhuyi.runs.tokenize import profile, with_form
from zhuyi.runtime.devices import has_bfloat16
from zhuyi.storage.folder import digests_of
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData
from zhuyi.tasks.job import token_sides
from zhuyi.tasks.translate.task import Translator
from zhuyi.training.freezing import freeze_and_add_lora
from zhuyi.training.schedule import Schedule
from zhuyi.training.state import RunState

_OF_BARE_PRODUCTS = 0.6  # The share of their rate that a step reaches.
_FEWEST_STEPS, _FEWEST_EXAMPLES = 10, 100
_VALIDATION_SHARE = 0.025  # Of the run, for each validation.


@contextlib.contextmanager
def planned(
    base: BaseCheckpoint, texts: RunExamples, fixed: Mapping[str, Any], options: TrainOptions, started: float
) -> Iterator[NewRun]:
    """Load the base, encode the data for it, size the run, and say what was chosen."""
    noun, budget = texts.dataset.noun, Budget.given(options)
    with planning.hardware(options.device) as at, tempfile.TemporaryDirectory() as scratch:
        model, manifest, files = _first_model(base, texts, fixed, options, at, Path(scratch))
        started += base.checkpoint.files.waited if base.checkpoint else 0  # A download is no part of the budget.
        assert manifest.tuning is not None
        split = texts.split(texts.held_out(), model.encoding_config(manifest.tuning.max_length, options.limit))
        _warn_of_unknown_tokens(model, split.training)

        plan = expected(
            model, manifest.tuning, fixed, split.training, budget and planning.for_training(budget, started), at
        )
        settings, budget = plan.settings, budget or plan.budget
        cost = validation_cost(model, settings, split.training, int(split.learnt.sum()))
        whole = plan.tokens / cost  # The validation examples that would cost as much as the run.
        fewest = min(_FEWEST_EXAMPLES, 2 * _VALIDATION_SHARE * whole) if budget.seconds else _FEWEST_EXAMPLES
        validation = planning.affordable(split.validation, max(fewest, _VALIDATION_SHARE * whole))
        sizes = {"examples": int(split.learnt.sum()), "validation_examples": len(validation), "hardware": at.name}
        wider = model.profile and model.profile | profile(texts.training, split.learnt, split.training, model.source)
        changes = {"tuning": settings, "training": sizes, "source_profile": wider}
        model.manifest = manifest = manifest.model_copy(update=changes)

        epochs = plan.tokens / _work(model, split.training).tokens
        time = "" if budget.seconds else f", {format_duration(max(1, plan.seconds))}"
        part = f"; validation on {pluralize(len(validation), noun)}" if len(validation) < len(split.validation) else ""
        texts.notify(
            f"Plan: {budget}{' at most' * budget.automatic} on {at.name} in {settings.precision}; about "
            f"{plan.steps:,.0f} steps of {plan.step_tokens:,.0f} tokens, "
            f"{epochs:.{1 + (epochs < 1)}f} epochs{time}{part}."
        )
        if budget.seconds and plan.steps < _FEWEST_STEPS:
            warn(f"--time {budget} is very little for this base. Give more, or take a smaller one.")
        state = RunState(
            schedule=Schedule(budget=budget),
            planned_validations=planning.validation_count(cost * len(validation), plan.tokens, budget),
            save_every=options.save_every,
        )
        encoded = RunData(split.training, validation, texts.digests())
        fingerprints = texts.training.fingerprints[split.learnt]
        data = SavedData.of(texts.dataset, encoded, fingerprints, texts.dropped(), texts.reading)
        yield NewRun(model, manifest, files, data, state, at, started)


def _first_model(
    base: BaseCheckpoint,
    texts: RunExamples,
    fixed: Mapping[str, Any],
    options: TrainOptions,
    at: planning.Hardware,
    scratch: Path,
) -> tuple[LoadedModel, Manifest, dict[str, bytes]]:
    reads_trees = bool(base.manifest and base.manifest.settings and base.manifest.settings.encoder == "tree")
    task, wanted, on_cpu = texts.dataset.task, texts.outputs(reads_trees), LoadOptions.parse({"device": "cpu"})
    old = loading.load(base.name, on_cpu) if base.manifest or not base.checkpoint else base.checkpoint.load(on_cpu)
    parameters = sum(parameter.numel() for parameter in old.module.parameters())
    options.limit.check("parameters", parameters, f"A model of {parameters:,} parameters")
    labels, rows = adapt.choose_labels(old, task, wanted) if wanted else ((), {})
    is_headless = task in ("fill", *finetune.LABELLING_TASKS) and task not in old.tasks
    body = finetune.BaseModelInfo(
        old.module.config,
        (old.longest if task in PAIR_TASKS else old.room)(options.limit),
        adapt.weight_scale(old),
        not is_headless and len(rows) == len(labels),
    )
    given = with_form(fixed, texts, old.profile is not None, not old.is_language_model)
    settings = finetune.initial_config(given, task, body, has_bfloat16(at.device), at.machine.has_graphs)

    prompt, languages = adapt.choose_prompt(old, task, texts.languages, options)
    if task == "transcribe" and not old.profile:
        languages = adapt.spoken_language(old, texts)
    files = adapt.small_files(base, old, task, labels, languages, prompt)
    inherited = {"tokens", "settings", "source_profile"} | ({"placeholders"} if task == "translate" else set())
    own = base.manifest.model_dump(include=inherited) if base.manifest else {}
    manifest = Manifest.parse(
        {"task": task, "arch": old.arch, "tokens": "subwords", "seed": options.seed, **own}
        | {"source_lang": languages[0], "target_lang": languages[1], "tokenizers": digests_of(files)}
        | {"tuning": settings, "base": {"name": base.name} | ({"prompt": prompt} if prompt else {})}
        | {"labels": list(labels) if labels and old.profile else None}
    )
    model = adapt.adapt_model(base, old, manifest, files, rows, scratch)
    if task == "translate":  # One that writes several languages must be told which.
        Translator(model, TranslateOptions.parse({})).tag(texts.training.sources[int(texts.training.kept.argmax())])
    freeze_and_add_lora(model.module, settings, options.seed)

    head = f", with a fresh head for {pluralize(len(labels), 'label')}" if labels else ", with a fresh head"
    size = f"{old.arch}, {parameters / 1e6:.1f}M parameters"
    texts.notify(f"Base: {options.base} ({size}){head * is_headless}. {_learning(model, settings, prompt)}")
    return model, manifest, files


def _learning(model: LoadedModel, settings: FinetuneConfig, prompt: str) -> str:
    trained = sum(parameter.numel() for parameter in model.module.parameters() if parameter.requires_grad)
    lora, prompted = f" (LoRA of rank {settings.lora})" * bool(settings.lora), f" Prompt: {prompt!r}" * bool(prompt)
    return f"Training {trained / 1e6:.2f}M{lora} at a rate of {settings.learning_rate:g}.{prompted}"


def _warn_of_unknown_tokens(model: LoadedModel, rows: EncodedPairs) -> None:
    sides = [("input", model.source, rows.source), ("output", model.target, rows.target)]
    for name, tokenizer, side in sides[bool(model.feature_extractor) : len(token_sides(model, rows))]:
        if (share := float((side.tokens == tokenizer.unknown).sum()) / max(1, len(side.tokens))) > 0.02:
            warn(f"{share:.0%} of the {name}'s tokens are unknown to the base. Does it know the language?")


def _work(model: LoadedModel, rows: EncodedPairs) -> finetune.EpochSize:
    """A weight takes two operations for a token forwards, two backwards, and two for its own gradient."""
    sides = token_sides(model, rows)
    totals = [float(lengths.sum()) + len(rows) for lengths in sides]
    tables = {f"{name}.weight" for name, part in model.module.named_modules() if isinstance(part, nn.Embedding)}
    operations, below = 0.0, False
    for name, weight in model.module.named_parameters():
        below |= weight.requires_grad
        if weight.ndim == 2 and name not in tables:
            side = -bool(re.search(r"^encoder|cross_attention\.(key|value)", name))
            operations += weight.numel() * (2 + 2 * below + 2 * weight.requires_grad) * totals[side]
    # Each pair of the encoder's tokens costs as two weights do for each feature. With sound that is much of the work.
    pairs = float((sides[-1].astype(float) ** 2).sum()) * len(model.module.attentions().get("encoder", ()))
    operations += 12 * model.module.config.width * pairs
    if model.generations:
        operations += 6 * len(model.target) * model.module.config.width * totals[0]
    return finetune.EpochSize(len(rows), sum(totals) / len(totals), operations)


def expected(
    model: LoadedModel,
    first: FinetuneConfig,
    fixed: Mapping[str, Any],
    rows: EncodedPairs,
    budget: Budget | None,
    at: planning.Hardware,
) -> finetune.FinetunePlan:
    rate = at.rate(first.precision) * _OF_BARE_PRODUCTS * min(1.0, math.sqrt(model.module.config.width / 768))
    return finetune.plan(first, fixed, _work(model, rows), budget, at.machine, rate)


def validation_cost(model: LoadedModel, settings: FinetuneConfig, rows: EncodedPairs, examples: int) -> float:
    """Of one example, in tokens of training. It runs in float32: forwards once or twice, and perhaps step by step."""
    assert model.manifest is not None
    passes = {"translate": 3, "summarize": 3, "tag": 2, "answer": 2}.get(model.manifest.task, 1)
    return _work(model, rows).tokens / examples * passes / 3 * (1.5 if settings.precision == "bfloat16" else 1)
