"""The interface between a task and the trainer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from torch import nn

from zhuyi.config.metric import Metric
from zhuyi.data.batching import Indices
from zhuyi.runtime.distributed import ProcessGroup
from zhuyi.runtime.workers import Workers
from zhuyi.storage.manifest import Manifest
from zhuyi.training.static_step import StaticLoss, StaticStepper
from zhuyi.training.step import BaseStepper, Loss, Stepper


class Validation(NamedTuple):
    """The result of one pass over the validation set."""

    scores: dict[str, float]
    """At least "loss" and the job's metric."""
    sample: str
    """One input with its output, to show the user. It may be empty."""
    findings: Mapping[str, Any] = {}
    """Manifest fields that were fitted to these weights, and are saved if they become the best model."""
    examples: int = 0
    """The number of examples behind the metric, for its standard error."""


class Job(Protocol):
    """A model with its training data, loss and validation."""

    @property
    def metric(self) -> Metric:
        """The validation score by which the best model is chosen."""

    @property
    def module(self) -> nn.Module: ...

    def __len__(self) -> int:
        """Return the number of training rows in an epoch."""

    def batches(self, epoch: int) -> Sequence[Indices]:
        """Return the epoch's micro-batches as row indices, the same at every call."""

    def begin_step(self, epoch: int, done: float) -> None:
        """Learn which epoch the next step's batches are from, and the share of the budget that is spent."""

    def tokens(self, batch: Indices) -> int:
        """Count a batch's tokens for the throughput: those of the targets if there are any, else of the inputs."""

    def loss(self, batch: Indices) -> Loss:
        """Run the forward pass on a micro-batch."""

    @property
    def static_loss(self) -> StaticLoss | None:
        """The same loss on static shapes, if the run's settings ask for those."""

    def validate(self, workers: Workers) -> Validation:
        """Score the model on the validation set."""

    def report(self, before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
        """Return the last lines of a fine-tuning run, given the scores of the base and of the model that was kept."""


def build_stepper(job: Job, manifest: Manifest, workers: Workers, group: ProcessGroup) -> BaseStepper:
    """Create what takes a job's optimizer steps, on static shapes if the job has a loss for those."""
    if job.static_loss is not None:
        return StaticStepper(job.module, job.static_loss, manifest.training_config, manifest.seed, group)
    return Stepper(job.module, job.loss, manifest.training_config, workers, manifest.seed, group)
