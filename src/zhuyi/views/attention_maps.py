"""The attention maps of a trace, and the joining of recorded attention calls into them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.schema import Schema
from zhuyi.errors import InputError
from zhuyi.views.axis import TokenGroup

if TYPE_CHECKING:
    from zhuyi.attention.recording import Call

Floats = NDArray[np.float32]

PER_KEY_ARRAYS = ("keys", "values")
"""The arrays of a recorded call that are shaped `[batch, heads, keys, features]`."""
PAIRWISE_ARRAYS = ("weights", "mask", "bias", "scores")
"""The arrays of a recorded call that are shaped `[batch, heads, queries, keys]`."""

_DIAGONALS = {"previous": -1, "itself": 0, "next": 1}


class Formula(Schema):
    """How a layer turns queries and keys into weights, in the terms of `attend`."""

    score: str
    scale: float
    weighting: str


class MapLayout(Schema):
    """The metadata of one kind of attention: its axes, and which layers and heads were recorded."""

    queries: str
    """The name of the axis that labels the rows. In cross-attention these are the decoder's output tokens."""
    keys: str
    """The name of the axis that labels the columns."""
    reading: str | None = None
    """The name of the axis of the decoder's input tokens, which is another way to label the rows."""
    layers: list[int]
    heads: list[int]
    ablated: list[tuple[int, int]] = []  # noqa: RUF012 (pydantic copies it.)
    """The layer and head of each ablated head."""
    formulas: dict[int, Formula] = {}  # noqa: RUF012
    """By layer, for the layers whose queries, keys and values are kept."""

    def row_axis(self, step: str) -> str:
        """Return the name of the axis for the rows: the token that a decoder step "reads", or the one it "writes"."""
        if step == "reads" and self.reading:
            return self.reading
        return self.queries


@dataclass
class AttentionMaps:
    """The attention maps of one kind (encoder, decoder or cross), for all recorded layers and heads."""

    layout: MapLayout
    weights: Floats
    """`[layers, heads, queries, keys]`"""
    mask: NDArray[np.bool_]
    """True means "may attend". It broadcasts to the weights."""
    arithmetic: dict[int, dict[str, Floats]] = field(default_factory=dict)
    """By layer: `queries`, `keys`, `values` and so on, each `[heads, length, features]`."""

    @classmethod
    def from_calls(
        cls,
        calls: dict[int, "Call"],
        arithmetic_layers: Sequence[int],
        queries: str,
        keys: str,
        reading: str | None = None,
    ) -> Self:
        """Stack one recorded call for each layer, each with a batch size of one.

        Queries, keys and values are kept only for `arithmetic_layers`. The other arguments name the axes.
        """
        if len({call.arrays["weights"].shape for call in calls.values()}) > 1:
            raise InputError("These layers differ in their number of heads. Record some at a time: record(only=...).")
        heads = next(iter(calls.values())).heads
        ablated = [(layer, head) for layer, call in calls.items() for head in call.ablated if head in heads]
        formulas = {}
        arithmetic = {}
        for layer, call in calls.items():
            if layer in arithmetic_layers:
                formulas[layer] = Formula(score=call.score, scale=call.scale, weighting=call.weighting)
                arithmetic[layer] = _arithmetic_arrays(call)
        layout = MapLayout(
            queries=queries,
            keys=keys,
            reading=reading,
            layers=list(calls),
            heads=heads,
            ablated=ablated,
            formulas=formulas,
        )
        weights = np.concatenate([call.arrays["weights"] for call in calls.values()])
        return cls(layout, weights, _stack_masks(list(calls.values())), arithmetic)

    def masked_weights(self, index: int) -> Floats:
        """Return `weights[index]`, shaped `[heads, queries, keys]`, with NaN in the masked cells."""
        mask = self.mask[0] if len(self.mask) == 1 else self.mask[index]
        return np.where(mask, self.weights[index], np.float32("nan"))

    def head_weights(self, layer: int, heads: Sequence[int]) -> Floats:
        """Return the masked weights of some heads of a layer, by their numbers in the model."""
        head_indices = [self.layout.heads.index(head) for head in heads]
        return self.masked_weights(self.layout.layers.index(layer))[head_indices]

    def head_statistics(self) -> dict[str, list[list[float]]]:
        """Summarize each head by statistics from 0 to 1, each `[layers][heads]` and averaged over the queries.

        "spread" is the normalized entropy. The others are the weight on the "first" and "last" key and, in
        self-attention, on the "previous" token, the token "itself" and the "next".
        """
        is_self_attention = self.layout.queries == self.layout.keys
        query_count, key_count = self.weights.shape[2:]
        statistics: dict[str, list[list[float]]] = {}
        for weights in self.weights:
            per_query = {}
            if is_self_attention and query_count > 1:
                per_query = {name: np.diagonal(weights, offset, 1, 2) for name, offset in _DIAGONALS.items()}
            entropy = -(weights * np.log(np.maximum(weights, 1e-30))).sum(-1)
            per_query["spread"] = entropy / np.log(max(2, key_count))
            per_query["first"] = weights[..., 0]
            per_query["last"] = weights[..., -1]
            for name, values in per_query.items():
                per_head = values.mean(-1, dtype=np.float64).round(3)
                statistics.setdefault(name, []).append(per_head.tolist())
        return statistics


def _arithmetic_arrays(call: "Call") -> dict[str, Floats]:
    """Return the arrays from which a call's weights were computed, without the batch axis."""
    arrays = {}
    for name, array in call.arrays.items():
        if name == "states":
            arrays[name] = array[0, 0]  # All heads share them.
        elif name not in ("weights", "mask"):
            arrays[name] = array[0]
    return arrays


def _stack_masks(calls: Sequence["Call"]) -> NDArray[np.bool_]:
    """Stack the layers' masks. A mask that all layers and heads share is stored once, as `[1, 1, queries, keys]`."""
    unmasked = np.ones((1, 1, *calls[0].arrays["weights"].shape[2:]), bool)
    masks = [call.arrays.get("mask", unmasked)[0] for call in calls]
    first_head_mask = masks[0][:1]
    if all((mask == first_head_mask).all() for mask in masks):
        return first_head_mask[None].copy()
    return np.stack(np.broadcast_arrays(*masks))


def join_steps(steps: Sequence["Call"], example: int = 0) -> "Call":
    """Join a layer's calls at successive decoding steps into one call, for one example of their batch."""
    if len(steps) == 1 and len(steps[0].arrays["weights"]) == 1:
        return steps[0]
    key_count = steps[-1].arrays["weights"].shape[3]
    joined = {}
    for name, arrays in _arrays_by_name(steps).items():
        parts = [array[example : example + 1] for array in arrays]
        if name in PER_KEY_ARRAYS:
            joined[name] = parts[-1]  # The last step has all the keys.
            continue
        if name in PAIRWISE_ARRAYS:  # A decoder's early steps have fewer keys.
            parts = [_pad_keys(part, before=0, after=max(0, key_count - part.shape[3])) for part in parts]
        joined[name] = np.concatenate(parts, 2)
    return replace(steps[-1], arrays=joined)


def block_diagonal(calls: Sequence["Call"]) -> "Call":
    """Join a layer's calls on separate texts into one call, in which each text is masked from the others."""
    if len(calls) == 1:
        return calls[0]
    shapes = [call.arrays["weights"].shape for call in calls]
    key_ends = np.cumsum([shape[3] for shape in shapes])
    joined = {}
    for name, parts in _arrays_by_name(calls).items():
        if name in PAIRWISE_ARRAYS:
            parts = [
                _pad_keys(np.broadcast_to(part, shape), before=end - shape[3], after=key_ends[-1] - end)
                for part, shape, end in zip(parts, shapes, key_ends, strict=True)
            ]
        joined[name] = np.concatenate(parts, 2)
    return replace(calls[0], arrays=joined)


def _arrays_by_name(calls: Sequence["Call"]) -> dict[str, list[NDArray[Any]]]:
    """Collect the arrays that all the calls have. A call without a mask gets one that hides nothing."""
    per_call = [{"mask": np.ones(call.arrays["weights"].shape, bool)} | call.arrays for call in calls]
    names = [name for name in per_call[0] if all(name in arrays for arrays in per_call)]
    return {name: [arrays[name] for arrays in per_call] for name in names}


def _pad_keys(array: NDArray[Any], before: int, after: int) -> NDArray[Any]:
    """Pad the last axis of `[batch, heads, queries, keys]` with zeros."""
    return np.pad(array, [(0, 0), (0, 0), (0, 0), (before, after)])


def merge_token_groups(weights: Floats, rows: Sequence[TokenGroup], columns: Sequence[TokenGroup]) -> Floats:
    """Pool `[..., queries, keys]` over token groups: sum over keys and average over queries, so rows still sum to 1.

    A pooled cell is NaN only if all its cells are.
    """

    def sum_groups(array: NDArray[Any]) -> NDArray[Any]:
        row_sums = np.add.reduceat(array, [group.first for group in rows], -2)
        return np.add.reduceat(row_sums, [group.first for group in columns], -1)

    row_sizes = np.array([[group.end - group.first] for group in rows], np.float32)
    pooled = sum_groups(np.nan_to_num(weights)) / row_sizes
    is_unmasked = sum_groups(~np.isnan(weights)) > 0
    return np.where(is_unmasked, pooled, np.float32("nan"))
