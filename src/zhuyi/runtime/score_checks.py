"""Trying a plugin's score function: whether it suits generation, and whether it is still what a model learnt with."""

import math
from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from zhuyi.config.plugins import SCORE_FACTORIES
from zhuyi.errors import InputError
from zhuyi.runtime.registered_scores import seeded_on_cpu

_STEPS_TRIED = 4
_SAMPLE_BLOCKS = 4  # Along each axis.
_TOLERANCE = 1e-3
_LARGEST_SCORE = 1e6  # It takes the place of infinity, which JSON lacks.


class ScoreTrial:
    """A registered score with fixed parameters and inputs. None is random, since a release may change those."""

    def __init__(self, name: str, head_width: int, heads: int, length: int) -> None:
        self._name = name
        with seeded_on_cpu(0):
            self._function = SCORE_FACTORIES[name](head_width, heads)
        if isinstance(self._function, nn.Module):
            for parameter in self._function.eval().parameters():
                parameter.data = 1 + _waves(parameter.shape, 1.0) / 2
        # The vectors grow along the text, so that a window, a clamp or a saturation shows.
        sizes = torch.linspace(0.5, 4, length)[:, None]
        self._queries = sizes * _waves((1, heads, length, head_width), 0.7)
        self._keys = sizes * _waves((1, heads, length, head_width), 1.3) + self._queries.roll(1, -2) / 2
        self._whole = self._scores(slice(None), slice(None))
        self._is_random = not _are_close(self._whole, self._scores(slice(None), slice(None)))

    def sample(self) -> list[float]:
        """Return a few numbers that change if what the function computes does. A random function has none."""
        if self._is_random:
            return []
        scores = self._whole[0].asinh()
        return nn.functional.adaptive_avg_pool2d(scores + scores.abs() / 2, _SAMPLE_BLOCKS).mean(0).flatten().tolist()

    def matches(self, sample: Sequence[float]) -> bool:
        """Tell whether the function still gives an earlier `sample`."""
        return _are_close(torch.tensor(self.sample()), torch.tensor(sample))

    def check_generation(self, kinds: Collection[str]) -> None:
        """Refuse a score that gives a step other results than a whole text, in one of these kinds of attention."""
        if self._is_random:
            return
        for position in range(min(_STEPS_TRIED, self._keys.shape[-2])):
            query, seen = slice(position, position + 1), slice(position + 1)
            if "cross" in kinds and not self._is_part_of_whole(query, slice(None)):
                raise InputError(
                    f"The score {self._name!r} depends on a query's position, or on the other queries. A step of "
                    "cross-attention has only its own query, so the model would generate wrongly."
                )
            if "decoder" in kinds and not self._is_part_of_whole(query, seen):
                raise InputError(
                    f"The score {self._name!r} differs between a step and a whole text, so the model would generate "
                    "wrongly. The queries are the last positions of the keys, and no score may depend on later ones."
                )

    def _is_part_of_whole(self, queries: slice, keys: slice) -> bool:
        part = self._whole[..., queries, keys]
        rounding = _TOLERANCE * max(1, float(part.abs().max()))
        return torch.allclose(self._scores(queries, keys), part, rtol=0, atol=rounding)

    @torch.no_grad()
    def _scores(self, queries: slice, keys: slice) -> Tensor:
        scores: Tensor = self._function(self._queries[..., queries, :].clone(), self._keys[..., keys, :].clone())
        return scores.float().nan_to_num(0, _LARGEST_SCORE, -_LARGEST_SCORE)


def _waves(shape: Sequence[int], frequency: float) -> Tensor:
    return (frequency * torch.arange(1, math.prod(shape) + 1, dtype=torch.float64)).sin().float().reshape(tuple(shape))


def _are_close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, rtol=_TOLERANCE, atol=_TOLERANCE)
