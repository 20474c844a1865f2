"""Random numbers that belong to a piece of work, not to the process.

Training gives each micro-batch a generator seeded from its place in the run. So threads cannot
disturb one another, a checkpoint needs no random state, and the caller's seeds stay as they were.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor

_generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)


def current_generator() -> torch.Generator | None:
    """The generator of the enclosing `seeded` block; None stands for PyTorch's global one."""
    return _generator.get()


def derive_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def seeded(device: torch.device, *parts: int) -> AbstractContextManager[None]:
    return use_generator(torch.Generator(device).manual_seed(derive_seed(*parts)))


@contextmanager
def use_generator(generator: torch.Generator) -> Iterator[None]:
    token = _generator.set(generator)
    try:
        yield
    finally:
        _generator.reset(token)


def dropout_mask(shape: torch.Size, rate: float, like: Tensor) -> Tensor:
    """Zeros with probability `rate`, else ones, with the type and device of `like`."""
    generator = current_generator()
    if like.device.type != "cpu":
        return like.new_empty(shape).bernoulli_(1 - rate, generator=generator)
    # The CPU generator is slow for each draw, so every 64-bit draw serves four elements.
    draws = torch.empty(-(-shape.numel() // 4), dtype=torch.int64).random_(-(2**63), None, generator=generator)
    numbers = draws.view(torch.int16)[: shape.numel()].view(shape).float()
    return numbers.ge_(round(rate * 2**16) - 2**15).to(like.dtype)


def dropout(states: Tensor, rate: float) -> Tensor:
    if rate == 0:
        return states
    return states * dropout_mask(states.shape, rate, states).div_(1 - rate)


def dropout_add(states: Tensor, change: Tensor, rate: float) -> Tensor:
    """`states + dropout(change, rate)` in one pass."""
    if rate == 0:
        return states + change
    return torch.addcmul(states, change, dropout_mask(change.shape, rate, change).div_(1 - rate))
