"""Fitting a run to this machine: its threads, its speed, and the validation that the budget affords."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zhuyi.config import autosize
from zhuyi.config.budget import Budget
from zhuyi.config.presets import PAIR_TASKS
from zhuyi.data.batching import EncodedPairs, Indices
from zhuyi.data.example import Example
from zhuyi.datasets import DATASETS
from zhuyi.errors import InputError, pluralize
from zhuyi.layers.loss import cross_entropy
from zhuyi.models.base import Padded
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.models.factory import build_model
from zhuyi.models.tree import JOIN
from zhuyi.runtime.devices import (
    describe_device,
    find_device,
    has_bfloat16,
    matmul_rate,
    usable_threads,
    without_cudnn_attention,
)
from zhuyi.runtime.distributed import current_group
from zhuyi.runtime.graphs import graphs_enabled
from zhuyi.runtime.workers import Workers, worker_count
from zhuyi.training.static_step import StaticStepper
from zhuyi.training.step import BaseStepper, Loss, Stepper

_MOST_VALIDATION_EXAMPLES = 2000
_TRAINING_SHARE = 0.9  # Of the time that is left. Validation, saving and padding take the rest.


class Hardware(NamedTuple):
    device: torch.device
    workers: Workers
    name: str
    processes: int

    @property
    def machine(self) -> autosize.Machine:
        is_gpu = self.device.type != "cpu"
        return autosize.Machine(
            workers=self.workers.count * self.processes,
            accelerated=is_gpu,
            has_bfloat16=is_gpu and has_bfloat16(self.device),
            has_graphs=graphs_enabled(self.device),
        )

    def rate(self, precision: str = "float32") -> float:
        """Operations a second in matrix products, if all processes are like this one."""
        rates = self.workers.map(lambda _: matmul_rate(self.device, precision), range(self.workers.count))
        return self.processes * sum(rates)


@contextlib.contextmanager
def hardware(device_name: str) -> Iterator[Hardware]:
    device, group = find_device(device_name), current_group()
    if device.type == "cuda" and group.size > 1:
        torch.cuda.set_device(device := find_device(f"cuda:{group.local_rank}"))
    if device.type == "mps" and group.size > 1:
        if device_name != "auto":
            raise InputError("Several processes cannot train together on MPS. Take --device cpu, or one process.")
        device = find_device("cpu")
    threads = usable_threads() if device.type == "cpu" else 1
    count = worker_count(threads)
    name = describe_device(device) + (f" ({pluralize(threads, 'thread')})" if device.type == "cpu" else "")
    with Workers(count, threads // count) as workers, without_cudnn_attention(device):
        yield Hardware(device, workers, f"{group.size} × {name}" if group.size > 1 else name, group.size)


def data_size(task: str, rows: EncodedPairs, vocabulary: int) -> autosize.DataSize:
    source, target = (int(side.lengths.sum()) + len(side) for side in (rows.source, rows.target))
    if task in PAIR_TASKS:
        return autosize.DataSize(source, target, vocabulary)
    labels, tokens = DATASETS[task].label_count(rows), len(rows.source.tokens)
    return autosize.DataSize(tokens, tokens, 8 if labels else vocabulary // 6 if task == "fill" else vocabulary, labels)


def plan(
    fixed: Mapping[str, Any], data: autosize.DataSize, budget: Budget, at: Hardware, started: float
) -> autosize.Plan:
    machine = at.machine
    if budget.seconds:
        machine = dataclasses.replace(machine, speed=_measure(fixed, data, machine, at))
    return autosize.plan(fixed, data, for_training(budget, started), machine)


def for_training(budget: Budget, started: float) -> Budget:
    """What is left of it for steps."""
    if not budget.seconds:
        return budget
    return budget.model_copy(
        update={"amount": _TRAINING_SHARE * max(0.1, budget.seconds - (time.monotonic() - started))}
    )


class _ProbeLoss:
    """Follows `training.static_step.StaticLoss`. Each row of the tokens is both a source and its target."""

    def __init__(self, module: EncoderDecoder, tokens: Indices) -> None:
        self._module, self._tokens = module, tokens

    def pad(self, batch: Indices) -> list[Indices]:
        return [self._tokens[batch]]

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        [tokens] = tensors
        counted = torch.ones_like(tokens, dtype=torch.bool)
        return self._module.masked_loss(Padded(tokens, counted.sum(1)), tokens, counted, 0.1)


def _measure(
    fixed: Mapping[str, Any], data: autosize.DataSize, machine: autosize.Machine, at: Hardware
) -> autosize.Speed:
    """Bare products alone would mislead: wider vector units double their rate, and do little for a small model."""
    settings, vocabulary, length = autosize.probe(fixed, data, machine), data.target_vocabulary, 16
    module = build_model(settings, "tag" if settings.decoder == "none" else "", (vocabulary, vocabulary), vocabulary)
    module.initialise(0, torch.ones(vocabulary))
    module.to(at.device)
    sentences = max(1, settings.batch_tokens // settings.micro_batches // length)
    tokens = torch.arange(sentences * length, device=at.device).view(sentences, length) % vocabulary
    if settings.encoder == "tree":
        tokens = torch.tensor([0, *[1, JOIN] * 7, 0], device=at.device).expand(sentences, -1)
    lengths = torch.full((sentences,), length, device=at.device)

    def loss(rows: Indices) -> Loss:
        batch = Padded(tokens[: len(rows)], lengths[: len(rows)])
        if isinstance(module, EncoderDecoder):
            return Loss(*module.loss(batch, batch, settings.label_smoothing), batch.tokens.numel())
        return Loss(*cross_entropy(module(batch).flatten(0, 1), batch.tokens.flatten(), 0), batch.tokens.numel())

    step: BaseStepper
    if settings.static_shapes and isinstance(module, EncoderDecoder):
        step = StaticStepper(module, _ProbeLoss(module, tokens.cpu().numpy()), settings, 0)
    else:
        step = Stepper(module, loss, settings, at.workers, 0)
    seconds = []
    for number in range(1, 7):
        began = time.perf_counter()
        step([np.arange(sentences)] * (settings.micro_batches // at.processes), number, 0.1)
        seconds.append(time.perf_counter() - began)
    return autosize.Speed(at.rate(), min(seconds), at.rate("bfloat16") if machine.has_bfloat16 else 0)


def affordable(examples: Sequence[Example], count: float) -> list[Example]:
    """So many validation examples, within bounds, and in their order."""
    chosen = np.random.default_rng(0).permutation(len(examples)) < min(_MOST_VALIDATION_EXAMPLES, max(4, count))
    return list(itertools.compress(examples, chosen))


def validation_cost(task: str, rows: EncodedPairs, examples: int) -> float:
    """Of one example of a model from scratch, in the tokens of training that `data_size` counts as targets."""
    if task in PAIR_TASKS:
        return float(rows.target.lengths.mean() + 1) * (len(rows) / examples if task == "caption" else 1)
    return 0.7 * len(rows.source.tokens) / examples


def validation_count(cost: float, training_tokens: float, budget: Budget) -> int:
    """As many as take about 4% of the run, or 6% where they decide when it ends. Each has a fixed cost too."""
    share = 0.06 if budget.automatic else 0.04
    return int(min(40, max(2, round(share * training_tokens / (cost + 2000)))))
