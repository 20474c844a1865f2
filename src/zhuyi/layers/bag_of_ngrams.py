"""A linear model on a text's tokens and pairs of tokens. From few labels it learns other things than a network does."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from zhuyi.attention import padding_mask
from zhuyi.runtime.rng import dropout

_SCALE = 10  # At this, the rate and the decay of an embedding suit it.
_MOST_WEIGHTS, _ROWS_A_TOKEN = 2**20, 64


class BagOfNgrams(nn.Embedding):
    """Pairs share its rows by a hash."""

    def __init__(self, vocabulary: int, labels: int, rate: float) -> None:
        rows = max(vocabulary, min(_ROWS_A_TOKEN * vocabulary, _MOST_WEIGHTS // labels))
        super().__init__(rows, labels, _weight=torch.empty(rows, labels))
        self.rate = rate

    def logits(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """`[batch, length]` to `[batch, labels]`. What a text has twice counts once."""
        pairs = (pad(tokens[:, :-1] + 1, (1, 0)) * 40_009 + tokens) * 48_271 % (2**31 - 1) % self.num_embeddings
        real = padding_mask(lengths, tokens.shape[1]).repeat(1, 2)
        rows = torch.cat([tokens, pairs], 1).masked_fill(~real, -1).sort(1).values
        counted = (rows != pad(rows[:, :-1], (1, 0), value=-1)).to(self.weight.dtype)
        shares = dropout(counted * counted.sum(1, keepdim=True).rsqrt(), self.rate * self.training)
        return _SCALE * (self(rows.clamp_min(0)) * shares[..., None]).sum(1)
