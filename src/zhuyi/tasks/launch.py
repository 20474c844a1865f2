"""A new run from the point where it needs torch: the plan, the model and the first checkpoint."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from zhuyi.config.budget import Budget
from zhuyi.config.errors import counted, warn
from zhuyi.config.messages import notifier
from zhuyi.config.options import TrainOptions
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.columns import Languages
from zhuyi.data.tokenizer import END
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.storage.folder import Folder
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData
from zhuyi.tasks import planning
from zhuyi.tasks.pair_job import PairJob
from zhuyi.tasks.preparation import Prepared
from zhuyi.training.schedule import Schedule
from zhuyi.training.state import RunState
from zhuyi.training.trainer import Trainer


@dataclass
class NewRun:
    prepared: Prepared
    manifest: Manifest
    module: EncoderDecoder
    validation: EncodedPairs
    state: RunState
    at: planning.Hardware
    quiet: bool

    def begin(self, folder: Folder, files: dict[str, str]) -> Trainer:
        """Take over the folder, and write the first checkpoint."""
        prepared, manifest = self.prepared, self.manifest
        counts = np.bincount(prepared.training.target.tokens, minlength=len(prepared.tokenizers.target))
        counts[END] = len(prepared.training)
        self.module.initialise(manifest.seed, torch.from_numpy(counts))
        job = PairJob(self.module.to(self.at.device), prepared.tokenizers, manifest, prepared.training, self.validation)
        trainer = Trainer(job, self.state, folder, manifest, self.at.workers, self.quiet)
        folder.clear()
        folder.write_manifest(manifest)
        folder.write_tokenizers(prepared.tokenizers)
        folder.write_fingerprints(prepared.fingerprints)
        RunData(prepared.training, self.validation, files).write(folder.data)
        trainer.save()
        return trainer


@contextlib.contextmanager
def planned(
    prepared: Prepared,
    languages: Languages,
    fixed: Mapping[str, Any],
    budget: Budget,
    options: TrainOptions,
    started: float,
) -> Iterator[NewRun]:
    """Size the run to the data, the budget and this machine, and say what was chosen."""
    notify = notifier(options.quiet)
    with planning.hardware(options.device) as at:
        data = planning.data_size(prepared.training, prepared.tokenizers)
        plan = planning.plan(fixed, data, budget, at, started)
        settings = plan.settings
        module = EncoderDecoder(settings.architecture, *map(len, prepared.tokenizers))
        parameters = sum(parameter.numel() for parameter in module.parameters())
        options.limit.check("parameters", parameters, f"A model of {parameters:,} parameters")

        validation = planning.affordable(prepared.validation, plan.tokens if budget.seconds else math.inf)
        manifest = Manifest(
            task="translate",
            arch=options.arch or "transformer",
            tokens=options.tokens,
            seed=options.seed,
            source_lang=languages[0],
            target_lang=languages[1],
            settings=settings,
            tokenizers=prepared.tokenizers.digests,
            source_profile=prepared.profile,
            training={"pairs": len(prepared.training), "validation_pairs": len(validation)},
        )
        notify(
            f"Model: {manifest.arch}, {settings.encoder_layers}+{settings.decoder_layers} layers, "
            f"{settings.width} wide, {counted(settings.heads, 'head')}, dropout {settings.dropout:g}; "
            f"{parameters / 1e6:.2f}M parameters."
        )
        part = f"; validation on {len(validation):,} pairs" if len(validation) < len(prepared.validation) else ""
        notify(
            f"Plan: {budget} on {at.name}; about {plan.steps:,.0f} steps of {settings.batch_tokens:,} tokens, "
            f"{plan.tokens / data.target_tokens:.1f} epochs{part}."
        )
        if plan.steps < settings.warmup:
            warn(f"The budget ends within the warm-up of {settings.warmup:,} steps. Give more, or --set warmup=N.")
        state = RunState(
            schedule=Schedule(budget=budget),
            planned_validations=planning.validation_count(validation, plan.tokens, budget),
            save_every=options.save_every or 60,
        )
        yield NewRun(prepared, manifest, module, validation, state, at, options.quiet)
