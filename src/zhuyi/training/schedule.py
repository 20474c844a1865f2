"""How much of a budget is spent, and the learning rate that follows from it."""

from pydantic import BaseModel

from zhuyi.config.budget import Budget
from zhuyi.config.training import TrainingConfig

_DECAY_BEGINS = 0.4


class Schedule(BaseModel, extra="forbid"):
    """One budget's worth of training. `resume` with a budget begins another."""

    budget: Budget
    used: float = 0
    """In the budget's unit."""
    done: float = 0
    """The share of training behind, from 0 to 1. Start-up uses time, but does none of it."""
    steps: int = 0
    validations: int = 0
    ending_early: bool = False

    @property
    def finished(self) -> bool:
        return self.done >= 1

    def advance(self, cost: float, reserve: float = 0) -> None:
        """Count a step of this `cost`, keeping `reserve` back for what follows training."""
        left = self.budget.amount - reserve - self.used
        self.used += cost
        self.steps += 1
        # Against a clock, stop at the step that lands nearest the end.
        slack = cost / 2 if self.budget.seconds else 1e-8
        self.done = 1 if left - cost <= slack else self.done + (1 - self.done) * cost / left

    def end_early(self, reserve: float) -> None:
        """Keep only enough of the budget to run the decay: a quarter of what is used."""
        amount = min(self.budget.amount, 1.25 * self.used + reserve)
        self.budget = self.budget.model_copy(update={"amount": amount})
        self.done, self.ending_early = max(self.done, _DECAY_BEGINS), True

    def rate_factor(self, training_config: TrainingConfig, step: int) -> float:
        """The share of the highest rate for step number `step` of the whole run, counted from 1."""
        warmup = max(1, training_config.warmup)
        if training_config.schedule == "inverse_sqrt":
            return min(step / warmup, (warmup / step) ** 0.5)
        return min(1.0, (self.steps + 1) / warmup, (1 - self.done) / (1 - _DECAY_BEGINS))
