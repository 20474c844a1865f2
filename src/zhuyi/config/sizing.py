"""The presets, and the rules that fit a run to its data and budget. docs/training.md gives the reasons."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from zhuyi.config.budget import Budget
from zhuyi.config.errors import unknown
from zhuyi.config.settings import Settings

_DEFAULT: dict[str, Any] = {
    **{"activation": "silu", "gated": True, "norm_first": True, "bias": False, "positions": "rotary"},
    **{"qk_norm": False, "shared_vocabulary": False, "max_length": 256},
    **{"optimizer": "muon", "schedule": "linear", "label_smoothing": 0.1, "clip": 1.0},
}
_PAPER: dict[str, Any] = {
    **{"encoder_layers": 6, "decoder_layers": 6, "activation": "relu", "gated": False, "norm_first": False},
    **{"bias": True, "positions": "sinusoidal", "shared_vocabulary": True, "token_dropout": 0.0},
    **{"optimizer": "adam", "schedule": "inverse_sqrt", "warmup": 4000, "weight_decay": 0.0, "embedding_decay": 0.0},
}
PRESETS: dict[str, dict[str, Any]] = {
    "transformer": _DEFAULT,
    "transformer-base": _DEFAULT | _PAPER | {"width": 512, "heads": 8, "feed_forward": 2048, "dropout": 0.1},
    "transformer-big": _DEFAULT | _PAPER | {"width": 1024, "heads": 16, "feed_forward": 4096, "dropout": 0.3},
}


_SIZES = [
    {"width": width, "encoder_layers": encoder, "decoder_layers": decoder}
    for width, encoder, decoder in zip(
        (64, 64, 96, 128, 128, 160, 192, 256, 320, 384, 512, 768, 1024),
        (1, 2, 2, 2, 3, 4, 4, 4, 6, 6, 6, 8, 12),
        (1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 6),
        strict=True,
    )
]


@dataclass(frozen=True)
class Data:
    """The training set, in tokens."""

    source_tokens: int
    target_tokens: int
    target_vocabulary: int

    @property
    def target_share(self) -> float:
        """Target tokens for each of a batch's, which are counted as the mean of the two sides."""
        return 2 * self.target_tokens / (self.source_tokens + self.target_tokens)


class Speed(NamedTuple):
    matmul_rate: float
    """Operations a second, on all workers together."""
    probe_seconds: float
    """For one step of the model that `probe` describes."""


@dataclass(frozen=True)
class Machine:
    workers: int
    accelerated: bool
    speed: Speed | None = None
    """Needed only for a budget in time."""


@dataclass(frozen=True)
class Plan:
    settings: Settings
    tokens: float
    """Target tokens that the budget is expected to cover."""
    steps: float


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


def probe(data: Data, machine: Machine) -> Settings:
    """A small model, by whose steps the speed of the others is foreseen."""
    vocabularies = dict.fromkeys(["source_vocabulary", "target_vocabulary"], data.target_vocabulary)
    values = _DEFAULT | _SIZES[2] | vocabularies | {"batch_tokens": 800, "dropout": 0.1}
    return _plan(values, data, Budget(unit="steps", amount=1000), machine).settings


def plan(fixed: Mapping[str, Any], data: Data, budget: Budget, machine: Machine) -> Plan:
    """Fill in every setting that is not `fixed`, with the largest model that data and budget can train."""
    heads = fixed.get("heads", 1)
    sizes = (size | {"width": math.ceil(size["width"] / heads / 2) * 2 * heads} for size in _SIZES)
    chosen, *others = (_plan(size | dict(fixed), data, budget, machine) for size in sizes)
    for larger in others:
        weights = _weights(larger.settings.model_dump(), data)
        if larger.tokens < 0.9 * weights * (weights / 1e6) ** 0.75 or weights > 20 * data.target_tokens:
            break
        chosen = larger
    return chosen


def _plan(values: dict[str, Any], data: Data, budget: Budget, machine: Machine) -> Plan:
    derive = values.setdefault
    width = values["width"]
    derive("heads", next(h for h in range(max(1, round(width / 56)), 0, -1) if width % (2 * h) == 0 or h == 1))
    derive("feed_forward", width * (2 + (width >= 512) + (not values["gated"])))
    weights = _weights(values, data)

    batch = 1400 * (weights / 1e6) ** 0.45 * (4 if machine.accelerated else 1)
    if values["schedule"] == "inverse_sqrt":  # The paper's 25,000, if the budget still covers the warm-up.
        reach = _tokens(values | {"batch_tokens": 25_000, "micro_batches": 2}, data, budget, machine)
        most = 25_000 if machine.accelerated else batch
        batch = max(500, min(most, reach / max(1, 2 * values.get("warmup", 0))))
    derive("batch_tokens", int(max(100, round(min(batch, data.target_tokens / 16), -2))))
    # Two at least, so that a step sees sentences of more than one length.
    each = (2**24 if machine.accelerated else 2**19) // width
    passes = max(2, machine.workers)
    derive("micro_batches", passes * math.ceil(values["batch_tokens"] / max(1, each) / passes))

    tokens = _tokens(values, data, budget, machine)
    steps, epochs = max(1.0, tokens / values["batch_tokens"] / data.target_share), tokens / data.target_tokens
    repeats = epochs >= 4  # Before that, little can be learnt by heart.
    derive("dropout", round(min(0.25, 0.007 * epochs), 2) * repeats)
    derive("token_dropout", 0.06 * repeats)
    derive("weight_decay", 0.05)
    derive("embedding_decay", 0.25)
    derive("warmup", round(min(steps / 5, max(20, steps / 50))))
    slower = min(1.0, (1000 / steps) ** 0.3)
    derive("muon_rate", _rounded(0.02 * slower))
    if values["optimizer"] == "muon":
        derive("learning_rate", _rounded(0.016 * slower * (96 / width) ** 0.5))
    elif values["schedule"] == "inverse_sqrt":
        derive("learning_rate", (width * max(1, values["warmup"])) ** -0.5)
    derive("learning_rate", _rounded(0.4 / width * slower))
    return Plan(Settings.parse(values), tokens, steps)


def _weights(values: Mapping[str, Any], data: Data) -> int:
    """The weights that a token is multiplied with."""
    width = values["width"]
    feed_forward = (2 + values["gated"]) * values["feed_forward"]
    encoder = values["encoder_layers"] * (4 * width + feed_forward)
    decoder = values["decoder_layers"] * (8 * width + feed_forward)
    return int(width * (encoder + decoder + data.target_vocabulary))


def _tokens(values: Mapping[str, Any], data: Data, budget: Budget, machine: Machine) -> float:
    """How many target tokens the budget covers."""
    each_step = values["batch_tokens"] * data.target_share
    if budget.unit != "seconds":
        return budget.amount * (each_step if budget.unit == "steps" else data.target_tokens)
    assert machine.speed is not None
    rate, measured = machine.speed

    def costs(model: Mapping[str, Any]) -> tuple[float, float]:
        """A step's seconds in matrix products, and what its other work grows with: on a GPU, the calls."""
        layers, batch = model["encoder_layers"] + model["decoder_layers"], model["batch_tokens"]
        others = layers * (model["micro_batches"] if machine.accelerated else model["width"] * batch)
        return 6 * _weights(model, data) * batch / (0.7 * rate), others

    (products, others), (probe_products, probe_others) = costs(values), costs(probe(data, machine).model_dump())
    step = products + max(measured - probe_products, measured / 10) * others / probe_others
    return budget.amount / step * each_step


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
