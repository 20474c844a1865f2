"""One step of training: gradients of the micro-batches, summed, divided once, clipped and applied."""

import abc
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from zhuyi.config.training import TrainingConfig
from zhuyi.data.batching import Indices
from zhuyi.errors import TrainingError, is_out_of_memory
from zhuyi.runtime.distributed import SINGLE_PROCESS, ProcessGroup
from zhuyi.runtime.kernels import foreach
from zhuyi.runtime.rng import seeded
from zhuyi.runtime.workers import Result, Workers
from zhuyi.training.optim import Group, build_groups, trained_parameters
from zhuyi.training.precision import MixedPrecision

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


class BaseStepper(abc.ABC):
    """Takes optimizer steps. It reads nothing back from the device until all of a step has been asked for."""

    groups: list[Group]

    def __init__(self, training_config: TrainingConfig, seed: int, process_group: ProcessGroup) -> None:
        self._clip, self._seed, self._group = training_config.clip, seed, process_group
        self.parts = 1
        """The number of parts that each micro-batch is cut into, so that it fits the device's memory."""

    def __call__(self, batches: Sequence[Indices], step: int, factor: float) -> tuple[float, int]:
        """Take step number `step`, from 1, at `factor` of the peak learning rate. Return the loss and its count."""
        own = list(enumerate(batches))[self._group.rank :: self._group.size]
        loss, items, norm = self._step(own, step, factor).tolist()
        if not math.isfinite(loss + norm):  # The weights are spoilt, and must not be saved.
            raise TrainingError(f"The loss is not finite at step {step:,}.")
        return loss, int(items)

    @abc.abstractmethod
    def _step(self, batches: Sequence[tuple[int, Indices]], step: int, factor: float) -> Tensor:
        """Train on this process's numbered micro-batches. Return the loss, its count and the gradient's norm."""

    def _gradient_scale(self, norm: Tensor, items: Tensor) -> Tensor:
        """Return the factor that turns summed gradients into a clipped mean, whose norm before clipping is `norm`."""
        if not self._clip:
            return 1 / items
        return (self._clip / (norm + 1e-12)).clamp_max(1) / items

    def _in_parts(self, run: Callable[..., Result], batch: Indices, step: int, number: int) -> Iterator[Result]:
        """Yield the results of `run` on the parts of a micro-batch, which get smaller whenever memory runs out."""
        done = 0
        while len(part := batch[done : done + math.ceil(len(batch) / self.parts)]):
            place = (step, number, done) if done else (step, number)
            try:
                yield run(part, *place)
                done += len(part)
            except RuntimeError as error:
                if len(part) == 1 or not is_out_of_memory(error):
                    raise
                self._on_out_of_memory()

    def _on_out_of_memory(self) -> None:
        self.parts *= 2


class Stepper(BaseStepper):
    """Takes steps on batches of any shape. Each worker has a share of the micro-batches, and then of the parameters."""

    def __init__(
        self,
        module: nn.Module,
        loss: Callable[[Indices], Loss],
        training_config: TrainingConfig,
        workers: Workers,
        seed: int,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        super().__init__(training_config, seed, process_group)
        self._loss, self._workers = loss, workers
        self._names, self._parameters = zip(*trained_parameters(module).items(), strict=True)
        self._mixed = MixedPrecision(module, training_config.precision)
        self._totals: dict[str, Tensor] = {}
        for table in module.modules():  # Else each use of a table would fill a gradient of its whole size.
            if isinstance(table, nn.Embedding) and table.weight.numel() > _LARGE_TABLE and table.weight.is_cpu:
                table.sparse = True
        self.groups = build_groups(module, training_config, workers.count)

    def _step(self, batches: Sequence[tuple[int, Indices]], step: int, factor: float) -> Tensor:
        count = min(self._workers.count, len(batches))
        with self._mixed.copies_in_place():
            sums = self._workers.map(lambda worker: self._differentiate(batches[worker::count], step), range(count))
        gradients = self._workers.map(lambda group: self._gather(group, sums), self.groups)
        zero = self._parameters[0].new_zeros(())
        loss, items = sum((part.reported for part in sums), zero), zero + sum(part.items for part in sums)
        norms = [norm for _, norms in gradients for norm in norms]
        if self._group.size > 1:
            # The groups follow the number of workers, which may differ from machine to machine.
            pairs = zip(self.groups, gradients, strict=True)
            named = {name: it for group, (own, _) in pairs for name, it in zip(group.parameters, own, strict=True)}
            totals = [named[name] for name in self._names]
            self._group.all_reduce([*totals, loss, items])
            norms = list(foreach("norm", totals))
        norm = torch.linalg.vector_norm(torch.stack(norms)) / items
        scale = self._gradient_scale(norm, items)

        @torch.no_grad()
        def update(index: int) -> None:
            group = self.groups[index]
            foreach("mul_", gradients[index][0], scale)
            group.update(gradients[index][0], factor, step)
            self._mixed.refresh(group.parameters.values())

        self._workers.map(update, range(len(self.groups)))
        return torch.stack([loss, items, norm])

    def _differentiate(self, batches: Sequence[tuple[int, Indices]], step: int) -> _Sum:
        total: Sequence[Tensor] = ()
        reported, items = [], 0
        for number, batch in batches:
            for loss, gradients in self._in_parts(self._pass, batch, step, number):
                if total:
                    foreach("add_", total, gradients)
                total = total or gradients
                reported.append(loss.reported)
                items += loss.items
                del gradients  # Else they would take up memory through the next pass.
        return _Sum(dict(zip(self._names, total, strict=True)), torch.stack(reported).sum(), items)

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
