"""The presets, and the rules that fit a run to its data and budget. docs/training.md gives the reasons."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from zhuyi.config.budget import Budget
from zhuyi.config.errors import unknown
from zhuyi.config.settings import Settings

_DEFAULT = {
    **{"activation": "relu", "gated": False, "norm_first": True, "bias": False, "positions": "rotary"},
    **{"qk_norm": False, "shared_vocabulary": False, "max_length": 256},
    **{"optimizer": "muon", "schedule": "linear", "label_smoothing": 0.1, "clip": 1.0},
}
_PAPER = {
    **{"encoder_layers": 6, "decoder_layers": 6, "activation": "relu", "gated": False, "norm_first": False},
    **{"bias": True, "positions": "sinusoidal", "qk_norm": False, "shared_vocabulary": True},
    **{
        "token_dropout": 0.0,
        "optimizer": "adam",
        "schedule": "inverse_sqrt",
        "weight_decay": 0.0,
        "embedding_decay": 0.0,
        "warmup": 4000,
    },
}
PRESETS: dict[str, dict[str, Any]] = {
    "transformer": _DEFAULT,
    "transformer-base": _DEFAULT | _PAPER | {"width": 512, "heads": 8, "feed_forward": 2048, "dropout": 0.1},
    "transformer-big": _DEFAULT | _PAPER | {"width": 1024, "heads": 16, "feed_forward": 4096, "dropout": 0.3},
}


class _Size(NamedTuple):
    width: int
    encoder_layers: int
    decoder_layers: int


_SIZES = [
    _Size(*size)
    for size in [(64, 1, 1), (96, 1, 1), (96, 2, 1), (128, 2, 2), (128, 3, 2), (160, 4, 2), (192, 4, 2)]
    + [(256, 4, 3), (320, 6, 3), (384, 6, 3), (512, 6, 4), (768, 8, 4), (1024, 12, 6)]
]


@dataclass(frozen=True)
class Data:
    """The training set, in tokens."""

    source_tokens: int
    target_tokens: int
    target_vocabulary: int


@dataclass(frozen=True)
class Machine:
    matmul_rate: float
    """Operations a second, on all workers together."""
    workers: int
    accelerated: bool


@dataclass(frozen=True)
class Plan:
    settings: Settings
    tokens: float
    """Target tokens that the budget is expected to cover."""


def preset(arch: str) -> dict[str, Any]:
    if arch not in PRESETS:
        raise unknown("architecture", arch, PRESETS)
    return PRESETS[arch]


def choose_budget(text_bytes: int) -> Budget:
    """Ten minutes for 4 MB of text, in proportion, between half a minute and four hours."""
    seconds = min(max(text_bytes / 6500, 30), 4 * 3600)
    unit = 30 if seconds < 300 else 300
    return Budget(unit="seconds", amount=unit * round(seconds / unit), automatic=True)


def vocabulary_sizes(source_bytes: int, target_bytes: int, budget: Budget, shared: bool) -> dict[str, int]:
    """They grow with the root of the text that the run will see. A target token costs more to have."""
    seen = min(1.0, budget.seconds * 100_000 / (source_bytes + target_bytes)) if budget.seconds else 1.0

    def size(text_bytes: int, factor: float) -> int:
        return int(min(32_000, round(300 + factor * math.sqrt(text_bytes * seen), -2)))

    target = size(source_bytes + target_bytes, 3) if shared else size(target_bytes, 2.2)
    return {"source_vocabulary": target if shared else size(source_bytes, 4), "target_vocabulary": target}


def plan(fixed: Mapping[str, Any], data: Data, budget: Budget, machine: Machine) -> Plan:
    """Fill in every setting that is not `fixed`, with the largest model that data and budget can train."""
    chosen = _plan(_SIZES[0]._asdict() | dict(fixed), data, budget, machine)
    for size in _SIZES[1:]:
        larger = _plan(size._asdict() | dict(fixed), data, budget, machine)
        weights = _weights(larger.settings.model_dump(), data)
        if larger.tokens < 1.6 * weights * max(1, weights / 1e6) ** 0.5 or weights > 10 * data.target_tokens:
            break
        chosen = larger
    return chosen


def _plan(values: dict[str, Any], data: Data, budget: Budget, machine: Machine) -> Plan:
    derive = values.setdefault
    width = values["width"]
    derive("heads", next(h for h in range(max(1, round(width / 56)), 0, -1) if width % (2 * h) == 0 or h == 1))
    derive("feed_forward", width * (2 if width <= 128 else 3 if width < 512 else 4))
    weights = _weights(values, data)

    batch = 1200 * (weights / 1e6) ** 0.45 * (4 if machine.accelerated else 1)
    if values["schedule"] == "inverse_sqrt":  # The paper's 25,000, if the budget still covers the warm-up.
        reach = _tokens(budget, data, 25_000, weights, machine)
        batch = max(500, min(25_000, reach / max(1, 2 * values.get("warmup", 0))))
    derive("batch_tokens", int(max(100, round(min(batch, data.target_tokens / 16), -2))))
    # Two at least, so that a step sees sentences of more than one length.
    each = (2**24 if machine.accelerated else 2**19) // width
    passes = max(2, machine.workers)
    derive("micro_batches", passes * math.ceil(values["batch_tokens"] / each / passes))

    tokens = _tokens(budget, data, values["batch_tokens"], weights, machine)
    steps, epochs = max(1.0, tokens / values["batch_tokens"]), max(1.0, tokens / data.target_tokens)
    derive("dropout", round(min(0.3, max(0.0, 0.06 * math.log2(epochs / 2.5))), 2))
    derive("token_dropout", 0.0)
    derive("weight_decay", 0.05)
    derive("embedding_decay", 0.15)
    derive("warmup", round(min(steps / 5, max(20, steps / 50))))
    slower = min(1.0, (1000 / steps) ** 0.3)
    derive("muon_rate", _rounded(0.02 * slower))
    if values["optimizer"] == "muon":
        derive("learning_rate", _rounded(0.016 * slower * (96 / width) ** 0.5))
    elif values["schedule"] == "inverse_sqrt":
        derive("learning_rate", (width * max(1, values["warmup"])) ** -0.5)
    derive("learning_rate", _rounded(0.4 / width * slower))
    return Plan(Settings.parse(values), tokens)


def _weights(values: Mapping[str, Any], data: Data) -> int:
    """The weights that a token is multiplied with, which is what training costs."""
    width = values["width"]
    feed_forward = (2 + values["gated"]) * values["feed_forward"]
    encoder = values["encoder_layers"] * (4 * width + feed_forward)
    decoder = values["decoder_layers"] * (8 * width + feed_forward)
    return int(width * (encoder + decoder + data.target_vocabulary))


def _tokens(budget: Budget, data: Data, batch: int, weights: int, machine: Machine) -> float:
    """How many target tokens the budget covers."""
    if budget.unit != "seconds":
        return budget.amount * (batch if budget.unit == "steps" else data.target_tokens)
    sides = (1 + data.source_tokens / data.target_tokens) / 2
    # Training reaches about half the rate of bare products. A GPU also waits for Python, each step.
    step = 6 * weights * sides * batch / (0.5 * machine.matmul_rate) + (0.03 if machine.accelerated else 0.004)
    return budget.amount / step * batch


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
