"""Jobs that can share a batch do so, on threads beside the server's own.

While a batch runs, the jobs that arrive wait for a moment, and make the next one larger. If it is slow, the next starts
anyway, and the `Scheduler` shares the time out between them.

A thread that uses PyTorch keeps a team of OpenMP threads for as long as it lives. Once there are more of those than
cores, they sleep between operations, and a small model is four times slower. So one thread loads the models and runs
the batches, and those beside it last for just one.
"""

import asyncio
import bisect
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zhuyi.cancellation import Cancelled, RequestContext, cancel_when
from zhuyi.errors import held_warnings
from zhuyi.server.scheduler import Scheduler

# A batch takes no further job once it has so many inputs, or characters.
_MOST_INPUTS, _MOST_CHARACTERS = 64, 10_000
# Short, medium and long jobs have batches of their own. Since a paused batch keeps its memory, only so many of each
# class are in progress for one model.
_SIZE_BOUNDS = (1000, 10_000)  # Characters.
_MOST_BATCHES = (8, 4, 4)
# Seconds after which a running batch lets another of its size class start: one of another kind, and one of its own.
_PATIENCE, _PATIENCE_WITH_ITS_LIKE = 0.1, 0.5
# Clients that have just been answered mostly come again at once. The next batch waits for them: at most for this share
# of the last one's time, and these seconds. Else they would stay in two groups that take turns.
_LINGERING, _LONGEST_LINGERING = 0.2, 0.03

Work = Callable[[Sequence[Any], Sequence[RequestContext]], list[Any]]
"""A result for each input."""


class Done(NamedTuple):
    results: list[Any]
    warnings: list[str]


@dataclass(eq=False)
class Job:
    model: str
    kind: Hashable
    """Jobs of one kind have the same `work`."""
    work: Work
    inputs: Sequence[Any]
    tickets: Sequence[RequestContext]
    size: int
    """Of its inputs, in characters."""
    output_size: int
    """The characters that it may write, beyond what the size of its inputs suggests."""
    outcome: asyncio.Future[Done] = field(default_factory=asyncio.Future)

    def has_left(self) -> bool:
        return self.tickets[0].has_left()

    @property
    def size_class(self) -> int:
        return bisect.bisect(_SIZE_BOUNDS, self.size)


class _Running(NamedTuple):
    jobs: list[Job]
    began: float
    threads: ThreadPoolExecutor


class Batcher:
    """Its methods are for the event loop's thread alone."""

    def __init__(self, main: ThreadPoolExecutor, scheduler: Scheduler) -> None:
        """`main` has one thread: that which has loaded the models."""
        self._waiting: list[Job] = []
        self._running: list[_Running] = []
        self._main, self._scheduler = main, scheduler
        self._timer: asyncio.TimerHandle | None = None
        self._expected, self._expected_by = 0, 0.0

    @property
    def load(self) -> dict[str, int]:
        return {"waiting": len(self._waiting), "running": sum(len(it.jobs) for it in self._running)}

    def submit(self, job: Job) -> asyncio.Future[Done]:
        self._waiting.append(job)
        self._look_again(0)
        return job.outcome

    def close(self) -> None:
        for threads in (self._main, *(it.threads for it in self._running)):
            threads.shutdown(cancel_futures=True)

    def _look_again(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, self._start_what_is_due)

    def _start_what_is_due(self) -> None:
        self._waiting = [job for job in self._waiting if not job.has_left()]
        while first := min(filter(self._has_room, self._waiting), key=self._due, default=None):
            if (delay := self._due(first) - time.monotonic()) > 0:
                self._look_again(delay)
                return
            batch = self._batch_like(first)
            self._waiting = [job for job in self._waiting if job not in batch]
            self._start(batch)

    def _peers(self, job: Job) -> list[_Running]:
        """The batches in progress for the job's model and size class."""
        return [it for it in self._running if (it.jobs[0].model, it.jobs[0].size_class) == (job.model, job.size_class)]

    def _has_room(self, job: Job) -> bool:
        return len(self._peers(job)) < _MOST_BATCHES[job.size_class]

    def _due(self, job: Job) -> float:
        """The time at which the job may start."""
        peers = self._peers(job)
        waits = (it.began + (_PATIENCE_WITH_ITS_LIKE if it.jobs[0].kind == job.kind else _PATIENCE) for it in peers)
        return max(waits, default=self._expected_by if len(self._waiting) < self._expected else 0)

    def _batch_like(self, first: Job) -> list[Job]:
        batch, inputs, size = [], 0, 0
        for job in self._waiting:
            if inputs >= _MOST_INPUTS or size >= _MOST_CHARACTERS:
                break
            if (job.kind, job.size_class) == (first.kind, first.size_class):
                batch.append(job)
                inputs += len(job.inputs)
                size += job.size
        return batch

    def _start(self, batch: list[Job]) -> None:
        def work() -> list[Done | Exception]:
            size = sum(job.size for job in batch) + max(job.output_size for job in batch)
            with self._scheduler.scheduled(size, lambda: _all_have_left(batch)):
                return _outcomes(batch)

        def hand_out(future: asyncio.Future[list[Done | Exception]]) -> None:
            self._running.remove(running)
            if threads is not self._main:
                threads.shutdown(wait=False)
            self._expected, now = len(self._waiting) + len(batch), time.monotonic()
            self._expected_by = now + min(_LONGEST_LINGERING, _LINGERING * (now - running.began))
            for job, outcome in zip(batch, future.result(), strict=True):
                if not (job.outcome.done() or job.has_left()):
                    if isinstance(outcome, Done):
                        job.outcome.set_result(outcome)
                    else:
                        job.outcome.set_exception(outcome)
            self._look_again(0)

        is_main_busy = any(it.threads is self._main for it in self._running)
        threads = ThreadPoolExecutor(1, thread_name_prefix="zhuyi-beside") if is_main_busy else self._main
        running = _Running(batch, time.monotonic(), threads)
        self._running.append(running)
        asyncio.get_running_loop().run_in_executor(threads, work).add_done_callback(hand_out)


def _all_have_left(jobs: Sequence[Job]) -> bool:
    return all(job.has_left() for job in jobs)


def _outcomes(jobs: Sequence[Job]) -> list[Done | Exception]:
    """A batch that fails or warns is halved, until it is clear whose fault that is."""
    inputs, tickets = [it for job in jobs for it in job.inputs], [it for job in jobs for it in job.tickets]
    try:
        with cancel_when(lambda: _all_have_left(jobs)), held_warnings() as warnings:
            results = iter(jobs[0].work(inputs, tickets))
        if len(jobs) == 1 or not warnings:
            return [Done([next(results) for _ in job.inputs], warnings) for job in jobs]
    except Exception as error:
        if len(jobs) == 1 or isinstance(error, Cancelled):
            return [error] * len(jobs)
    half = len(jobs) // 2
    return _outcomes(jobs[:half]) + _outcomes(jobs[half:])
