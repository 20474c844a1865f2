"""How glibc hands out memory. These are settings of the whole process, so only the command makes them."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -2, -3, -8  # From malloc.h.


def keep_freed_memory() -> None:
    """By default a step's memory goes back to the system, and the next step faults it in again."""
    _set({_TRIM_THRESHOLD: 2**28, _TOP_PAD: 2**26, _MMAP_THRESHOLD: 2**25})


def share_one_pool() -> None:
    """By default threads draw on many pools. A server's come and go, so in time each pool grows to hold a batch."""
    if "MALLOC_ARENA_MAX" not in os.environ:
        _set({_ARENA_MAX: 1})


def _set(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
