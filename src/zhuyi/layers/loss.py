"""The output layer and its loss in one, a few rows at a time, so that the full logits never exist."""

from typing import Any

import torch
from torch import Tensor

_CPU_CHUNK, _GPU_CHUNK = 2**19, 2**26  # Logits at a time. On a CPU they stay in the cache.


def _rows_at_a_time(weight: Tensor) -> int:
    return max(128, (_CPU_CHUNK if weight.device.type == "cpu" else _GPU_CHUNK) // len(weight))


def log_probabilities(states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """`[tokens]`: the log-probability of each of `targets` after `states` `[tokens, width]`."""
    size = _rows_at_a_time(weight)
    return torch.cat(
        [
            torch.addmm(bias, rows, weight.T).float().log_softmax(-1).gather(1, wanted[:, None]).squeeze(1)
            for rows, wanted in zip(states.split(size), targets.split(size), strict=True)
        ]
    )


def smoothed_loss(
    states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Summed cross-entropy of the logits `states @ weight.T + bias`: with label smoothing, and without.

    Only the first has a gradient, which is worked out here while each chunk is at hand.
    """
    return _SmoothedLoss.apply(states, weight, bias, targets, smoothing)


class _SmoothedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        gradients = torch.empty_like(states), torch.zeros_like(weight), torch.zeros_like(bias)
        normalisers, target_logits = states.new_empty(2, len(states))
        size = _rows_at_a_time(weight)
        for start in range(0, len(states), size):
            chunk = slice(start, start + size)
            rows, wanted = states[chunk], targets[chunk, None]
            logits = torch.addmm(bias, rows, weight.T)
            errors = logits.softmax(-1)
            # The log of the softmax's denominator, from the one entry that cannot underflow.
            normalisers[chunk] = logits.amax(-1) - errors.amax(-1).log()
            target_logits[chunk] = logits.gather(1, wanted).squeeze(1)
            errors.sub_(smoothing / len(weight)).scatter_add_(
                1, wanted, rows.new_full(wanted.shape, smoothing - 1)
            )
            torch.mm(errors, weight, out=gradients[0][chunk])
            gradients[1].addmm_(errors.T, rows)
            gradients[2].add_(errors.sum(0))
        context.save_for_backward(*gradients)
        plain = (normalisers - target_logits).sum()
        uniform = (normalisers - states @ weight.mean(0) - bias.mean()).sum()
        context.mark_non_differentiable(plain)
        return plain.lerp(uniform, smoothing), plain

    @staticmethod
    def backward(context: Any, outer: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * outer for gradient in context.saved_tensors), None, None
