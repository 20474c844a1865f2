"""Turn attention from outside zhuyi's models into maps: bare weights, or calls recorded in a user's own model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zhuyi.errors import InputError, unknown_choice
from zhuyi.views.attention_maps import PAIRWISE_ARRAYS, PER_KEY_ARRAYS, AttentionMaps, Floats, MapLayout, join_steps
from zhuyi.views.axis import Axis

if TYPE_CHECKING:
    from zhuyi.attention.recording import Call

Kinds = Mapping[Any, str] | Sequence[str]
"""The kind of attention for each `Attention` module, or for each call."""

_KINDS = ("encoder", "decoder", "cross")
_MAX_WEIGHT = 1.001  # It allows for rounding.


def maps_from_weights(array_like: Any, axes: dict[str, Axis]) -> dict[str, AttentionMaps]:
    """Check bare attention weights against their labels, and infer their kind.

    They are cross-attention if there is a target axis, else the decoder's if they are causal, else the encoder's.
    """
    queries = _query_axis(axes)
    shape = (len(axes[queries].labels), len(axes["source"].labels))
    weights = _checked_weights(array_like, shape)
    causal_mask = np.tri(*shape, dtype=bool)
    if queries == "target":
        kind = "cross"
    elif weights[..., ~causal_mask].any():
        kind = "encoder"
    else:
        kind = "decoder"
    mask = causal_mask if kind == "decoder" else np.ones(shape, bool)
    layer_count, head_count = weights.shape[:2]
    layout = MapLayout(queries=queries, keys="source", layers=list(range(layer_count)), heads=list(range(head_count)))
    return {kind: AttentionMaps(layout, weights, mask[None, None])}


def _query_axis(axes: dict[str, Axis]) -> str:
    """Return the name of the axis that labels a decoder's queries. A decoder-only model has just a source."""
    return "target" if "target" in axes else "source"


def _checked_weights(array_like: Any, shape: tuple[int, int]) -> Floats:
    """Return the weights as `[layers, heads, *shape]`, or raise `InputError`."""
    try:
        weights = _to_numpy(array_like)
    except (TypeError, ValueError) as error:
        raise InputError(f"The weights are not an array of numbers: {error}.") from None
    if weights.ndim == 5 and weights.shape[1] == 1:  # transformers gives [layers, batch, heads, queries, keys].
        weights = weights[:, 0]
    if weights.ndim > 4 or weights.shape[-2:] != shape or not weights.size:
        raise InputError(
            f"With these labels the weights must be [layers, heads, {shape[0]}, {shape[1]}], where the first two "
            f"axes may be left out; not {list(weights.shape)}. Rows are queries (the target), columns keys."
        )
    if not (weights.min() >= 0 and weights.max() <= _MAX_WEIGHT):  # Written so that NaN fails too.
        raise InputError("Attention weights lie between 0 and 1, and these do not. Are they scores before a softmax?")
    while weights.ndim < 4:
        weights = weights[None]
    return weights


def _to_numpy(array_like: Any) -> Floats:
    """Copy an array, a tensor or a sequence of tensors into a NumPy array, without importing torch."""
    if hasattr(array_like, "detach"):
        array_like = array_like.detach().float().cpu().numpy()
    elif isinstance(array_like, list | tuple) and array_like and hasattr(array_like[0], "detach"):
        array_like = [_to_numpy(tensor) for tensor in array_like]
    return np.array(array_like, np.float32)


def maps_from_recording(
    calls: Sequence["Call"],
    axes: dict[str, Axis],
    kinds: Kinds | None,
    example: int,
    arithmetic_layers: Sequence[int] | None,
) -> dict[str, AttentionMaps]:
    """Sort recorded calls into kinds and layers, for one example of their batch. See `Trace.from_recording`."""
    if not calls:
        raise InputError("Nothing was recorded: no Attention or attend ran inside `with record()`.")
    calls_by_kind = _group_calls(calls, axes, kinds)
    maps = {}
    for kind, calls_by_module in calls_by_kind.items():
        if not calls_by_module:
            continue
        queries = "source" if kind == "encoder" else _query_axis(axes)
        keys = queries if kind == "decoder" else "source"
        query_count = len(axes[queries].labels)
        key_count = len(axes[keys].labels)
        layers: dict[int, Call] = {}
        for module_calls in calls_by_module.values():
            for steps in _split_into_layers(module_calls, query_count):
                layers[len(layers)] = _extract_example(steps, example, query_count, key_count)
        kept_layers = [max(layers)] if arithmetic_layers is None else arithmetic_layers
        maps[kind] = AttentionMaps.from_calls(layers, kept_layers, queries, keys)
    return maps


def _group_calls(
    calls: Sequence["Call"], axes: dict[str, Axis], kinds: Kinds | None
) -> dict[str, dict[object, list["Call"]]]:
    """Group calls by kind, and then by `Attention` module. All calls of bare `attend` have the module None."""
    if isinstance(kinds, Sequence):
        if len(kinds) != len(calls):
            raise InputError(
                f"As a list, kinds needs one of 'encoder', 'decoder' and 'cross' for each of {len(calls)} calls."
            )
        stated_kinds: Sequence[str | None] = kinds
    else:
        kind_of_module = kinds or {}
        stated_kinds = [kind_of_module.get(call.layer) for call in calls]

    groups: dict[str, dict[object, list[Call]]] = {kind: {} for kind in _KINDS}
    for call, stated_kind in zip(calls, stated_kinds, strict=True):
        kind = stated_kind or _infer_kind(call, axes)
        if kind not in groups:
            raise unknown_choice("kind of attention", kind, _KINDS)
        groups[kind].setdefault(call.layer, []).append(call)
    return groups


def _infer_kind(call: "Call", axes: dict[str, Axis]) -> str:
    """Tell encoder, decoder and cross-attention apart by a call's flags, mask and shape."""
    if _is_causal(call):
        return "decoder"
    query_count, key_count = call.arrays["weights"].shape[2:]
    if "target" not in axes:
        if call.cross and query_count != key_count:
            raise InputError("This model has cross-attention: give labels for its queries too, as target=[...].")
        return "encoder"
    if call.cross or query_count != key_count:
        return "cross"
    source_length = len(axes["source"].labels)
    target_length = len(axes["target"].labels)
    if source_length != target_length:
        return "decoder" if query_count == target_length else "encoder"
    if call.cross is None:
        raise InputError(
            "With texts of equal length a bare attend could be of any kind. Say which, as kinds=['cross']."
        )
    return "encoder"


def _is_causal(call: "Call") -> bool:
    """Return whether a call was causal, by its flag or by a square mask that hides all later keys."""
    if call.causal:
        return True
    if call.cross or "mask" not in call.arrays:
        return False
    query_count, key_count = call.arrays["weights"].shape[2:]
    return query_count == key_count > 1 and not np.triu(call.arrays["mask"], 1).any()


def _split_into_layers(calls: list["Call"], query_count: int) -> list[list["Call"]]:
    """Split the calls of one module, or of bare `attend`, into a list of decoding steps for each layer."""
    lengths = [call.arrays["weights"].shape[2] for call in calls]
    longest = max(lengths)
    if longest >= query_count:
        # Each full-length call is a layer. Shorter ones come from a decoding loop that has no KV cache.
        return [[call] for call, length in zip(calls, lengths, strict=True) if length == longest]

    is_module = calls[0].layer is not None
    is_batched = len(calls[0].arrays["weights"]) > 1
    if is_module and is_batched:
        return [calls]  # Extra steps are padding, for a longer example of the batch.
    calls_per_step = max(1, sum(lengths) // query_count)
    return [calls[layer::calls_per_step] for layer in range(calls_per_step)]


def _extract_example(steps: list["Call"], example: int, query_count: int, key_count: int) -> "Call":
    """Join a layer's steps into one call for one example, and crop the padding beyond its labels."""
    last_step = steps[-1].arrays
    batch_size = len(last_step["weights"])
    if not 0 <= example < batch_size:
        raise InputError(f"There is no example {example} in a batch of {batch_size}.")
    call = join_steps(steps, example)
    weights = call.arrays["weights"]
    rows, columns = weights.shape[2:]

    # Only a batch, or a mask that hides the last key from every query, shows that there is padding to crop.
    last_key_is_hidden = "mask" in last_step and not last_step["mask"][..., -1].any()
    if batch_size > 1 or last_key_is_hidden:
        shape_fits = rows >= query_count and columns >= key_count
    else:
        shape_fits = rows == query_count and columns == key_count
    attends_to_unlabelled_keys = weights[:, :, :query_count, key_count:].any()
    if not shape_fits or attends_to_unlabelled_keys:
        raise InputError(
            f"A layer has {rows} queries and {columns} keys, but the labels say {query_count} and {key_count}. "
            "Label the start and end tokens too. If it is taken for the wrong kind, give kinds={layer: 'decoder'}."
        )

    cropped = {}
    for name, array in call.arrays.items():
        if name in PER_KEY_ARRAYS:
            cropped[name] = array[:, :, :key_count]
        elif name in PAIRWISE_ARRAYS:
            cropped[name] = array[:, :, :query_count, :key_count]
        else:
            cropped[name] = array[:, :, :query_count]
    return dataclasses.replace(call, arrays=cropped)
