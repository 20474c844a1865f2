"""Memory settings of glibc and oneDNN. They apply to the whole process, so only the command changes them."""

import ctypes
import os
import platform
import threading

# The parameters of mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_TOP_PAD = -2
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8

_MEGABYTE = 2**20
_CACHED_KERNELS = 128
_LARGE_MODEL_PARAMETERS = 200_000_000

_is_tuned = threading.Event()


def keep_freed_memory() -> None:
    """Make malloc keep freed memory. By default it returns a step's memory, and the next step faults it in again."""
    _mallopt(_M_TRIM_THRESHOLD, 256 * _MEGABYTE)
    _mallopt(_M_TOP_PAD, 64 * _MEGABYTE)
    _mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)
    _is_tuned.set()


def adapt_to_model(parameters: int) -> None:
    """For a large model, undo most of `keep_freed_memory`, if that was called.

    Its activations would fragment the heap by a gigabyte, and beside its products the page faults cost little.
    """
    if _is_tuned.is_set() and parameters >= _LARGE_MODEL_PARAMETERS:
        _mallopt(_M_MMAP_THRESHOLD, _MEGABYTE)


def use_one_arena() -> None:
    """Make all threads allocate from one malloc arena, unless the user has set their number.

    A server's threads come and go, so with many arenas each would in time grow to hold a batch.
    """
    if "MALLOC_ARENA_MAX" not in os.environ:
        _mallopt(_M_ARENA_MAX, 1)


def limit_kernel_caches() -> None:
    """Shrink oneDNN's caches, which by default keep a kernel of over half a megabyte for each of 1,024 shapes."""
    for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(variable, str(_CACHED_KERNELS))


def _mallopt(parameter: int, value: int) -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(parameter, value)
