"""Choose a device, and find out its support for bfloat16 and its speed."""

import contextlib
import functools
import math
import platform
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray

from zhuyi.errors import InputError, unknown_choice
from zhuyi.runtime.kernels import cpu_supports

_IS_AVAILABLE: dict[str, Callable[[], bool]] = {
    "cuda": torch.cuda.is_available,
    "mps": torch.backends.mps.is_available,
    "cpu": torch.cpu.is_available,
}
"""The device types, in the order in which "auto" tries them."""

_cudnn_lock = threading.Lock()
_saved_cudnn_settings: list[bool] = []

_CPU_BENCHMARK_SIZE, _GPU_BENCHMARK_SIZE = 256, 2048
_BENCHMARK_TRIES = 12


def find_device(name: str = "auto") -> torch.device:
    """Return the device for a name such as "auto", "cpu" or "cuda:1", or raise `InputError` if there is none."""
    if name == "auto":
        return torch.device(next(kind for kind, is_available in _IS_AVAILABLE.items() if is_available()))
    kind, colon, index = name.partition(":")
    has_bad_index = colon and not (index.isascii() and index.isdigit())
    if kind not in _IS_AVAILABLE or has_bad_index:
        raise unknown_choice("device", name, ["auto", *_IS_AVAILABLE])
    if not _IS_AVAILABLE[kind]() or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise InputError(f"PyTorch finds no device {name!r} on this machine. Try --device cpu.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def device_and_dtype(name: str, precision: str) -> tuple[torch.device, torch.dtype]:
    """Return a model's device and dtype. With int8 that is float32, and `linear.py` quantises the matrices."""
    if name == "auto" and precision == "int8":
        name = "cpu"
    device = find_device(name)
    if precision == "int8" and device.type != "cpu":
        raise InputError(f"--precision int8 is for the CPU. On {name}, take bfloat16.")
    return device, torch.bfloat16 if precision == "bfloat16" else torch.float32


def to_device(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    """Copy an array to the device. For a GPU it is pinned first, so that the copy does not wait for queued kernels."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@contextlib.contextmanager
def without_cudnn_attention(device: torch.device) -> Iterator[None]:
    """Turn off cuDNN's attention in the block. Recent GPUs prefer it in bfloat16, but it plans anew for each shape."""
    if device.type != "cuda":
        yield
        return
    # The setting is global. With a stack of saved values, only the last of several threads restores the original.
    with _cudnn_lock:
        _saved_cudnn_settings.append(torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _cudnn_lock:
            torch.backends.cuda.enable_cudnn_sdp(_saved_cudnn_settings.pop())


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has hardware for bfloat16 products. Without it, they are far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and cpu_supports("avx512_bf16")


@functools.cache
def has_tuned_mkl() -> bool:
    """Whether PyTorch multiplies with MKL on an Intel processor, for which MKL keeps its best kernels."""
    try:
        processor = Path("/proc/cpuinfo").read_text(encoding="ascii", errors="ignore")
    except OSError:
        processor = platform.processor()
    return torch.backends.mkl.is_available() and "GenuineIntel" in processor


def matmul_rate(device: torch.device, precision: str = "float32") -> float:
    """Measure the FLOP/s of matrix products on the calling thread, as the best of a few tries."""
    size = _CPU_BENCHMARK_SIZE if device.type == "cpu" else _GPU_BENCHMARK_SIZE
    matrix = torch.ones(size, size, device=device, dtype=getattr(torch, precision))
    best_seconds = math.inf
    for _ in range(_BENCHMARK_TRIES):
        start = time.perf_counter()
        float((matrix @ matrix @ matrix @ matrix @ matrix)[0, 0])  # Reading a value waits for the device.
        best_seconds = min(best_seconds, time.perf_counter() - start)
    flops = 4 * 2 * size**3  # Four products.
    return flops / best_seconds
