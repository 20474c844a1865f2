"""Time slices for the batches in progress: one runs, and the others wait at their next `check_wanted`.

Each batch has a thread, which keeps its state while it is paused. No task knows of slices, and they change no result.

A slice goes to the cheapest batch, judged by its size and the time that it has had. So a short request
overtakes a long one. A share of the time is kept for the others, which a stream of short requests would else starve.
"""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from zhuyi.cancellation import pausing

# In seconds.
_SLICE = 0.05
_LONGEST_SLICE = 0.2  # After this, on a CPU, a far cheaper batch starts beside one that has not paused.
_GRACE = 1.0  # For so long the cheapest batch, once begun, is not paused for the others' share.
_SECONDS_A_CHARACTER = 1e-3  # Only the order of magnitude matters.

_SHARE_OF_OTHERS = 0.2


@dataclass(eq=False)
class _Batch:
    size: int
    is_cancelled: Callable[[], bool]
    waiting_since: float
    seconds: float = 0.0
    """Of all its slices so far."""

    @property
    def cost(self) -> float:
        """In seconds. That of a cancelled batch is zero, since it only has to free its memory."""
        return 0.0 if self.is_cancelled() else self.size * _SECONDS_A_CHARACTER + self.seconds


class Scheduler:
    def __init__(self, exclusive: bool, clock: Callable[[], float] = time.monotonic) -> None:
        """If `exclusive`, two batches never run at once, however long one takes to pause.

        A GPU needs that. PyTorch's MPS backend aborts the process if two threads use it at once, and the capture of a
        CUDA graph fails if another thread allocates memory.
        """
        self._timeout, self._clock = None if exclusive else _LONGEST_SLICE, clock
        self._changed = threading.Condition()
        self._batches: list[_Batch] = []
        self._current: _Batch | None = None
        self._slice_began = clock()
        self._owed = 0.0
        """Seconds by which the other batches are behind their share."""
        self._owed_rate = 0.0
        """How that changes with each second of the current slice."""

    @contextlib.contextmanager
    def scheduled(self, size: int, is_cancelled: Callable[[], bool]) -> Iterator[None]:
        """Run the block in slices. `size` is that of its work, in characters read or written."""
        batch = _Batch(size, is_cancelled, self._clock())
        with self._changed:
            self._batches.append(batch)
            if self._current is None:
                self._next_slice()
        try:
            self._wait_for_turn(batch)
            with pausing(functools.partial(self._wait_for_turn, batch)):
                yield
        finally:
            with self._changed:
                self._batches.remove(batch)
                if batch is self._current:
                    self._next_slice()

    def _wait_for_turn(self, batch: _Batch) -> None:
        """Return when the batch may go on. All threads that work for a batch call this, very often."""
        if batch is self._current and self._elapsed() < _SLICE:
            return
        with self._changed:
            if batch is self._current and self._elapsed() >= _SLICE:
                self._next_slice()
            while batch is not self._current:
                self._changed.wait(self._timeout)
                if self._may_overtake(batch):
                    self._next_slice(pays_others=False)

    def _may_overtake(self, batch: _Batch) -> bool:
        """Whether a batch may take the turn from one that is slow to pause. Equals would only compete for the cores."""
        if self._timeout is None or self._current is None or self._elapsed() < self._timeout:
            return False
        return 2 * batch.cost < self._current.cost + self._elapsed()

    def _elapsed(self) -> float:
        return self._clock() - self._slice_began

    def _next_slice(self, pays_others: bool = True) -> None:
        """Charge the slice that has ended to its batch, and choose the next."""
        elapsed, now = self._elapsed(), self._clock()
        if self._current is not None:
            self._current.seconds += elapsed
            self._current.waiting_since = now
        self._owed += self._owed_rate * elapsed
        self._slice_began = now

        cheapest = min(self._batches, key=lambda it: it.cost, default=None)
        others = [batch for batch in self._batches if batch is not cheapest]
        if cheapest is None or not others:
            self._current, self._owed, self._owed_rate = cheapest, 0.0, 0.0
        elif pays_others and self._owed > 0 and not 0 < cheapest.seconds < _GRACE:
            self._current, self._owed_rate = min(others, key=lambda it: it.waiting_since), _SHARE_OF_OTHERS - 1
        else:
            self._current, self._owed_rate = cheapest, _SHARE_OF_OTHERS
        self._changed.notify_all()
