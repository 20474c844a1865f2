"""A run from scratch, from the point where it needs torch: the plan and the model."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from zhuyi.config.architectures import default_arch
from zhuyi.config.presets import PAIR_TASKS
from zhuyi.config.run_options import TrainOptions
from zhuyi.config.settings import Architecture
from zhuyi.console import notifier
from zhuyi.datasets import DATASETS
from zhuyi.errors import pluralize, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.runs import planning
from zhuyi.runs.base_model import saved_name
from zhuyi.runs.new_run import NewRun
from zhuyi.runs.tokenize import RunInputs
from zhuyi.storage.folder import digests_of
from zhuyi.storage.manifest import Manifest
from zhuyi.tokenization.sentencepiece import END
from zhuyi.training.freezing import add_char_ngrams
from zhuyi.training.schedule import Schedule
from zhuyi.training.state import RunState


@contextlib.contextmanager
def planned(material: RunInputs, fixed: Mapping[str, Any], options: TrainOptions, started: float) -> Iterator[NewRun]:
    """Size the run to the data, the budget and this machine, and say what was chosen."""
    prepared, languages, budget = material.prepared, material.languages, material.budget
    notify = notifier(options.quiet)
    with planning.hardware(options.device) as at:
        rows, noun = prepared.training, DATASETS[material.task].noun
        data = planning.data_size(material.task, rows, len(prepared.tokenizers.target))
        plan = planning.plan(material.derived | dict(fixed), data, budget, at, started)
        settings, cost = plan.settings, planning.validation_cost(material.task, rows, len(prepared.fingerprints))
        reach = (material.reach or plan.tokens) if budget.seconds else math.inf
        validation = planning.affordable(prepared.validation, reach / 60 / cost)
        sizes = {"examples": len(prepared.fingerprints), "validation_examples": len(validation)}
        files = prepared.tokenizers.files | (material.vit.files if material.vit else {})
        manifest = Manifest.parse(
            {
                "task": material.task,
                "arch": options.arch or default_arch(material.task),
                "tokens": prepared.tokens,
                "seed": options.seed,
            }
            | {"source_lang": languages[0], "target_lang": languages[1], "settings": settings}
            | {"tokenizers": digests_of(files), "source_profile": prepared.profile}
            | {"placeholders": prepared.placeholders or None}
            | {"training": sizes | {"hardware": at.name}, "labels": prepared.labels or None}
            | {"base": options.base and {"name": saved_name(options.base)}}
        )
        model = LoadedModel.own(prepared.tokenizers, manifest)
        model.feature_extractor = material.feature_extractor
        parameters = sum(parameter.numel() for parameter in model.module.parameters())
        options.limit.check("parameters", parameters, f"A model of {parameters:,} parameters")

        notify(f"Model: {manifest.arch}, {_outline(settings)}; {parameters / 1e6:.2f}M parameters.")
        part = (
            f"; validation on {pluralize(len(validation), noun)}" if len(validation) < len(prepared.validation) else ""
        )
        notify(
            f"Plan: {budget} on {at.name}; about {plan.steps:,.0f} steps of {settings.batch_tokens:,} tokens, "
            f"{plan.tokens / data.target_tokens:.1f} epochs{part}."
        )
        if plan.steps < settings.warmup:
            warn(f"The budget ends within the warm-up of {settings.warmup:,} steps. Give more, or --set warmup=N.")
        state = RunState(
            schedule=Schedule(budget=budget),
            planned_validations=planning.validation_count(cost * len(validation), plan.tokens, budget),
            save_every=options.save_every,
        )
        if not options.dry_run:
            is_pair = material.task in PAIR_TASKS
            counts = (rows.target if is_pair else rows.source).counts(len(model.target))
            counts[END] = len(rows) * is_pair
            model.module.initialise(manifest.seed, torch.from_numpy(counts))
            if settings.spelling:
                add_char_ngrams(model.module, model.source)
        yield NewRun(model, manifest, files, material.saved_data(validation), state, at, started, material.vit)


def _outline(shape: Architecture) -> str:
    idle = shape.idle()
    cell = "" if "cell" in idle else f"{shape.cell.upper()} "
    layers = "+".join(str(getattr(shape, name)) for name in ("encoder_layers", "decoder_layers") if name not in idle)
    parts = [f"{layers} {cell}layer{'s' * (layers != '1')}"] * bool(layers) + [f"{shape.width} wide"]
    if "heads" in idle:
        parts += ["no attention"] * ("none" not in shape.stacks)
    else:
        parts += [pluralize(shape.heads, "head")] + [f"{shape.score} scores"] * (shape.score != "scaled_dot")
        parts += [f"{shape.weighting} weighting"] * (shape.weighting != "soft")
    return ", ".join([*parts, f"dropout {shape.dropout:g}"])
