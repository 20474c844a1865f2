"""An embedding in which tokens that are spelt alike learn from each other (Bojanowski et al., 2017)."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding_bag

from zhuyi.runtime.rng import dropout

_RUN_BYTES = range(3, 6)  # Three to five Latin letters, or one Chinese character.
_MOST_RUNS = 32


class CharNgramEmbedding(nn.Embedding):
    """In the place of a table while it is trained. To a token's own row it adds one for each run of its characters."""

    def __init__(self, table: nn.Embedding, spellings: Sequence[str], rate: float) -> None:
        """Training drops the share `rate` of a token's rows, so that it cannot lean on its own alone."""
        super().__init__(table.num_embeddings, table.embedding_dim, _weight=table.weight)
        self.rate, runs = rate, list(map(_runs, spellings))
        counts = Counter(run for each in runs for run in each)
        rows = {run: row for row, run in enumerate((run for run in counts if counts[run] > 1), 1)}
        parts = [[rows[run] for run in each if run in rows][:_MOST_RUNS] for each in runs]
        self.parts = nn.Buffer(torch.tensor([each + [0] * (_MOST_RUNS - len(each)) for each in parts]))
        self.runs = nn.Embedding.from_pretrained(torch.zeros(1 + len(rows), self.embedding_dim), freeze=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """`[...]` to `[..., width]`."""
        return self._looked_up(tokens, self.rate * self.training)

    def _looked_up(self, tokens: Tensor, rate: float) -> Tensor:
        distinct, places = tokens.unique(return_inverse=True)
        real = (parts := self.parts[distinct]) > 0
        counts = real.sum(1)
        shares = dropout((real * counts.clamp_min(1)[:, None] ** -0.5)[real], rate)
        shared = embedding_bag(
            parts[real],
            self.runs.weight,
            counts.cumsum(0) - counts,
            mode="sum",
            sparse=self.sparse,
            per_sample_weights=shares,
        )
        # A token that shares no run has only its own row.
        own = torch.where(counts > 0, dropout(shares.new_ones(len(distinct)), rate), 1)[:, None]
        return nn.functional.embedding(places, super().forward(distinct) * own + shared)

    def merged(self) -> Tensor:
        return self._looked_up(torch.arange(self.num_embeddings, device=self.weight.device), 0)


def _runs(spelling: str) -> list[str]:
    """The shorter first. Spaces mark where it begins and ends."""
    text = f" {spelling[:30].casefold()} "
    parts = (text[at : at + size] for size in range(1, _RUN_BYTES.stop) for at in range(len(text) - size + 1))
    return list(dict.fromkeys(part for part in parts if len(part.encode(errors="replace")) in _RUN_BYTES))
