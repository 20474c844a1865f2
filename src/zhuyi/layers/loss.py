"""The output layer and its loss in one, a few rows at a time, so that the full logits never exist."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import nll_loss, pad

from zhuyi.runtime.linear import linear

_CPU_CHUNK, _GPU_CHUNK = 2**19, 2**26  # Logits at a time. On a CPU they stay in the cache.
_ALIGNMENT = 64  # A GPU's fastest matrix products need sizes that are a multiple of this.


def _rows_at_a_time(weight: Tensor) -> int:
    return max(128, (_CPU_CHUNK if weight.device.type == "cpu" else _GPU_CHUNK) // len(weight))


def log_probabilities(states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """`[tokens]`: the log-probability of each of `targets` after `states` `[tokens, width]`."""
    size = _rows_at_a_time(weight)
    return torch.cat(
        [
            linear(rows, weight, bias).float().log_softmax(-1).gather(1, wanted[:, None]).squeeze(1)
            for rows, wanted in zip(states.split(size), targets.split(size), strict=True)
        ]
    )


def smoothed_loss(
    states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Summed cross-entropy of the logits `states @ weight.T + bias`: with label smoothing, and without.

    Only the first has a gradient.
    """
    # Chunks spare passes over the logits at the cost of some over the weights, which pays only for many tokens.
    if len(states) < states.shape[1] or not weight.requires_grad or torch.is_autocast_enabled(weight.device.type):
        return cross_entropy(linear(states, weight, bias), targets, smoothing)
    return _SmoothedLoss.apply(
        states, weight, weight.new_zeros(len(weight)) if bias is None else bias, targets, smoothing
    )


def masked_loss(
    states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, counted: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return `smoothed_loss` of the tokens where `counted` `[tokens]` is True, in few large kernels, as suits a GPU."""
    return _MaskedLoss.apply(
        states, weight, weight.new_zeros(len(weight)) if bias is None else bias, targets, counted, smoothing
    )


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """The same of `logits` `[items, outputs]` that exist already."""
    shares = logits.log_softmax(-1, torch.float32)
    plain = nll_loss(shares, targets, reduction="sum")
    return plain.lerp(-shares.sum() / shares.shape[1], smoothing) if smoothing else plain, plain.detach()


class _SmoothedLoss(torch.autograd.Function):
    """Its gradient is worked out at once, while each chunk is at hand."""

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        # Passes over the logits are the cost here. So the bias rides in the products as one more feature,
        # and all else that can be is done to the states and weights, which are far smaller.
        inputs, outputs = pad(states, (0, 1), value=1.0), torch.cat([weight, bias[:, None]], 1)
        for_states, for_outputs = torch.empty_like(states), torch.zeros_like(outputs)
        normalisers, size = states.new_empty(len(states), 1), _rows_at_a_time(weight)
        room = states.new_empty(min(size, len(states)), len(weight))
        for rows, gradient, normaliser in zip(*(t.split(size) for t in (inputs, for_states, normalisers)), strict=True):
            logits = torch.mm(rows, outputs.T, out=room[: len(rows)])
            highest = logits.amax(1, keepdim=True)
            odds = logits.sub_(highest).exp_()
            total = odds.sum(1, keepdim=True)
            torch.add(highest, total.log(), out=normaliser)
            torch.mm(odds, weight, out=gradient).div_(total)
            for_outputs.addmm_(odds.T, rows / total)

        # So far the gradient is the softmax's. The smoothed target's comes off it.
        wanted = outputs[targets]
        smoothed = wanted.lerp(outputs.mean(0), smoothing)
        for_states -= smoothed[:, :-1]
        for_outputs.index_add_(0, targets, inputs * (smoothing - 1)).sub_(inputs.sum(0), alpha=smoothing / len(weight))
        context.save_for_backward(for_states, for_outputs[:, :-1], for_outputs[:, -1])
        objective, plain = ((normalisers[:, 0] - (inputs * aim).sum(1)).sum() for aim in (smoothed, wanted))
        context.mark_non_differentiable(plain)
        return objective, plain

    @staticmethod
    def backward(context: Any, outer: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * outer for gradient in context.saved_tensors), None, None


class _MaskedLoss(torch.autograd.Function):
    """Works out the gradient with the loss. The logits keep the type of the states, and get one softmax and no more."""

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, counted: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        vocabulary, targets, mask = len(weight), targets[:, None], counted.to(states.dtype)
        extra = -vocabulary % _ALIGNMENT
        aligned = pad(weight, (0, 0, 0, extra))
        logits = torch.addmm(pad(bias, (0, extra), value=-torch.inf), states, aligned.T)
        errors = logits.softmax(1)
        probability = errors.gather(1, targets).float()
        errors.scatter_(1, targets, (probability - (1 - smoothing)).to(errors.dtype))

        # The uniform part of the smoothed target is the same for every token, so it comes off the small results.
        mean_weight, masked, uniform = weight.mean(0), states * mask[:, None], smoothing / vocabulary
        for_states = (errors @ aligned).sub_(mean_weight, alpha=smoothing).mul_(mask[:, None])
        for_weight = (errors.T @ masked)[:vocabulary].sub_(masked.sum(0), alpha=uniform)
        for_bias = (mask @ errors)[:vocabulary].sub_(mask.sum(), alpha=uniform)
        context.save_for_backward(for_states, for_weight, for_bias)

        surprise = -probability[:, 0].clamp_min(torch.finfo(torch.float32).tiny).log()
        above_mean = logits.gather(1, targets)[:, 0].float() - (states @ mean_weight + bias.mean())
        plain = (surprise * mask).sum()
        context.mark_non_differentiable(plain)
        return plain + smoothing * (above_mean * mask).sum(), plain

    @staticmethod
    def backward(context: Any, outer: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * outer for gradient in context.saved_tensors), None, None, None
