"""The one training loop."""

import math
import shlex
import time
from collections.abc import Sequence
from typing import Any

from zhuyi.config.schema import format_duration
from zhuyi.data.batching import Indices
from zhuyi.errors import TrainingError, pluralize, warn
from zhuyi.runtime.distributed import current_group
from zhuyi.runtime.workers import Workers
from zhuyi.storage.atomic import write_whole
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest
from zhuyi.training.checkpoint import Checkpointer
from zhuyi.training.distributed import StepMessage, broadcast_checkpoint
from zhuyi.training.interrupts import deferred_interrupts
from zhuyi.training.job import Job, Validation, build_stepper
from zhuyi.training.optim import named_state
from zhuyi.training.progress import ProgressDisplay
from zhuyi.training.state import RunState, Window
from zhuyi.views.learning_curve import draw_learning_curve

_CLOSING_SECONDS = 0.9  # To draw the curve and leave the process.
_VALIDATION_SHARE = 0.08  # Of a time budget, at most.
_SAVING_SHARE = 0.03  # Of the time, at most, unless --save-every asks for more.
_PATIENCE = 3
_RECORDS = 100  # Of the training loss, for each budget.


class Trainer:
    def __init__(
        self, job: Job, state: RunState, folder: ModelFolder, manifest: Manifest, workers: Workers, quiet: bool
    ) -> None:
        self.job, self.state, self._settings, self._workers = job, state, manifest.training_config, workers
        self._group = current_group()
        self._step = build_stepper(job, manifest, workers, self._group)
        self.saver = Checkpointer(folder, manifest, job.module, named_state(self._step.groups))
        self._display = ProgressDisplay(quiet)
        self._epoch: Sequence[Indices] = job.batches(state.epoch)
        self._clock = self._saved_at = time.monotonic()
        self._validation_seconds = self._saving_seconds = 0.0
        self._base, self._saved_step = manifest.tuning and manifest.base and manifest.base["name"], -1
        self._resume = f"zhuyi resume {shlex.quote(str(folder))}"

    def run(self, started: float) -> None:
        """Train until the budget ends. `started` is when the command began, by `time.monotonic`."""
        state = self.state
        self._clock = started
        self.saver.rewrite_records(state)
        if self._saved_step < 0:
            self.save()
        if self._group.size > 1:
            broadcast_checkpoint(self._group, self.saver.folder, next(self.job.module.parameters()).device.type)
        with deferred_interrupts() as interrupted, self._display:
            if self._base and not state.before:
                self._validate_base()
            seconds = self._lap()
            state.schedule.used += seconds if state.schedule.budget.seconds else 0
            self.job.module.train()
            while not state.schedule.finished:
                self._train_step()
                stops = self._group.anyone(interrupted.is_set())
                if self._validation_is_due():
                    self._validate()
                    self.save()
                elif stops or time.monotonic() - self._saved_at >= self._between_saves:
                    self.save()
                if stops and not state.schedule.finished:
                    self._display.say(f"Stopped and saved at step {state.step:,}. To go on: {self._resume}")
                    raise KeyboardInterrupt
        self.job.module.eval()
        self._display.say(
            f"Done: {pluralize(state.step, 'step')} in {format_duration(state.seconds)}. {self.saver.folder} holds the "
            f"model of step {state.best['step']:,}, with validation {self.job.metric.shown(state.best)}."
        )
        if self._base:
            self._compare_with_base()
        if interrupted.is_set():  # Too late for this run, but not for what was to follow it.
            raise KeyboardInterrupt

    def _compare_with_base(self) -> None:
        metric, before, after = self.job.metric, self.state.before, self.state.best
        change = f"{metric.label} {metric.value(before)} before fine-tuning, and {metric.value(after)} after"
        if metric.merit(before) > metric.merit(after):
            warn(
                f"The base was better: validation {change}. Keep to {self._base}, or try more data or a lower "
                "learning_rate."
            )
        else:
            self._display.say(f"Validation {change}.")

    @property
    def _between_saves(self) -> float:
        return self.state.save_every or max(60, self._saving_seconds / _SAVING_SHARE)

    def save(self) -> None:
        began = time.monotonic()
        self.saver.save(self.state)
        self._saved_at = time.monotonic()
        # From the first step on, the optimiser's state is saved too.
        self._saving_seconds = (self._saved_at - began) * (1 if self.state.step else 2)
        self._saved_step = self.state.step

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
        factor, parts = schedule.rate_factor(self._settings, state.step + 1), self._step.parts
        try:
            loss, items = self._step(*self._group.share(StepMessage(batches, state.step + 1, factor)))
        except TrainingError as error:
            raise self._diverged(str(error)) from None
        if self._step.parts > parts:
            self._display.say(f"The device is out of memory: each micro-batch now goes in {self._step.parts} parts.")
        epochs, tokens = sum(map(len, batches)) / len(self.job), sum(map(self.job.tokens, batches))
        state.step, state.epochs, state.tokens = state.step + 1, state.epochs + epochs, state.tokens + tokens
        costs = {"seconds": self._lap(), "steps": 1, "epochs": epochs}
        schedule.advance(costs[schedule.budget.unit], self._reserve)

        window = state.window
        window.loss, window.items, window.tokens = window.loss + loss, window.items + items, window.tokens + tokens
        window.seconds += time.monotonic() - began
        loss, speed = window.loss / window.items, window.tokens / max(window.seconds, 1e-6)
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
        place = {"step": state.step, "epoch": round(state.epochs, 3), "seconds": round(state.seconds, 1)}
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

    def _measure(self) -> tuple[dict[str, Any], Validation]:
        """Validate, and record that."""
        state, began = self.state, time.monotonic()
        self.job.module.eval()
        validation = self.job.validate(self._workers)
        self.job.module.train()
        self._validation_seconds = time.monotonic() - began
        state.validation_seconds += self._validation_seconds
        if not math.isfinite(validation.scores["loss"]):
            raise self._diverged(f"The validation loss is not finite at step {state.step:,}.")
        return self._record("valid", **{name: round(it, 4) for name, it in validation.scores.items()}), validation

    def _validate_base(self) -> None:
        self.state.before, validation = self._measure()
        self._display.say(f"Before fine-tuning: validation {self.job.metric.shown(self.state.before)}.")
        if validation.sample:
            self._display.say(f"      {validation.sample}")

    def _validate(self) -> None:
        state, schedule, metric = self.state, self.state.schedule, self.job.metric
        earlier = [record for record in state.records if record["split"] == "valid"]
        lowest = min((record["loss"] for record in earlier), default=math.inf)
        record, (_, sample, findings, examples) = self._measure()
        highest = max(map(metric.merit, (it for it in earlier if it["step"])), default=-math.inf)
        gain = metric.merit(record) - highest
        # The highest of many scores on few examples is mostly luck, so among close ones the loss decides.
        is_best = gain > 0 or (gain >= -metric.doubt(record, examples) and record["loss"] < state.best["loss"])
        state.stalls = 0 if gain > 0 or record["loss"] < lowest - 0.002 else state.stalls + 1
        if is_best:
            state.best, state.findings = record, dict(findings)
        self._display.validation(schedule.done, state.step, record["loss"], metric.shown(record), is_best, sample)

        if schedule.finished:
            curve = draw_learning_curve(state.records, metric, state.best["step"])
            write_whole(self.saver.folder.curve, curve)
        elif schedule.budget.automatic and state.stalls >= _PATIENCE and not schedule.ending_early:
            self._display.say("Validation has stopped improving: lowering the rate to zero, and ending early.")
            schedule.end_early(self._reserve)

    def _diverged(self, what: str) -> TrainingError:
        return TrainingError(
            f"{what} Training has stopped, and {self.saver.folder} keeps what was last saved. "
            "Train again with a lower learning_rate" + " and muon_rate" * (self._settings.optimizer == "muon") + "."
        )
