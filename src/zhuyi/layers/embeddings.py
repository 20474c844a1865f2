"""From tokens to vectors."""

import torch
from torch import Tensor, nn

from zhuyi.runtime.rng import dropout_mask


def empty_embedding(rows: int, width: int) -> nn.Embedding:
    # The plain constructor's random fill, even of a tensor without data, imports seconds of code.
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


def embed(table: nn.Embedding | None, tokens: Tensor, blanked: float, scaled: bool = True) -> Tensor:
    """`[batch, length]` to `[batch, length, width]`, with the share `blanked` of the tokens as zeros.

    With no table, they are the vectors of a front end already.
    """
    if table is None:
        return tokens
    states = table(tokens) * table.embedding_dim**0.5 if scaled else table(tokens)
    return states * dropout_mask(states[..., :1].shape, blanked, states) if blanked else states
