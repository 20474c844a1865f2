"""Attention from a user's own model, or from anywhere, as the parts of a trace."""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from zhuyi.config.errors import InputError
from zhuyi.views.axis import Axis
from zhuyi.views.maps import Floats, Layout, Maps

if TYPE_CHECKING:
    from zhuyi.attention.recording import Call


def maps_of_weights(given: Any, axes: dict[str, Axis]) -> dict[str, Maps]:
    try:
        weights = _as_array(given)
    except (TypeError, ValueError) as error:
        raise InputError(f"The weights are not an array of numbers: {error}.") from None
    if weights.ndim == 5 and weights.shape[1] == 1:  # As transformers gives them.
        weights = weights[:, 0]
    queries = "target" if "target" in axes else "source"
    shape = len(axes[queries].labels), len(axes["source"].labels)
    if weights.ndim > 4 or weights.shape[-2:] != shape or not weights.size:
        raise InputError(
            f"With these labels the weights must be [layers, heads, {shape[0]}, {shape[1]}], where the first two "
            f"axes may be left out; not {list(weights.shape)}. Rows are queries (the target), columns keys."
        )
    if not (weights.min() >= 0 and weights.max() <= 1.001):
        raise InputError("Attention weights lie between 0 and 1, and these do not. Are they scores before a softmax?")
    weights = weights[(None,) * (4 - weights.ndim)]
    earlier = np.tri(*shape, dtype=bool)
    kind = "cross" if queries == "target" else "encoder" if weights[..., ~earlier].any() else "decoder"
    layers, heads = (list(range(count)) for count in weights.shape[:2])
    layout = Layout(queries=queries, keys="source", layers=layers, heads=heads)
    return {kind: Maps(layout, weights, (earlier | (kind != "decoder"))[None, None])}


def _as_array(given: Any) -> Floats:
    if hasattr(given, "detach"):
        given = given.detach().float().cpu().numpy()
    elif isinstance(given, list | tuple) and given and hasattr(given[0], "detach"):
        given = list(map(_as_array, given))
    return np.array(given, np.float32)


def maps_of_recording(
    calls: Sequence["Call"], axes: dict[str, Axis], example: int, arithmetic: Sequence[int] | None
) -> dict[str, Maps]:
    """Each call is a layer of its kind; but the calls that one layer makes step by step are joined."""
    if not calls:
        raise InputError("Nothing was recorded: no Attention or attend ran inside `with record()`.")
    written = "target" if "target" in axes else "source"
    names = {"encoder": ("source", "source"), "decoder": (written, written), "cross": (written, "source")}
    layers: dict[str, list[Call]] = {}
    steps: dict[tuple[object, str], list[Call]] = {}
    for call in calls:
        kind = _kind(call, axes)
        rows, columns = (len(axes[name].labels) for name in names[kind])
        begun = steps.setdefault((call.layer, kind), [])
        begun.append(call)
        if sum(step.arrays["weights"].shape[2] for step in begun) >= rows:
            layers.setdefault(kind, []).append(_joined(steps.pop((call.layer, kind)), example, rows, columns))
    for (_, kind), [call, *_] in steps.items():
        raise _misfit(call, *(len(axes[name].labels) for name in names[kind]))
    return {
        kind: Maps.of_calls(
            dict(enumerate(layers[kind])),
            [len(layers[kind]) - 1] if arithmetic is None else arithmetic,
            queries=queries,
            keys=keys,
        )
        for kind, (queries, keys) in names.items()
        if kind in layers
    }


def _kind(call: "Call", axes: dict[str, Axis]) -> str:
    rows, columns = call.arrays["weights"].shape[2:]
    mask = call.arrays.get("mask")
    if not call.cross and (call.causal or (mask is not None and rows == columns > 1 and not np.triu(mask, 1).any())):
        return "decoder"
    cross = rows != columns if call.cross is None else call.cross
    if cross and "target" not in axes:
        raise InputError("This model has cross-attention: give labels for its queries too, as target=[...].")
    return "cross" if cross else "encoder"


def _joined(steps: list["Call"], example: int, rows: int, columns: int) -> "Call":
    """One call with one example's rows from all steps, and without the padding after its labels."""
    last = steps[-1]
    if not 0 <= example < len(last.arrays["weights"]):
        raise InputError(f"There is no example {example} in a batch of {len(last.arrays['weights'])}.")
    width, arrays = last.arrays["weights"].shape[3], {}
    whole = [{"mask": np.ones(step.arrays["weights"].shape, bool)} | step.arrays for step in steps]
    for name in set.intersection(*map(set, whole)):
        parts = [step[name][example : example + 1] for step in whole]
        if name in ("keys", "values"):
            arrays[name] = parts[-1][:, :, :columns]
        elif name in ("queries", "states"):
            arrays[name] = np.concatenate(parts, 2)[:, :, :rows]
        else:
            padded = [np.pad(part, [(0, 0)] * 3 + [(0, max(0, width - part.shape[3]))]) for part in parts]
            arrays[name] = np.concatenate(padded, 2)[:, :, :rows]
    if width < columns or arrays["weights"][..., columns:].any():
        raise _misfit(last, rows, columns)
    for name in arrays.keys() & {"weights", "mask", "bias", "scores"}:
        arrays[name] = arrays[name][..., :columns]
    return dataclasses.replace(last, arrays=arrays)


def _misfit(call: "Call", rows: int, columns: int) -> InputError:
    found = call.arrays["weights"].shape
    return InputError(f"A call has {found[2]} queries and {found[3]} keys, but the labels say {rows} and {columns}.")
