"""States times a matrix. On a CPU, a model that only runs has its matrices laid out for that, or in int8."""

import contextlib
import functools
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from zhuyi.cancellation import check_cancelled
from zhuyi.runtime.devices import has_tuned_mkl
from zhuyi.runtime.kernels import cpu_supports

Product = Callable[[Tensor, Tensor | None], Tensor]
"""Of states `[..., inputs]` and a bias."""
Scaled = Callable[[Tensor, float], Tensor]
"""Of states, and a bound on their size."""

_SMALL = 2**17  # Weights. Below that the call itself is the cost, and PyTorch's own is the cheapest.
# A packed copy takes memory, and gains only with a few rows, as in the steps of decoding.
_FEW_ROWS, _USES, _MOST_PACKED = range(2, 400), 16, 2**28
_quietly = threading.Lock()  # The filters on warnings are those of the whole process.
_packing: ContextVar["PackedWeights | None"] = ContextVar("packing", default=None)


def linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if (
        (packed_weights := _packing.get()) is None
        or weight.numel() < _SMALL
        or torch.is_grad_enabled()
        or not weight.is_cpu
    ):
        return nn.functional.linear(states, weight, bias)
    check_cancelled()  # On a CPU, one pass over a large batch takes seconds.
    return packed_weights.product(weight, states)(states, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def fused_linear(states: Tensor, *layers: Any) -> Sequence[Tensor]:
    """What each of these layers makes of the same states. In int8 that is one product, which rounds them once."""
    packed_weights = _packing.get()
    if packed_weights is None or torch.is_grad_enabled() or (joined := packed_weights.joined(layers)) is None:
        return [layer(states) for layer in layers]
    return joined(states)


class _Copy(NamedTuple):
    product: Product
    original: weakref.ref[Tensor]
    size: int
    checksum: Tensor


class PackedWeights:
    """Copies of one model's matrices, each made when it is needed. Two threads at worst make the same one."""

    def __init__(self, int8: bool) -> None:
        self._int8, self._copies, self._uses = int8, dict[int, _Copy](), Counter[int]()
        self._joined = dict[tuple[nn.Module, ...], Callable[[Tensor], Sequence[Tensor]] | None]()
        self.may_change = False
        """Whether a caller has had the weights in hand."""

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        token = _packing.set(self)
        try:
            yield
        finally:
            _packing.reset(token)

    @property
    def _room(self) -> int:
        return _MOST_PACKED - sum(copy.size for copy in list(self._copies.values()))

    def forget_changed(self) -> None:
        for key, copy in list(self._copies.items()) if self.may_change else ():
            weight = copy.original()
            if weight is None or not (weight.is_cpu and torch.equal(_checksum(weight), copy.checksum)):
                self._copies.pop(key, None)

    def joined(self, layers: tuple[nn.Module, ...]) -> Callable[[Tensor], Sequence[Tensor]] | None:
        if self.may_change or not self._int8:  # A caller may have put hooks on them, too.
            return None
        if layers not in self._joined:
            large = [it for it in layers if type(it) is Linear and it.weight.numel() >= _SMALL]
            self._joined[layers] = _joined(large) if len(large) == len(layers) else None
        return self._joined[layers]

    def product(self, weight: Tensor, states: Tensor) -> Product:
        rows = states.numel() // states.shape[-1]
        if rows == 1 and not self._int8 and has_tuned_mkl():  # There it beats oneDNN, even with a packed copy.
            return functools.partial(_plain, weight)
        if (copy := self._copies.get(key := id(weight))) and copy.original() is weight:
            return copy.product
        if weight.dtype != torch.float32 or not (self._int8 or _works(_packed)):
            return functools.partial(_plain, weight)
        self._uses[key] += rows in _FEW_ROWS
        if self._int8:
            product = _best_int8(weight)
        elif self._uses[key] >= _USES and weight.numel() <= self._room:
            product = _packed(weight)
        else:  # oneDNN is a hundred times slower with a slice of a matrix, such as GPT-2's queries.
            return functools.partial(_onednn if weight.is_contiguous() or weight.T.is_contiguous() else _plain, weight)
        self._copies[key] = _Copy(product, weakref.ref(weight), weight.numel(), _checksum(weight))
        return product


def _checksum(weight: Tensor) -> Tensor:
    return weight.detach().sum(1).double()


@functools.cache
def _works(prepare: Callable[[Tensor], Product]) -> bool:
    """These kernels are no public part of PyTorch, and some builds lack them."""
    weight, states = torch.linspace(-1, 1, 64 * 64).view(64, 64), torch.ones(2, 1, 64)
    try:
        return torch.allclose(prepare(weight)(states, None), states @ weight.T, atol=1)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _plain(weight: Tensor, states: Tensor, bias: Tensor | None) -> Tensor:
    return nn.functional.linear(states, weight, bias)


def _onednn(weight: Tensor, states: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


def _packed(weight: Tensor) -> Product:
    return functools.partial(_onednn, torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), 64))


def _by_fbgemm(whole: Tensor, scales: Tensor) -> Scaled:
    """The quickest for few rows. PyTorch means to drop the kind of tensor that it needs."""
    with _quietly, warnings.catch_warnings(action="ignore"):
        quantised = torch._make_per_channel_quantized_tensor(whole, scales.double(), torch.zeros(len(whole)).long(), 0)
    packed = torch.ops.quantized.linear_prepack(quantised, None)
    kernel = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default._op
    return lambda states, largest: kernel(states, largest / 127, 128, packed)


def _by_onednn(whole: Tensor, scales: Tensor) -> Scaled:
    """It multiplies bytes with no sign, so 128 is added to each state, and comes off again as a bias."""
    packed, zeros = torch.ops.onednn.qlinear_prepack(whole, None), torch.zeros(len(whole), dtype=torch.int64)
    kernel, bias = torch.ops.onednn.qlinear_pointwise.default, -128 * whole.sum(1) * scales
    rest: tuple[object, ...] = (packed, scales, zeros, bias, 1.0, 0, torch.float32, "none", [], "")
    return lambda states, top: kernel((states * (127 / top)).add_(128.5).byte(), 1.0, 0, *rest).mul_(top / 127)


def _by_int_mm(whole: Tensor, scales: Tensor) -> Scaled:
    def multiply(states: Tensor, top: float) -> Tensor:
        rows = (states * (127 / top)).round_().char().reshape(-1, states.shape[-1])
        return torch._int_mm(rows, whole.T).view(*states.shape[:-1], -1) * (scales * top / 127)

    return multiply


def _in_int8(kernel: Callable[[Tensor, Tensor], Scaled], weight: Tensor) -> Product:
    """Each row of weights has a scale of its own, and so has each state: its batch does not change it."""
    # With no VNNI, two products are added in 16 bits, where the whole range would overflow.
    highest = 127 if cpu_supports("vnni") else 63
    scales = weight.detach().abs().amax(1).clamp_min(1e-20) / highest
    multiply = kernel((weight.detach() / scales[:, None]).round_().char().contiguous(), scales)

    def product(states: Tensor, bias: Tensor | None) -> Tensor:
        if states.numel() == states.shape[-1]:
            result = multiply(states, float(abs(states.numpy()).max()) + 1e-20)
        else:
            largest = states.abs().amax(-1, keepdim=True).add_(1e-20)
            result = multiply(states / largest, 1.0).mul_(largest)
        return result if bias is None else result.add_(bias)

    return product


_INT8 = [functools.partial(_in_int8, kernel) for kernel in (_by_fbgemm, _by_onednn, _by_int_mm)]


def _best_int8(weight: Tensor) -> Product:
    prepare = next(filter(_works, _INT8), None)
    return prepare(weight) if prepare else functools.partial(_plain, weight)


def _joined(layers: Sequence[Linear]) -> Callable[[Tensor], Sequence[Tensor]]:
    product, sizes = _best_int8(torch.cat([it.weight for it in layers])), [it.out_features for it in layers]
    bias = torch.cat([torch.zeros(it.out_features) if it.bias is None else it.bias for it in layers])
    added = bias if bias.any() else None
    return lambda states: product(states, added).split_with_sizes(sizes, -1)
