"""How long a run may take."""

from typing import Literal, Self

from zhuyi.config.run_options import RunOptions
from zhuyi.config.schema import Schema, format_duration
from zhuyi.errors import pluralize


class Budget(Schema):
    unit: Literal["seconds", "epochs", "steps"]
    amount: float
    automatic: bool = False
    """Chosen by zhuyi, which may then end the run early."""

    @classmethod
    def given(cls, options: RunOptions) -> Self | None:
        amounts = {"seconds": options.time, "epochs": options.epochs, "steps": options.steps}
        return next((cls.parse({"unit": u, "amount": a}) for u, a in amounts.items() if a is not None), None)

    @property
    def seconds(self) -> float | None:
        return self.amount if self.unit == "seconds" else None

    def __str__(self) -> str:
        if self.unit == "seconds":
            return format_duration(self.amount)
        whole = self.amount == int(self.amount)
        return pluralize(int(self.amount), self.unit[:-1]) if whole else f"{self.amount:g} {self.unit}"
