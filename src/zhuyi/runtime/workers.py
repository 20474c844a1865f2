"""One piece of work a core, rather than each small operation spread over all of them."""

import contextvars
import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import torch

from zhuyi.runtime.devices import usable_threads

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_WORKERS = 4  # More would queue for Python's lock; further cores serve within each worker.


def worker_count(threads: int) -> int:
    return max(n for n in range(1, _MOST_WORKERS + 1) if threads % n == 0 or threads > 2 * _MOST_WORKERS)


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Over the CPU's cores, in the caller's context. The last, which is taken to be the largest, begins first."""
    if len(items) < 2 or (count := min(len(items), worker_count(threads := usable_threads()))) < 2:
        return list(map(work, items))
    context = contextvars.copy_context()
    with Workers(count, threads // count) as workers:
        return workers.map(lambda item: context.copy().run(work, item), items[::-1])[::-1]


class Workers:
    """`count` threads, each of which runs PyTorch with `threads` threads of its own."""

    def __init__(self, count: int, threads: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="zhuyi")
        everyone = threading.Barrier(count)

        def start(_: int) -> None:
            # A thread's first call takes the process's setting, so it must come before ours.
            torch.get_num_threads()
            torch.set_num_threads(threads)
            # Denormal numbers, which small gradients become, slow some processors many times over.
            torch.set_flush_denormal(True)
            everyone.wait()

        before = torch.get_num_threads()
        self.map(start, range(count))
        torch.set_num_threads(before)  # Puts back the default for new threads; the workers keep theirs.

    def map(self, work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        return list(self._pool.map(work, items))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)
