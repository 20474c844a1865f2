"""The settings of fine-tuning, and the rules that fill them in. docs/how-to/fine-tuning.md gives the reasons."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import Field

from zhuyi.config.autosize import Machine, rounded
from zhuyi.config.budget import Budget
from zhuyi.config.model import ModelConfig
from zhuyi.config.presets import TEXT_PAIR_TASKS
from zhuyi.config.settings import LengthConfig, Settings
from zhuyi.config.training import TrainingConfig
from zhuyi.errors import InputError

LABELLING_TASKS = ("classify", "tag", "answer")
"""The tasks whose head scores no words."""

_LONGEST = {"translate": 256, "generate": 256}
_USUAL_LONGEST, _USUAL_HISTORY = 512, 2
_HOURS_AT_MOST = 4


class FinetuneConfig(LengthConfig, TrainingConfig):
    dropout: float = Field(ge=0, lt=1, description="Dropout of embeddings and of each layer's or branch's output.")
    head_rate: float = Field(gt=0, description="The highest rate for the head of a model that writes nothing.")
    lora: int = Field(0, ge=0, le=4096, description="Train only an update of this rank to each matrix; 0 for all.")
    freeze_layers: int = Field(0, ge=0, description="Leave the embeddings and this many lower layers as they are.")
    freeze_embeddings: bool = Field(False, description="Leave the embeddings as they are.")

    @classmethod
    def check_names(cls, values: Mapping[str, Any]) -> None:
        for name in (values.keys() - cls.model_fields.keys()) & {"layers", *Settings.model_fields}:
            raise InputError(f"The setting {name} is for training from scratch. With --base, the base has its own.")
        super().check_names(values)


class BaseModelInfo(NamedTuple):
    """What the rules know of the base."""

    config: ModelConfig
    room: int
    """The most tokens of text that it reads at once."""
    spread: float
    """The usual size of an entry of its matrices."""
    keeps_head: bool


class EpochSize(NamedTuple):
    """One epoch."""

    rows: int
    tokens: float
    """As a batch counts them."""
    operations: float


class FinetunePlan(NamedTuple):
    settings: FinetuneConfig
    budget: Budget
    tokens: float
    """That the budget is expected to cover."""
    seconds: float
    step_tokens: float
    """More than `batch_tokens` where one example overfills a micro-batch."""

    @property
    def steps(self) -> float:
        return max(1.0, self.tokens / self.step_tokens)


def default_history(longest: int) -> int:
    return min(longest, _USUAL_HISTORY)


def initial_config(
    fixed: Mapping[str, Any], task: str, body: BaseModelInfo, has_bfloat16: bool, has_graphs: bool = False
) -> FinetuneConfig:
    """All but those that follow from the size of the data and the budget, for which `plan` gives true values."""
    config, values = body.config, dict(fixed)
    derive, layers = values.setdefault, max(config.encoder_layers, config.decoder_layers)
    if (frozen := values.get("freeze_layers", 0)) > layers - (task not in LABELLING_TASKS):
        raise InputError(f"--freeze-layers {frozen} is too many: the base has {layers}, and something must learn.")
    if values.get("lora") and not {*config.stacks} <= {"transformer", "none"}:
        raise InputError(
            "--lora needs a Transformer, which the base is not. A recurrent one can do with --freeze-layers."
        )
    if values.get("max_length", 0) > body.room:
        raise InputError(f"max_length={values['max_length']} is more than the {body.room:,} that the base can read.")
    is_partial = bool(frozen or values.get("lora"))
    if not derive("freeze_embeddings", is_partial or task in LABELLING_TASKS) and is_partial:
        raise InputError("--lora and --freeze-layers leave the embeddings as they are, so those cannot be trained.")

    # Adam moves each weight by about the rate, so the rate follows the weights' size, and the sums that they enter.
    rate = 0.8 * body.spread / config.width
    derive("learning_rate", rounded(min(8 * rate, max(rate, 2e-3)) if values.get("lora") else rate))
    derive("head_rate", rounded(rate if body.keeps_head else max(rate, 5e-4)))
    derive("muon_rate", rounded(10 * rate))
    derive("max_length", min(body.room, _LONGEST.get(task, _USUAL_LONGEST)))
    derive("dropout", min(0.1, config.dropout))
    derive("label_smoothing", 0.0)
    is_wide = config.width >= 256 and "recurrent" not in config.stacks
    derive("precision", "bfloat16" if has_bfloat16 and is_wide else "float32")
    derive("static_shapes", has_graphs and task in (*TEXT_PAIR_TASKS, "generate"))
    usual = {"optimizer": "adam", "schedule": "linear", "weight_decay": 0.01, "embedding_decay": 0.0, "clip": 1.0}
    return FinetuneConfig.parse(usual | {"warmup": 0, "batch_tokens": 1, "micro_batches": 1} | values)


def plan(
    first: FinetuneConfig,
    fixed: Mapping[str, Any],
    work: EpochSize,
    budget: Budget | None,
    machine: Machine,
    rate: float,
) -> FinetunePlan:
    """`rate` is the operations that training does in a second. With no budget it chooses one."""
    speed, usual = rate * work.tokens / work.operations, 16 * work.tokens / work.rows
    if budget is None:
        epochs = min(20, max(3, math.ceil(200 * 16 / work.rows)))
        budget = Budget(unit="epochs", amount=epochs, automatic=True)
        if epochs * work.tokens / speed > _HOURS_AT_MOST * 3600:
            budget = Budget(unit="seconds", amount=_HOURS_AT_MOST * 3600, automatic=True)
    reach = budget.amount * {"seconds": speed, "epochs": work.tokens, "steps": math.inf}[budget.unit]
    most = 8192 if machine.accelerated else 2048
    batch = min(max(512, min(2 * usual, reach / 400, most)), max(64, work.tokens / 8))
    batch = fixed.get("batch_tokens", int(round(batch, -1)))
    # Two at least, so that a step sees examples of more than one length.
    passes, each = max(2, machine.workers), 4096 if machine.accelerated else 512
    passes = fixed.get("micro_batches", passes * math.ceil(batch / each / passes))
    step_tokens = max(batch, passes * work.tokens / work.rows)
    tokens = budget.amount * step_tokens if budget.unit == "steps" else reach
    warmup = fixed.get("warmup", min(500, round(tokens / step_tokens / 12)))
    settings = first.model_copy(update={"batch_tokens": batch, "micro_batches": passes, "warmup": warmup})
    return FinetunePlan(settings, budget, tokens, tokens / speed, step_tokens)
