"""The binary Tree-LSTM (Tai et al., 2015). A tree comes as its nodes in post-order: a word, or `JOIN` for two trees."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from zhuyi.attention import Attention, padding_mask
from zhuyi.config.model import ModelConfig
from zhuyi.layers.embeddings import embed
from zhuyi.models.protocol import Memory
from zhuyi.runtime.rng import dropout

JOIN = 2  # The id of the end token, which stands for an inner node.


class Level(NamedTuple):
    """The nodes of one height in all trees of a batch, as indices in its flattened tokens."""

    nodes: Tensor
    """`[count]`"""
    children: Tensor
    """`[count, 2]`"""


def levels_of(tokens: Tensor, lengths: Tensor) -> list[Level]:
    """Group the inner nodes of a batch of trees by their height, lowest first."""
    levels: list[list[tuple[int, int, int]]] = []
    for number, (row, length) in enumerate(zip(tokens.tolist(), lengths.tolist(), strict=True)):
        stack: list[tuple[int, int]] = []
        for index, token in enumerate(row[:length], number * tokens.shape[1]):
            height = 0
            if token == JOIN:
                right, right_height = stack.pop()
                left, left_height = stack.pop()
                height = 1 + max(left_height, right_height)
                levels += [[] for _ in range(height - len(levels))]
                levels[height - 1].append((index, left, right))
            stack.append((index, height))
    tables = (torch.tensor(level, device=tokens.device) for level in levels)
    return [Level(table[:, 0], table[:, 1:]) for table in tables]


class TreeEncoder(nn.Module):
    """Encodes binary trees bottom-up, with all nodes of one height at a time."""

    def __init__(self, config: ModelConfig, embedding: nn.Embedding) -> None:
        super().__init__()
        self.config, self.embedding = config, embedding
        self.leaf = nn.Linear(config.width, 2 * config.width)
        self.node = nn.Linear(2 * config.width, 5 * config.width)

    def forward(self, tokens: Tensor, lengths: Tensor, gates: Tensor | None = None) -> Memory:
        """Return a state for each node of `tokens` `[trees, length]`. The summary is the root's.

        If `gates` `[trees * length]` is given, it is filled with the mean of each node's forget gate in its parent.
        """
        rate, token_dropout = (self.config.dropout, self.config.token_dropout) if self.training else (0, 0)
        embedded = dropout(embed(self.embedding, tokens, token_dropout), rate)
        cell, output_gate = self.leaf(embedded).flatten(0, 1).chunk(2, 1)
        states_and_cells = torch.cat([output_gate.sigmoid() * cell.tanh(), cell], 1)
        for nodes, children in levels_of(tokens, lengths):
            states, cells = states_and_cells[children].chunk(2, 2)
            candidate, *gate_logits = self.node(states.flatten(1)).chunk(5, 1)
            input_gate, forget_left, forget_right, output_gate = (gate.sigmoid() for gate in gate_logits)
            cell = input_gate * candidate.tanh() + forget_left * cells[:, 0] + forget_right * cells[:, 1]
            states_and_cells = states_and_cells.index_copy_(0, nodes, torch.cat([output_gate * cell.tanh(), cell], 1))
            if gates is not None:
                gates[children] = torch.stack([forget_left.mean(1), forget_right.mean(1)], 1).to(gates.dtype)
        states = dropout(states_and_cells[:, : self.config.width].unflatten(0, tokens.shape), rate)
        return Memory(states, states[range(len(states)), lengths - 1], padding_mask(lengths, tokens.shape[1]))

    def attentions(self) -> dict[str, list[Attention]]:
        return {}
