"""Progress: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from zhuyi.config.schema import format_duration
from zhuyi.console import notifier

_REDRAW = 0.5  # Seconds. Drawing holds Python's lock, which the workers need.


class ProgressDisplay:
    def __init__(self, quiet: bool) -> None:
        self.say = notifier(quiet)
        self._bar: Progress | None = None
        self._shown = time.monotonic()
        self._began: tuple[float, float] | None = None
        self._scores = ""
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
        """`seconds_left` is None where no clock sets the end; it is then estimated."""
        now = time.monotonic()
        began, done_before = self._began = self._began or (now, done)
        if now - self._shown < (_REDRAW if self._bar else max(10, min(300, (now - began) / 8))) or done <= done_before:
            return
        if seconds_left is None:
            seconds_left = (now - began) * (1 - done) / (done - done_before)
        left = f"{format_duration(max(0, seconds_left))} left"
        self._shown = now
        if self._bar:
            text = f"{left} · {speed:,.0f} tokens/s · loss {loss:.2f}{self._scores}"
            self._bar.update(self._task, completed=done, description=text, refresh=True)
        else:
            self.say(f"{done:4.0%}  step {step:,} · loss {loss:.2f} · {speed:,.0f} tokens/s · {left}")

    def validation(self, done: float, step: int, loss: float, score: str, is_best: bool, sample: str) -> None:
        self._scores = f" · {score}"
        scores = score if score.startswith("loss") else f"loss {loss:.2f}, {score}"
        self.say(f"{done:4.0%}  step {step:,} · validation {scores}{' (best)' if is_best else ''}")
        if sample:
            self.say(f"      {sample}")
