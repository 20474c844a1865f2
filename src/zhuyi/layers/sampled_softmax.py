"""Sampled softmax (Jean et al., 2015): in training, the output layer scores only a part of the vocabulary."""

import torch
from torch import Tensor
from torch.nn.functional import embedding

from zhuyi.runtime.rng import current_generator

_FREQUENCY_EXPONENT = 0.5


class CandidateSampler:
    """Chooses the tokens that a batch is scored on: its own targets, and a random sample of the others."""

    def __init__(self, counts: Tensor, samples: int) -> None:
        """Draw about `samples` tokens at a time, and those more often that have high `counts` `[vocabulary]`."""
        weights = (counts.float() + 1) ** _FREQUENCY_EXPONENT
        self._probabilities = (samples * weights / weights.sum()).clamp_max(1)

    def restrict(self, weight: Tensor, bias: Tensor | None, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the output layer's weight and bias for the candidates, and the targets' indices among those.

        A candidate's bias is raised by as much as it was unlikely to be drawn, so that it stands in for those that
        were not, and the softmax's denominator is right on average.
        """
        probabilities = self._probabilities.to(weight.device).index_fill(0, targets, 1)
        draws = torch.rand(len(probabilities), generator=current_generator(), device=weight.device)
        is_candidate = draws < probabilities
        candidates = is_candidate.nonzero().flatten()
        correction = -probabilities[candidates].log()
        return (
            embedding(candidates, weight, sparse=weight.is_cpu),
            correction if bias is None else bias[candidates] + correction,
            is_candidate.cumsum(0)[targets] - 1,
        )
