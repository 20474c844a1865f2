"""Show the progress of training: a bar on a terminal, and plain lines in a log."""

import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from zhuyi.config.schema import format_duration
from zhuyi.console import notifier

_REDRAW_SECONDS = 0.5  # Drawing holds the GIL, which the workers need.
# Plain lines come ever more rarely: the gap is a share of the time so far, within bounds.
_LINE_GAP_SHARE = 1 / 8
_MIN_LINE_GAP_SECONDS, _MAX_LINE_GAP_SECONDS = 10, 300


class ProgressDisplay:
    """Reports steps and validations on standard error. As a context manager, it shows and removes the bar."""

    def __init__(self, quiet: bool) -> None:
        self.say = notifier(quiet)
        self._bar: Progress | None = None
        self._last_shown = time.monotonic()
        self._first_report: tuple[float, float] | None = None
        """The time and the share done at the first step, from which the time left is extrapolated."""
        self._last_score = ""
        if not quiet and sys.stderr.isatty():
            columns = BarColumn(20), TaskProgressColumn(), TextColumn("{task.description}", markup=False)
            console = Console(stderr=True)
            self._bar = Progress(*columns, console=console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._task = self._bar.add_task("", total=1)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def progress(self, done: float, step: int, loss: float, speed: float, seconds_left: float | None) -> None:
        """Report a step, with the share `done` of the run behind. With no `seconds_left`, that is estimated."""
        now = time.monotonic()
        if self._first_report is None:
            self._first_report = (now, done)
        first_time, first_done = self._first_report
        elapsed = now - first_time
        if now - self._last_shown < self._gap_seconds(elapsed) or done <= first_done:
            return
        self._last_shown = now

        if seconds_left is None:
            seconds_left = elapsed * (1 - done) / (done - first_done)
        left = f"{format_duration(max(0, seconds_left))} left"
        if self._bar:
            text = f"{left} · {speed:,.0f} tokens/s · loss {loss:.2f}{self._last_score}"
            self._bar.update(self._task, completed=done, description=text, refresh=True)
        else:
            self.say(f"{done:4.0%}  step {step:,} · loss {loss:.2f} · {speed:,.0f} tokens/s · {left}")

    def _gap_seconds(self, elapsed: float) -> float:
        if self._bar:
            return _REDRAW_SECONDS
        return max(_MIN_LINE_GAP_SECONDS, min(_MAX_LINE_GAP_SECONDS, _LINE_GAP_SHARE * elapsed))

    def validation(self, done: float, step: int, loss: float, score: str, is_best: bool, sample: str) -> None:
        """Report a validation. `score` is the formatted metric, which may be the loss itself."""
        self._last_score = f" · {score}"
        scores = score if score.startswith("loss") else f"loss {loss:.2f}, {score}"
        self.say(f"{done:4.0%}  step {step:,} · validation {scores}{' (best)' if is_best else ''}")
        self.sample(sample)

    def sample(self, sample: str) -> None:
        """Show a validation example with its output, if there is one."""
        if sample:
            self.say(f"      {sample}")
