"""Dynamic batching: requests with the same model, task and options run together, off the event loop's thread.

While a batch runs, the jobs that arrive wait for a moment, and make the next one larger. If it is slow, the next starts
anyway, and the `Scheduler` divides the time between them.

A thread that uses PyTorch keeps a pool of OpenMP threads for as long as it lives. Once there are more of those than
cores, they sleep between operations, and a small model is four times slower. So one main thread loads the models and
runs the batches, and any extra thread lasts for just one batch.
"""

import asyncio
import bisect
import functools
import time
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from zhuyi.cancellation import Cancelled, RequestContext, cancel_when
from zhuyi.errors import held_warnings
from zhuyi.server.scheduler import Scheduler

# A batch takes no further job once it has reached either of these.
_MAX_BATCH_INPUTS = 64
_MAX_BATCH_CHARACTERS = 10_000

# Short, medium and long jobs are batched separately. These are the bounds between the size classes, in characters.
_SIZE_CLASS_BOUNDS = (1000, 10_000)
# A paused batch keeps its memory, so a model has only this many batches of each size class in progress.
_MAX_RUNNING_BATCHES = (8, 4, 4)

# Seconds after the start of a batch at which another of its model and size class may start beside it.
_WAIT_FOR_OTHER_KEY = 0.1
_WAIT_FOR_SAME_KEY = 0.5

# Clients that have just been answered mostly send their next request at once. The next batch waits for them, or they
# would stay in two groups that take turns. It waits for this fraction of the last batch's time, up to a maximum.
_LINGER_FRACTION = 0.2
_MAX_LINGER_SECONDS = 0.03

BatchFunction = Callable[[Sequence[Any], Sequence[RequestContext]], list[Any]]
"""Takes the inputs of a batch and their contexts, and returns a result for each input."""


class JobResult(NamedTuple):
    """The result for each input of a job, and the warnings that the job caused."""

    results: list[Any]
    warnings: list[str]


@dataclass(eq=False)
class Job:
    """The work of one request."""

    model: str | None
    batch_key: Hashable
    """Jobs with equal keys have equivalent functions, and may share a batch."""
    function: BatchFunction
    inputs: Sequence[Any]
    contexts: Sequence[RequestContext]
    input_size: int
    """In characters."""
    output_size: int
    """The characters that it may generate, beyond what the size of its inputs suggests."""
    future: asyncio.Future[JobResult] = field(default_factory=asyncio.Future)

    def is_cancelled(self) -> bool:
        return self.contexts[0].is_cancelled()

    @property
    def size_class(self) -> int:
        return bisect.bisect(_SIZE_CLASS_BOUNDS, self.input_size)


class _RunningBatch(NamedTuple):
    jobs: list[Job]
    start_time: float
    executor: ThreadPoolExecutor


class Batcher:
    """Groups jobs into batches and runs them. Only the event loop's thread may call its methods."""

    def __init__(self, main_executor: ThreadPoolExecutor, scheduler: Scheduler) -> None:
        """`main_executor` has one thread: the one that loaded the models."""
        self._main_executor = main_executor
        self._scheduler = scheduler
        self._waiting: list[Job] = []
        self._running: list[_RunningBatch] = []
        self._timer: asyncio.TimerHandle | None = None
        # The next batch lingers until this many jobs wait, or until the deadline.
        self._expected_jobs = 0
        self._linger_deadline = 0.0

    @property
    def job_counts(self) -> dict[str, int]:
        """The numbers of waiting and of running jobs."""
        return {"waiting": len(self._waiting), "running": sum(len(batch.jobs) for batch in self._running)}

    def submit(self, job: Job) -> asyncio.Future[JobResult]:
        self._waiting.append(job)
        self._dispatch_after(0)
        return job.future

    def close(self) -> None:
        """Wait for the running batches, and end their threads."""
        for executor in (self._main_executor, *(batch.executor for batch in self._running)):
            executor.shutdown(cancel_futures=True)

    def _dispatch_after(self, delay: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(delay, self._dispatch)

    def _dispatch(self) -> None:
        """Start every batch that is due, and set the timer for the next."""
        self._waiting = [job for job in self._waiting if not job.is_cancelled()]
        while candidates := list(filter(self._has_free_slot, self._waiting)):
            first = min(candidates, key=self._earliest_start)
            delay = self._earliest_start(first) - time.monotonic()
            if delay > 0:
                self._dispatch_after(delay)
                return
            jobs = self._collect_batch(first)
            self._waiting = [job for job in self._waiting if job not in jobs]
            self._start(jobs)

    def _competing_batches(self, job: Job) -> list[_RunningBatch]:
        """Return the batches in progress for the job's model and size class."""
        return [
            batch
            for batch in self._running
            if batch.jobs[0].model == job.model and batch.jobs[0].size_class == job.size_class
        ]

    def _has_free_slot(self, job: Job) -> bool:
        return len(self._competing_batches(job)) < _MAX_RUNNING_BATCHES[job.size_class]

    def _earliest_start(self, job: Job) -> float:
        """Return the time at which the job may start."""
        times = []
        for batch in self._competing_batches(job):
            wait = _WAIT_FOR_SAME_KEY if batch.jobs[0].batch_key == job.batch_key else _WAIT_FOR_OTHER_KEY
            times.append(batch.start_time + wait)
        if times:
            return max(times)
        return self._linger_deadline if len(self._waiting) < self._expected_jobs else 0

    def _collect_batch(self, first: Job) -> list[Job]:
        """Return the oldest waiting jobs that have the key and size class of `first`, as many as fit a batch."""
        jobs = []
        inputs = 0
        characters = 0
        for job in self._waiting:
            if inputs >= _MAX_BATCH_INPUTS or characters >= _MAX_BATCH_CHARACTERS:
                break
            if job.batch_key == first.batch_key and job.size_class == first.size_class:
                jobs.append(job)
                inputs += len(job.inputs)
                characters += job.input_size
        return jobs

    def _start(self, jobs: list[Job]) -> None:
        executor = self._main_executor
        if any(batch.executor is executor for batch in self._running):
            executor = ThreadPoolExecutor(1, thread_name_prefix="zhuyi-extra")
        batch = _RunningBatch(jobs, time.monotonic(), executor)
        self._running.append(batch)
        future = asyncio.get_running_loop().run_in_executor(executor, _run_scheduled, self._scheduler, jobs)
        future.add_done_callback(functools.partial(self._finish, batch))

    def _finish(self, batch: _RunningBatch, future: asyncio.Future[list[JobResult | Exception]]) -> None:
        """Hand each job of a finished batch its result or its error."""
        self._running.remove(batch)
        if batch.executor is not self._main_executor:
            batch.executor.shutdown(wait=False)
        now = time.monotonic()
        self._expected_jobs = len(self._waiting) + len(batch.jobs)
        self._linger_deadline = now + min(_MAX_LINGER_SECONDS, _LINGER_FRACTION * (now - batch.start_time))
        for job, outcome in zip(batch.jobs, future.result(), strict=True):
            if job.future.done() or job.is_cancelled():
                continue
            if isinstance(outcome, JobResult):
                job.future.set_result(outcome)
            else:
                job.future.set_exception(outcome)
        self._dispatch_after(0)


def _all_cancelled(jobs: Sequence[Job]) -> bool:
    return all(job.is_cancelled() for job in jobs)


def _run_scheduled(scheduler: Scheduler, jobs: Sequence[Job]) -> list[JobResult | Exception]:
    """Run a batch on the calling thread, in the time slices that the scheduler gives it."""
    size = sum(job.input_size for job in jobs) + max(job.output_size for job in jobs)
    with scheduler.scheduled(size, lambda: _all_cancelled(jobs)):
        return _run_batch(jobs)


def _run_batch(jobs: Sequence[Job]) -> list[JobResult | Exception]:
    """Run the jobs together, and return each one's result or error.

    A batch that fails or warns is split in two and run again, until it is clear which job is the cause.
    """
    inputs = [item for job in jobs for item in job.inputs]
    contexts = [context for job in jobs for context in job.contexts]
    try:
        with cancel_when(lambda: _all_cancelled(jobs)), held_warnings() as warnings:
            results = iter(jobs[0].function(inputs, contexts))
        if len(jobs) == 1 or not warnings:
            return [JobResult([next(results) for _ in job.inputs], warnings) for job in jobs]
    except Exception as error:
        if len(jobs) == 1 or isinstance(error, Cancelled):
            return [error] * len(jobs)
    half = len(jobs) // 2
    return _run_batch(jobs[:half]) + _run_batch(jobs[half:])
