"""Token embeddings, with word dropout."""

import torch
from torch import Tensor, nn

from zhuyi.runtime.rng import dropout_mask


def empty_embedding(rows: int, width: int) -> nn.Embedding:
    """Make an embedding whose weights are not initialised."""
    # The plain constructor's random fill, even of a tensor without data, imports seconds of code.
    return nn.Embedding.from_pretrained(torch.empty(rows, width), freeze=False)


def embed(
    table: nn.Embedding | None,
    tokens: Tensor,
    token_dropout: float,
    scaled: bool = True,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Embed tokens `[batch, length]` as `[batch, length, width]`, with word dropout at the rate `token_dropout`.

    With no table, `tokens` are already the vectors of a front end. `scaled` multiplies by sqrt(width).
    """
    if table is None:
        return tokens
    states = table(tokens).to(dtype)
    if scaled:
        states = states * table.embedding_dim**0.5
    if token_dropout:
        states = states * dropout_mask(states[..., :1].shape, token_dropout, states)
    return states
