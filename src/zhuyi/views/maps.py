"""The attention of one kind, in all its layers and heads."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.errors import InputError
from zhuyi.config.schema import Schema
from zhuyi.views.axis import Unit

if TYPE_CHECKING:
    from zhuyi.attention.recording import Call

Floats = NDArray[np.float32]
BY_KEY, BY_PAIR = ("keys", "values"), ("weights", "mask", "bias", "scores")
"""A call's arrays that have a row for each key, and those with a number for each query and key."""


class Formula(Schema):
    score: str
    scale: float
    weighting: str


class Layout(Schema):
    queries: str
    keys: str
    """The names of their axes."""
    reading: str | None = None
    """A step of a decoder reads one token and writes the next. This axis has what each row reads."""
    layers: list[int]
    heads: list[int]
    ablated: list[tuple[int, int]] = []  # noqa: RUF012 (pydantic copies it.)
    formulas: dict[int, Formula] = {}  # noqa: RUF012
    """Of the layers whose arithmetic is kept."""


@dataclass
class Maps:
    layout: Layout
    weights: Floats
    """`[layers, heads, queries, keys]`"""
    mask: NDArray[np.bool_]
    """It broadcasts to the weights."""
    arithmetic: dict[int, dict[str, Floats]] = field(default_factory=dict)
    """By layer: `queries`, `keys`, `values` and so on, each `[heads, length, features]`."""

    @classmethod
    def of_calls(cls, calls: dict[int, "Call"], arithmetic: Sequence[int], **axes: Any) -> Self:
        """From one call for each layer, with a batch of one."""
        if len({call.arrays["weights"].shape for call in calls.values()}) > 1:
            raise InputError("These layers differ in their number of heads. Record some at a time: record(only=...).")
        weights = np.concatenate([call.arrays["weights"] for call in calls.values()])
        heads, everywhere = next(iter(calls.values())).heads, np.ones((1, 1, *weights.shape[2:]), bool)
        masks = [call.arrays.get("mask", everywhere)[0] for call in calls.values()]
        same = all((mask == masks[0][:1]).all() for mask in masks)
        kept = {layer: call for layer, call in calls.items() if layer in arithmetic}
        layout = Layout(
            **axes,
            layers=list(calls),
            heads=heads,
            ablated=[(layer, head) for layer, call in calls.items() for head in call.ablated if head in heads],
            formulas={n: Formula(score=c.score, scale=c.scale, weighting=c.weighting) for n, c in kept.items()},
        )
        parts = {
            layer: {
                name: array[0, 0] if name == "states" else array[0]
                for name, array in call.arrays.items()
                if name not in ("weights", "mask")
            }
            for layer, call in kept.items()
        }
        return cls(layout, weights, masks[0][None, :1].copy() if same else np.stack(np.broadcast_arrays(*masks)), parts)

    def with_gaps(self, index: int) -> Floats:
        """The weights of the layer at this index, `[heads, queries, keys]`, with NaN where they are masked."""
        return np.where(self.mask[min(index, len(self.mask) - 1)], self.weights[index], np.float32("nan"))

    def habits(self) -> dict[str, list[list[float]]]:
        """What each head does, `[layers][heads]`, from 0 to 1: the mean weight that goes to some place."""
        found: dict[str, list[list[float]]] = {}
        for weights in self.weights:
            rows, columns = weights.shape[1:]
            entropy = -(weights * np.log(np.maximum(weights, 1e-30))).sum(-1) / np.log(max(2, columns))
            shares = {"spread": entropy, "first": weights[..., 0], "last": weights[..., -1]}
            if self.layout.queries == self.layout.keys:
                places = {"previous": -1, "itself": 0, "next": 1} if rows > 1 else {}
                shares = {name: np.diagonal(weights, offset, 1, 2) for name, offset in places.items()} | shares
            for name, share in shares.items():
                found.setdefault(name, []).append(share.mean(-1, dtype=np.float64).round(3).tolist())
        return found


def joined(steps: Sequence["Call"], example: int = 0) -> "Call":
    """The calls of a layer that took its queries a few at a time, as one call on one example of their batch."""
    if len(steps) == 1 and len(steps[0].arrays["weights"]) == 1:
        return steps[0]
    width, arrays = steps[-1].arrays["weights"].shape[3], {}
    whole = [{"mask": np.ones(step.arrays["weights"].shape, bool)} | step.arrays for step in steps]
    for name in set.intersection(*map(set, whole)):
        parts = [step[name][example : example + 1] for step in whole]
        if name in BY_PAIR:  # A decoder's early steps have fewer keys.
            parts = [np.pad(part, [(0, 0)] * 3 + [(0, max(0, width - part.shape[3]))]) for part in parts]
        arrays[name] = parts[-1] if name in BY_KEY else np.concatenate(parts, 2)
    return replace(steps[-1], arrays=arrays)


def block_diagonal(calls: Sequence["Call"]) -> "Call":
    """Join a layer's calls on separate texts into one, in which each text is masked from the others."""
    if len(calls) == 1:
        return calls[0]
    shapes = [call.arrays["weights"].shape for call in calls]
    ends = np.cumsum([shape[3] for shape in shapes])
    whole = [{"mask": np.ones(shape, bool)} | call.arrays for call, shape in zip(calls, shapes, strict=True)]
    arrays = {}
    for name in set.intersection(*map(set, whole)):
        parts = [each[name] for each in whole]
        if name in BY_PAIR:
            parts = [
                np.pad(np.broadcast_to(part, shape), [(0, 0)] * 3 + [(end - shape[3], ends[-1] - end)])
                for part, shape, end in zip(parts, shapes, ends, strict=True)
            ]
        arrays[name] = np.concatenate(parts, 2)
    return replace(calls[0], arrays=arrays)


def merged(weights: Floats, rows: Sequence[Unit], columns: Sequence[Unit]) -> Floats:
    """`[..., queries, keys]` by units: the sum over keys and the mean over queries, so rows still sum to 1."""

    def sums(array: NDArray[Any]) -> NDArray[Any]:
        by_row = np.add.reduceat(array, [unit.first for unit in rows], -2)
        return np.add.reduceat(by_row, [unit.first for unit in columns], -1)

    means = sums(np.nan_to_num(weights)) / np.array([[unit.end - unit.first] for unit in rows], np.float32)
    return np.where(sums(~np.isnan(weights)) > 0, means, np.float32("nan"))
