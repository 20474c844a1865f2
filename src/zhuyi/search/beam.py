"""Batched beam search."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from zhuyi.models.protocol import DecoderState
from zhuyi.search.hypothesis import Hypothesis, Search, best_first


def beam_search(
    search: Search, state: DecoderState, prompt: Tensor, limits: Sequence[int], beam: int
) -> list[list[Hypothesis]]:
    """Up to `beam` hypotheses for each source, best first.

    `prompt` is `[sources, length]`, and `limits` the most tokens to write for each source. A source
    is done when `beam` hypotheses have ended and no open one ranks above the worst of them.
    """
    found: list[list[Hypothesis]] = [[] for _ in limits]
    active = list(range(len(limits)))
    unread, written = prompt, prompt[:, :0]
    totals = torch.zeros(len(limits), 1, device=prompt.device)  # [active sources, hypotheses]

    while True:
        scores = search.next_scores(state, unread, written)
        # At most `beam` candidates end, one a hypothesis, so twice that many leave a full beam.
        totals, parents, tokens = _best_candidates(totals, scores, 2 * beam)
        ending = tokens == search.end
        for row, place in (ending & totals.isfinite())[:, :beam].nonzero().tolist():
            whole = [*written[parents[row, place]].tolist(), search.end]
            ended = search.hypothesis(whole, float(totals[row, place]))
            found[active[row]] = best_first([*found[active[row]], ended])[:beam]

        totals, places = totals.masked_fill(ending, -torch.inf).topk(min(beam, totals.shape[1]))
        parents, tokens = parents.gather(1, places), tokens.gather(1, places)
        written = torch.cat([written[parents], tokens[..., None]], -1)  # [active sources, beam, length]

        going_on, length = [], written.shape[-1]
        for row, (source, open_totals) in enumerate(zip(active, totals.tolist(), strict=True)):
            ends = found[source]
            if length >= limits[source]:
                # What the limit cuts off, often a loop, only fills the places that are left.
                cut = zip(written[row, : beam - len(ends)].tolist(), open_totals, strict=False)
                ends += [search.hypothesis(ids, total) for ids, total in cut if math.isfinite(total)]
            elif search.rank(open_totals[0], length) > (ends[-1].score if len(ends) == beam else -math.inf):
                going_on.append(row)
        if not going_on:
            return [best_first(hypotheses) for hypotheses in found]

        sources = None
        if len(going_on) < len(active):
            sources = torch.tensor(going_on, device=prompt.device)
            active = [active[row] for row in going_on]
            totals, parents, written = totals[sources], parents[sources], written[sources]
        state.select(parents.flatten(), sources)
        written = written.flatten(0, 1)
        unread = written[:, -1:]


def _best_candidates(totals: Tensor, scores: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each source's best continuations: their totals, parent hypotheses and tokens, `[sources, count]`."""
    sources, hypotheses = totals.shape
    vocabulary = scores.shape[-1]
    candidates = scores.add_(totals.view(-1, 1)).view(sources, -1)
    totals, places = candidates.topk(min(count, candidates.shape[1]))
    first = torch.arange(sources, device=scores.device)[:, None] * hypotheses
    return totals, first + places // vocabulary, places % vocabulary
