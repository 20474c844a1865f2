"""One step of training: gradients of the micro-batches, summed, divided once, clipped and applied."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from zhuyi.config.errors import TrainingError
from zhuyi.config.settings import Recipe
from zhuyi.runtime.randomness import seeded
from zhuyi.runtime.workers import Workers
from zhuyi.training.optimizer import Group, build_groups, trained_parameters

Batch = TypeVar("Batch")


class Loss(NamedTuple):
    """Sums over a batch, never means."""

    objective: Tensor
    """What is minimised."""
    reported: Tensor
    """What the user sees: no label smoothing, so that it compares with validation."""
    items: int


class _Sum(NamedTuple):
    gradients: dict[str, Tensor]
    reported: Tensor
    items: int


class Stepper(Generic[Batch]):
    """Each worker takes its share of the micro-batches, and then of the parameters."""

    def __init__(
        self, module: nn.Module, loss: Callable[[Batch], Loss], recipe: Recipe, workers: Workers, seed: int
    ) -> None:
        self._loss, self._clip, self._workers, self._seed = loss, recipe.clip, workers, seed
        self._names, self._parameters = zip(*trained_parameters(module).items(), strict=True)
        self._device, self._is_mixed = self._parameters[0].device, recipe.precision == "bfloat16"
        self.groups = build_groups(module, recipe, workers.count)

    def __call__(self, batches: Sequence[Batch], step: int, factor: float) -> tuple[float, int]:
        """Take step number `step`, from 1, at `factor` of the highest rate. Gives the loss and its count."""
        count = min(self._workers.count, len(batches))
        numbered = list(enumerate(batches))
        sums = self._workers.map(lambda worker: self._differentiate(numbered[worker::count], step), range(count))
        gradients = self._workers.map(lambda group: self._gather(group, sums), self.groups)
        items = sum(part.items for part in sums)
        loss = float(sum(part.reported for part in sums))
        norm = float(torch.cat([norms for _, norms in gradients]).double().norm()) / items
        if not math.isfinite(loss + norm):
            raise TrainingError(f"The loss is not finite at step {step:,}.")
        scale = (min(1.0, self._clip / (norm + 1e-12)) if self._clip else 1.0) / items

        @torch.no_grad()
        def update(index: int) -> None:
            torch._foreach_mul_(gradients[index][0], scale)
            self.groups[index].update(gradients[index][0], factor, step)

        self._workers.map(update, range(len(self.groups)))
        return loss, items

    def _differentiate(self, batches: Sequence[tuple[int, Batch]], step: int) -> _Sum:
        total: Sequence[Tensor] = ()
        reported, items = [], 0
        for number, batch in batches:
            mixed = torch.autocast(self._device.type, torch.bfloat16) if self._is_mixed else contextlib.nullcontext()
            with seeded(self._device, self._seed, step, number), mixed:
                loss = self._loss(batch)
            gradients = torch.autograd.grad(loss.objective, self._parameters)
            if total:
                torch._foreach_add_(tuple(total), gradients)
            total = total or gradients
            reported.append(loss.reported)
            items += loss.items
        return _Sum(dict(zip(self._names, total, strict=True)), torch.stack(reported).sum(), items)

    @staticmethod
    def _gather(group: Group, sums: list[_Sum]) -> tuple[list[Tensor], Tensor]:
        """The group's gradients summed over the workers, and their norms."""
        first, *others = ([part.gradients[name] for name in group.parameters] for part in sums)
        for other in others:
            torch._foreach_add_(first, other)
        return first, torch.stack(torch._foreach_norm(first))
