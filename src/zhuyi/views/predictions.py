"""The predictions of an encoder-only model that a trace highlights in its input."""

from typing import Self

from zhuyi.config.schema import Schema


class Prediction(Schema):
    """One prediction: a class label, an entity, an answer span or a filled mask."""

    label: str
    probability: float
    start: int
    end: int
    """The span in the source, in code points. It is empty for the label of a whole text."""
    token: int
    """The index of the query whose attention matters most to this prediction."""

    @classmethod
    def at(cls, label: str, probability: float, span: tuple[int, int], token: int) -> Self:
        """Build a prediction for a `(start, end)` span."""
        start, end = span
        return cls(label=label, probability=probability, start=start, end=end, token=token)
