"""The training budget: a time, a number of epochs or a number of steps."""

from typing import Literal, Self

from zhuyi.config.run_options import RunOptions
from zhuyi.config.schema import Schema, format_duration
from zhuyi.errors import pluralize


class Budget(Schema):
    """How long a run may train."""

    unit: Literal["seconds", "epochs", "steps"]
    amount: float
    automatic: bool = False
    """Whether zhuyi chose it rather than the user. Only then may early stopping end the run."""

    @classmethod
    def given(cls, options: RunOptions) -> Self | None:
        """Return the budget of `--time`, `--epochs` or `--steps`, or None if none of them is given."""
        amounts = {"seconds": options.time, "epochs": options.epochs, "steps": options.steps}
        for unit, amount in amounts.items():
            if amount is not None:
                return cls.parse({"unit": unit, "amount": amount})
        return None

    @property
    def seconds(self) -> float | None:
        """The length of a time budget, or None for any other."""
        return self.amount if self.unit == "seconds" else None

    def __str__(self) -> str:
        if self.unit == "seconds":
            return format_duration(self.amount)
        if self.amount == int(self.amount):
            return pluralize(int(self.amount), self.unit.removesuffix("s"))
        return f"{self.amount:g} {self.unit}"
