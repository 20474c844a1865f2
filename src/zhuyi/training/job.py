"""What a task gives the trainer."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from torch import nn

from zhuyi.config.metric import Metric
from zhuyi.data.batching import Indices
from zhuyi.runtime.workers import Workers
from zhuyi.training.step import Loss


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

    def validate(self, workers: Workers) -> Validation: ...
