"""Jobs that can share a batch do so, on threads beside the server's own.

One batch runs at a time, since two would only take turns at the cores, while the jobs that wait make the next one
larger. But a slow batch does not hold up all others: after a while, another starts beside it.

A thread that uses PyTorch keeps a team of OpenMP threads for as long as it lives. Once there are more of those than
cores, they sleep between operations, and a small model is four times slower. So one thread loads the models and runs
the batches, and those beside it last for just one.
"""

import asyncio
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zhuyi.config.errors import held_warnings
from zhuyi.config.tickets import CalledOff, Ticket, until
from zhuyi.runtime.devices import usable_threads
from zhuyi.runtime.workers import Workers

INPUTS_AT_ONCE = 64
_LANES = 4
# Seconds after which a running batch lets another start: one of another kind, and one of its own.
_PATIENCE, _PATIENCE_WITH_ITS_LIKE = 0.1, 2.0
# Clients that have just been answered mostly come again at once. The next batch waits for them: at most for this share
# of the last one's time, and these seconds. Else they would stay in two groups that take turns.
_LINGERING, _LONGEST_LINGERING = 0.2, 0.03

Work = Callable[[Sequence[Any], Sequence[Ticket]], list[Any]]
"""A result for each input."""


class Done(NamedTuple):
    results: list[Any]
    warnings: list[str]


@dataclass(eq=False)
class Job:
    kind: Hashable
    """Jobs of one kind have the same `work`."""
    work: Work
    inputs: Sequence[Any]
    tickets: Sequence[Ticket]
    outcome: asyncio.Future[Done] = field(default_factory=asyncio.Future)

    def has_left(self) -> bool:
        return self.tickets[0].has_left()


class _Running(NamedTuple):
    kind: Hashable
    began: float
    is_beside: bool
    jobs: int


class Batcher:
    """Its methods are for the event loop's thread alone."""

    def __init__(self, main: ThreadPoolExecutor) -> None:
        """`main` has one thread: that which has loaded the models."""
        self._waiting: list[Job] = []
        self._running: list[_Running] = []
        self._main, self._others = main, ThreadPoolExecutor(_LANES - 1, thread_name_prefix="zhuyi-beside")
        self._timer: asyncio.TimerHandle | None = None
        self._expected, self._expected_by = 0, 0.0

    @property
    def load(self) -> dict[str, int]:
        return {"waiting": len(self._waiting), "running": sum(it.jobs for it in self._running)}

    def submit(self, job: Job) -> asyncio.Future[Done]:
        self._waiting.append(job)
        self._look_again(0)
        return job.outcome

    def close(self) -> None:
        for threads in (self._main, self._others):
            threads.shutdown(cancel_futures=True)

    def _look_again(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, self._start_what_is_due)

    def _start_what_is_due(self) -> None:
        self._waiting = [job for job in self._waiting if not job.has_left()]
        while self._waiting and len(self._running) < _LANES:
            first = min(self._waiting, key=self._due)
            if (delay := self._due(first) - time.monotonic()) > 0:
                self._look_again(delay)
                return
            batch, count = [], 0
            for job in self._waiting:
                if job.kind == first.kind and count < INPUTS_AT_ONCE:
                    batch.append(job)
                    count += len(job.inputs)
            self._waiting = [job for job in self._waiting if job not in batch]
            self._start(batch)

    def _due(self, job: Job) -> float:
        waits = (it.began + (_PATIENCE_WITH_ITS_LIKE if it.kind == job.kind else _PATIENCE) for it in self._running)
        return max(waits, default=self._expected_by if len(self._waiting) < self._expected else 0)

    def _start(self, batch: list[Job]) -> None:
        def hand_out(future: asyncio.Future[list[Done | Exception]]) -> None:
            self._running.remove(running)
            self._expected, now = len(self._waiting) + len(batch), time.monotonic()
            self._expected_by = now + min(_LONGEST_LINGERING, _LINGERING * (now - running.began))
            for job, outcome in zip(batch, future.result(), strict=True):
                if not (job.outcome.done() or job.has_left()):
                    if isinstance(outcome, Done):
                        job.outcome.set_result(outcome)
                    else:
                        job.outcome.set_exception(outcome)
            self._look_again(0)

        running = _Running(batch[0].kind, time.monotonic(), not all(it.is_beside for it in self._running), len(batch))
        self._running.append(running)
        threads, work = (self._others, _outcomes_beside) if running.is_beside else (self._main, _outcomes)
        asyncio.get_running_loop().run_in_executor(threads, work, batch).add_done_callback(hand_out)


def _outcomes_beside(jobs: Sequence[Job]) -> list[Done | Exception]:
    with Workers(1, max(1, usable_threads() // 2)) as worker:
        return worker.map(_outcomes, [jobs])[0]


def _outcomes(jobs: Sequence[Job]) -> list[Done | Exception]:
    """A batch that fails or warns is halved, until it is clear whose fault that is."""
    inputs, tickets = [it for job in jobs for it in job.inputs], [it for job in jobs for it in job.tickets]
    try:
        with until(lambda: all(job.has_left() for job in jobs)), held_warnings() as warnings:
            results = iter(jobs[0].work(inputs, tickets))
        if len(jobs) == 1 or not warnings:
            return [Done([next(results) for _ in job.inputs], warnings) for job in jobs]
    except Exception as error:
        if len(jobs) == 1 or isinstance(error, CalledOff):
            return [error] * len(jobs)
    half = len(jobs) // 2
    return _outcomes(jobs[:half]) + _outcomes(jobs[half:])
