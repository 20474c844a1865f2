"""Logits processors: rules that change the scores of the next token. They ban one by setting its score to -inf."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Rule = Callable[[Tensor, Tensor, int], None]
"""Changes scores `[hypotheses, vocabulary]` in place. It also gets the history, which is the prompt and the generated
tokens as `[hypotheses, length]` with -1 for padding, and the step, which is the number of generated tokens."""


def ban(tokens: Sequence[int]) -> Rule:
    """Return a rule that bans these tokens at every step."""

    def rule(scores: Tensor, history: Tensor, step: int) -> None:
        scores[:, list(tokens)] = -torch.inf

    return rule


def ban_until(length: int, tokens: Sequence[int]) -> Rule:
    """Return a rule that bans these tokens for the first `length` steps, as for a minimum length."""

    def rule(scores: Tensor, history: Tensor, step: int) -> None:
        if step < length:
            scores[:, list(tokens)] = -torch.inf

    return rule


def force(token: int, at_step: int) -> Rule:
    """Return a rule that forces a token at one step, with a log-probability of 0."""

    def rule(scores: Tensor, history: Tensor, step: int) -> None:
        if step == at_step:
            scores.fill_(-torch.inf)
            scores[:, token] = 0

    return rule


def no_repeat(size: int) -> Rule:
    """Return a rule that bans any token that would repeat an n-gram of `size` tokens."""

    def rule(scores: Tensor, history: Tensor, step: int) -> None:
        length = history.shape[1]
        if length >= size:
            ngrams = history.unfold(1, size, 1)
            prefix = history[:, None, length - size + 1 :]
            repeating = (ngrams[..., :-1] == prefix).all(-1) & (ngrams[..., -1] >= 0)
            rows, starts = repeating.nonzero(as_tuple=True)
            scores[rows, ngrams[rows, starts, -1]] = -torch.inf

    return rule


def renormalise(scores: Tensor, history: Tensor, step: int) -> None:
    """Normalise the log-probabilities again, after earlier rules have banned or penalised tokens."""
    scores -= scores.logsumexp(-1, keepdim=True)


def repetition_penalty(penalty: float) -> Rule:
    """Return a rule that divides the score of each token in the history by `penalty`, or multiplies a negative one."""

    def rule(scores: Tensor, history: Tensor, step: int) -> None:
        tokens = torch.where(history < 0, history[:, -1:], history)  # Padding stands in as the last token.
        old = scores.gather(1, tokens)
        scores.scatter_(1, tokens, torch.where(old < 0, old * penalty, old / penalty))

    return rule
