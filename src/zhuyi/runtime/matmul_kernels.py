"""CPU kernels that multiply by a fixed weight matrix: prepacked for oneDNN in float32, or quantised to int8.

They are private parts of PyTorch, which some builds lack. `is_supported` tries one, and `plain` is the fallback.
"""

import functools
import threading
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from zhuyi.runtime.hadamard import hadamard
from zhuyi.runtime.kernels import cpu_supports
from zhuyi.runtime.upcast import upcast_linear

Matmul = Callable[[Tensor, Tensor | None], Tensor]
"""Computes `states @ weight.T + bias` for one weight matrix, from states `[..., inputs]` and a bias."""
_Int8Matmul = Callable[[Tensor, float], Tensor]
"""Computes `states @ weight.T` in int8, from the states and a bound on their magnitude."""

_ONEDNN_BATCH_HINT = 64  # The number of rows that oneDNN chooses its layout for.
_QUANTISED_ROWS = 128  # So many at a time, since float32 copies of a whole matrix would raise the peak of memory.
_TINY = 1e-20  # It keeps the scale of a row of zeros from being zero.
_warning_filters_lock = threading.Lock()  # The filters are global.


@functools.cache
def is_supported(prepare: Callable[[Tensor], Matmul]) -> bool:
    """Whether a way to prepare a matrix runs in this build of PyTorch, and gives about the right product."""
    weight = torch.linspace(-1, 1, 64 * 64).view(64, 64)
    states = torch.ones(2, 1, 64)
    try:
        return torch.allclose(prepare(weight)(states, None), states @ weight.T, atol=1)
    except (AttributeError, RuntimeError, TypeError):
        return False


def plain(weight: Tensor, states: Tensor, bias: Tensor | None) -> Tensor:
    """Multiply on any device, by a weight of any float dtype."""
    if weight.dtype == states.dtype or torch.is_autocast_enabled(states.device.type):
        return nn.functional.linear(states, weight, bias)
    return upcast_linear(states, weight, bias)


def onednn(weight: Tensor, states: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(states, weight, bias, "none", [], "")


def prepare_packed(weight: Tensor) -> Matmul:
    """Copy a matrix into oneDNN's layout."""
    packed = torch.ops.mkldnn._reorder_linear_weight(weight.detach().float().contiguous(), _ONEDNN_BATCH_HINT)
    return functools.partial(onednn, packed)


def prepare_int8(weight: Tensor) -> Matmul:
    """Quantise a matrix for the first int8 kernel that is supported, or else leave it as it is."""
    for prepare in _INT8_BACKENDS:
        if is_supported(prepare):
            return prepare(weight)
    return functools.partial(plain, weight)


def _quantise(backend: Callable[[Tensor, Tensor], _Int8Matmul], weight: Tensor) -> Matmul:
    """Quantise with a scale for each row of weights and each state, so that no result depends on its batch."""
    # Without VNNI, pairs of products are added in 16 bits, where the whole range would overflow.
    max_integer = 127 if cpu_supports("vnni") else 63
    scales = torch.empty(len(weight))
    int8_weight = torch.empty(weight.shape, dtype=torch.int8)
    for start in range(0, len(weight), _QUANTISED_ROWS):
        rows = slice(start, start + _QUANTISED_ROWS)
        floats = hadamard(weight.detach()[rows].float())
        scales[rows] = floats.abs().amax(1).clamp_min(_TINY) / max_integer
        int8_weight[rows] = (floats / scales[rows, None]).round_()
    int8_matmul = backend(int8_weight, scales)

    def matmul(states: Tensor, bias: Tensor | None) -> Tensor:
        states = hadamard(states)
        if states.numel() == states.shape[-1]:  # A single row needs only the kernel's own scale.
            result = int8_matmul(states, float(abs(states.numpy()).max()) + _TINY)
        else:
            bounds = states.abs().amax(-1, keepdim=True).add_(_TINY)
            result = int8_matmul(states.div_(bounds), 1.0).mul_(bounds)
        return result if bias is None else result.add_(bias)

    return matmul


def _fbgemm_backend(int8_weight: Tensor, scales: Tensor) -> _Int8Matmul:
    """Use FBGEMM, which is the fastest for few rows. It needs quantised tensors, which PyTorch has deprecated."""
    zero_points = torch.zeros(len(int8_weight), dtype=torch.int64)
    with _warning_filters_lock, warnings.catch_warnings(action="ignore"):
        quantised = torch._make_per_channel_quantized_tensor(int8_weight, scales.double(), zero_points, 0)
    packed = torch.ops.quantized.linear_prepack(quantised, None)
    kernel = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default._op
    return lambda states, bound: kernel(states, bound / 127, 128, packed)


def _onednn_backend(int8_weight: Tensor, scales: Tensor) -> _Int8Matmul:
    """Use oneDNN, which takes unsigned states: 128 is added to each, and a bias takes it off again."""
    packed = torch.ops.onednn.qlinear_prepack(int8_weight, None)
    zero_points = torch.zeros(len(int8_weight), dtype=torch.int64)
    bias = -128 * int8_weight.sum(1) * scales
    kernel = torch.ops.onednn.qlinear_pointwise.default

    def matmul(states: Tensor, bound: float) -> Tensor:
        unsigned = (states * (127 / bound)).add_(128.5).byte()  # The half makes the cast round to nearest.
        result = kernel(unsigned, 1.0, 0, packed, scales, zero_points, bias, 1.0, 0, torch.float32, "none", [], "")
        return result.mul_(bound / 127)

    return matmul


def _int_mm_backend(int8_weight: Tensor, scales: Tensor) -> _Int8Matmul:
    def matmul(states: Tensor, bound: float) -> Tensor:
        rows = (states * (127 / bound)).round_().char().reshape(-1, states.shape[-1])
        return torch._int_mm(rows, int8_weight.T).view(*states.shape[:-1], -1) * (scales * bound / 127)

    return matmul


_INT8_BACKENDS = [
    functools.partial(_quantise, backend) for backend in (_fbgemm_backend, _onednn_backend, _int_mm_backend)
]
