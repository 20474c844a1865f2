"""One step of training: gradients of the micro-batches, summed, divided once, clipped and applied."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from zhuyi.config.errors import TrainingError, is_out_of_memory
from zhuyi.config.settings import Recipe
from zhuyi.data.batching import Indices
from zhuyi.runtime.randomness import seeded
from zhuyi.runtime.team import ALONE, Team
from zhuyi.runtime.workers import Workers
from zhuyi.training.optimizer import Group, build_groups, trained_parameters
from zhuyi.training.precision import Mixed

_LARGE_TABLE = 2**22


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


class Stepper:
    """Each worker of each process takes its share of the micro-batches, and then of the parameters.

    It reads nothing back from the device until all of a step has been asked for.
    """

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[[Indices], Loss],
        recipe: Recipe,
        workers: Workers,
        seed: int,
        team: Team = ALONE,
    ) -> None:
        self._team = team
        self._loss, self._clip, self._workers, self._seed = loss, recipe.clip, workers, seed
        self._names, self._parameters = zip(*trained_parameters(module).items(), strict=True)
        self._mixed = Mixed(module, recipe.precision)
        self._totals: dict[str, Tensor] = {}
        self.parts = 1
        """That each micro-batch is cut into, so that it fits the device's memory."""
        for table in module.modules():  # Else each use of a table would fill a gradient of its whole size.
            if isinstance(table, nn.Embedding) and table.weight.numel() > _LARGE_TABLE and table.weight.is_cpu:
                table.sparse = True
        self.groups = build_groups(module, recipe, workers.count)

    def __call__(self, batches: Sequence[Indices], step: int, factor: float) -> tuple[float, int]:
        """Take step number `step`, from 1, at `factor` of the highest rate. Gives the loss and its count."""
        numbered = list(enumerate(batches))[self._team.rank :: self._team.size]
        count = min(self._workers.count, len(numbered))
        with self._mixed.copies_in_place():
            sums = self._workers.map(lambda worker: self._differentiate(numbered[worker::count], step), range(count))
        gradients = self._workers.map(lambda group: self._gather(group, sums), self.groups)
        zero = self._parameters[0].new_zeros(())
        loss, items = sum((part.reported for part in sums), zero), zero + sum(part.items for part in sums)
        norms = [norm for _, norms in gradients for norm in norms]
        if self._team.size > 1:
            # The groups follow the number of workers, which may differ from machine to machine.
            pairs = zip(self.groups, gradients, strict=True)
            named = {name: it for group, (own, _) in pairs for name, it in zip(group.parameters, own, strict=True)}
            totals = [named[name] for name in self._names]
            self._team.add_up([*totals, loss, items])
            norms = list(torch._foreach_norm(totals))
        norm = torch.linalg.vector_norm(torch.stack(norms)) / items
        scale = ((self._clip / (norm + 1e-12)).clamp_max(1) if self._clip else 1) / items

        @torch.no_grad()
        def update(index: int) -> None:
            group = self.groups[index]
            torch._foreach_mul_(gradients[index][0], scale)
            group.update(gradients[index][0], factor, step)
            self._mixed.refresh(group.parameters.values())

        self._workers.map(update, range(len(self.groups)))
        total, count, size = torch.stack([loss, items, norm]).tolist()
        if not math.isfinite(total + size):  # The weights are spoilt, and must not be saved.
            raise TrainingError(f"The loss is not finite at step {step:,}.")
        return total, int(count)

    def _differentiate(self, batches: Sequence[tuple[int, Indices]], step: int) -> _Sum:
        total: Sequence[Tensor] = ()
        reported, items = [], 0
        for number, batch in batches:
            for loss, gradients in self._in_parts(batch, step, number):
                if total:
                    torch._foreach_add_(tuple(total), gradients)
                total = total or gradients
                reported.append(loss.reported)
                items += loss.items
                del gradients  # Else they would take up memory through the next pass.
        return _Sum(dict(zip(self._names, total, strict=True)), torch.stack(reported).sum(), items)

    def _in_parts(self, batch: Indices, step: int, number: int) -> Iterator[tuple[Loss, tuple[Tensor, ...]]]:
        done = 0
        while len(part := batch[done : done + math.ceil(len(batch) / self.parts)]):
            try:
                yield self._pass(part, step, number, *[done] * (done > 0))
                done += len(part)
            except RuntimeError as error:
                if len(part) == 1 or not is_out_of_memory(error):
                    raise
                self.parts *= 2

    def _pass(self, batch: Indices, *place: int) -> tuple[Loss, tuple[Tensor, ...]]:
        with seeded(self._parameters[0].device, self._seed, *place), self._mixed.products():
            loss = self._loss(batch)
        return loss, torch.autograd.grad(loss.objective, self._parameters, materialize_grads=True)

    def _gather(self, group: Group, sums: list[_Sum]) -> tuple[list[Tensor], list[Tensor]]:
        """The group's gradients summed over the workers, and their norms. One at a time stays in the cache."""
        totals, norms = [], []
        for name, parameter in group.parameters.items():
            total, *others = [part.gradients.pop(name) for part in sums] or [torch.zeros_like(parameter)]
            if total.is_sparse or total.dtype != parameter.dtype:
                if name not in self._totals:
                    self._totals[name] = torch.empty_like(parameter)
                total = self._totals[name].zero_().add_(total) if total.is_sparse else self._totals[name].copy_(total)
            for other in others:
                total.add_(other)
            totals.append(total)
            norms.append(torch.linalg.vector_norm(total))
        return totals, norms
