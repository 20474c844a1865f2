"""Looking inside a model from outside: recording its attention, and switching heads off.

Both hold for a `with` block in one thread. The model itself is not changed, so other threads can go on using it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from torch import Tensor, nn


@dataclass
class Call:
    """One use of attention, as NumPy arrays shaped `[batch, heads, ...]`."""

    layer: nn.Module | None
    """The `Attention` that was called; None for a bare `attend`."""
    cross: bool | None
    """Whether it read another sequence, if that is known."""
    causal: bool
    score: str
    scale: float
    weighting: str
    arrays: dict[str, NDArray[Any]]
    """`weights`, `queries`, `keys` and `values`. Where they apply also `mask`, `bias`, the `scores` of a
    function that is no dot product, and the `states` that the queries were made from."""
    heads: list[int]
    ablated: Sequence[int]


@dataclass
class Recorder:
    only: Collection[nn.Module] | None
    heads: Sequence[int] | None
    calls: list[Call] = field(default_factory=list)
    caller: tuple[nn.Module, bool, Tensor] | None = None
    """Set by an `Attention` for the `attend` that follows: itself, whether it is cross-attention, its input."""

    def wants_call(self) -> bool:
        wanted = self.only is None or (self.caller is not None and self.caller[0] in self.only)
        self.caller = self.caller if wanted else None
        return wanted

    def add(self, causal: bool, score: str, scale: float, weighting: str, **tensors: Tensor | None) -> None:
        (layer, cross, states), self.caller = self.caller or (None, None, None), None
        weights = tensors["weights"]
        assert weights is not None
        shape = (1, 1, *weights.shape) if weights.ndim == 2 else weights.shape
        if len(shape) == 3:  # A layer always has an axis of heads, while bare tensors are taken as a batch.
            shape = (shape[0], 1, *shape[1:]) if layer is None else (1, *shape)
        heads, off = list(self.heads or range(shape[-3])), ablated_heads(layer)
        arrays = {}
        for name, tensor in tensors.items():
            if tensor is not None:
                last = weights.shape[-2:] if name in ("mask", "bias") else tensor.shape[-2:]
                whole = tensor.detach().expand(*weights.shape[:-2], *last).reshape(-1, shape[-3], *last)
                arrays[name] = (whole if name == "mask" else whole.float())[:, heads].cpu().numpy()
        if states is not None:
            arrays["states"] = states.detach().float().cpu().numpy().reshape(-1, 1, *states.shape[-2:]).copy()
        arrays["weights"][:, [head in off for head in heads]] = 0
        self.calls.append(Call(layer, cross, causal, score, scale, weighting, arrays, heads, off))


_recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
_ablated: ContextVar[Mapping[nn.Module, Sequence[int]] | None] = ContextVar("ablated", default=None)
current_recorder = _recorder.get


def ablated_heads(layer: nn.Module | None) -> Sequence[int]:
    heads = _ablated.get()
    return () if heads is None or layer is None else heads.get(layer, ())


@contextmanager
def record(only: Collection[nn.Module] | None = None, heads: Sequence[int] | None = None) -> Iterator[list[Call]]:
    """Collect every call of `Attention` and `attend` in the block, or `only` those of some layers, or some `heads`.

    `zhuyi.Trace.from_recording` turns the list into a trace.
    """
    recorder = Recorder(only, heads)
    token = _recorder.set(recorder)
    try:
        yield recorder.calls
    finally:
        _recorder.reset(token)


@contextmanager
def ablate(heads: Mapping[Any, Sequence[int]]) -> Iterator[None]:
    """In the block, these heads of these `Attention` layers give zeros."""
    token = _ablated.set({**(_ablated.get() or {}), **heads})
    try:
        yield
    finally:
        _ablated.reset(token)
