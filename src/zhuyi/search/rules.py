"""Rules on the scores of the next token. They forbid one by setting its score to -inf."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Rule = Callable[[Tensor, Tensor, int], None]
"""Changes scores `[hypotheses, vocabulary]` in place. It is given the prompt and what has followed it,
`[hypotheses, length]` with -1 for padding, and the number of tokens that have been written."""


def ban(tokens: Sequence[int]) -> Rule:
    def rule(scores: Tensor, seen: Tensor, written: int) -> None:
        scores[:, list(tokens)] = -torch.inf

    return rule


def ban_until(length: int, tokens: Sequence[int]) -> Rule:
    def rule(scores: Tensor, seen: Tensor, written: int) -> None:
        if written < length:
            scores[:, list(tokens)] = -torch.inf

    return rule


def force(token: int, place: int) -> Rule:
    """The token is written at this place, at no cost."""

    def rule(scores: Tensor, seen: Tensor, written: int) -> None:
        if written == place:
            scores.fill_(-torch.inf)[:, token] = 0

    return rule


def no_repeat(size: int) -> Rule:
    """No run of `size` tokens stands twice."""

    def rule(scores: Tensor, seen: Tensor, written: int) -> None:
        length = seen.shape[1]
        if length >= size:
            runs = seen.unfold(1, size, 1)
            repeating = (runs[..., :-1] == seen[:, None, length - size + 1 :]).all(-1) & (runs[..., -1] >= 0)
            rows, starts = repeating.nonzero(as_tuple=True)
            scores[rows, runs[rows, starts, -1]] = -torch.inf

    return rule


def renormalise(scores: Tensor, seen: Tensor, written: int) -> None:
    """What earlier rules have taken from some tokens goes to the others."""
    scores -= scores.logsumexp(-1, keepdim=True)


def repetition_penalty(penalty: float) -> Rule:
    """A token that has been seen has its score divided by this, or multiplied if it is below zero."""

    def rule(scores: Tensor, seen: Tensor, written: int) -> None:
        tokens = torch.where(seen < 0, seen[:, -1:], seen)
        old = scores.gather(1, tokens)
        scores.scatter_(1, tokens, torch.where(old < 0, old * penalty, old / penalty))

    return rule
