"""Matrices that stay in 16 bits while the arithmetic is in float32, which halves a large model's memory.

A product converts a few rows at a time, so it is about as fast as one in float32, and has the same result.
"""

import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

# Weights that are converted at a time. For a few states they should stay in the CPU's cache; many need larger products.
_SMALL_BLOCK, _LARGE_BLOCK = 2**18, 2**20
_MANY_STATES = 100

_local = threading.local()


def upcast_linear(states: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `nn.functional.linear` in the dtype of the states. The weight gets no gradient."""
    outputs = _UpcastProduct.apply(states.reshape(-1, states.shape[-1]), weight.detach())
    outputs = outputs.reshape(*states.shape[:-1], len(weight))
    return outputs if bias is None else outputs + bias


def bfloat16_if_exact(weight: Tensor) -> Tensor:
    """Return a matrix in bfloat16 if that loses nothing, as when it was published so, and else in float32."""
    rows = _block_rows(weight, _MANY_STATES)
    is_exact = weight.dtype == torch.bfloat16 or all(block.equal(block.bfloat16()) for block in weight.split(rows))
    return weight.to(torch.bfloat16 if is_exact else torch.float32)


def _block_rows(weight: Tensor, state_count: int) -> int:
    return max(1, (_SMALL_BLOCK if state_count < _MANY_STATES else _LARGE_BLOCK) // weight.shape[1])


def _converted_blocks(weight: Tensor, like: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield a matrix in blocks of rows, in the dtype of the states `like`. Each block overwrites the last."""
    size = _block_rows(weight, len(like))
    buffer = _scratch(size * weight.shape[1], like)
    for start in range(0, len(weight), size):
        block = weight[start : start + size]
        yield slice(start, start + size), buffer[: block.numel()].view(block.shape).copy_(block)


def _scratch(size: int, like: Tensor) -> Tensor:
    """Return the thread's own buffer. A new one for each product would have to be faulted in."""
    buffer = getattr(_local, "buffer", None)
    if buffer is None or len(buffer) < size or (buffer.dtype, buffer.device) != (like.dtype, like.device):
        with torch.inference_mode(False):
            buffer = _local.buffer = torch.empty(size, dtype=like.dtype, device=like.device)
    return buffer


class _UpcastProduct(torch.autograd.Function):
    """`states @ weight.T`. Autograd by itself would keep every converted block for the backward pass."""

    @staticmethod
    def forward(context: Any, states: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(weight)
        outputs = states.new_empty(len(states), len(weight))
        for rows, block in _converted_blocks(weight, states):
            torch.mm(states, block.T, out=outputs[:, rows])
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        [weight] = context.saved_tensors
        result = gradient.new_zeros(len(gradient), weight.shape[1])
        for rows, block in _converted_blocks(weight, gradient):
            result.addmm_(gradient[:, rows], block)
        return result, None
