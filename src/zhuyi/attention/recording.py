"""Looking inside a model from outside: recording its attention, and switching heads off.

Both hold for a `with` block in one thread. The model itself is not changed, so other threads can go on using it.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray
from torch import Tensor, nn

from zhuyi.errors import InputError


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


class Caller(NamedTuple):
    """What an `Attention` layer knows of a call, and `attend` does not."""

    layer: nn.Module
    states: Tensor
    cross: bool
    stepping: bool
    """Whether it adds to a cache, as a decoder does."""


def _check_heads(heads: Sequence[int], count: int) -> None:
    if not all(0 <= head < count for head in heads):
        raise InputError(f"This attention has heads 0 to {count - 1}, not {list(heads)}.")


@dataclass
class Recorder:
    """Collects the calls of attention inside one `record` block."""

    only: Collection[nn.Module] | None
    heads: Sequence[int] | None
    calls: list[Call] = field(default_factory=list)
    caller: Caller | None = None
    """Set by an `Attention` for the `attend` that follows."""
    _last: dict[nn.Module | None, tuple[Tensor | None, dict[str, NDArray[Any]]]] = field(default_factory=dict)
    """Each layer's last keys, and the arrays of that call."""

    def wants_call(self) -> bool:
        """Whether the current call is to be recorded. If not, its caller is forgotten."""
        wanted = self.only is None or (self.caller is not None and self.caller.layer in self.only)
        self.caller = self.caller if wanted else None
        return wanted

    def add(self, causal: bool, score: str, scale: float, weighting: str, **tensors: Tensor | None) -> None:
        """Record one call of `attend`, with its tensors as arrays `[batch, heads, ...]`."""
        layer, states, cross, stepping = self.caller or (None, None, None, False)
        self.caller = None
        if (bias := tensors["bias"]) is not None and (hidden := bias.isneginf()).any():  # -inf acts as a mask.
            tensors["mask"] = ~hidden if tensors["mask"] is None else tensors["mask"] & ~hidden
            tensors["bias"] = bias.masked_fill(hidden, 0)
        weights = tensors["weights"]
        assert weights is not None
        shape = (1, 1, *weights.shape) if weights.ndim == 2 else weights.shape
        if len(shape) == 3:  # A layer always has an axis of heads, while bare tensors are taken as a batch.
            shape = (shape[0], 1, *shape[1:]) if layer is None else (1, *shape)
        heads = list(self.heads or range(shape[-3]))
        ablated = ablated_heads(layer)
        _check_heads(heads, shape[-3])
        arrays = {}
        keys, before = self._last.get(layer, (None, {}))
        # A remembered source is kept once, not for every step.
        if keys is tensors["keys"] and len(before["keys"]) == math.prod(shape[:-3]):
            arrays = {name: before[name] for name in ("keys", "values")}
        for name, tensor in tensors.items():
            if tensor is not None and name not in arrays:
                last = weights.shape[-2:] if name in ("mask", "bias") else tensor.shape[-2:]
                whole = tensor.detach().expand(*weights.shape[:-2], *last).reshape(-1, shape[-3], *last)
                arrays[name] = (whole if name == "mask" else whole.float())[:, heads].cpu().numpy()
        if states is not None:
            arrays["states"] = states.detach().float().cpu().numpy().reshape(-1, 1, *states.shape[-2:]).copy()
        arrays["weights"][:, [head in ablated for head in heads]] = 0
        self.calls.append(Call(layer, cross, causal or stepping, score, scale, weighting, arrays, heads, ablated))
        if layer is not None:
            self._last[layer] = tensors["keys"], arrays


_recorder: ContextVar[Recorder | None] = ContextVar("recorder", default=None)
_ablated: ContextVar[Mapping[nn.Module, Sequence[int]] | None] = ContextVar("ablated", default=None)
current_recorder = _recorder.get


def ablated_heads(layer: nn.Module | None) -> Sequence[int]:
    """Return the heads of this layer that `ablate` has switched off."""
    heads = _ablated.get()
    return () if heads is None or layer is None else heads.get(layer, ())


@contextmanager
def record(
    only: Collection[nn.Module] | nn.Module | None = None, heads: Sequence[int] | None = None
) -> Iterator[list[Call]]:
    """Collect every call of `Attention` and `attend` in the block, or `only` those in a module or of some layers.

    `heads` narrows each call. `zhuyi.Trace.from_recording` turns the list into a trace.
    """
    recorder = Recorder(set(only.modules()) if isinstance(only, nn.Module) else only, heads)
    token = _recorder.set(recorder)
    try:
        yield recorder.calls
    finally:
        _recorder.reset(token)


@contextmanager
def ablate(heads: Mapping[Any, Sequence[int]]) -> Iterator[None]:
    """Make the given heads of the given `Attention` layers output zeros, inside the block."""
    from zhuyi.attention.module import Attention

    for layer, numbers in heads.items():
        if not isinstance(layer, Attention):
            raise InputError(f"ablate takes the Attention modules themselves as keys, not {type(layer).__name__}.")
        _check_heads(numbers, layer.heads)
    token = _ablated.set({**(_ablated.get() or {}), **heads})
    try:
        yield
    finally:
        _ablated.reset(token)
