"""All that a checkpoint holds besides tensors. Random numbers follow from the seed and the step."""

from typing import Any

from pydantic import BaseModel

from zhuyi.storage.manifest import FORMAT_VERSION
from zhuyi.training.schedule import Schedule


class Window(BaseModel, extra="forbid"):
    """The steps since the last record of the training loss."""

    loss: float = 0
    items: int = 0
    tokens: int = 0
    seconds: float = 0


class RunState(BaseModel, extra="forbid"):
    format_version: int = FORMAT_VERSION
    schedule: Schedule
    planned_validations: int
    save_every: float | None
    """By default a minute, or more where a checkpoint takes long to write."""
    step: int = 0
    epoch: int = 0
    cursor: int = 0
    """Micro-batches taken from this epoch."""
    epochs: float = 0
    """Passes over the data, as that was at each step."""
    tokens: int = 0
    seconds: float = 0
    validation_seconds: float = 0
    """Spent on validation under this schedule."""
    window: Window = Window()
    before: dict[str, Any] = {}
    """The validation record of the base, if there is one."""
    best: dict[str, Any] = {}
    """The validation record of the model that is kept."""
    findings: dict[str, Any] = {}
    """What its validation found for the manifest."""
    stalls: int = 0
    """Validations in a row that improved on nothing."""
    records: list[dict[str, Any]] = []
