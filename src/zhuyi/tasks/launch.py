"""`train` and `resume` from the point where they need torch: the plan, the model and the trainer."""

import contextlib
import math
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zhuyi.config import sizing
from zhuyi.config.budget import Budget
from zhuyi.config.errors import InputError, counted, warn
from zhuyi.config.messages import notifier
from zhuyi.config.options import ResumeOptions, TrainOptions
from zhuyi.config.schema import format_duration
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.columns import Languages
from zhuyi.data.tokenizer import END
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.runtime.devices import describe, find_device, matmul_rate, usable_threads
from zhuyi.runtime.workers import Workers
from zhuyi.storage.folder import Folder, Tokenizers
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData, digests
from zhuyi.tasks.pair_job import PairJob
from zhuyi.tasks.preparation import Prepared, prepare_again, read_texts
from zhuyi.training.checkpoint import read_checkpoint
from zhuyi.training.schedule import Schedule
from zhuyi.training.state import RunState
from zhuyi.training.trainer import Trainer

_MOST_WORKERS = 4  # More would queue for Python's lock; further cores serve within each worker.
_MOST_VALIDATION_PAIRS = 2000


@contextlib.contextmanager
def _workers(device: torch.device) -> Iterator[tuple[Workers, str]]:
    threads = usable_threads() if device.type == "cpu" else 1
    count = max(n for n in range(1, _MOST_WORKERS + 1) if threads % n == 0 or threads > 2 * _MOST_WORKERS)
    with Workers(count, threads // count) as workers:
        yield workers, describe(device) + (f" ({counted(threads, 'thread')})" if device.type == "cpu" else "")


@dataclass
class NewRun:
    prepared: Prepared
    manifest: Manifest
    module: EncoderDecoder
    validation: EncodedPairs
    state: RunState
    workers: Workers
    device: torch.device
    quiet: bool

    def begin(self, folder: Folder, files: dict[str, str]) -> None:
        """Take over the folder, and write the first checkpoint."""
        prepared, manifest = self.prepared, self.manifest
        counts = np.bincount(prepared.training.target.tokens, minlength=len(prepared.tokenizers.target))
        counts[END] = len(prepared.training)
        self.module.initialise(manifest.seed, torch.from_numpy(counts))
        job = PairJob(self.module.to(self.device), prepared.tokenizers, manifest, prepared.training, self.validation)
        self._trainer = Trainer(job, self.state, folder, manifest, self.workers, self.quiet)
        folder.clear()
        folder.write_manifest(manifest)
        folder.write_tokenizers(prepared.tokenizers)
        folder.write_fingerprints(prepared.fingerprints)
        RunData(prepared.training, self.validation, files).write(folder.data)
        self._trainer.save()

    def train(self, started: float) -> None:
        _run(self._trainer, started, self.quiet)


@contextlib.contextmanager
def planned(
    prepared: Prepared, languages: Languages, fixed: Mapping[str, Any], budget: Budget, options: TrainOptions
) -> Iterator[NewRun]:
    """Size the run to the data, the budget and this machine, and say what was chosen."""
    device, notify = find_device(options.device), notifier(options.quiet)
    with _workers(device) as (workers, place):
        rate = sum(workers.map(matmul_rate, [device] * workers.count))
        data = _size(prepared.training, prepared.tokenizers)
        plan = sizing.plan(fixed, data, budget, sizing.Machine(rate, workers.count, device.type != "cpu"))
        settings = plan.settings
        module = EncoderDecoder(settings.architecture, *map(len, prepared.tokenizers))
        parameters = sum(parameter.numel() for parameter in module.parameters())
        options.limit.check("parameters", parameters, f"A model of {parameters:,} parameters")

        validation = _affordable(prepared.validation, plan.tokens if budget.seconds else math.inf)
        manifest = Manifest.model_validate(
            {"task": "translate", "arch": options.arch or "transformer", "tokens": options.tokens}
            | {"seed": options.seed, "source_lang": languages[0], "target_lang": languages[1]}
            | {"settings": settings, "tokenizers": prepared.tokenizers.digests, "source_profile": prepared.profile}
            | {"training": {"pairs": len(prepared.training), "validation_pairs": len(validation)}}
        )
        steps = plan.tokens / settings.batch_tokens
        notify(
            f"Model: {manifest.arch}, {settings.encoder_layers}+{settings.decoder_layers} layers, {settings.width} wide, "
            f"{counted(settings.heads, 'head')}, dropout {settings.dropout:g}; {parameters / 1e6:.1f}M parameters."
        )
        part = f"; validation on {len(validation):,} pairs" if len(validation) < len(prepared.validation) else ""
        notify(
            f"Plan: {budget} on {place}; about {steps:,.0f} steps of {settings.batch_tokens:,} tokens, "
            f"{plan.tokens / data.target_tokens:.1f} epochs{part}."
        )
        if steps < settings.warmup:
            warn(f"The budget ends within the warm-up of {settings.warmup:,} steps. Give more, or --set warmup=N.")
        state = RunState(
            schedule=Schedule(budget=budget),
            planned_validations=_validations(validation, plan.tokens, budget),
            save_every=options.save_every or 60,
        )
        yield NewRun(prepared, manifest, module, validation, state, workers, device, options.quiet)


def resume(folder: Folder, options: ResumeOptions, started: float) -> None:
    notify, budget, device = notifier(options.quiet), Budget.given(options), find_device(options.device)
    manifest = folder.read_manifest()
    state, arrays = read_checkpoint(folder)
    if state.schedule.finished and budget is None:
        notify(f"The run in {folder} is complete. To train on, give a budget, as in --time 10m.")
        return
    tokenizers, data = folder.read_tokenizers(manifest), RunData.read(folder.data)
    if options.data:
        data = _with_new_data(folder, manifest, tokenizers, data, state, options)
        manifest = manifest.model_copy(update={"training": manifest.training | {"pairs": len(data.training)}})
    elif not options.saved_data:
        _require_unchanged(data.files)
    state.save_every = options.save_every or state.save_every

    with _workers(device) as (workers, place):
        if budget:
            rate = sum(workers.map(matmul_rate, [device] * workers.count))
            machine = sizing.Machine(rate, workers.count, device.type != "cpu")
            tokens = sizing.plan(
                manifest.settings.model_dump(), _size(data.training, tokenizers), budget, machine
            ).tokens
            state.schedule, state.validation_seconds, state.stalls = Schedule(budget=budget), 0, 0
            state.planned_validations = _validations(data.validation, tokens, budget)
        module = EncoderDecoder(manifest.settings.architecture, *map(len, tokenizers))
        module.assign({name: torch.empty(p.shape, device=device) for name, p in module.named_parameters()})
        job = PairJob(module, tokenizers, manifest, data.training, data.validation)
        trainer = Trainer(job, state, folder, manifest, workers, options.quiet)
        trainer.saver.restore(arrays)
        del arrays
        extent = f"for {budget} more" if budget else f"{state.schedule.done:.0%} through {state.schedule.budget}"
        notify(f"Resuming at step {state.step:,}, {extent}, on {place}.")
        _run(trainer, started, options.quiet)


def _require_unchanged(files: dict[str, str]) -> None:
    now = digests([Path(name) for name in files])
    for name, digest in files.items():
        if now.get(name) != digest:
            raise InputError(
                f"{name} {'has changed' if name in now else 'is no longer there'} since training began. Go on with "
                "the checkpoint's copy of the data (--saved-data), or name the training files (--data FILE, for each)."
            )


def _with_new_data(
    folder: Folder, manifest: Manifest, tokenizers: Tokenizers, old: RunData, state: RunState, options: ResumeOptions
) -> RunData:
    """The validation pairs stay, so that scores compare from before to after."""
    notify = notifier(options.quiet)
    texts = read_texts(options.data, [], options, (manifest.source_lang, manifest.target_lang), notify)
    training, fingerprints = prepare_again(
        texts, tokenizers, old.training, old.validation, manifest.settings.max_length, notify
    )
    if training is not old.training:
        state.epoch, state.cursor = state.epoch + 1, 0
    data = RunData(training, old.validation, digests([Path(f) for f in options.data if isinstance(f, str | Path)]))
    folder.write_fingerprints(np.concatenate([folder.read_fingerprints(), fingerprints]))
    data.write(folder.data)
    return data


def _run(trainer: Trainer, started: float, quiet: bool) -> None:
    trainer.run(started)
    state, folder = trainer.state, shlex.quote(str(trainer.saver.folder))
    notifier(quiet)(
        f"Done: {counted(state.step, 'step')} in {format_duration(state.seconds)}. Kept the model of step "
        f"{state.best['step']:,}, with validation BLEU {state.best['bleu']:.1f}. Try: zhuyi translate {folder} TEXT"
    )


def _size(pairs: EncodedPairs, tokenizers: Tokenizers) -> sizing.Data:
    source, target = (len(side.tokens) + len(side) for side in (pairs.source, pairs.target))
    return sizing.Data(source, target, len(tokenizers.target))


def _affordable(pairs: EncodedPairs, training_tokens: float) -> EncodedPairs:
    """As many validation pairs as cost a sixtieth of the training. A token costs about the same in each."""
    count = min(len(pairs), _MOST_VALIDATION_PAIRS, max(4, training_tokens / 60 / (pairs.target.lengths.mean() + 1)))
    return pairs.where(np.random.default_rng(0).permutation(len(pairs)) < count)


def _validations(pairs: EncodedPairs, training_tokens: float, budget: Budget) -> int:
    """As many as take about 3% of the run, or 6% where they decide when it ends. Each has a fixed cost too."""
    share = 0.06 if budget.automatic else 0.03
    return int(min(40, max(2, round(share * training_tokens / (len(pairs.target.tokens) + 2000)))))
