"""A Hadamard transform, which makes a vector safe to quantize.

A large language model has a few features that are hundreds of times as large as the others. With one int8 scale for
the whole vector, the others would round to zero. This orthogonal transform spreads each feature over many, and keeps
dot products if it is applied to both the states and the weights, as in QuaRot (Ashkboos et al., 2024).
"""

import functools
import math

import torch
from torch import Tensor

_MAX_BLOCK = 64  # A larger one gains little, and its product would take as long as that of a small layer in int8.


def hadamard(vectors: Tensor) -> Tensor:
    """Transform float32 vectors `[..., features]`, in blocks whose size is a power of two that divides them."""
    size = math.gcd(vectors.shape[-1], _MAX_BLOCK)
    return (vectors.reshape(-1, size) @ _matrix(size)).view(vectors.shape)


@functools.cache
def _matrix(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    # Without random signs, a vector of equal values would become one outlier.
    signs = 2 * torch.randint(2, (size, 1), generator=torch.Generator().manual_seed(0)) - 1
    return signs * matrix / math.sqrt(size)
