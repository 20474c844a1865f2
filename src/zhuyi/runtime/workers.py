"""One piece of work a core, rather than each small operation spread over all of them."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")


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
