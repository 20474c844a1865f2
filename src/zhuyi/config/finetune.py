"""The settings of fine-tuning, and the rules that fill them in. docs/how-to/fine-tuning.md gives the reasons.

The learning rate is chosen in `learning_rate.py`.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from zhuyi.config.autosize import MAX_AUTOMATIC_SECONDS, count_micro_batches
from zhuyi.config.budget import Budget
from zhuyi.config.learning_rate import finetune_rates, finetune_warmup
from zhuyi.config.machine import Machine
from zhuyi.config.model import ModelConfig
from zhuyi.config.settings import LengthConfig, Settings
from zhuyi.config.tasks import TaskSpec, task_spec
from zhuyi.config.training import TrainingConfig
from zhuyi.errors import InputError

_DEFAULT_HISTORY = 2
_MAX_DROPOUT = 0.1
_MIN_WIDTH_FOR_BFLOAT16 = 256

# The automatic budget has as many epochs as it takes to see `_MIN_EXAMPLES_SEEN`, within these bounds.
_MIN_EPOCHS, _MAX_EPOCHS = 3, 20
_MIN_EXAMPLES_SEEN = 3200

_WANTED_STEPS = 400  # In a short run, the number of steps counts for more than their size.
_MAX_BATCH_EXAMPLES = 32
_MIN_BATCH_TOKENS = 512
_MAX_CPU_BATCH_TOKENS, _MAX_GPU_BATCH_TOKENS = 2048, 8192
_MIN_STEPS_PER_EPOCH = 8  # For this a batch may be smaller, down to `_MIN_SMALL_DATA_BATCH_TOKENS`.
_MIN_SMALL_DATA_BATCH_TOKENS = 64
_CPU_MICRO_BATCH_TOKENS, _GPU_MICRO_BATCH_TOKENS = 512, 4096
_MAX_CPU_ACTIVATION_BYTES = 1.5e9  # For this a large model's micro-batches are smaller, down to the next limit.
_MIN_MICRO_BATCH_TOKENS = 128

# Anchors, which keep what the base knew.
_MIN_ANCHOR_BATCH_TOKENS = 300
_ANCHOR_COST = 1.4  # Of an anchor's token, against one of training: the base must predict it too.
_CORRECTION_EPOCHS = 30  # In the automatic budget.
_MIN_CORRECTION_STEPS = 150
_ANCHOR_SETTINGS = ("corrections", "anchor_weight")


class FinetuneConfig(LengthConfig, TrainingConfig):
    """The keys of `--set` in fine-tuning. The architecture and the vocabulary are the base model's."""

    dropout: float = Field(ge=0, lt=1, description="Dropout rate of the embeddings and of each sublayer's output.")
    head_rate: float = Field(gt=0, description="Peak learning rate of the classification head.")
    lora: int = Field(0, ge=0, le=4096, description="LoRA rank; 0 for full fine-tuning.")
    freeze_layers: int = Field(0, ge=0, description="Freeze the embeddings and this many of the lowest layers.")
    freeze_embeddings: bool = Field(False, description="Freeze the embeddings.")
    corrections: bool | None = Field(None, description="Learn each pair exactly, and keep the other translations.")
    anchor_weight: float | None = Field(None, gt=0, description="Weight of the KL divergence from the base model.")

    @model_serializer(mode="wrap")
    def _serialize_without_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in dump(self).items() if value is not None or name not in _ANCHOR_SETTINGS}

    @classmethod
    def check_names(cls, values: Mapping[str, Any]) -> None:
        for name in values:
            if name not in cls.model_fields and (name == "layers" or name in Settings.model_fields):
                raise InputError(f"The setting {name} is for training from scratch. With --base, the base has its own.")
        super().check_names(values)


class BaseModelInfo(NamedTuple):
    """What the rules need to know of the base model."""

    config: ModelConfig
    max_tokens: int
    """The most tokens of text that it reads at once."""
    weight_scale: float
    """The typical magnitude of an entry of its matrices."""
    keeps_head: bool
    """Whether its own head is trained further, rather than a new one."""


class EpochSize(NamedTuple):
    """The amount of work in one epoch."""

    rows: int
    tokens: float
    """Counted as `batch_tokens` counts them."""
    flops: float
    """FLOPs of the forward and backward passes."""
    token_bytes: float
    """The activations that one token keeps for the backward pass."""


class FinetunePlan(NamedTuple):
    """The complete settings of a run, and the tokens and time that its budget is expected to cover."""

    settings: FinetuneConfig
    budget: Budget
    tokens: float
    seconds: float
    step_tokens: float
    """The tokens in a step: more than `batch_tokens` where one example overfills a micro-batch."""

    @property
    def steps(self) -> float:
        return max(1.0, self.tokens / self.step_tokens)


def default_history(longest: int) -> int:
    """Return how many earlier turns a chat model reads, where the data has `longest` at most."""
    return min(longest, _DEFAULT_HISTORY)


def anchor_batch_tokens(batch_tokens: int, micro_batches: int) -> int:
    """Return the size of the batch of anchors that goes with each micro-batch."""
    return max(_MIN_ANCHOR_BATCH_TOKENS, batch_tokens // micro_batches)


def initial_config(
    fixed: Mapping[str, Any], task: str, base: BaseModelInfo, has_bfloat16: bool, has_graphs: bool = False
) -> FinetuneConfig:
    """Fill in the settings that follow from the task and the base model.

    The batch size and the warm-up depend on the encoded data, so they have placeholders until `plan` chooses them.
    """
    spec = task_spec(task)
    _check_fixed(fixed, spec, base)
    config = base.config
    gains_by_bfloat16 = config.width >= _MIN_WIDTH_FOR_BFLOAT16 and "recurrent" not in config.stacks
    defaults = {
        "optimizer": "adam",
        "schedule": "linear",
        "weight_decay": 0.01,
        "embedding_decay": 0.0,
        "clip": 1.0,
        "label_smoothing": 0.0,  # A base that has learnt without it would spend its first steps on that change.
        "dropout": min(_MAX_DROPOUT, config.dropout),
        "freeze_embeddings": _is_partial(fixed) or spec.has_labels,
        "max_length": min(base.max_tokens, spec.finetune_max_length),
        "precision": "bfloat16" if has_bfloat16 and gains_by_bfloat16 else "float32",
        "static_shapes": has_graphs and (spec.is_text_to_text or spec.is_decoder_only),
    }
    if fixed.get("anchor_weight"):  # Dropout and weight decay would move the model from its base for nothing.
        defaults |= {"dropout": 0.0, "weight_decay": 0.0, "static_shapes": False}
    learning_rates = finetune_rates(
        weight_scale=base.weight_scale, width=config.width, lora=bool(fixed.get("lora")), keeps_head=base.keeps_head
    )
    placeholders = {"warmup": 0, "batch_tokens": 1, "micro_batches": 1}
    return FinetuneConfig.parse({**defaults, **learning_rates, **placeholders, **fixed})


def _is_partial(fixed: Mapping[str, Any]) -> bool:
    """Whether the user asks for LoRA or frozen layers."""
    return bool(fixed.get("freeze_layers") or fixed.get("lora"))


def _check_fixed(fixed: Mapping[str, Any], spec: TaskSpec, base: BaseModelInfo) -> None:
    """Raise `InputError` if a setting of the user's cannot work with this base model."""
    layers = max(base.config.encoder_layers, base.config.decoder_layers)
    max_frozen = layers if spec.has_labels else layers - 1  # A classification head can learn alone.
    frozen = fixed.get("freeze_layers", 0)
    if frozen > max_frozen:
        raise InputError(f"--freeze-layers {frozen} is too many: the base has {layers}, and something must learn.")
    if fixed.get("lora") and not set(base.config.stacks) <= {"transformer", "none"}:
        raise InputError("--lora needs a Transformer, which the base is not. For a recurrent one, use --freeze-layers.")
    if fixed.get("max_length", 0) > base.max_tokens:
        raise InputError(
            f"max_length={fixed['max_length']} is more than the {base.max_tokens:,} that the base can read."
        )
    if fixed.get("anchor_weight") and fixed.get("static_shapes"):
        raise InputError("static_shapes cannot be used with anchors. Set corrections=false, and give no --replay.")
    if fixed.get("corrections") and fixed.get("label_smoothing"):
        raise InputError("label_smoothing would have no effect on corrections. To use it, set corrections=false.")
    if _is_partial(fixed) and not fixed.get("freeze_embeddings", True):
        raise InputError("--lora and --freeze-layers freeze the embeddings, so those cannot be trained.")


def plan(
    initial: FinetuneConfig,
    fixed: Mapping[str, Any],
    epoch: EpochSize,
    budget: Budget | None,
    machine: Machine,
    flops_per_second: float,
) -> FinetunePlan:
    """Complete the `initial` settings with the batch size and the warm-up, and choose a budget if none is given."""
    tokens_per_second = flops_per_second * epoch.tokens / epoch.flops
    if budget is None and initial.corrections:
        budget = _choose_correction_budget(epoch, fixed, machine)
    elif budget is None:
        budget = _choose_budget(epoch, tokens_per_second)
    # A budget in steps covers any number of tokens, until the batch size is known.
    tokens_per_unit = {"seconds": tokens_per_second, "epochs": epoch.tokens, "steps": math.inf}
    tokens = budget.amount * tokens_per_unit[budget.unit]

    batch_tokens = fixed.get("batch_tokens", _choose_batch_tokens(epoch, tokens, machine))
    micro_batch_tokens = _max_micro_batch_tokens(epoch, machine)
    micro_batches = fixed.get("micro_batches", count_micro_batches(batch_tokens, micro_batch_tokens, machine))
    step_tokens = max(batch_tokens, micro_batches * epoch.tokens / epoch.rows)
    if initial.anchor_weight:
        anchor_tokens = micro_batches * anchor_batch_tokens(batch_tokens, micro_batches)
        tokens_per_second /= 1 + _ANCHOR_COST * anchor_tokens / step_tokens
    if budget.unit == "steps":
        tokens = budget.amount * step_tokens
    elif budget.unit == "seconds":
        tokens = budget.amount * tokens_per_second

    warmup = fixed.get("warmup", finetune_warmup(tokens / step_tokens))
    chosen = {"batch_tokens": batch_tokens, "micro_batches": micro_batches, "warmup": warmup}
    return FinetunePlan(initial.model_copy(update=chosen), budget, tokens, tokens / tokens_per_second, step_tokens)


def _max_micro_batch_tokens(epoch: EpochSize, machine: Machine) -> int:
    if machine.accelerated:
        return _GPU_MICRO_BATCH_TOKENS
    fitting = int(_MAX_CPU_ACTIVATION_BYTES / epoch.token_bytes / machine.workers)
    return max(_MIN_MICRO_BATCH_TOKENS, min(_CPU_MICRO_BATCH_TOKENS, fitting))


def _choose_budget(epoch: EpochSize, tokens_per_second: float) -> Budget:
    epochs = min(_MAX_EPOCHS, max(_MIN_EPOCHS, math.ceil(_MIN_EXAMPLES_SEEN / epoch.rows)))
    if epochs * epoch.tokens / tokens_per_second > MAX_AUTOMATIC_SECONDS:
        return Budget(unit="seconds", amount=MAX_AUTOMATIC_SECONDS, automatic=True)
    return Budget(unit="epochs", amount=epochs, automatic=True)


def _choose_correction_budget(epoch: EpochSize, fixed: Mapping[str, Any], machine: Machine) -> Budget:
    tokens = _CORRECTION_EPOCHS * epoch.tokens
    steps = tokens / fixed.get("batch_tokens", _choose_batch_tokens(epoch, tokens, machine))
    return Budget(unit="steps", amount=max(_MIN_CORRECTION_STEPS, round(steps)), automatic=True)


def _choose_batch_tokens(epoch: EpochSize, budget_tokens: float, machine: Machine) -> int:
    batch_tokens = min(
        budget_tokens / _WANTED_STEPS,
        _MAX_BATCH_EXAMPLES * epoch.tokens / epoch.rows,
        _MAX_GPU_BATCH_TOKENS if machine.accelerated else _MAX_CPU_BATCH_TOKENS,
    )
    batch_tokens = max(batch_tokens, _MIN_BATCH_TOKENS)
    batch_tokens = min(batch_tokens, max(_MIN_SMALL_DATA_BATCH_TOKENS, epoch.tokens / _MIN_STEPS_PER_EPOCH))
    return int(round(batch_tokens, -1))
