"""Time slicing for the batches in progress: one runs, and the others wait at their next `check_cancelled`.

Each batch has a thread, which keeps its state while it is paused. No task knows of slices, and they change no result.

A slice goes to the cheapest batch, judged by its size and the time that it has had. So a short request overtakes a
long one. A share of the time is reserved for the other batches, which a stream of short requests would starve.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from zhuyi.cancellation import pausing

_SLICE_SECONDS = 0.05
_OVERTAKE_SECONDS = 0.2  # After this, on a CPU, a far cheaper batch starts beside one that has not paused.
_OVERTAKE_COST_RATIO = 2  # How many times cheaper it must be.
_GRACE_SECONDS = 1.0  # For this long the cheapest batch, once begun, is not paused for the reserved share.
_SECONDS_PER_CHARACTER = 1e-3  # Only the order of magnitude matters.
_RESERVED_SHARE = 0.2  # The fraction of the time that goes to the batches other than the cheapest.


@dataclass(eq=False)
class _Batch:
    size: int
    is_cancelled: Callable[[], bool]
    waiting_since: float
    seconds_used: float = 0.0

    @property
    def cost(self) -> float:
        """The estimated total time in seconds. It is zero once cancelled, since only freeing its memory is left."""
        if self.is_cancelled():
            return 0.0
        return self.size * _SECONDS_PER_CHARACTER + self.seconds_used


class Scheduler:
    """Decides which of the batches in progress may run."""

    def __init__(self, exclusive: bool, clock: Callable[[], float] = time.monotonic) -> None:
        """If `exclusive`, two batches never run at once, however long one takes to pause.

        A GPU needs that. PyTorch's MPS backend aborts the process if two threads use it at once, and the capture of a
        CUDA graph fails if another thread allocates memory.
        """
        self._overtake_after = None if exclusive else _OVERTAKE_SECONDS
        self._clock = clock
        self._turn_changed = threading.Condition()
        self._batches: list[_Batch] = []
        self._current: _Batch | None = None
        self._slice_start = clock()
        self._debt = 0.0
        """Seconds by which the other batches are behind their reserved share."""
        self._debt_rate = 0.0
        """How the debt changes with each second of the current slice."""

    @contextlib.contextmanager
    def scheduled(self, size: int, is_cancelled: Callable[[], bool]) -> Iterator[None]:
        """Run the block in time slices. `size` estimates its work, in characters read or generated."""
        batch = _Batch(size, is_cancelled, self._clock())
        with self._turn_changed:
            self._batches.append(batch)
            if self._current is None:
                self._next_slice()
        try:
            self._wait_for_turn(batch)
            with pausing(functools.partial(self._wait_for_turn, batch)):
                yield
        finally:
            with self._turn_changed:
                self._batches.remove(batch)
                if batch is self._current:
                    self._next_slice()

    def _wait_for_turn(self, batch: _Batch) -> None:
        """Return when the batch may go on. All threads that work for a batch call this, very often."""
        if batch is self._current and self._elapsed() < _SLICE_SECONDS:
            return
        with self._turn_changed:
            if batch is self._current and self._elapsed() >= _SLICE_SECONDS:
                self._next_slice()
            while batch is not self._current:
                self._turn_changed.wait(self._overtake_after)
                if self._may_overtake(batch):
                    self._next_slice(may_repay_debt=False)

    def _may_overtake(self, batch: _Batch) -> bool:
        """Tell whether a batch may take the turn from one that is slow to pause.

        It must be far cheaper, since two batches of equal cost would only compete for the cores.
        """
        if self._overtake_after is None or self._current is None or self._elapsed() < self._overtake_after:
            return False
        return _OVERTAKE_COST_RATIO * batch.cost < self._current.cost + self._elapsed()

    def _elapsed(self) -> float:
        return self._clock() - self._slice_start

    def _next_slice(self, may_repay_debt: bool = True) -> None:
        """Charge the slice that has ended to its batch, and choose the batch that runs next."""
        now = self._clock()
        elapsed = now - self._slice_start
        if self._current is not None:
            self._current.seconds_used += elapsed
            self._current.waiting_since = now
        self._debt += self._debt_rate * elapsed
        self._slice_start = now

        cheapest = min(self._batches, key=lambda batch: batch.cost, default=None)
        others = [batch for batch in self._batches if batch is not cheapest]
        if cheapest is None or not others:
            self._current = cheapest
            self._debt = 0.0
            self._debt_rate = 0.0
        elif may_repay_debt and self._debt > 0 and not 0 < cheapest.seconds_used < _GRACE_SECONDS:
            self._current = min(others, key=lambda batch: batch.waiting_since)
            self._debt_rate = _RESERVED_SHARE - 1
        else:
            self._current = cheapest
            self._debt_rate = _RESERVED_SHARE
        self._turn_changed.notify_all()
