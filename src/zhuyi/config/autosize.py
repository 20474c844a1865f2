"""The rules that fit a run to its data and budget. docs/how-to/training.md gives the reasons."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from zhuyi.config.budget import Budget
from zhuyi.config.presets import PRESETS
from zhuyi.config.settings import BANDS, Architecture, Settings

MAX_WORD_VOCABULARY = 30_000
_KERNEL_LATENCY = 2e6  # In a graph, starting a layer's kernels takes as long as running them on so many features.


def _sizes(widths: list[int], encoder_layers: list[int], decoder_layers: list[int]) -> list[dict[str, int]]:
    rows = zip(widths, encoder_layers, decoder_layers, strict=True)
    return [{"width": width, "encoder_layers": encoder, "decoder_layers": decoder} for width, encoder, decoder in rows]


_TRANSFORMERS = _sizes(
    [64, 64, 96, 128, 128, 160, 192, 256, 320, 384, 512, 768, 1024],
    [1, 2, 2, 2, 3, 4, 4, 4, 6, 6, 6, 8, 12],
    [1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 6],
)
# A recurrent model gains more from width than from depth.
_WIDTHS = [64, 96, 128, 160, 192, 256, 320, 384, 512, 768, 1024]
_SHALLOW = _sizes(_WIDTHS, [1, 1, 1, 1, 1, 1, 1, 2, 2, 3, 4], [1, 1, 1, 1, 1, 1, 1, 1, 2, 3, 4])
_DEEP = _sizes(_WIDTHS, [2, 2, 2, 2, 3, 3, 4, 4, 4, 6, 8], [2, 2, 2, 2, 2, 3, 3, 4, 4, 6, 8])
_GPTS = _sizes([64, 96, 128, 128, 160, 192, 256, 384, 512, 768], [0] * 10, [2, 2, 3, 4, 4, 4, 6, 6, 8, 12])
_LOOPS = _sizes([96, 128, 192, 256, 320, 384, 512, 768, 1024], [0] * 9, [1, 1, 1, 1, 1, 1, 2, 2, 3])
_LABELLERS = _sizes([96, 128, 192, 256, 320], [1, 1, 1, 1, 2], [0] * 5)

_LISTENERS = _sizes([96, 128, 128, 160, 192, 256, 384, 512], [2, 2, 4, 4, 6, 8, 12, 12], [1, 1, 2, 2, 2, 3, 4, 6])
# With one layer, a word must look for the next thing and at it in the same glance.
_CAPTIONERS = _sizes([96, 128, 192, 256, 384, 512], [0] * 6, [2, 2, 2, 3, 4, 6])

_WIRING = ("encoder", "decoder", "cell", "context_from", "input_feeding", "score", "weighting", "window")
"""The settings that change how fast a weight is trained."""


def _ladder(shape: Architecture, data: "DataSize") -> list[dict[str, int]]:
    """The sizes of this kind of model, smallest first."""
    if shape.front != "tokens":
        sizes = _LISTENERS if shape.front == "sound" else _CAPTIONERS
        shallower = 1 + (shape.decoder == "recurrent")
        return [{k: v if k == "width" else -(-v // shallower) for k, v in it.items() if v} for it in sizes]
    if "none" not in shape.stacks:
        return (
            _TRANSFORMERS if shape.decoder == "transformer" else _DEEP if shape.context_from == "bottom" else _SHALLOW
        )
    sizes = _LABELLERS if data.labels else _GPTS if "transformer" in shape.stacks else _LOOPS
    sides = {"encoder_layers", "decoder_layers"} - shape.idle().keys()
    return [{"width": it["width"]} | dict.fromkeys(sides, it["encoder_layers"] + it["decoder_layers"]) for it in sizes]


@dataclass(frozen=True)
class DataSize:
    """The training set, in tokens."""

    source_tokens: int
    target_tokens: int
    target_vocabulary: int
    """The outputs that each token is scored for."""
    labels: int = 0
    """How many are given, if the model learns labels. A model of one text has its tokens as both sides."""

    @property
    def target_share(self) -> float:
        """Target tokens for each of a batch's, which are counted as the mean of the two sides."""
        return 2 * self.target_tokens / (self.source_tokens + self.target_tokens)


class Speed(NamedTuple):
    matmul_rate: float
    """Operations a second, on all workers together."""
    probe_seconds: float
    """For one step of the model that `probe` describes."""
    bfloat16_rate: float = 0


@dataclass(frozen=True)
class Machine:
    workers: int
    accelerated: bool
    speed: Speed | None = None
    """Needed only for a budget in time."""
    has_bfloat16: bool = False
    """Of a GPU. On a CPU, models from scratch are too narrow to gain by it."""
    has_graphs: bool = False
    """Whether the device replays CUDA graphs."""


@dataclass(frozen=True)
class Plan:
    settings: Settings
    tokens: float
    """Target tokens that the budget is expected to cover."""
    steps: float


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


def labelling_vocabulary(text_bytes: int) -> int:
    """A model that writes nothing pays little for a token, and learns more from whole words."""
    return int(min(32_000, round(300 + 12 * math.sqrt(text_bytes), -2)))


def probe(fixed: Mapping[str, Any], data: DataSize, machine: Machine) -> Settings:
    """A small model of the same kind, by whose steps the speed of the others is foreseen."""
    vocabularies = dict.fromkeys(["source_vocabulary", "target_vocabulary"], data.target_vocabulary)
    wiring = {name: fixed[name] for name in _WIRING if name in fixed}
    wiring |= {"encoder": "transformer"} if wiring.get("encoder") == "plain" else {}
    shape = Architecture.draft(fixed)
    sizes, is_static = _ladder(shape, data), fixed.get("static_shapes", _suits_graphs(shape, machine))
    if is_static and machine.has_graphs:  # A smaller one would measure only the latency of the kernels.
        size = sizes[len(sizes) // 2] | {"batch_tokens": 12_800}
    else:
        size = sizes[2] | {"batch_tokens": 800}
    values = PRESETS["transformer"] | wiring | {"encoder_layers": 1} | size | vocabularies
    values |= {"dropout": 0.1, "static_shapes": is_static}
    return _plan(values, data, Budget(unit="steps", amount=1000), machine).settings


def plan(fixed: Mapping[str, Any], data: DataSize, budget: Budget, machine: Machine) -> Plan:
    """Fill in every setting that is not `fixed`, with the largest model that data and budget can train."""
    shape = Architecture.draft(fixed)
    unit = shape.width_unit
    sizes = (size | {"width": math.ceil(size["width"] / unit) * unit} for size in _ladder(shape, data))
    chosen, *others = (_plan(size | dict(fixed), data, budget, machine) for size in sizes)
    for larger in others:
        weights = count_weights(larger.settings, data.target_vocabulary)
        needed = (5 if data.labels else 0.9) * weights * (weights / 1e6) ** 0.75
        if shape.front != "tokens":  # Most of what it reads is the source, of which each position tells little.
            needed *= 5 * data.target_share
        learnt_from = data.source_tokens if shape.front == "sound" else data.target_tokens
        if larger.tokens < needed or weights > (80 * data.labels or 20 * learnt_from):
            break
        chosen = larger
    return chosen


def _suits_graphs(shape: Architecture, machine: Machine) -> bool:
    return machine.has_graphs and shape.front == "tokens" and shape.decoder != "none"


def _plan(values: dict[str, Any], data: DataSize, budget: Budget, machine: Machine) -> Plan:
    derive = values.setdefault
    width, shape = values["width"], Architecture.draft(values)
    heads = next(h for h in range(max(1, round(width / 56)), 0, -1) if width % (2 * h) == 0 or h == 1)
    derive("heads", heads if "transformer" in shape.stacks else 1)
    derive("feed_forward", width * (2 + (width >= 512) + (not shape.gated)))
    weights = count_weights(Architecture.draft(values), data.target_vocabulary)
    recurrent = "transformer" not in shape.stacks or "recurrent" in shape.stacks
    is_static = derive("static_shapes", _suits_graphs(shape, machine))
    # Without graphs a narrow model keeps a GPU waiting for its calls, and casts only add to those.
    gains = machine.has_bfloat16 and not recurrent and (is_static or width >= 384)
    derive("precision", "bfloat16" if gains else "float32")

    batch = 1400 * (1 if data.labels else weights / 1e6) ** 0.45 * (4 if machine.accelerated else 1)
    if values["schedule"] == "inverse_sqrt":  # The paper's 25,000, if the budget still covers the warm-up.
        reach = _tokens(values | {"batch_tokens": 25_000, "micro_batches": 2}, data, budget, machine)
        most = 25_000 if machine.accelerated else batch
        batch = max(500, min(most, reach / max(1, 2 * values.get("warmup", 0))))
    derive("batch_tokens", int(max(100, round(min(batch, data.target_tokens / data.target_share / 16), -2))))
    # Two at least, so that a step sees sentences of more than one length.
    each = (2**24 if machine.accelerated else 2**19) // width
    if is_static or values["precision"] == "bfloat16":  # All of a pass's logits then exist at once.
        each = min(each, 2**28 // data.target_vocabulary)
    passes = max(2, machine.workers)
    derive("micro_batches", passes * math.ceil(values["batch_tokens"] / max(1, each) / passes))

    tokens = _tokens(values, data, budget, machine)
    steps, epochs = max(1.0, tokens / values["batch_tokens"] / data.target_share), tokens / data.target_tokens
    repeats = epochs >= 4  # Before that, little can be learnt by heart.
    if data.labels:  # A label says so little that any model soon knows them all by heart.
        derive("dropout", 0.5 if recurrent else 0.3)
        derive("token_dropout", 0.2)
        derive("embedding_decay", 1.0)
    elif shape.front == "sound":
        derive("dropout", 0.1 * repeats)
        derive("token_dropout", 0.2 * repeats)
    elif "none" in shape.stacks:
        derive("dropout", round(min(0.3, 0.015 * epochs * math.sqrt(weights / data.target_tokens)), 2) * (epochs >= 2))
        derive("token_dropout", 0.0)
    derive("dropout", round(min(0.25, (0.013 if recurrent else 0.007) * epochs), 2) * repeats)
    derive("token_dropout", 0.06 * repeats)
    derive("weight_decay", 0.05)
    derive("embedding_decay", 0.25)
    derive("warmup", round(min(steps / 5, max(20, steps / 50))))
    slower, gentler = min(1.0, (1000 / steps) ** 0.3), 0.25 if data.labels else 0.4 if recurrent else 1
    derive("muon_rate", rounded(0.02 * slower * gentler))
    if values["optimizer"] == "muon":
        derive("learning_rate", rounded(0.016 * slower * gentler * (96 / width) ** 0.5))
    elif values["schedule"] == "inverse_sqrt":
        derive("learning_rate", (width * max(1, values["warmup"])) ** -0.5)
    derive("learning_rate", rounded(0.4 / width * slower))
    return Plan(Settings.parse(values), tokens, steps)


def count_weights(shape: Architecture, target_vocabulary: int) -> int:
    return sum(_weights_by_side(shape, target_vocabulary))


def _weights_by_side(shape: Architecture, target_vocabulary: int) -> tuple[int, int]:
    """The weights that a position of the source is multiplied with, and a token of the target."""
    width, gates = shape.width, {"rnn": 1, "gru": 3, "lstm": 4}[shape.cell]
    feed_forward = (2 + shape.gated) * shape.feed_forward
    encoder = shape.encoder_layers * (4 * width + feed_forward)
    decoder = shape.decoder_layers * (8 * width + feed_forward)
    if shape.encoder == "none":
        decoder -= shape.decoder_layers * 4 * width
    if shape.encoder == "recurrent":
        encoder = sum(gates * (width + width // directions) for directions in shape.layer_directions)
    if shape.encoder == "tree":
        encoder = 7 * width  # The mean of a leaf and a node.
    if shape.encoder == "plain":
        encoder = 0
    if shape.decoder == "window":
        decoder = (shape.window + 1) * 2 * width
    if shape.decoder == "recurrent":
        decoder = sum(gates * (1 + inputs) * width for inputs in shape.layer_inputs)
        has_context = shape.encoder != "none" and shape.context_from != "none"
        decoder += width * (1 + has_context + (shape.attends and shape.score in ("additive", "bilinear")))
    front = {"sound": 6 * BANDS + 3 * width, "pixels": 18 * width, "features": shape.features}.get(shape.front, 0)
    cross = 2 * width * shape.decoder_layers * (shape.attends and shape.decoder == "transformer")
    return width * (front + encoder + cross), width * (decoder - cross + target_vocabulary)


def _tokens(values: Mapping[str, Any], data: DataSize, budget: Budget, machine: Machine) -> float:
    """How many target tokens the budget covers."""
    each_step = values["batch_tokens"] * data.target_share
    if budget.unit != "seconds":
        return budget.amount * (each_step if budget.unit == "steps" else data.target_tokens)
    assert machine.speed is not None
    rate, measured, bfloat16_rate = machine.speed

    def costs(model: Settings, share: float) -> tuple[float, float]:
        """A step's seconds in matrix products, and what the rest of its time is proportional to."""
        layers, batch = max(1, model.encoder_layers + model.decoder_layers), model.batch_tokens
        has_graphs = machine.has_graphs and model.static_shapes
        if has_graphs:
            others = layers * (model.width * batch + _KERNEL_LATENCY * model.micro_batches)
        else:
            others = layers * (model.micro_batches if machine.accelerated else model.width * batch)
        of_source, of_target = _weights_by_side(model, data.target_vocabulary)
        reached = 0.7 * rate
        if model.precision == "bfloat16":  # Without graphs, products this quick spend most of a step waiting.
            reached = max(reached, (0.7 if has_graphs else 0.2) * bfloat16_rate)
        return 6 * (of_source * (2 - share) + of_target * share) * batch / reached, others

    products, others = costs(Settings.draft(values), data.target_share)
    probe_products, probe_others = costs(probe(values, data, machine), 1)
    step = products + max(measured - probe_products, measured / 10) * others / probe_others
    return budget.amount / step * each_step


def rounded(value: float) -> float:
    return float(f"{value:.2g}")
