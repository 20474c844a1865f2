"""Batched beam search."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from zhuyi.search.state import Hypothesis, Search, best_first
from zhuyi.search.topk import topk


def beam_search(
    search: Search,
    limits: Sequence[int],
    beam: int,
    early_stopping: bool = False,
    ended_first: bool = True,
    gives_up: Callable[[int], bool] = lambda source: False,
) -> list[list[Hypothesis]]:
    """Up to `beam` hypotheses for each source, best first.

    `limits` is the most tokens to write for each source. A source is done when `beam` hypotheses have ended
    and, unless the search is `hasty`, no open one ranks above the worst of them. With `ended_first`, what the limit
    cuts off, often a loop, only fills the places that are left. A source that it `gives_up` is cut off at once.
    """
    found: list[list[Hypothesis]] = [[] for _ in limits]
    active = list(range(len(limits)))
    totals = torch.zeros(len(limits), 1, device=search.device)  # [active sources, hypotheses]

    while True:
        # Each end token ends at most `beam` candidates, one a hypothesis, so this many leave a full beam.
        totals, parents, tokens = _best_candidates(totals, search.next_scores(), (1 + len(search.ends)) * beam)
        # The bookkeeping reads single values, and on a GPU each read would wait for the device.
        candidates = totals, parents, tokens, search.is_end(tokens), search.coverage(parents), search.written
        totals, parents, tokens, ending, coverage, written = (part.cpu() for part in candidates)
        for row, place in (ending & totals.isfinite())[:, :beam].nonzero().tolist():
            whole = [*written[parents[row, place]].tolist(), int(tokens[row, place])]
            ended = search.hypothesis(whole, float(totals[row, place]), float(coverage[row, place]))
            found[active[row]] = best_first([*found[active[row]], ended])[:beam]

        totals, places = totals.masked_fill(ending, -torch.inf).topk(min(beam, totals.shape[1]))
        parents, tokens, coverage = (part.gather(1, places) for part in (parents, tokens, coverage))

        going_on, length = [], written.shape[1] + 1
        for row, (source, *scored) in enumerate(zip(active, totals.tolist(), coverage.tolist(), strict=True)):
            ends, still_open = found[source], [pair for pair in zip(*scored, strict=True) if math.isfinite(pair[0])]
            worst = -math.inf if len(ends) < beam else math.inf if early_stopping else ends[-1].score
            if length >= limits[source] or gives_up(source):
                room = beam - len(ends) * ended_first
                cut = torch.cat([written[parents[row]], tokens[row, :, None]], 1)[:room].tolist()
                ends += [search.hypothesis(ids, *scores) for ids, scores in zip(cut, still_open, strict=False)]
            elif any(search.rank(total, length, covered) > worst for total, covered in still_open):
                going_on.append(row)
        if not going_on:
            return [best_first(hypotheses)[:beam] for hypotheses in found]

        sources = None
        totals, parents, tokens = (part.to(search.device) for part in (totals, parents, tokens))
        if len(going_on) < len(active):
            sources = torch.tensor(going_on, device=search.device)
            active = [active[row] for row in going_on]
            totals, parents, tokens = totals[sources], parents[sources], tokens[sources]
        search.select(parents.flatten(), sources)
        search.append(tokens.flatten())


def _best_candidates(totals: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each source's best continuations: their totals, parent hypotheses and tokens, `[sources, count]`."""
    sources, hypotheses = totals.shape
    vocabulary = scores.shape[-1]
    candidates = scores.add_(totals.view(-1, 1)).view(sources, -1)
    totals, places = topk(candidates, count)
    first = torch.arange(sources, device=scores.device)[:, None] * hypotheses
    return totals, first + places // vocabulary, places % vocabulary
