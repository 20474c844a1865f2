"""One vector for a text. Each way is an attention with a single query, so each shows what it weighed."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from zhuyi.attention import Attention

_SHUT = 3  # Gates begin nearly shut. Half-open ones could never differ by more than a factor of two upwards.


class _Gate(nn.Module):
    """Each state opens its own gate, and no query has a say."""

    name = "gate"

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layer = nn.Linear(width, 1)

    def forward(self, _: Tensor, keys: Tensor) -> Tensor:
        return logsigmoid(self.layer(keys) - _SHUT).mT


class Pooling(nn.Module):
    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.kind, self.width = kind, width
        self.query = nn.Parameter(torch.zeros(1, width)) if kind == "query" else None
        self.attention = Attention(width, projections=(), score=_Gate(width) if kind == "gate" else "dot")

    def forward(self, states: Tensor, valid: Tensor) -> Tensor:
        """`[batch, length, width]` to `[batch, width]`. A query of zeros weighs all alike."""
        query = (states.new_zeros(1, self.width) if self.query is None else self.query).expand(len(states), 1, -1)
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
