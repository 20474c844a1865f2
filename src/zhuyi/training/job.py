"""What a task gives the trainer."""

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
    scores: dict[str, float]
    """With "loss" and the job's metric."""
    sample: str
    """One input and its output, to show; or nothing."""
    findings: Mapping[str, Any] = {}
    """Fields of the manifest that hold for just these weights."""
    examples: int = 0


class Job(Protocol):
    @property
    def metric(self) -> Metric: ...

    @property
    def module(self) -> nn.Module: ...

    def __len__(self) -> int:
        """Rows in an epoch."""

    def batches(self, epoch: int) -> Sequence[Indices]:
        """The epoch's micro-batches, the same at every call."""

    def tokens(self, batch: Indices) -> int:
        """Those that a speed counts: of the targets if there are any, else of the texts."""

    def loss(self, batch: Indices) -> Loss: ...

    @property
    def static_loss(self) -> StaticLoss | None:
        """The same loss on static shapes, if the run's settings ask for those."""

    def validate(self, workers: Workers) -> Validation: ...


def build_stepper(job: Job, manifest: Manifest, workers: Workers, group: ProcessGroup) -> BaseStepper:
    if job.static_loss is not None:
        return StaticStepper(job.module, job.static_loss, manifest.training_config, manifest.seed, group)
    return Stepper(job.module, job.loss, manifest.training_config, workers, manifest.seed, group)
