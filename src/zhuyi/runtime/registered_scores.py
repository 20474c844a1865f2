"""Building the score functions that plugins register, for models whose own weights begin on the meta device."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from zhuyi.config.plugins import SCORE_FACTORIES
from zhuyi.errors import InputError

_TRIAL_QUERIES, _TRIAL_KEYS = 2, 3


def build_registered_score(name: str, head_width: int, heads: int) -> Callable[[Tensor, Tensor], Tensor]:
    """Call a score's factory, try the result once, and give it its `name` for traces.

    Only parameters are saved with a model. So its scores are made on the CPU and from a fixed seed, which gives their
    buffers and constants the same values at each load.
    """
    with seeded_on_cpu(0) if torch.get_default_device().type == "meta" else contextlib.nullcontext():
        try:
            score: Any = SCORE_FACTORIES[name](head_width, heads)
            with torch.no_grad():
                queries, keys = (torch.ones(1, heads, length, head_width) for length in (_TRIAL_QUERIES, _TRIAL_KEYS))
                shape = list(score(queries, keys).shape)
        except Exception as error:
            raise InputError(
                f"The score {name!r} failed with {type(error).__name__}: {error}. Its factory is called as "
                "factory(head_width, heads), and the result as score(queries, keys)."
            ) from error
    if shape != [1, heads, _TRIAL_QUERIES, _TRIAL_KEYS]:
        raise InputError(
            f"The score {name!r} must return [..., heads, queries, keys]. For queries {list(queries.shape)} and keys "
            f"{list(keys.shape)}, it returned {shape}."
        )
    if not isinstance(score, nn.Module):
        score = functools.partial(score)
    score.name = name
    return score


def initial_score_parameters(model: nn.Module, seed: int) -> dict[str, Tensor]:
    """Return, by name, the parameters of a model's registered scores, as their constructors draw them from a seed."""
    parameters: dict[str, Tensor] = {}
    with seeded_on_cpu(seed):
        layer: Any
        for path, layer in model.named_modules():
            score = getattr(layer, "score", None)
            if isinstance(score, nn.Module) and (name := getattr(score, "name", None)) in SCORE_FACTORIES:
                fresh: Any = SCORE_FACTORIES[name](layer.head_width, layer.heads)
                parameters |= dict(fresh.named_parameters(f"{path}.score"))
    return parameters


@contextlib.contextmanager
def seeded_on_cpu(seed: int) -> Iterator[None]:
    """Seed the global generator, from which a plugin draws, and restore it after the block."""
    with torch.device("cpu"), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
