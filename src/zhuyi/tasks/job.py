"""Connect a task to the trainer: its batches, its loss and its validation."""

import functools
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from zhuyi.config.options import DecodingOptions
from zhuyi.config.tasks import task_spec
from zhuyi.console import shortened
from zhuyi.data.batching import EncodedPairs, Indices, batch_by_length, shuffled_batches
from zhuyi.datasets import dataset_for
from zhuyi.errors import warn
from zhuyi.inference.model import LoadedModel
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.runtime.workers import Workers
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData
from zhuyi.tasks.registry import create_task, task_class
from zhuyi.tasks.static_loss import StaticTeacherForcing
from zhuyi.training.job import Validation
from zhuyi.training.step import Loss

GREEDY = {"beam": 1, "coverage_penalty": 0}
"""The decoding options of validation."""
_CPU_VALIDATION_TOKENS = 750  # Small batches, so that each core gets several.


class TaskJob:
    """Implements `training.job.Job` for any task. Validation is the task's own evaluation, with greedy decoding."""

    def __init__(self, model: LoadedModel, manifest: Manifest, data: RunData) -> None:
        self.model = model
        self.module = model.module
        self.data = data
        self.spec = task_spec(manifest.task)
        self.metric = self.spec.metric
        self._seed = manifest.seed
        self._base_name = manifest.base["name"] if manifest.base else None
        self._config = manifest.training_config
        self._micro_batch_tokens = self._config.batch_tokens / self._config.micro_batches
        self._dataset = dataset_for(manifest.task)
        self._task_class = task_class(model, manifest.task)
        self._epoch = 0
        self._done = 0.0
        self.static_loss: StaticTeacherForcing | None = None
        if self._config.static_shapes:
            self.static_loss = StaticTeacherForcing(model, data.training, self._config)

    def __len__(self) -> int:
        return len(self.data.training)

    def rows(self, epoch: int) -> EncodedPairs:
        """Return the training rows as they are in this epoch."""
        return self.data.training

    def batches(self, epoch: int) -> Sequence[Indices]:
        lengths = self.static_loss.sides if self.static_loss else token_sides(self.model, self.rows(epoch))
        # With one label for a whole text, a step of long ones alone would give a few examples the weight of many.
        balanced = self._dataset.has_classes
        return shuffled_batches(lengths, self._micro_batch_tokens, self._seed, epoch, balanced)

    def begin_step(self, epoch: int, done: float) -> None:
        self._epoch = epoch
        self._done = done

    def tokens(self, batch: Indices) -> int:
        lengths = token_sides(self.model, self.data.training)
        count = int(lengths[0][batch].sum())
        has_target = len(lengths) > 1
        if has_target:
            count += len(batch)  # A target is stored without its end token.
        return count

    def loss(self, batch: Indices) -> Loss:
        return self._task_class.loss(self.model, self.data.training, batch, self._config.label_smoothing)

    def validate(self, workers: Workers) -> Validation:
        options = GREEDY if issubclass(self.spec.options, DecodingOptions) else {}
        task = create_task(self.model, self.spec.name, options)
        task.warns_of = ()
        evaluation = task.evaluate_examples(self.data.validation)
        scores = {name: value for name, value in evaluation.scores.items() if isinstance(value, float)}
        if "loss" not in scores:
            scores = {"loss": self.validation_loss(workers), **scores}
        sample = self.format_sample(task.line(evaluation.records[0])) if evaluation.records else ""
        return Validation(scores, sample, examples=len(self.data.validation))

    def report(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
        metric = self.metric
        change = f"{metric.label} {metric.value(before)} before fine-tuning, and {metric.value(after)} after"
        if metric.signed_score(before) <= metric.signed_score(after):
            return [f"Validation {change}."]
        advice = f"Keep to {self._base_name}, or try more data or a lower learning_rate."
        warn(f"The base was better: validation {change}. {advice}")
        return []

    def format_sample(self, output: str) -> str:
        """Format the first validation example with the model's output for it, for the progress report."""
        return f"{self._dataset.describe_input(self.data.validation[0])} → {shortened(output)}"

    def validation_loss(self, workers: Workers) -> float:
        """Compute the mean loss on the validation set, without label smoothing."""
        rows = self._validation_rows

        @torch.inference_mode()
        def batch_loss(batch: Indices) -> Loss:
            return self._task_class.loss(self.model, rows, batch, 0)

        batch_tokens = _CPU_VALIDATION_TOKENS if self.module.device.type == "cpu" else self._micro_batch_tokens
        losses = workers.map(batch_loss, batch_by_length(token_sides(self.model, rows), batch_tokens))
        return sum(float(loss.reported) for loss in losses) / max(1, sum(loss.items for loss in losses))

    @functools.cached_property
    def _validation_rows(self) -> EncodedPairs:
        rows, _ = self._dataset.encode(self.data.validation, self.model.encoding_config(self._config.max_length))
        return rows


def job_for(model: LoadedModel, manifest: Manifest, data: RunData) -> TaskJob:
    """Create the job that trains a model for the manifest's task."""
    job_class: type[TaskJob] = pkgutil.resolve_name(task_spec(manifest.task).job)
    return job_class(model, manifest, data)


def token_sides(model: LoadedModel, rows: EncodedPairs) -> list[NDArray[np.int32]]:
    """Return the lengths of the rows: the targets' and the sources' for an encoder-decoder, else the sources' alone."""
    source_lengths = rows.source.lengths
    fixed_length = model.module.config.source_positions
    if fixed_length:
        source_lengths = np.full_like(source_lengths, fixed_length)
    if model.is_language_model or isinstance(model.module, EncoderModel):
        return [source_lengths]
    return [rows.target.lengths, source_lengths]
