"""Tracing any model. What it writes is replayed with teacher forcing, so search keeps no history."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import torch

from zhuyi.attention import Attention, record
from zhuyi.config.errors import InputError
from zhuyi.config.options import ClassifyOptions, TraceOptions
from zhuyi.data.batching import Vectors
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.tokenizer import Frame, Tokenizer, Tokens
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.models.network import Padded
from zhuyi.models.reader import Reader
from zhuyi.tasks.catalogue import choose_task, open_task, share_out
from zhuyi.tasks.classify_images import ImageClassifier
from zhuyi.tasks.classify_trees import TreeClassifier
from zhuyi.tasks.loaded import Loaded
from zhuyi.tasks.masked_tokens import token_labels
from zhuyi.tasks.reading import Headless, token_types
from zhuyi.tasks.task import Replay, Task
from zhuyi.tasks.translate import Translator
from zhuyi.views.axis import Axis
from zhuyi.views.maps import Maps, block_diagonal, joined
from zhuyi.views.trace import Trace
from zhuyi.views.trace_file import Contents

_AXES = {
    "encoder": {"queries": "source", "keys": "source"},
    "decoder": {"queries": "read", "keys": "read"},
    "cross": {"queries": "target", "keys": "source", "reading": "read"},
}
Layers = dict[str, dict[int, Attention]]


def trace(model: Loaded, text: str, given: Mapping[str, Any]) -> Trace:
    if model.module.blueprint.encoder != "tree":
        model.require_attention("there is nothing to show", None)
    name = choose_task(model, given)
    is_pair = name in (None, "fill") and given.get("pair") is not None  # An encoder reads two texts with any head.
    options, passed = share_out(model, "classify" if is_pair else name, given, TraceOptions)
    name = None if is_pair and name in (None, *model.tasks) else name
    task = open_task(model, name, passed) if name else _headless(model, passed)
    if isinstance(task, TreeClassifier):
        return Trace(task.contents(_checked(text, "The text", options), options.target))
    layers = _chosen_layers(model, options)
    target = options.target and _checked(options.target, "--target", options)
    if not model.sense:
        count = len(model.source.encode(_checked(text, "The text", options)))
        if not isinstance(task, Translator):  # The others trace no more than the model reads at once.
            count = min(count, model.longest(options.limit))
        _check_size(layers, options, count + 1, 1)
    replays = task.replays(text, target)
    parts = [_axes(model, replay) for replay in replays]
    axes = {name: Axis.joined([part[name] for part in parts]) for name in parts[0]}
    _check_size(layers, options, len(axes["source"].labels), len(axes.get("read", axes["source"]).labels))
    wanted = {layer for stack in layers.values() for layer in stack.values()}
    recorded = []
    for replay in replays:
        with torch.inference_mode(), model.running(task.options.ablate), record(wanted, options.heads) as calls:
            _run(model, replay)
        recorded.append({layer: joined([call for call in calls if call.layer is layer]) for layer in wanted})
    by_layer = {layer: block_diagonal([each[layer] for each in recorded]) for layer in wanted}
    best = getattr(task, "alignment", None)
    maps = {
        kind: Maps.of_calls(
            {number: by_layer[layer] for number, layer in stack.items()},
            options.arithmetic or [best.layer if best and best.layer in stack and kind != "encoder" else max(stack)],
            **_axis_names(kind, axes),
        )
        for kind, stack in layers.items()
        if stack
    }
    ablated = [":".join(map(str, head)) for head in task.options.ablate]
    return Trace(Contents(axes, maps, best if model.profile else None, name, list(replays[0].findings), ablated))


def _headless(model: Loaded, options: Mapping[str, Any]) -> Task[Any]:
    return (ImageClassifier if model.sense else Headless)(model, ClassifyOptions.parse(options))


def _chosen_layers(model: Loaded, options: TraceOptions) -> Layers:
    attentions = model.module.attentions()
    if model.module.blueprint.source_positions:  # Hundreds of megabytes, and mostly from padding to padding.
        del attentions["encoder"]
    _check_range("--heads", options.heads, max(stack[0].heads for stack in attentions.values()))
    _check_range("--layers", options.layers, max(map(len, attentions.values())))
    layers = {
        kind: {number: layer for number, layer in enumerate(stack) if number in (options.layers or [number])}
        for kind, stack in attentions.items()
        if max(options.heads or [0]) < stack[0].heads
    }
    if absent := set(options.arithmetic or ()).difference(*layers.values()):
        raise InputError(f"--arithmetic names layer {min(absent)}, which is not among those traced.")
    return layers


def _check_size(layers: Layers, options: TraceOptions, source: int, target: int) -> None:
    target = target if "cross" in layers else source
    cells = {"encoder": source * source, "decoder": target * target, "cross": source * target}
    count = sum(cells[kind] * len(options.heads or range(it.heads)) for kind in layers for it in layers[kind].values())
    if count > options.limit.trace_weights:
        refusal = options.limit.refusal("trace_weights", f"A trace of {count:,} weights", count)
        raise InputError(f"{refusal} Or narrow the trace with --layers and --heads.")


def _run(model: Loaded, replay: Replay) -> None:
    def batch(tokens: Tokens) -> Padded:
        return Padded(*(torch.tensor([part], device=model.module.device) for part in (tokens.ids, len(tokens))))

    source = (
        model.padded(Vectors.of([replay.sensed[0]]), np.array([0]), Frame()) if replay.sensed else batch(replay.source)
    )
    if isinstance(model.module, Reader):
        model.module.states(source, token_types(model, [replay.second], len(replay.source)))
        return
    module = cast(EncoderDecoder, model.module)
    module.decoder(batch(replay.written).tokens[:, :-1] if replay.written else source.tokens, module.start(source))


def _axes(model: Loaded, replay: Replay) -> dict[str, Axis]:
    source = replay.sensed[1] if replay.sensed else _axis(model.source, replay.source)
    axes, written = {"source": source}, replay.written
    if isinstance(model.module, Reader) and model.module.start is not None:
        written = Tokens.joined([Tokens.special([model.module.start]), replay.source])
    if isinstance(model.module, Reader) and model.module.pooling:  # Its one query stands for the label.
        label = replay.findings[0].label
        axes["target"] = Axis(text=label, labels=[label], offsets=[(0, len(label))])
    if written:
        axes["target"], axes["read"] = (_axis(model.target, written, part) for part in (slice(1, None), slice(-1)))
    return axes


def _axis(tokenizer: Tokenizer, tokens: Tokens, part: slice = slice(None)) -> Axis:
    return Axis(text=tokens.text, labels=token_labels(tokenizer, tokens)[part], offsets=tokens.offsets[part])


def _axis_names(kind: str, axes: dict[str, Axis]) -> dict[str, str]:
    names = _AXES[kind if "read" in axes or kind == "cross" else "encoder"]
    return {role: name for role, name in names.items() if name in axes}


def _checked(text: object, name: str, options: TraceOptions) -> str:
    if not isinstance(text, str):
        raise InputError(f"A trace is of one string, not of {type(text).__name__}.")
    if is_undecodable(text):
        raise InputError(f"{name} holds bytes that are not valid UTF-8.")
    options.limit.check("line_chars", len(text), name)
    return text


def _check_range(option: str, numbers: Sequence[int] | None, count: int) -> None:
    if numbers and max(numbers) >= count:
        raise InputError(f"{option} names {max(numbers)}, but this model has {option[2:]} 0 to {count - 1}.")
