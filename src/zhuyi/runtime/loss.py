"""The output layer fused with the cross-entropy loss, in chunks of rows, so that the full logits never exist."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import nll_loss, pad

from zhuyi.runtime.linear import linear

_CPU_CHUNK, _GPU_CHUNK = 2**19, 2**26  # Logits at a time. On a CPU they stay in the cache.
_MIN_CHUNK_ROWS = 128
_MAX_CPU_CHUNK = 2**23  # For this a chunk over a large vocabulary has fewer rows.
_ALIGNMENT = 64  # A GPU's fastest matrix products need sizes that are a multiple of this.


def _chunk_rows(weight: Tensor) -> int:
    if weight.device.type != "cpu":
        return max(_MIN_CHUNK_ROWS, _GPU_CHUNK // len(weight))
    return max(_CPU_CHUNK // len(weight), min(_MIN_CHUNK_ROWS, _MAX_CPU_CHUNK // len(weight)))


def log_probabilities(states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor) -> Tensor:
    """Return the log-probability `[tokens]` of each of `targets`, given `states` `[tokens, width]`."""
    size = _chunk_rows(weight)
    return torch.cat(
        [
            linear(rows, weight, bias).float().log_softmax(-1).gather(1, row_targets[:, None]).squeeze(1)
            for rows, row_targets in zip(states.split(size), targets.split(size), strict=True)
        ]
    )


def smoothed_loss(
    states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return the summed cross-entropy of the logits `states @ weight.T + bias`, with label smoothing and without.

    Only the first has a gradient.
    """
    is_trained = torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (weight, bias)
    )
    if not is_trained and len(states) > _chunk_rows(weight):
        return _frozen_layer_loss(states, weight, bias, targets, smoothing)
    # Chunks spare passes over the logits at the cost of some over the weights, which pays only for many tokens.
    if len(states) < states.shape[1] or not weight.requires_grad or torch.is_autocast_enabled(weight.device.type):
        return cross_entropy(linear(states, weight, bias), targets, smoothing)
    return _SmoothedLoss.apply(
        states, weight, weight.new_zeros(len(weight)) if bias is None else bias, targets, smoothing
    )


def _frozen_layer_loss(
    states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return `smoothed_loss` where only the states may need a gradient. Each chunk's is taken before the next."""
    size = _chunk_rows(weight)
    losses = []
    gradients = []
    for rows, row_targets in zip(states.split(size), targets.split(size), strict=True):
        objective, plain = cross_entropy(linear(rows, weight, bias), row_targets, smoothing)
        if rows.requires_grad:
            gradients += torch.autograd.grad(objective, rows)
        losses.append(torch.stack([objective.detach(), plain]))
    objective, plain = torch.stack(losses).sum(0)
    if gradients:
        with_gradient = (states * torch.cat(gradients)).sum()
        objective = objective + (with_gradient - with_gradient.detach())
    return objective, plain


def masked_loss(
    states: Tensor, weight: Tensor, bias: Tensor | None, targets: Tensor, counted: Tensor, smoothing: float
) -> tuple[Tensor, Tensor]:
    """Return `smoothed_loss` of the tokens where `counted` `[tokens]` is True, in few large kernels, as suits a GPU."""
    return _MaskedLoss.apply(
        states, weight, weight.new_zeros(len(weight)) if bias is None else bias, targets, counted, smoothing
    )


def cross_entropy(logits: Tensor, targets: Tensor, smoothing: float) -> tuple[Tensor, Tensor]:
    """Return the summed cross-entropy of `logits` `[items, outputs]`, with label smoothing and without."""
    log_probs = logits.log_softmax(-1, torch.promote_types(logits.dtype, torch.float32))
    plain = nll_loss(log_probs, targets, reduction="sum")
    if not smoothing:
        return plain, plain.detach()
    uniform = -log_probs.sum() / log_probs.shape[1]
    return plain.lerp(uniform, smoothing), plain.detach()


class _SmoothedLoss(torch.autograd.Function):
    """The chunked loss. The forward pass computes the gradient too, while each chunk of logits is at hand."""

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        # Passes over the logits are the cost here. So the bias goes into the products as one more feature,
        # and all else that can be is done to the states and weights, which are far smaller.
        inputs = pad(states, (0, 1), value=1.0)
        outputs = torch.cat([weight, bias[:, None]], 1)
        grad_states = torch.empty_like(states)
        grad_outputs = torch.zeros_like(outputs)
        normalisers = states.new_empty(len(states), 1)
        size = _chunk_rows(weight)
        buffer = states.new_empty(min(size, len(states)), len(weight))
        chunks = zip(inputs.split(size), grad_states.split(size), normalisers.split(size), strict=True)
        for rows, gradient, normaliser in chunks:
            logits = torch.mm(rows, outputs.T, out=buffer[: len(rows)])
            highest = logits.amax(1, keepdim=True)
            exponentials = logits.sub_(highest).exp_()
            total = exponentials.sum(1, keepdim=True)
            torch.add(highest, total.log(), out=normaliser)
            torch.mm(exponentials, weight, out=gradient).div_(total)
            grad_outputs.addmm_(exponentials.T, rows / total)

        # The gradient of the logits is the softmax minus the smoothed target. Subtract the target's part.
        target_rows = outputs[targets]
        smoothed = target_rows.lerp(outputs.mean(0), smoothing)
        grad_states -= smoothed[:, :-1]
        grad_outputs.index_add_(0, targets, inputs * (smoothing - 1)).sub_(inputs.sum(0), alpha=smoothing / len(weight))
        context.save_for_backward(grad_states, grad_outputs[:, :-1], grad_outputs[:, -1])
        objective = (normalisers[:, 0] - (inputs * smoothed).sum(1)).sum()
        plain = (normalisers[:, 0] - (inputs * target_rows).sum(1)).sum()
        context.mark_non_differentiable(plain)
        return objective, plain

    @staticmethod
    def backward(context: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * grad_loss for gradient in context.saved_tensors), None, None


class _MaskedLoss(torch.autograd.Function):
    """The loss with a mask and static shapes. The forward pass computes the gradient too, from a single softmax."""

    @staticmethod
    def forward(
        context: Any, states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, counted: Tensor, smoothing: float
    ) -> tuple[Tensor, Tensor]:
        vocabulary = len(weight)
        targets = targets[:, None]
        mask = counted.to(states.dtype)
        extra = -vocabulary % _ALIGNMENT
        aligned = pad(weight, (0, 0, 0, extra))
        logits = torch.addmm(pad(bias, (0, extra), value=-torch.inf), states, aligned.T)
        errors = logits.softmax(1)
        probability = errors.gather(1, targets).float()
        errors.scatter_(1, targets, (probability - (1 - smoothing)).to(errors.dtype))

        # The uniform part of the smoothed target is the same for every token, so it comes off the small results.
        mean_weight = weight.mean(0)
        masked = states * mask[:, None]
        uniform = smoothing / vocabulary
        grad_states = (errors @ aligned).sub_(mean_weight, alpha=smoothing).mul_(mask[:, None])
        grad_weight = (errors.T @ masked)[:vocabulary].sub_(masked.sum(0), alpha=uniform)
        grad_bias = (mask @ errors)[:vocabulary].sub_(mask.sum(), alpha=uniform)
        context.save_for_backward(grad_states, grad_weight, grad_bias)

        nll = -probability[:, 0].clamp_min(torch.finfo(torch.float32).tiny).log()
        above_mean = logits.gather(1, targets)[:, 0].float() - (states @ mean_weight + bias.mean())
        plain = (nll * mask).sum()
        context.mark_non_differentiable(plain)
        return plain + smoothing * (above_mean * mask).sum(), plain

    @staticmethod
    def backward(context: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * grad_loss for gradient in context.saved_tensors), None, None, None
