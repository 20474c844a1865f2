"""The linear layer of all models. For inference on a CPU, it multiplies by prepacked or int8 copies of its weights."""

import contextlib
import functools
import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from zhuyi.cancellation import check_cancelled
from zhuyi.runtime.devices import has_tuned_mkl
from zhuyi.runtime.matmul_kernels import Matmul, is_supported, onednn, plain, prepare_int8, prepare_packed

_FusedLayers = Callable[[Tensor], Sequence[Tensor]]
"""Computes the outputs of several linear layers from their common input."""

_MIN_WEIGHTS = 2**17  # With a smaller matrix the call itself is the cost, and PyTorch's own is the cheapest.
# A packed copy takes memory, and gains only with few rows, as in the steps of decoding.
_FEW_ROWS = range(2, 400)
_USES_BEFORE_PACKING = 16
_MAX_PACKED_WEIGHTS = 2**28
_INT8_BLOCK_WEIGHTS = 2**22  # A larger matrix is quantised in parts, since packing takes three copies for a moment.

_active_weights: ContextVar["PackedWeights | None"] = ContextVar("active_weights", default=None)
_is_single_pass = ContextVar("is_single_pass", default=False)


def linear(states: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `nn.functional.linear`, with a faster CPU kernel within a `PackedWeights.active` block."""
    packed_weights = _active_weights.get()
    if packed_weights is None or weight.numel() < _MIN_WEIGHTS or torch.is_grad_enabled() or not weight.is_cpu:
        return plain(weight, states, bias)
    check_cancelled()  # On a CPU, one pass over a large batch takes seconds.
    outputs = packed_weights.choose_matmul(weight, states)(states, bias)
    if _is_single_pass.get():
        packed_weights.release(weight)
    return outputs


class Linear(nn.Linear):
    """An `nn.Linear` that multiplies through `linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def matrix_names(module: nn.Module) -> set[str]:
    """Return the names of the parameters that only `linear` and lookups of tokens read, so that any dtype will do."""
    names = set()
    for name, layer in module.named_modules():
        is_token_table = isinstance(layer, nn.Embedding) and name.endswith((".embedding", ".output"))
        if is_token_table or isinstance(layer, Linear):
            names.add(f"{name}.weight")
    return names


@contextlib.contextmanager
def single_pass() -> Iterator[None]:
    """Keep no new copy of a weight in the block. One pass gains nothing by it, and the native decoder may have one."""
    token = _is_single_pass.set(True)
    try:
        yield
    finally:
        _is_single_pass.reset(token)


def fused_linear(states: Tensor, *layers: Any) -> Sequence[Tensor]:
    """Apply several layers to the same states. In int8 that is one matrix product, which quantises the states once."""
    packed_weights = _active_weights.get()
    if packed_weights is not None and not torch.is_grad_enabled():
        fused = packed_weights.fused(layers)
        if fused is not None:
            return fused(states)
    return [layer(states) for layer in layers]


class _PackedCopy(NamedTuple):
    matmul: Matmul
    original: weakref.ref[Tensor]
    size: int
    checksum: bytes | None
    """Only of a weight that the user may change."""


class PackedWeights:
    """A cache of packed or int8 copies of one model's matrices, each made when it is needed.

    It has no lock: two threads at worst make the same copy.
    """

    def __init__(self, precision: str = "float32", release: Callable[[Tensor], None] | None = None) -> None:
        """`release` frees the memory that reading a memory-mapped weight took."""
        self._precision = precision
        self._int8 = precision == "int8"
        self._release = release
        self._copies: dict[int, _PackedCopy] = {}  # By the `id` of the weight, as are the uses.
        self._uses: Counter[int] = Counter()
        self._fused: dict[tuple[nn.Module, ...], _FusedLayers | None] = {}
        self.may_change = False
        """Whether the module has been handed to the user, who may edit its weights or add hooks."""

    def __getstate__(self) -> dict[str, Any]:
        """Pickle or copy it empty, since its entries belong to the original's weights."""
        return vars(self) | {"_copies": {}, "_uses": Counter(), "_fused": {}, "_release": None}

    def expect_changes(self) -> None:
        """From now on, keep a checksum with each copy. Releasing a weight would undo an edit, so that stops."""
        if not self.may_change:
            self.may_change = True
            self._release = None
            self._copies = {}
            self._fused = {}

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        """Make `linear` and `fused_linear` use this cache in the block."""
        token = _active_weights.set(self)
        try:
            yield
        finally:
            _active_weights.reset(token)

    def release(self, weight: Tensor) -> None:
        """Free the memory that reading a weight from its file took. The next use reads it again."""
        if release := self._release:
            release(weight)

    def forget_changed(self) -> None:
        """Drop the copies of weights that have been edited, moved or deleted."""
        if not self.may_change:
            return
        for key, copy in list(self._copies.items()):
            weight = copy.original()
            if weight is None or not weight.is_cpu or _checksum(weight) != copy.checksum:
                self._copies.pop(key, None)

    def fused(self, layers: tuple[nn.Module, ...]) -> _FusedLayers | None:
        """Return these layers as one int8 product, or None if each must be called by itself."""
        if self.may_change or not self._int8:
            return None
        if layers not in self._fused and not _is_single_pass.get():
            fusable = [layer for layer in layers if type(layer) is Linear and layer.weight.numel() >= _MIN_WEIGHTS]
            self._fused[layers] = self._fuse(fusable) if len(fusable) == len(layers) else None
        return self._fused.get(layers)

    def choose_matmul(self, weight: Tensor, states: Tensor) -> Matmul:
        """Return the fastest kernel for this weight and this number of rows, and make a copy if that now pays."""
        rows = states.numel() // states.shape[-1]
        if rows == 1 and not self._int8 and has_tuned_mkl():  # There MKL beats oneDNN, even with a packed copy.
            return functools.partial(plain, weight)
        copy = self._copies.get(id(weight))
        if copy is not None and copy.original() is weight:
            return copy.matmul
        if states.dtype != torch.float32 or self._precision == "bfloat16":
            return functools.partial(plain, weight)
        if self._int8:
            matmul = self._quantise([weight])
            return matmul if _is_single_pass.get() else self._keep(weight, matmul)
        if not is_supported(prepare_packed):
            return functools.partial(plain, weight)

        if rows in _FEW_ROWS:
            self._uses[id(weight)] += 1
        if self._uses[id(weight)] >= _USES_BEFORE_PACKING and self._can_hold(weight):
            return self._keep(weight, prepare_packed(weight))
        # oneDNN is a hundred times slower with a slice of a matrix, such as GPT-2's queries.
        is_dense = weight.is_contiguous() or weight.T.is_contiguous()
        return functools.partial(onednn if is_dense and weight.dtype == torch.float32 else plain, weight)

    def _can_hold(self, weight: Tensor) -> bool:
        held = sum(copy.size for copy in list(self._copies.values()))  # A list, since other threads may add to it.
        return held + weight.numel() <= _MAX_PACKED_WEIGHTS

    def _keep(self, weight: Tensor, matmul: Matmul) -> Matmul:
        checksum = _checksum(weight) if self.may_change else None
        self._copies[id(weight)] = _PackedCopy(matmul, weakref.ref(weight), weight.numel(), checksum)
        return matmul

    def _quantise(self, weights: Sequence[Tensor]) -> Matmul:
        """Return the int8 product with some matrices, one below the other."""
        matrix = weights[0] if len(weights) == 1 else torch.cat(list(weights))
        matmuls = []
        blocks = matrix.chunk(math.ceil(matrix.numel() / _INT8_BLOCK_WEIGHTS))
        for block in blocks:
            matmuls.append(prepare_int8(block))
            for weight in weights:
                self.release(weight)
        return matmuls[0] if len(matmuls) == 1 else functools.partial(_in_parts, matmuls, list(map(len, blocks)))

    def _fuse(self, layers: Sequence[Linear]) -> _FusedLayers:
        matmul = self._quantise([layer.weight for layer in layers])
        sizes = [layer.out_features for layer in layers]
        biases = torch.cat([torch.zeros(layer.out_features) if layer.bias is None else layer.bias for layer in layers])
        bias = biases if biases.any() else None
        return lambda states: matmul(states, bias).split_with_sizes(sizes, -1)


def _checksum(weight: Tensor) -> bytes:
    return weight.detach().sum(1).double().numpy().tobytes()


def _in_parts(matmuls: Sequence[Matmul], sizes: list[int], states: Tensor, bias: Tensor | None) -> Tensor:
    outputs = states.new_empty(*states.shape[:-1], sum(sizes))
    for matmul, columns in zip(matmuls, outputs.split(sizes, -1), strict=True):
        columns.copy_(matmul(states, None))
    return outputs if bias is None else outputs.add_(bias)
