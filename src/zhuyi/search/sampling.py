"""Decoding that commits to one token a step: greedy, or sampled."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from zhuyi.search.state import Hypothesis, Search, best_first
from zhuyi.search.topk import topk

Choice = Callable[[Tensor, list[int]], Tensor]
"""Scores `[hypotheses, vocabulary]` of the listed sources to the chosen tokens `[hypotheses]`."""
StopCondition = Callable[[int, list[int]], bool]
"""Is told a source's place and the tokens of one of its open hypotheses, and says whether that ends there."""


def greedy(scores: Tensor, sources: list[int]) -> Tensor:
    return topk(scores, 1)[1][:, 0]


class Sampler:
    """Draws tokens. Each source has a seed of its own, so its batch does not change its text."""

    def __init__(
        self, seeds: Sequence[int], temperature: float = 1.0, top_k: int | None = None, top_p: float | None = None
    ) -> None:
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        self._temperature, self._top_k, self._top_p = temperature, top_k, top_p

    def __call__(self, scores: Tensor, sources: list[int]) -> Tensor:
        # Each token waits a random time, over its share, and the first is taken. Along a running sum of the shares,
        # the last digits of all the others would move the choice, and those differ from batch to batch.
        shape = len(scores) // len(sources), scores.shape[1]
        draws = np.concatenate([self._generators[it].standard_exponential(shape, np.float32) for it in sources])
        waits, tokens = torch.from_numpy(draws).to(scores.device).clamp_min_(1e-20), None
        if self._top_k or self._top_p:
            scores, tokens = topk(scores, self._top_k or shape[1])
            waits = waits.gather(1, tokens)
        shares = ((scores - scores.amax(1, keepdim=True)) / max(self._temperature, 1e-30)).softmax(-1)
        if self._top_p:
            shares = shares.masked_fill(shares.cumsum(-1) - shares >= self._top_p, 0)
        first = topk(shares / waits, 1)[1]
        return (first if tokens is None else tokens.gather(1, first))[:, 0]


class Decoding:
    """`count` hypotheses for each source, of at most its `limits` tokens, or until `stops` says so of one."""

    def __init__(
        self,
        search: Search,
        limits: Sequence[int],
        choose: Choice = greedy,
        count: int = 1,
        stops: StopCondition | None = None,
    ) -> None:
        self._search, self._limits, self._choose, self._count, self._stops = search, limits, choose, count, stops
        self._found: list[list[Hypothesis]] = [[] for _ in limits]
        self.steps = self._steps()
        """Each takes a step, and gives the tokens so far of the open hypotheses."""

    def finish(self) -> list[list[Hypothesis]]:
        """For each source, best first."""
        for _ in self.steps:
            pass
        return [best_first(hypotheses) for hypotheses in self._found]

    def _steps(self) -> Iterator[Tensor]:
        search, count, active = self._search, self._count, list(range(len(self._limits)))
        copies = torch.arange(len(active), device=search.device).repeat_interleave(count)
        search.select(copies)
        totals = torch.zeros(len(copies), device=search.device)
        last = torch.tensor(self._limits, device=search.device)[copies]
        done = torch.zeros_like(last, dtype=torch.bool)

        while True:
            scores = search.next_scores()
            tokens = self._choose(scores, active)
            totals = totals + scores.gather(1, tokens[:, None]).squeeze(1)
            search.append(tokens)

            written = search.written
            stopping = search.is_end(tokens) | (written.shape[1] >= last)
            if self._stops:
                open_rows = (~(stopping | done)).nonzero().flatten().tolist()
                stopping[[row for row in open_rows if self._stops(active[row // count], written[row].tolist())]] = True
            rows = (stopping & ~done).nonzero().flatten()
            for row, coverage in zip(rows.tolist(), search.coverage(rows).tolist(), strict=True):
                ended = search.hypothesis(written[row].tolist(), float(totals[row]), coverage)
                self._found[active[row // count]].append(ended)
            done |= stopping
            going_on = ~done.view(-1, count).all(1)
            sources = going_on.nonzero().flatten()
            if len(sources) == 0:
                return
            if len(sources) < len(active):
                rows = going_on.repeat_interleave(count).nonzero().flatten()
                search.select(rows, sources)
                active = [active[source] for source in sources.tolist()]
                totals, last, done = totals[rows], last[rows], done[rows]
            yield search.written
