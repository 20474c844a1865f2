"""Rules that forbid tokens, by setting their scores to -inf."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Rule = Callable[[Tensor, Tensor], None]
"""Changes scores `[hypotheses, vocabulary]` in place, given the tokens so far `[hypotheses, length]`."""


def ban(tokens: Sequence[int]) -> Rule:
    def rule(scores: Tensor, written: Tensor) -> None:
        scores[:, list(tokens)] = -torch.inf

    return rule


def min_length(length: int, end: int) -> Rule:
    def rule(scores: Tensor, written: Tensor) -> None:
        if written.shape[1] < length:
            scores[:, end] = -torch.inf

    return rule


def no_repeat(size: int) -> Rule:
    """No run of `size` tokens is written twice."""

    def rule(scores: Tensor, written: Tensor) -> None:
        length = written.shape[1]
        if length >= size:
            runs = written.unfold(1, size, 1)
            repeating = (runs[..., :-1] == written[:, None, length - size + 1 :]).all(-1)
            rows, starts = repeating.nonzero(as_tuple=True)
            scores[rows, runs[rows, starts, -1]] = -torch.inf

    return rule
