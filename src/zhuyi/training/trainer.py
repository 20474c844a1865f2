"""The training loop of every task, with validation, checkpoints and early stopping."""

import math
import shlex
import threading
import time
from collections.abc import Sequence
from typing import Any

from zhuyi.config.schema import format_duration
from zhuyi.data.batching import Indices
from zhuyi.errors import TrainingError, pluralize
from zhuyi.runtime.distributed import current_group
from zhuyi.runtime.workers import Workers
from zhuyi.storage.atomic import write_atomic
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import Manifest
from zhuyi.training.checkpoint import Checkpointer
from zhuyi.training.distributed import StepMessage, broadcast_checkpoint
from zhuyi.training.interrupts import deferred_interrupts
from zhuyi.training.job import Job, Validation, build_stepper
from zhuyi.training.optim import named_state
from zhuyi.training.progress import ProgressDisplay
from zhuyi.training.state import LossWindow, RunState
from zhuyi.views.learning_curve import draw_learning_curve

_CLOSING_SECONDS = 0.9  # To draw the learning curve and leave the process.
_MAX_VALIDATION_SHARE = 0.08  # Of a time budget.
_GUESSED_VALIDATION_SHARE = 0.02  # Of a time budget, for one validation, until one has been timed.
_SAVE_EVERY_SECONDS = 60
_MAX_SAVING_SHARE = 0.03  # Of the time, unless --save-every asks for more.
_PATIENCE = 3  # Validations in a row without improvement before early stopping.
_MIN_LOSS_IMPROVEMENT = 0.002
_LOSS_RECORDS = 100  # How often the training loss is logged in one budget.


class Trainer:
    """Trains a job until its budget ends, and keeps the best model and a checkpoint in a folder."""

    def __init__(
        self, job: Job, state: RunState, folder: ModelFolder, manifest: Manifest, workers: Workers, quiet: bool
    ) -> None:
        self.job = job
        self.state = state
        self._config = manifest.training_config
        self._is_finetuning = bool(manifest.tuning and manifest.base)
        self._workers = workers
        self._process_group = current_group()
        self._stepper = build_stepper(job, manifest, workers, self._process_group)
        self.saver = Checkpointer(folder, manifest, job.module, named_state(self._stepper.groups))
        self._display = ProgressDisplay(quiet)
        self._epoch_batches: Sequence[Indices] = job.batches(state.epoch)

        self._has_saved = False
        self._last_tick_time = self._last_save_time = time.monotonic()
        self._seconds_per_validation = 0.0
        self._seconds_per_save = 0.0

    def run(self, started: float) -> None:
        """Train until the budget ends. `started` is when the command began, by `time.monotonic`."""
        state = self.state
        self._last_tick_time = started
        self.saver.rewrite_records(state)
        if not self._has_saved:
            self.save()
        if self._process_group.size > 1:
            device = next(self.job.module.parameters()).device
            broadcast_checkpoint(self._process_group, self.saver.folder, device.type)

        with deferred_interrupts() as interrupted, self._display:
            if self._is_finetuning and not state.before:
                self._validate_base()
            startup_seconds = self._tick()
            if state.schedule.budget.seconds:
                state.schedule.used += startup_seconds
            self._train_loop(interrupted)

        self._report_result()
        if interrupted.is_set():  # Too late for this run, but not for what was to follow it.
            raise KeyboardInterrupt

    def _train_loop(self, interrupted: threading.Event) -> None:
        self.job.module.train()
        while not self.state.schedule.finished:
            self._train_step()
            must_stop = self._process_group.any_rank(interrupted.is_set())
            if self._validation_is_due():
                self._validate()
                self.save()
            elif must_stop or self._save_is_due():
                self.save()
            if must_stop and not self.state.schedule.finished:
                resume = f"zhuyi resume {shlex.quote(str(self.saver.folder))}"
                self._display.say(f"Stopped and saved at step {self.state.step:,}. To go on: {resume}")
                raise KeyboardInterrupt
        self.job.module.eval()

    def _train_step(self) -> None:
        """Take one optimizer step, count it against the budget, and log it."""
        state = self.state
        schedule = state.schedule
        began = time.monotonic()
        batches = self._next_batches()
        lr_factor = schedule.rate_factor(self._config, state.step + 1)
        message = StepMessage(batches, state.step + 1, lr_factor, state.epoch, schedule.done)
        loss, items = self._step_on_all_ranks(message)

        epochs = sum(map(len, batches)) / len(self.job)
        tokens = sum(map(self.job.tokens, batches))
        state.step += 1
        state.epochs += epochs
        state.tokens += tokens
        done_before = schedule.done
        cost_by_unit = {"seconds": self._tick(), "steps": 1, "epochs": epochs}
        schedule.advance(cost_by_unit[schedule.budget.unit], self._reserved_seconds)

        state.window.loss += loss
        state.window.items += items
        state.window.tokens += tokens
        state.window.seconds += time.monotonic() - began
        self._log_step(lr_factor, done_before)

    def _next_batches(self) -> Sequence[Indices]:
        """Return the micro-batches of the next step, from a new epoch if the last is used up."""
        state = self.state
        if state.cursor >= len(self._epoch_batches):
            state.epoch += 1
            state.cursor = 0
            self._epoch_batches = self.job.batches(state.epoch)
        batches = self._epoch_batches[state.cursor : state.cursor + self._config.micro_batches]
        state.cursor += len(batches)
        return batches

    def _step_on_all_ranks(self, message: StepMessage) -> tuple[float, int]:
        parts_before = self._stepper.parts
        self._process_group.broadcast(message)
        try:
            loss, items = message.take_step(self.job, self._stepper)
        except TrainingError as error:
            raise self._divergence_error(str(error)) from None
        if self._stepper.parts > parts_before:
            self._display.say(f"The device is out of memory: each micro-batch now goes in {self._stepper.parts} parts.")
        return loss, items

    def _log_step(self, lr_factor: float, done_before: float) -> None:
        """Update the progress display, and record the mean training loss if a record is due."""
        schedule, window = self.state.schedule, self.state.window
        loss = window.loss / window.items
        speed = window.tokens / max(window.seconds, 1e-6)
        seconds_left = schedule.budget.seconds - schedule.used if schedule.budget.seconds else None
        self._display.progress(schedule.done, self.state.step, loss, speed, seconds_left)
        if int(schedule.done * _LOSS_RECORDS) > int(done_before * _LOSS_RECORDS):
            # This is Adam's rate. Muon's is the same factor of `muon_rate`.
            learning_rate = float(f"{lr_factor * self._config.learning_rate:.4g}")
            self._record("train", loss=round(loss, 4), learning_rate=learning_rate, tokens_per_second=round(speed))
            self.state.window = LossWindow()

    def _record(self, split: str, **values: float) -> dict[str, Any]:
        """Add a line to `metrics.jsonl`, and return it."""
        state = self.state
        progress = {"step": state.step, "epoch": round(state.epochs, 3), "seconds": round(state.seconds, 1)}
        record = {"split": split, **progress, **values}
        self.saver.add_record(state, record)
        return record

    def _tick(self) -> float:
        """Add the time since the last tick to the run's total, and return it."""
        now = time.monotonic()
        seconds = now - self._last_tick_time
        self._last_tick_time = now
        self.state.seconds += seconds
        return seconds

    @property
    def _reserved_seconds(self) -> float:
        """The part of a time budget that is kept back for the last validation and save."""
        budget_seconds = self.state.schedule.budget.seconds
        if not budget_seconds:
            return 0
        validation_seconds = self._seconds_per_validation or _GUESSED_VALIDATION_SHARE * budget_seconds
        return validation_seconds + self._seconds_per_save + _CLOSING_SECONDS

    def _save_is_due(self) -> bool:
        interval = self.state.save_every or max(_SAVE_EVERY_SECONDS, self._seconds_per_save / _MAX_SAVING_SHARE)
        return time.monotonic() - self._last_save_time >= interval

    def save(self) -> None:
        """Save a checkpoint, and note how long that takes."""
        began = time.monotonic()
        self.saver.save(self.state)
        self._has_saved = True
        self._last_save_time = time.monotonic()
        self._seconds_per_save = self._last_save_time - began
        if self.state.step == 0:  # Later checkpoints hold the optimizer's state too.
            self._seconds_per_save *= 2

    def _validation_is_due(self) -> bool:
        """Whether to validate now: at the end, and at even intervals unless that takes too much of a time budget."""
        state, schedule = self.state, self.state.schedule
        intervals_done = int(schedule.done * state.planned_validations + 1e-9)
        begins_interval = intervals_done > schedule.validations
        schedule.validations = intervals_done
        allowed_seconds = _MAX_VALIDATION_SHARE * (schedule.budget.seconds or math.inf)
        expected_seconds = state.validation_seconds + 2 * self._seconds_per_validation  # With this one and the last.
        return schedule.finished or (begins_interval and expected_seconds <= allowed_seconds)

    def _run_validation(self) -> tuple[dict[str, Any], Validation]:
        """Score the model on the validation set. Return the record that is logged, and the job's full result."""
        began = time.monotonic()
        self.job.module.eval()
        validation = self.job.validate(self._workers)
        self.job.module.train()
        self._seconds_per_validation = time.monotonic() - began
        self.state.validation_seconds += self._seconds_per_validation
        if not math.isfinite(validation.scores["loss"]):
            raise self._divergence_error(f"The validation loss is not finite at step {self.state.step:,}.")
        scores = {name: round(score, 4) for name, score in validation.scores.items()}
        return self._record("valid", **scores), validation

    def _validate_base(self) -> None:
        self.state.before, validation = self._run_validation()
        self._display.say(f"Before fine-tuning: validation {self.job.metric.describe(self.state.before)}.")
        self._display.sample(validation.sample)

    def _validate(self) -> None:
        """Validate, keep track of the best model, and stop early if nothing has improved for long."""
        state, schedule, metric = self.state, self.state.schedule, self.job.metric
        earlier = [record for record in state.records if record["split"] == "valid"]
        lowest_loss = min((record["loss"] for record in earlier), default=math.inf)
        # The record of step 0 is the base model's, which is never the one that is kept.
        highest_score = max((metric.signed_score(record) for record in earlier if record["step"]), default=-math.inf)

        record, validation = self._run_validation()
        gain = metric.signed_score(record) - highest_score
        # The highest of many scores on few examples is mostly luck, so within a standard error the loss decides.
        is_best = gain > 0 or (
            gain >= -metric.standard_error(record, validation.examples) and record["loss"] < state.best["loss"]
        )
        if is_best:
            state.best = record
            state.findings = dict(validation.findings)
        has_improved = gain > 0 or record["loss"] < lowest_loss - _MIN_LOSS_IMPROVEMENT
        state.stalls = 0 if has_improved else state.stalls + 1
        score = metric.describe(record)
        self._display.validation(schedule.done, state.step, record["loss"], score, is_best, validation.sample)

        if schedule.finished:
            write_atomic(self.saver.folder.curve, draw_learning_curve(state.records, metric, state.best["step"]))
        elif schedule.budget.automatic and state.stalls >= _PATIENCE and not schedule.ending_early:
            self._display.say("Validation has stopped improving: lowering the learning rate to zero, and ending early.")
            schedule.end_early(self._reserved_seconds)

    def _report_result(self) -> None:
        """Say which model was kept. After fine-tuning, compare it with the base model."""
        state, metric = self.state, self.job.metric
        self._display.say(
            f"Done: {pluralize(state.step, 'step')} in {format_duration(state.seconds)}. {self.saver.folder} holds the "
            f"model of step {state.best['step']:,}, with validation {metric.describe(state.best)}."
        )
        if self._is_finetuning:
            for line in self.job.report(state.before, state.best):
                self._display.say(line)

    def _divergence_error(self, cause: str) -> TrainingError:
        settings = "learning_rate and muon_rate" if self._config.optimizer == "muon" else "learning_rate"
        return TrainingError(
            f"{cause} Training has stopped, and {self.saver.folder} keeps what was last saved. "
            f"Train again with a lower {settings}."
        )
