"""The one training loop."""

import math
import shlex
import time
from collections.abc import Sequence
from typing import Any

from zhuyi.config.errors import TrainingError, counted
from zhuyi.config.schema import format_duration
from zhuyi.data.batching import Indices
from zhuyi.runtime.workers import Workers
from zhuyi.storage.atomic import write_whole
from zhuyi.storage.folder import Folder
from zhuyi.storage.manifest import Manifest
from zhuyi.training.checkpoint import Saver
from zhuyi.training.display import Display
from zhuyi.training.interrupts import deferred_interrupts
from zhuyi.training.job import Job
from zhuyi.training.optimizer import named_state
from zhuyi.training.state import RunState, Window
from zhuyi.training.step import Stepper
from zhuyi.views.curve import draw_curve

_CLOSING_SECONDS = 0.9  # To draw the curve and leave the process.
_VALIDATION_SHARE = 0.08  # Of a time budget, at most.
_PATIENCE = 3
_RECORDS = 100  # Of the training loss, for each budget.


class Trainer:
    def __init__(
        self, job: Job, state: RunState, folder: Folder, manifest: Manifest, workers: Workers, quiet: bool
    ) -> None:
        self.job, self.state, self._settings, self._workers = job, state, manifest.settings, workers
        self._step = Stepper(job.module, job.loss, manifest.settings, workers, manifest.seed)
        self.saver = Saver(folder, manifest, dict(job.module.named_parameters()), named_state(self._step.groups))
        self._display = Display(quiet)
        self._epoch: Sequence[Indices] = job.batches(state.epoch)
        self._clock = self._saved_at = time.monotonic()
        self._validation_seconds = self._saving_seconds = 0.0
        self._resume = f"zhuyi resume {shlex.quote(str(folder))}"

    def run(self, started: float) -> None:
        """Train until the budget ends. `started` is when the command began, by `time.monotonic`."""
        state = self.state
        self._clock = started
        self.saver.rewrite_records(state)
        self.save()
        seconds = self._lap()
        state.schedule.used += seconds if state.schedule.budget.seconds else 0
        self.job.module.train()
        with deferred_interrupts() as interrupted, self._display:
            while not state.schedule.finished:
                self._train_step()
                if self._validation_is_due():
                    self._validate()
                    self.save()
                elif interrupted.is_set() or time.monotonic() - self._saved_at >= state.save_every:
                    self.save()
                if interrupted.is_set() and not state.schedule.finished:
                    self._display.say(f"Stopped and saved at step {state.step:,}. To go on: {self._resume}")
                    raise KeyboardInterrupt
        self.job.module.eval()
        self._display.say(
            f"Done: {counted(state.step, 'step')} in {format_duration(state.seconds)}. {self.saver.folder} holds the "
            f"model of step {state.best['step']:,}, with validation {self._score(state.best)}."
        )

    def save(self) -> None:
        began = time.monotonic()
        self.saver.save(self.state, self.state.examples / len(self.job))
        self._saved_at = time.monotonic()
        self._saving_seconds = self._saved_at - began

    def _lap(self) -> float:
        before, self._clock = self._clock, time.monotonic()
        self.state.seconds += self._clock - before
        return self._clock - before

    @property
    def _reserve(self) -> float:
        """Seconds for what follows the last step."""
        budget = self.state.schedule.budget
        if not budget.seconds:
            return 0
        return (self._validation_seconds or 0.02 * budget.seconds) + self._saving_seconds + _CLOSING_SECONDS

    def _next_batches(self) -> Sequence[Indices]:
        state = self.state
        if state.cursor >= len(self._epoch):
            state.epoch, state.cursor = state.epoch + 1, 0
            self._epoch = self.job.batches(state.epoch)
        batches = self._epoch[state.cursor : state.cursor + self._settings.micro_batches]
        state.cursor += len(batches)
        return batches

    def _train_step(self) -> None:
        state, schedule, began = self.state, self.state.schedule, time.monotonic()
        batches, done_before = self._next_batches(), schedule.done
        factor = schedule.rate_factor(self._settings, state.step + 1)
        try:
            loss, items = self._step(batches, state.step + 1, factor)
        except TrainingError as error:
            raise self._diverged(str(error)) from None
        examples = sum(map(len, batches))
        state.step, state.examples, state.tokens = (state.step + 1, state.examples + examples, state.tokens + items)
        costs = {"seconds": self._lap(), "steps": 1, "epochs": examples / len(self.job)}
        schedule.advance(costs[schedule.budget.unit], self._reserve)

        window = state.window
        window.loss, window.items = window.loss + loss, window.items + items
        window.seconds += time.monotonic() - began
        loss, speed = window.loss / window.items, window.items / max(window.seconds, 1e-6)
        left = schedule.budget.seconds and schedule.budget.seconds - schedule.used
        self._display.progress(schedule.done, state.step, loss, speed, left)
        if int(schedule.done * _RECORDS) > int(done_before * _RECORDS):
            rate = factor * self._settings.learning_rate
            self._record(
                "train", loss=round(loss, 4), learning_rate=float(f"{rate:.4g}"), tokens_per_second=round(speed)
            )
            state.window = Window()

    def _record(self, split: str, **values: float) -> dict[str, Any]:
        state = self.state
        place = {
            "step": state.step,
            "epoch": round(state.examples / len(self.job), 3),
            "seconds": round(state.seconds, 1),
        }
        record = {"split": split, **place, **values}
        self.saver.add_record(state, record)
        return record

    def _validation_is_due(self) -> bool:
        """At even shares of the run, unless that would take too much of a time budget; and at the end."""
        state, schedule = self.state, self.state.schedule
        passed = int(schedule.done * state.planned_validations + 1e-9)
        is_due, schedule.validations = passed > schedule.validations, passed
        allowed = _VALIDATION_SHARE * (schedule.budget.seconds or math.inf)
        return schedule.finished or (is_due and state.validation_seconds + 2 * self._validation_seconds <= allowed)

    def _validate(self) -> None:
        state, schedule, metric, began = self.state, self.state.schedule, self.job.metric, time.monotonic()
        self.job.module.eval()
        scores, sample, findings = self.job.validate(self._workers)
        self.job.module.train()
        self._validation_seconds = time.monotonic() - began
        state.validation_seconds += self._validation_seconds
        if not math.isfinite(scores["loss"]):
            raise self._diverged(f"The validation loss is not finite at step {state.step:,}.")

        lowest = min((record["loss"] for record in state.records if record["split"] == "valid"), default=math.inf)
        record = self._record("valid", **{name: round(value, 4) for name, value in scores.items()})
        is_best = not state.best or (record[metric], -record["loss"]) > (state.best[metric], -state.best["loss"])
        improved = record["loss"] < lowest - 0.002 or record[metric] > state.best.get(metric, -math.inf)
        state.stalls = 0 if improved else state.stalls + 1
        if is_best:
            state.best, state.findings = record, dict(findings)
        self._display.validation(schedule.done, state.step, record["loss"], self._score(record), is_best, sample)

        if schedule.finished:
            curve = draw_curve(state.records, metric, self.job.metric_label, state.best["step"])
            write_whole(self.saver.folder.curve, curve)
        elif schedule.budget.automatic and state.stalls >= _PATIENCE and not schedule.ending_early:
            self._display.say("Validation has stopped improving: lowering the rate to zero, and ending early.")
            schedule.end_early(self._reserve)

    def _score(self, record: dict[str, Any]) -> str:
        return f"{self.job.metric_label} {record[self.job.metric]:.1f}"

    def _diverged(self, what: str) -> TrainingError:
        return TrainingError(
            f"{what} Training has stopped, and {self.saver.folder} keeps what was last saved. "
            "Train again with a lower learning_rate and muon_rate."
        )
