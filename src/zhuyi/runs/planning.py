"""Plan a run: measure the hardware, choose the settings, and decide how much validation the budget affords.

The rules for the settings themselves are in `config/autosize.py`, and for fine-tuning in `config/finetune.py`.
"""

import contextlib
import dataclasses
import itertools
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from zhuyi.config import autosize, finetune
from zhuyi.config.budget import Budget
from zhuyi.config.finetune import FinetuneConfig
from zhuyi.config.machine import Machine, Speed, nominal_cpu_speed, probed_overhead_seconds
from zhuyi.config.model import ModelConfig
from zhuyi.config.schema import format_duration
from zhuyi.config.settings import Settings
from zhuyi.config.tasks import TaskSpec
from zhuyi.console import Notify
from zhuyi.data.batching import EncodedPairs, Indices
from zhuyi.data.example import Example
from zhuyi.datasets import dataset_for
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.models.base import Padded
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.models.factory import build_model
from zhuyi.models.tree import JOIN
from zhuyi.runs.data import EncodedData
from zhuyi.runtime.devices import describe_device, find_device, has_bfloat16, matmul_rate, without_cudnn_attention
from zhuyi.runtime.distributed import current_group
from zhuyi.runtime.graphs import graphs_enabled
from zhuyi.runtime.host import usable_threads
from zhuyi.runtime.loss import cross_entropy
from zhuyi.runtime.workers import Workers, worker_count
from zhuyi.tasks.job import token_sides
from zhuyi.training.static_step import StaticStepper
from zhuyi.training.step import BaseStepper, Loss, Stepper

_TRAINING_SHARE = 0.9  # Of the time that is left. Validation, saving and padding take the rest.

# The size of the validation set.
_MIN_VALIDATION_EXAMPLES = 4
_MAX_VALIDATION_EXAMPLES = 2000
_SCRATCH_RUN_PER_VALIDATION = 60  # A run from scratch costs at least as much as so many validations.
_TRANSLATION_VALIDATION_COST = 3  # Of a token that is decoded, checked and scored, in tokens of training.
_FINETUNE_VALIDATION_SHARE = 0.025  # Of the run, for each validation.
_FINETUNE_VALIDATION_EXAMPLES = 100  # At least so many, unless a time budget cannot afford them.

# The number of validations.
_MIN_VALIDATIONS = 2
_MAX_VALIDATIONS = 40
_VALIDATION_SHARE = 0.04  # Of the run, for all of them.
_EARLY_STOPPING_VALIDATION_SHARE = 0.06  # More, since they decide when the run ends.
_VALIDATION_OVERHEAD_TOKENS = 2000  # The fixed cost of one.

# The cost of a step.
_LABEL_OUTPUTS = 8  # A nominal size for the output layer of a classifier or tagger.
_TOKENS_PER_MASKED_TOKEN = 6  # A masked language model predicts only about one token in six.
_STEP_EFFICIENCY = 0.6  # The share of the bare matmul rate that a step of fine-tuning reaches.
_EFFICIENT_WIDTH = 768  # A narrower model reaches less.
_MIN_FINETUNE_STEPS = 10
_SOURCE_WEIGHT = re.compile(r"^encoder|cross_attention\.(key|value)")

_PROBE_LENGTH = 16
_PROBE_STEPS = 6


class Hardware(NamedTuple):
    """The device and the worker threads of this process, and the number of processes that train together."""

    device: torch.device
    workers: Workers
    name: str
    processes: int

    @property
    def machine(self) -> Machine:
        """What the sizing rules need to know of the hardware."""
        is_gpu = self.device.type != "cpu"
        return Machine(
            workers=self.workers.count * self.processes,
            accelerated=is_gpu,
            has_bfloat16=is_gpu and has_bfloat16(self.device),
            has_graphs=graphs_enabled(self.device),
        )

    def flops(self, precision: str = "float32") -> float:
        """Measure the operations per second of matrix products, assuming that all processes are as fast as this one."""
        rates = self.workers.map(lambda _: matmul_rate(self.device, precision), range(self.workers.count))
        return self.processes * sum(rates)


def select_device(name: str) -> torch.device:
    """Return the device that this process trains on. Under `torchrun`, each process takes the GPU of its rank."""
    device = find_device(name)
    group = current_group()
    if device.type == "cuda" and group.size > 1:
        device = find_device(f"cuda:{group.local_rank}")
        torch.cuda.set_device(device)
    if device.type == "mps" and group.size > 1:
        if name != "auto":
            raise InputError("Several processes cannot train together on MPS. Use --device cpu, or one process.")
        device = find_device("cpu")
    return device


@contextlib.contextmanager
def hardware(device_name: str) -> Iterator[Hardware]:
    """Select the device and run the worker threads until the block ends."""
    device = select_device(device_name)
    processes = current_group().size
    name = describe_device(device)
    threads = 1
    if device.type == "cpu":
        threads = usable_threads()
        name += f" ({pluralize(threads, 'thread')})"
    if processes > 1:
        name = f"{processes} × {name}"
    count = worker_count(threads)
    with Workers(count, threads // count) as workers, without_cudnn_attention(device):
        yield Hardware(device, workers, name, processes)


@dataclass(frozen=True)
class Plan:
    """The complete settings of a run, and estimates of how far its budget will go."""

    settings: Settings | FinetuneConfig
    budget: Budget
    tokens: float
    """The training tokens that the budget covers."""
    steps: float
    tokens_per_step: float
    epochs: float
    seconds: float | None
    """The expected duration, if it was estimated."""
    validation_cost: float
    """The cost of validating one example, in training tokens."""
    max_validation_examples: float
    warning: str | None
    """Why the budget is too small, if it is."""

    def choose_validation(self, examples: Sequence[Example]) -> list[Example]:
        """Choose as many validation examples as the run can afford."""
        return sample_validation(examples, self.max_validation_examples)

    def validation_count(self, examples: int) -> int:
        """Decide how often the run validates, given the size of the validation set."""
        share = _EARLY_STOPPING_VALIDATION_SHARE if self.budget.automatic else _VALIDATION_SHARE
        cost = self.validation_cost * examples + _VALIDATION_OVERHEAD_TOKENS
        return int(min(_MAX_VALIDATIONS, max(_MIN_VALIDATIONS, round(share * self.tokens / cost))))


def sample_validation(examples: Sequence[Example], count: float) -> list[Example]:
    """Draw a fixed random sample of `count` validation examples, within bounds, and keep their order."""
    count = min(_MAX_VALIDATION_EXAMPLES, max(_MIN_VALIDATION_EXAMPLES, count))
    chosen = np.random.default_rng(0).permutation(len(examples)) < count
    return list(itertools.compress(examples, chosen))


def report_plan(plan: Plan, data: EncodedData, hardware: Hardware, notify: Notify) -> None:
    """Print the plan in one line, and warn if the budget is too small."""
    budget = f"{plan.budget} at most" if plan.budget.automatic else str(plan.budget)
    decimals = 2 if plan.epochs < 1 else 1
    message = (
        f"Plan: {budget} on {hardware.name} in {plan.settings.precision}; "
        f"about {plan.steps:,.0f} steps of {plan.tokens_per_step:,.0f} tokens, {plan.epochs:.{decimals}f} epochs"
    )
    if plan.seconds is not None and not plan.budget.seconds:
        message += f", {format_duration(max(1, plan.seconds))}"
    validation_size = len(plan.choose_validation(data.validation))
    if validation_size < len(data.validation):
        message += f"; validation on {pluralize(validation_size, data.dataset.noun)}"
    notify(f"{message}.")
    if plan.warning:
        warn(plan.warning)


def _training_budget(budget: Budget, started: float) -> Budget:
    """Return the part of a budget that is left for training steps."""
    if not budget.seconds:
        return budget
    remaining = max(0.1, budget.seconds - (time.monotonic() - started))
    return budget.model_copy(update={"amount": _TRAINING_SHARE * remaining})


# Training from scratch.


def plan_from_scratch(
    task: TaskSpec,
    fixed: Mapping[str, Any],
    rows: EncodedPairs,
    example_count: int,
    vocabulary: int,
    budget: Budget,
    hardware: Hardware,
    started: float,
    assumed_tokens: float | None = None,
) -> Plan:
    """Plan the largest model that the data and the budget can train.

    Under a time budget, the validation set is sized for a run of `assumed_tokens`, by default the planned number.
    """
    data_size = _data_size(task, rows, vocabulary)
    machine = hardware.machine
    if budget.seconds:
        speed = _probe_speed(fixed, data_size, hardware) if machine.accelerated else _cpu_speed(hardware)
        machine = dataclasses.replace(machine, speed=speed)
    sized = autosize.plan(fixed, data_size, _training_budget(budget, started), machine)

    validation_cost = _scratch_validation_cost(task, rows, example_count)
    max_validation_examples = math.inf
    if budget.seconds:
        max_validation_examples = (assumed_tokens or sized.tokens) / _SCRATCH_RUN_PER_VALIDATION / validation_cost
    warmup = sized.settings.warmup
    warning = None
    if sized.steps < warmup:
        warning = f"The budget ends within the warm-up of {warmup:,} steps. Give more, or --set warmup=N."
    return Plan(
        settings=sized.settings,
        budget=budget,
        tokens=sized.tokens,
        steps=sized.steps,
        tokens_per_step=sized.settings.batch_tokens,
        epochs=sized.tokens / data_size.target_tokens,
        seconds=None,
        validation_cost=validation_cost,
        max_validation_examples=max_validation_examples,
        warning=warning,
    )


def _data_size(task: TaskSpec, rows: EncodedPairs, vocabulary: int) -> autosize.DataSize:
    """Count the tokens of the training set, and the outputs that the model scores for each."""
    if task.is_encoder_decoder:
        # Each row gets an end token on both sides.
        source_tokens = int(rows.source.lengths.sum()) + len(rows)
        target_tokens = int(rows.target.lengths.sum()) + len(rows)
        pairs = len(rows) if task.is_bilingual else 0
        return autosize.DataSize(source_tokens, target_tokens, vocabulary, translation_pairs=pairs)

    tokens = len(rows.source.tokens)
    label_count = dataset_for(task.name).label_count(rows)
    if label_count:
        outputs = _LABEL_OUTPUTS
    elif task.head == "words":
        outputs = vocabulary // _TOKENS_PER_MASKED_TOKEN
    else:
        outputs = vocabulary
    return autosize.DataSize(tokens, tokens, outputs, label_count)


def _scratch_validation_cost(task: TaskSpec, rows: EncodedPairs, example_count: int) -> float:
    """Estimate the cost of validating one example, in the training tokens that `_data_size` counts as targets."""
    if not task.is_encoder_decoder:
        return 0.7 * len(rows.source.tokens) / example_count
    cost = float(rows.target.lengths.mean() + 1)
    if task.is_bilingual:
        cost *= _TRANSLATION_VALIDATION_COST
    if task.modality == "image":  # An image has a row for each of its captions.
        cost *= len(rows) / example_count
    return cost


def _cpu_speed(hardware: Hardware) -> Speed:
    cores = hardware.workers.count * hardware.workers.threads
    [rate] = hardware.workers.map(matmul_rate, [hardware.device])
    return nominal_cpu_speed(cores, hardware.processes, rate / hardware.workers.threads)


def _probe_speed(fixed: Mapping[str, Any], data_size: autosize.DataSize, hardware: Hardware) -> Speed:
    """Time a GPU on bare matrix products, and on a few steps of a small model, which those would say little about."""
    machine = hardware.machine
    settings = autosize.probe(fixed, data_size, machine)
    batch_size = max(1, settings.batch_tokens // settings.micro_batches // _PROBE_LENGTH)
    take_step = _probe_stepper(settings, data_size.target_vocabulary, batch_size, hardware)
    batches = [np.arange(batch_size)] * (settings.micro_batches // hardware.processes)
    durations = []
    for step in range(1, _PROBE_STEPS + 1):
        start = time.perf_counter()
        take_step(batches, step, 0.1)  # The last is the factor of the learning rate, which is arbitrary here.
        durations.append(time.perf_counter() - start)

    speed = Speed(hardware.flops(), 0, hardware.flops("bfloat16") if machine.has_bfloat16 else 0)
    machine = dataclasses.replace(machine, speed=speed)
    overhead = probed_overhead_seconds(settings, data_size.target_vocabulary, min(durations), machine)
    return speed._replace(overhead_seconds=overhead)


def _probe_stepper(settings: Settings, vocabulary: int, batch_size: int, hardware: Hardware) -> BaseStepper:
    """Build the probe model, and a stepper that trains it to reproduce made-up tokens."""
    device = hardware.device
    head = "tokens" if settings.decoder == "none" else None
    module = build_model(ModelConfig.from_scratch(settings, head, vocabulary), vocabulary, vocabulary)
    module.initialise(0, torch.ones(vocabulary))
    module.to(device)
    if settings.encoder == "tree":
        tree = [0, *[1, JOIN] * (_PROBE_LENGTH // 2 - 1), 0]
        tokens = torch.tensor(tree, device=device).expand(batch_size, -1)
    else:
        tokens = torch.arange(batch_size * _PROBE_LENGTH, device=device).view(batch_size, -1) % vocabulary
    lengths = torch.full((batch_size,), _PROBE_LENGTH, device=device)

    def loss(rows: Indices) -> Loss:
        batch = Padded(tokens[: len(rows)], lengths[: len(rows)])
        if isinstance(module, EncoderDecoder):
            return Loss(*module.loss(batch, batch, settings.label_smoothing), batch.tokens.numel())
        return Loss(*cross_entropy(module(batch).flatten(0, 1), batch.tokens.flatten(), 0), batch.tokens.numel())

    if settings.static_shapes and isinstance(module, EncoderDecoder):
        return StaticStepper(module, _StaticProbeLoss(module, tokens.cpu().numpy(), settings), settings, 0)
    return Stepper(module, loss, settings, hardware.workers, 0)


class _StaticProbeLoss:
    """The probe's loss as a `training.static_step.StaticLoss`. Each row of tokens is both a source and its target."""

    def __init__(self, module: EncoderDecoder, tokens: Indices, settings: Settings) -> None:
        self._module = module
        self._tokens = tokens
        self._label_smoothing = settings.label_smoothing

    def pad(self, batch: Indices) -> list[Indices]:
        return [self._tokens[batch]]

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        [tokens] = tensors
        mask = torch.ones_like(tokens, dtype=torch.bool)
        return self._module.masked_loss(Padded(tokens, mask.sum(1)), tokens, mask, self._label_smoothing)


# Fine-tuning.


def plan_finetuning(
    task: TaskSpec,
    model: LoadedModel,
    config: FinetuneConfig,
    fixed: Mapping[str, Any],
    rows: EncodedPairs,
    example_count: int,
    budget: Budget | None,
    hardware: Hardware,
    started: float,
) -> Plan:
    """Plan the batch size and warm-up for fine-tuning a model, and choose a budget if there is none."""
    epoch = _epoch_size(model, rows)
    width_factor = min(1.0, math.sqrt(model.module.config.width / _EFFICIENT_WIDTH))
    flops = hardware.flops(config.precision) * _STEP_EFFICIENCY * width_factor
    training_budget = _training_budget(budget, started) if budget else None
    sized = finetune.plan(config, fixed, epoch, training_budget, hardware.machine, flops)
    budget = budget or sized.budget

    # A forward pass costs a third of a training step. Validation always runs in float32.
    validation_cost = epoch.tokens / example_count * task.validation_passes / 3
    if config.precision == "bfloat16":
        validation_cost *= 1.5
    affordable = _FINETUNE_VALIDATION_SHARE * (sized.tokens / validation_cost)
    minimum = min(_FINETUNE_VALIDATION_EXAMPLES, 2 * affordable) if budget.seconds else _FINETUNE_VALIDATION_EXAMPLES
    warning = None
    if budget.seconds and sized.steps < _MIN_FINETUNE_STEPS:
        warning = f"--time {budget} is very little for this base. Give more, or choose a smaller base."
    return Plan(
        settings=sized.settings,
        budget=budget,
        tokens=sized.tokens,
        steps=sized.steps,
        tokens_per_step=sized.step_tokens,
        epochs=sized.tokens / epoch.tokens,
        seconds=sized.seconds,
        validation_cost=validation_cost,
        max_validation_examples=max(minimum, affordable),
        warning=warning,
    )


def _epoch_size(model: LoadedModel, rows: EncodedPairs) -> finetune.EpochSize:
    """Count the tokens and the floating-point operations of one epoch."""
    module = model.module
    sides = token_sides(model, rows)  # The target's lengths if there are any, then the source's.
    side_tokens = [float(lengths.sum()) + len(rows) for lengths in sides]
    target_tokens = side_tokens[0]
    source_tokens = side_tokens[-1]
    embeddings = {f"{name}.weight" for name, layer in module.named_modules() if isinstance(layer, nn.Embedding)}

    # For each token a weight takes two operations in the forward pass, two in the backward pass if that
    # reaches it, and two for its own gradient.
    operations = 0.0
    backward_reaches = False
    for name, weight in module.named_parameters():
        backward_reaches |= weight.requires_grad
        if weight.ndim != 2 or name in embeddings:
            continue
        per_token = 2
        if backward_reaches:
            per_token += 2
        if weight.requires_grad:
            per_token += 2
        tokens = source_tokens if _SOURCE_WEIGHT.search(name) else target_tokens
        operations += weight.numel() * per_token * tokens

    # In self-attention a pair of tokens costs as much as two weights per feature. With audio that is much of the work.
    encoder_layers = len(module.attentions().get("encoder", ()))
    token_pairs = float((sides[-1].astype(float) ** 2).sum()) * encoder_layers
    operations += 12 * module.config.width * token_pairs
    if model.generations:  # The output layer.
        operations += 6 * len(model.target) * module.config.width * target_tokens

    # A layer keeps about three vectors of the feed-forward network's width, and eight of the model's, in float32.
    config = module.config
    token_bytes = 4 * (config.encoder_layers + config.decoder_layers) * (3 * config.feed_forward + 8 * config.width)
    return finetune.EpochSize(len(rows), sum(side_tokens) / len(side_tokens), operations, token_bytes)
