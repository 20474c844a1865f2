"""PyTorch's private functions that training and device checks use, each with a fallback on public ones.

A release of PyTorch may drop them or change their arguments. Either shows before any tensor is changed.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def foreach(method: str, tensors: Sequence[Tensor], *arguments: Any, **options: Any) -> Sequence[Tensor]:
    """Call a method such as `"add_"` on each tensor, in one kernel if possible. A list gives each tensor one item."""
    if not tensors:
        return []
    with contextlib.suppress(AttributeError, TypeError):
        return getattr(torch, f"_foreach_{method}")(tensors, *arguments, **options)
    results = []
    for index, tensor in enumerate(tensors):
        tensor_arguments = [value[index] if isinstance(value, list | tuple) else value for value in arguments]
        results.append(getattr(tensor, method)(*tensor_arguments, **options))
    return results


def adamw(
    parameters: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    squares: list[Tensor],
    *,
    step: Tensor,
    lr: float | Tensor,
    betas: tuple[float, float],
    weight_decay: float,
    eps: float,
) -> None:
    """Update the parameters and their two moments in place, as `torch.optim.AdamW` does. `step` counts from 1."""
    beta1, beta2 = betas
    options: dict[str, Any] = {"lr": lr, "beta1": beta1, "beta2": beta2, "weight_decay": weight_decay, "eps": eps}
    with contextlib.suppress(AttributeError, TypeError):
        steps = [step] * len(parameters)
        torch._fused_adamw_(parameters, gradients, means, squares, [], steps, amsgrad=False, maximize=False, **options)
        return
    for parameter, gradient, mean, square in zip(parameters, gradients, means, squares, strict=True):
        mean.lerp_(gradient, 1 - beta1)
        square.lerp_(gradient.square(), 1 - beta2)
        denominator = (square / (1 - beta2**step)).sqrt_().add_(eps)
        parameter.mul_(1 - lr * weight_decay)
        parameter.sub_(mean / denominator * (lr / (1 - beta1**step)))


def cpu_supports(instructions: str) -> bool:
    """Whether the CPU has an instruction set such as `"avx512_bf16"`. False if PyTorch cannot tell."""
    check = getattr(torch.cpu, f"_is_{instructions}_supported", None)
    return check is not None and bool(check())
