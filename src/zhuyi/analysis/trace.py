"""Record a model's attention on one input as a `Trace`, with any attributions and the lens.

Generated text is replayed with teacher forcing, so search does not have to keep any attention weights.
"""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from zhuyi.analysis.attribution import attribute, check_method, check_work, join_attributions
from zhuyi.analysis.lens import logit_lens
from zhuyi.analysis.outputs import output_axis, outputs_of, require_outputs
from zhuyi.analysis.probe import Probe
from zhuyi.attention import Attention
from zhuyi.attention.recording import Call
from zhuyi.config.options import ClassifyOptions, TraceOptions
from zhuyi.config.schema import Schema
from zhuyi.config.tasks import task_spec
from zhuyi.console import Notify
from zhuyi.data.chat import as_messages, message
from zhuyi.data.encodings import is_undecodable
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.runtime.linear import single_pass
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.base import Replay, Task
from zhuyi.tasks.chat import Chat
from zhuyi.tasks.classify.images import ImageClassifier
from zhuyi.tasks.classify.trees import TreeClassifier
from zhuyi.tasks.encoder import Headless
from zhuyi.tasks.registry import choose_task, create_task, split_options
from zhuyi.tasks.translate.masked_tokens import token_labels
from zhuyi.tasks.translate.task import Translator
from zhuyi.tokenization.base import Tokenizer, Tokens
from zhuyi.views.attention_maps import AttentionMaps, block_diagonal
from zhuyi.views.axis import Axis
from zhuyi.views.trace import Trace
from zhuyi.views.trace_file import TraceData

LayersByKind = dict[str, dict[int, Attention]]
"""The `Attention` modules to trace, by kind and then by layer number."""
Options = TypeVar("Options", bound=Schema)
_MANY_PASSES = 50


def trace(model: LoadedModel, text: str, raw_options: Mapping[str, Any], notify: Notify, history: object = ()) -> Trace:
    """Run a model on a text, or on the image or recording at that path, and record its attention.

    `history` holds the turns of a dialogue before the text, in any form of `as_messages`.
    """
    if model.module.config.encoder != "tree" and not raw_options.get("method"):
        model.require_attention("there is nothing to show without --method gradient or occlusion", None)
    task_name, task, options = open_task(model, raw_options, TraceOptions)
    turns = as_messages(history)
    if turns and not isinstance(task, Chat):
        raise InputError("Only the trace of a chat takes a history.")
    if isinstance(task, TreeClassifier):
        if options.method or options.lens:
            raise InputError("--method and --lens do not apply to a tree-lstm. Its trace shows what each word adds.")
        _check_text(text, "The text", options)
        return Trace(task.trace_data(text, options.target))

    for method in options.method:
        check_method(model, method)
    layers = _select_layers(model, options)
    if options.target:
        _check_text(options.target, "--target", options)
    if not model.feature_extractor:
        _check_text(text, "The text", options)
        # Refuse a long input before any time is spent on decoding it.
        _check_size(layers, options, _estimate_source_length(task, text, options), target_length=1)
    if turns and isinstance(task, Chat):
        replays = [task.replay([*turns, message("user", text)], options.target)]
    else:
        replays = task.replays(text, options.target)
    return trace_replays(task_name, task, replays, options, notify)


def trace_replays(
    task_name: str | None, task: Task[Any], replays: Sequence[Replay], options: TraceOptions, notify: Notify
) -> Trace:
    """Trace the replays of one input."""
    model = task.model
    layers = _select_layers(model, options)
    replay_axes = [_build_axes(model, replay) for replay in replays]
    axes = {name: Axis.concatenate([part[name] for part in replay_axes]) for name in replay_axes[0]}
    decoder_input = axes.get("read", axes["source"])
    _check_size(layers, options, len(axes["source"].labels), len(decoder_input.labels))

    probe = Probe(model)
    with model.running(task.options.ablate), single_pass() if len(replays) == 1 else contextlib.nullcontext():
        calls = _record_calls(probe, replays, layers, options.heads)
    alignment = getattr(task, "alignment", None)
    maps = {}
    for kind, stack in layers.items():
        if stack:
            layer_calls = {number: calls[module] for number, module in stack.items()}
            arithmetic_layers = options.arithmetic or [_default_arithmetic_layer(kind, stack, alignment)]
            maps[kind] = AttentionMaps.from_calls(layer_calls, arithmetic_layers, *_axis_names(kind, axes))
    contents = TraceData(
        axes,
        maps,
        alignment=alignment if model.is_from_scratch else None,
        task=task_name,
        findings=list(replays[0].predictions),
        ablated=[":".join(map(str, head)) for head in task.options.ablate],
    )
    if options.method or options.lens:
        with model.running(task.options.ablate):
            _explain(contents, probe, replays, [part["source"] for part in replay_axes], alignment, options, notify)
    return Trace(contents)


def _explain(
    contents: TraceData,
    probe: Probe,
    replays: Sequence[Replay],
    sources: Sequence[Axis],
    alignment: AlignmentChoice | None,
    options: TraceOptions,
    notify: Notify,
) -> None:
    """Add to a trace the attributions and the lens that the options ask for."""
    outputs = [outputs_of(probe, replay) for replay in replays]
    require_outputs(probe, outputs[0], "--method" if options.method else "--lens")
    if not replays[0].target:
        contents.axes["output"] = output_axis(probe, outputs[0])
    passes = {method: check_work(outputs, sources, method, options.limit) for method in options.method}
    if options.lens:
        contents.lens = logit_lens(probe, outputs)
    for method in options.method:
        if passes[method] > _MANY_PASSES:
            notify(f"--method {method} takes at least {passes[method]:,} passes through the model.")
        max_tokens = options.limit.attribution_tokens / len(outputs)
        replays_with_axes = zip(outputs, sources, strict=True)
        parts = [attribute(probe, *replay, method, max_tokens, alignment) for replay in replays_with_axes]
        contents.attributions[method] = join_attributions(parts)


def open_task(
    model: LoadedModel, raw_options: Mapping[str, Any], schema: type[Options], data: Sequence[Any] = ()
) -> tuple[str | None, Task[Any], Options]:
    """Return the task's name, the task and the command's options. The name is None for an encoder without a head."""
    name = choose_task(model, raw_options, data or None)
    # Any encoder can take a pair of texts, but only the options of `classify` include one.
    has_no_labels = name is None or task_spec(name).head == "words"
    is_bare_pair = has_no_labels and raw_options.get("pair") is not None
    options, task_options = split_options(model, "classify" if is_bare_pair else name, raw_options, schema, data)
    if is_bare_pair and name in model.tasks:
        name = None
    if name:
        return name, create_task(model, name, task_options), options
    task_class = ImageClassifier if model.feature_extractor else Headless
    return name, task_class(model, ClassifyOptions.parse(task_options)), options


def traceable_attentions(model: LoadedModel) -> dict[str, list[Attention]]:
    """Return the attention layers by kind, without those of an encoder that pads every source to full length."""
    attentions = model.module.attentions()
    if model.module.config.source_positions:
        del attentions["encoder"]  # These weights take hundreds of megabytes, mostly for padding.
    return attentions


def _select_layers(model: LoadedModel, options: TraceOptions) -> LayersByKind:
    """Return the modules that `--layers` selects, in each kind of attention that has all of `--heads`."""
    attentions = traceable_attentions(model)
    if not attentions:
        return {}
    _check_range("heads", options.heads, max(stack[0].heads for stack in attentions.values()))
    _check_range("layers", options.layers, max(len(stack) for stack in attentions.values()))

    layers = {}
    for kind, stack in attentions.items():
        if options.heads and max(options.heads) >= stack[0].heads:
            continue
        numbers = options.layers or range(len(stack))
        layers[kind] = {number: module for number, module in enumerate(stack) if number in numbers}

    untraced = set(options.arithmetic or ()).difference(*layers.values())
    if untraced:
        raise InputError(f"--arithmetic names layer {min(untraced)}, which is not among those traced.")
    return layers


def _default_arithmetic_layer(kind: str, stack: Mapping[int, Attention], alignment: AlignmentChoice | None) -> int:
    """Return the layer whose queries, keys and values to keep: the decoder layer that aligns best, else the last."""
    if kind != "encoder" and alignment and alignment.layer in stack:
        return alignment.layer
    return max(stack)


def _estimate_source_length(task: Task[Any], text: str, options: TraceOptions) -> int:
    """Count the source tokens that will be traced, with one special token."""
    length = len(task.model.source.encode(text))
    if not isinstance(task, Translator):  # The other tasks truncate the text to what the model takes at once.
        length = min(length, task.model.max_unsplit_tokens(options.limit))
    return length + 1


def _check_size(layers: LayersByKind, options: TraceOptions, source_length: int, target_length: int) -> None:
    """Raise `InputError` if the trace would hold more weights than the limit allows."""
    if "cross" not in layers:
        target_length = source_length
    weights_per_head = {
        "encoder": source_length * source_length,
        "decoder": target_length * target_length,
        "cross": target_length * source_length,
    }
    total = 0
    for kind, stack in layers.items():
        for module in stack.values():
            head_count = len(options.heads) if options.heads else module.heads
            total += head_count * weights_per_head[kind]
    if total > options.limit.trace_weights:
        limit_error = options.limit.exceeded_error("trace_weights", f"A trace of {total:,} weights", total)
        raise InputError(f"{limit_error} Or narrow the trace with --layers and --heads.")


def _record_calls(
    probe: Probe, replays: Sequence[Replay], layers: LayersByKind, heads: Sequence[int] | None
) -> dict[Attention, Call]:
    """Run each replay, and join all the calls of each module into one."""
    modules = [module for stack in layers.values() for module in stack.values()]
    per_replay = [probe.record_attention(replay, modules, heads) for replay in replays]
    return {module: block_diagonal([calls[module] for calls in per_replay]) for module in modules}


def _build_axes(model: LoadedModel, replay: Replay) -> dict[str, Axis]:
    """Build the "source" axis and, for a decoder, the axes of its output ("target") and its input ("read")."""
    if replay.media:
        _, source_axis = replay.media
    else:
        source_axis = token_axis(model.source, replay.source)
    axes = {"source": source_axis}

    decoder_tokens = replay.target
    if isinstance(model.module, EncoderModel):
        if model.module.start is not None:  # An encoder-decoder that classifies gives its decoder the source too.
            decoder_tokens = Tokens.joined([Tokens.special([model.module.start]), replay.source])
        if model.module.pooling:  # Attention pooling has one query, which is labelled with the prediction.
            label = replay.predictions[0].label if replay.predictions else "output"
            axes["target"] = Axis(text=label, labels=[label], offsets=[(0, len(label))])
    if decoder_tokens:
        axes["target"] = token_axis(model.target, decoder_tokens, slice(1, None))
        axes["read"] = token_axis(model.target, decoder_tokens, slice(None, -1))
    return axes


def token_axis(tokenizer: Tokenizer, tokens: Tokens, part: slice = slice(None)) -> Axis:
    return Axis(text=tokens.text, labels=token_labels(tokenizer, tokens)[part], offsets=tokens.offsets[part])


def _axis_names(kind: str, axes: Mapping[str, Axis]) -> tuple[str, str, str | None]:
    """Return the names of the axes for a kind's `Layout`: its `queries`, `keys` and `reading`."""
    has_decoder_input = "read" in axes
    if kind == "cross":
        return "target", "source", "read" if has_decoder_input else None
    if kind == "decoder" and has_decoder_input:
        return "read", "read", None
    return "source", "source", None


def _check_text(text: object, name: str, options: TraceOptions) -> None:
    if not isinstance(text, str):
        raise InputError(f"A trace is of one string, not of {type(text).__name__}.")
    if is_undecodable(text):
        raise InputError(f"{name} holds bytes that are not valid UTF-8.")
    options.limit.check("line_chars", len(text), name)


def _check_range(option: str, numbers: Sequence[int] | None, count: int) -> None:
    if numbers and max(numbers) >= count:
        raise InputError(f"--{option} names {max(numbers)}, but this model has {option} 0 to {count - 1}.")
