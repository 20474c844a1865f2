"""Finding the device, and how much it can do."""

import contextlib
import functools
import math
import os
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

_PRESENT: dict[str, Callable[[], bool]] = {
    "cuda": torch.cuda.is_available,
    "mps": torch.backends.mps.is_available,
    "cpu": torch.cpu.is_available,
}
_cudnn_lock = threading.Lock()
_cudnn_settings: list[bool] = []


def find_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device(next(kind for kind, is_present in _PRESENT.items() if is_present()))
    kind, colon, index = name.partition(":")
    if kind not in _PRESENT or (colon and not (index.isascii() and index.isdigit())):
        raise unknown_choice("device", name, ["auto", *_PRESENT])
    if not _PRESENT[kind]() or (kind == "cuda" and int(index or 0) >= torch.cuda.device_count()):
        raise InputError(f"PyTorch finds no device {name!r} on this machine. Try --device cpu.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def device_and_dtype(device: str, precision: str) -> tuple[torch.device, torch.dtype]:
    """Where a model's weights are kept, and as what. int8 is a matter of the CPU's products alone."""
    found = find_device("cpu" if (device, precision) == ("auto", "int8") else device)
    if precision == "int8" and found.type != "cpu":
        raise InputError(f"--precision int8 is for the CPU. On {device}, take bfloat16.")
    return found, torch.bfloat16 if precision == "bfloat16" else torch.float32


def to_device(values: NDArray[Any], device: torch.device) -> torch.Tensor:
    """On the device. A copy from ordinary memory would first wait for all that a GPU has been asked to do."""
    tensor = torch.from_numpy(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@contextlib.contextmanager
def without_cudnn_attention(device: torch.device) -> Iterator[None]:
    """On recent GPUs PyTorch prefers cuDNN's attention in bfloat16, which builds a plan for each new shape."""
    if device.type != "cuda":
        yield
        return
    # The setting is the whole process's, so only the last of several threads puts it back.
    with _cudnn_lock:
        _cudnn_settings.append(torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        with _cudnn_lock:
            torch.backends.cuda.enable_cudnn_sdp(_cudnn_settings.pop())


def usable_threads() -> int:
    """PyTorch's thread count, lowered to what the scheduler and the container allow."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else math.inf
    return max(1, int(min(torch.get_num_threads(), allowed, cpu_quota() + 0.5)))


def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """The cores' worth of time that this process's control groups grant, in version 1 or 2."""
    own = [Path(line.split(":", 2)[-1].lstrip("/")) for line in _words(membership)]
    quota = math.inf
    for group in {Path(), *own, *(parent for path in own for parent in path.parents)}:
        old = root / "cpu" / group
        words = _words(root / group / "cpu.max") or (
            _words(old / "cpu.cfs_quota_us") + _words(old / "cpu.cfs_period_us")
        )
        if len(words) == 2 and words[0].isdigit():
            quota = min(quota, int(words[0]) / int(words[1]))
    return quota


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8").split()
    except OSError:
        return []


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()


def has_bfloat16(device: torch.device) -> bool:
    """Whether its hardware multiplies in that type. Elsewhere it is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.backends.mkldnn.is_available() and cpu_supports("avx512_bf16")


@functools.cache
def has_tuned_mkl() -> bool:
    """Whether PyTorch's own products are MKL's, on one of Intel's processors, for which it keeps its best kernels."""
    try:
        processor = Path("/proc/cpuinfo").read_text(encoding="ascii", errors="ignore")
    except OSError:
        processor = platform.processor()
    return torch.backends.mkl.is_available() and "GenuineIntel" in processor


def matmul_rate(device: torch.device, precision: str = "float32") -> float:
    """Operations a second in matrix products, on the calling thread: the best of a few tries."""
    size = 256 if device.type == "cpu" else 2048
    matrix = torch.ones(size, size, device=device, dtype=getattr(torch, precision))
    best = math.inf
    for _ in range(12):
        start = time.perf_counter()
        float((matrix @ matrix @ matrix @ matrix @ matrix)[0, 0])
        best = min(best, time.perf_counter() - start)
    return 8 * size**3 / best
