"""The learning rate schedule, which follows the share of the budget that is spent.

It scales the peak learning rate, which `config/learning_rate.py` chooses.
"""

from pydantic import BaseModel

from zhuyi.config.budget import Budget
from zhuyi.config.training import TrainingConfig

_DECAY_BEGINS = 0.4  # The share of the budget after which the `linear` schedule decays.
_EARLY_STOP_FACTOR = 1.25  # Early stopping still runs the decay, for a quarter of what has been used.
_ROUNDING_TOLERANCE = 1e-8  # Fractions of an epoch do not add up exactly.


class Schedule(BaseModel, extra="forbid"):
    """The progress through one budget. `resume` with a further budget begins a new schedule."""

    budget: Budget
    used: float = 0
    """How much of the budget is spent, in its unit."""
    done: float = 0
    """The share of training that is done, from 0 to 1. Start-up uses time, but does not count here."""
    steps: int = 0
    validations: int = 0
    """How many of the planned validations have come due."""
    ending_early: bool = False

    @property
    def finished(self) -> bool:
        return self.done >= 1

    def advance(self, cost: float, reserve: float = 0) -> None:
        """Count a step that used `cost` of the budget, of which `reserve` is kept back for what follows training."""
        left = self.budget.amount - reserve - self.used
        self.used += cost
        self.steps += 1
        # Under a time budget, stop at the step that lands nearest the end.
        tolerance = cost / 2 if self.budget.seconds else _ROUNDING_TOLERANCE
        if left - cost <= tolerance:
            self.done = 1
        else:
            self.done += (1 - self.done) * cost / left

    def end_early(self, reserve: float) -> None:
        """Stop early: begin the decay now, and cut the budget to what that needs."""
        amount = min(self.budget.amount, _EARLY_STOP_FACTOR * self.used + reserve)
        self.budget = self.budget.model_copy(update={"amount": amount})
        self.done = max(self.done, _DECAY_BEGINS)
        self.ending_early = True

    def rate_factor(self, training_config: TrainingConfig, step: int) -> float:
        """Return the factor on the peak learning rate for step number `step` of the whole run, counted from 1."""
        warmup = max(1, training_config.warmup)
        if training_config.schedule == "inverse_sqrt":
            return min(step / warmup, (warmup / step) ** 0.5)
        warmup_factor = (self.steps + 1) / warmup
        decay_factor = (1 - self.done) / (1 - _DECAY_BEGINS)
        return min(1.0, warmup_factor, decay_factor)
