"""The binary Tree-LSTM (Tai et al., 2015). A tree comes as its nodes in post-order: a word, or `JOIN` for two trees."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from zhuyi.attention import Attention, padding_mask
from zhuyi.config.model import ModelConfig
from zhuyi.layers.embeddings import embed
from zhuyi.models.protocol import Memory
from zhuyi.runtime.rng import dropout

JOIN = 2  # The id of the end token, which `courses.labels.tree_tokens` writes for a join.


class Level(NamedTuple):
    """The nodes of one height in all trees of a batch, as places in its flattened tokens."""

    nodes: Tensor
    """`[count]`"""
    children: Tensor
    """`[count, 2]`"""


def levels_of(tokens: Tensor, lengths: Tensor) -> list[Level]:
    """From the lowest up, without the leaves."""
    found: list[list[tuple[int, int, int]]] = []
    for number, (row, length) in enumerate(zip(tokens.tolist(), lengths.tolist(), strict=True)):
        waiting: list[tuple[int, int]] = []
        for place, token in enumerate(row[:length], number * tokens.shape[1]):
            height = 0
            if token == JOIN:
                (right, first), (left, second) = waiting.pop(), waiting.pop()
                height = 1 + max(first, second)
                found += [[] for _ in range(height - len(found))]
                found[height - 1].append((place, left, right))
            waiting.append((place, height))
    tables = (torch.tensor(level, device=tokens.device) for level in found)
    return [Level(table[:, 0], table[:, 1:]) for table in tables]


class TreeEncoder(nn.Module):
    def __init__(self, config: ModelConfig, embedding: nn.Embedding) -> None:
        super().__init__()
        self.config, self.embedding = config, embedding
        self.leaf = nn.Linear(config.width, 2 * config.width)
        self.node = nn.Linear(2 * config.width, 5 * config.width)

    def forward(self, tokens: Tensor, lengths: Tensor, gates: Tensor | None = None) -> Memory:
        """A state for each node of `tokens` `[trees, length]`. The summary is the root's.

        `gates` `[trees * length]` gets how far each node's parent keeps its cell: the mean of that forget gate.
        """
        rate, blanked = (self.config.dropout, self.config.token_dropout) if self.training else (0, 0)
        cell, shown = self.leaf(dropout(embed(self.embedding, tokens, blanked), rate)).flatten(0, 1).chunk(2, 1)
        both = torch.cat([shown.sigmoid() * cell.tanh(), cell], 1)
        for nodes, children in levels_of(tokens, lengths):
            states, cells = both[children].chunk(2, 2)
            new, *opened = self.node(states.flatten(1)).chunk(5, 1)
            taken, left, right, shown = (gate.sigmoid() for gate in opened)
            cell = taken * new.tanh() + left * cells[:, 0] + right * cells[:, 1]
            both = both.index_copy_(0, nodes, torch.cat([shown * cell.tanh(), cell], 1))
            if gates is not None:
                gates[children] = torch.stack([left.mean(1), right.mean(1)], 1).to(gates.dtype)
        states = dropout(both[:, : self.config.width].unflatten(0, tokens.shape), rate)
        return Memory(states, states[range(len(states)), lengths - 1], padding_mask(lengths, tokens.shape[1]))

    def attentions(self) -> dict[str, list[Attention]]:
        return {}
