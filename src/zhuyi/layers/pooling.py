"""Pooling of hidden states into one vector. Each kind is an attention with a single query, so it can be traced."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from zhuyi.attention import Attention

_GATE_OFFSET = 3  # Gates begin nearly closed. One that began half open could at most double its weight.


class _Gate(nn.Module):
    """A score function that gives each state a sigmoid gate of its own, and ignores the query."""

    name = "gate"

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.Linear(width, 1)

    def forward(self, _: Tensor, keys: Tensor) -> Tensor:
        return logsigmoid(self.layer(keys) - _GATE_OFFSET).mT


class Pooling(nn.Module):
    """Max, mean, gated or learnt-query pooling over the tokens of a text."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.kind = kind
        self.width = width
        self.query = nn.Parameter(torch.zeros(1, width)) if kind == "query" else None
        self.attention = Attention(width, projections=(), score=_Gate(width) if kind == "gate" else "dot")

    def forward(self, states: Tensor, valid: Tensor) -> Tensor:
        """Pool states `[batch, length, width]` to `[batch, width]`."""
        query = states.new_zeros(1, self.width) if self.query is None else self.query  # Zeros give the mean.
        query = query.expand(len(states), 1, -1)
        if self.kind != "max":
            return self.attention(query, states, key_mask=valid)[:, 0]
        highest, winners = states.masked_fill(~valid[..., None], -torch.inf).max(1)
        if self.training:
            return highest
        # A token's weight is the share of the features in which it is highest. They sum to 1, unless ablated.
        wins = torch.zeros_like(states[..., 0]).scatter_add_(1, winners, torch.ones_like(highest))
        bias = wins.clamp_min(1e-9).log()[:, None, None]
        _, weights = self.attention(query, states, key_mask=valid, bias=bias, return_weights=True)
        return highest * weights.sum((1, 2, 3))[:, None].round()
