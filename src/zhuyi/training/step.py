"""One training step: accumulate the micro-batches' gradients, divide once by their count, clip, and update."""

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
from zhuyi.training.optim import ParameterGroup, build_groups, trained_parameters
from zhuyi.training.precision import MixedPrecision

_SPARSE_EMBEDDING_WEIGHTS = 2**18  # On a CPU, a larger embedding gets sparse gradients.


class Loss(NamedTuple):
    """The loss of a batch, as sums and never means, so that micro-batches add up exactly."""

    objective: Tensor
    """The loss that is minimised."""
    reported: Tensor
    """The loss that is logged. It has no label smoothing, so that it compares with validation."""
    items: int
    """The number of tokens or labels that the sums are over."""


class _Accumulated(NamedTuple):
    """The sums over one worker's micro-batches."""

    gradients: dict[str, Tensor]
    reported: Tensor
    items: int


class BaseStepper(abc.ABC):
    """Takes optimizer steps. It reads nothing back from the device until the whole step has been queued."""

    groups: list[ParameterGroup]

    def __init__(self, training_config: TrainingConfig, seed: int, process_group: ProcessGroup) -> None:
        self._max_norm = training_config.clip
        self._seed = seed
        self._process_group = process_group
        self.parts = 1
        """The number of parts that each micro-batch is cut into, so that it fits the device's memory."""

    def __call__(self, batches: Sequence[Indices], step: int, lr_factor: float) -> tuple[float, int]:
        """Take step number `step`, from 1, at `lr_factor` of the peak learning rate. Return the loss and its count."""
        local_batches = list(enumerate(batches))[self._process_group.rank :: self._process_group.size]
        loss, items, norm = self._step(local_batches, step, lr_factor).tolist()
        if not math.isfinite(loss + norm):  # The weights are spoilt, and must not be saved.
            raise TrainingError(f"The loss is not finite at step {step:,}.")
        return loss, int(items)

    @abc.abstractmethod
    def _step(self, batches: Sequence[tuple[int, Indices]], step: int, lr_factor: float) -> Tensor:
        """Train on this process's numbered micro-batches. Return the loss, its count and the gradient's norm."""

    def _gradient_scale(self, norm: Tensor, items: Tensor) -> Tensor:
        """Return the factor that turns summed gradients into a clipped mean, whose norm before clipping is `norm`."""
        if not self._max_norm:
            return 1 / items
        return (self._max_norm / (norm + 1e-12)).clamp_max(1) / items

    def _run_in_parts(self, run: Callable[..., Result], batch: Indices, step: int, number: int) -> Iterator[Result]:
        """Yield `run(part, *seed_parts)` for the parts of a micro-batch, which get smaller whenever memory runs out."""
        start = 0
        while start < len(batch):
            part = batch[start : start + math.ceil(len(batch) / self.parts)]
            seed_parts = (step, number, start) if start else (step, number)
            try:
                yield run(part, *seed_parts)
                start += len(part)
            except RuntimeError as error:
                if len(part) == 1 or not is_out_of_memory(error):
                    raise
                self._on_out_of_memory()

    def _on_out_of_memory(self) -> None:
        self.parts *= 2


class Stepper(BaseStepper):
    """Takes steps on batches of any shape. The workers divide the micro-batches, and then the parameter groups."""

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
        self._loss = loss
        self._workers = workers
        self._names, self._parameters = zip(*trained_parameters(module).items(), strict=True)
        self._mixed = MixedPrecision(module, training_config.precision)
        self._dense_buffers: dict[str, Tensor] = {}
        _use_sparse_embedding_gradients(module)
        self.groups = build_groups(module, training_config, workers.count)

    def _step(self, batches: Sequence[tuple[int, Indices]], step: int, lr_factor: float) -> Tensor:
        busy = min(self._workers.count, len(batches))
        with self._mixed.copies_in_place():
            by_worker = self._workers.map(lambda worker: self._accumulate(batches[worker::busy], step), range(busy))
        by_group = self._workers.map(lambda group: self._sum_over_workers(group, by_worker), self.groups)
        gradients = [group_gradients for group_gradients, _ in by_group]
        norms = [norm for _, group_norms in by_group for norm in group_norms]
        zero = self._parameters[0].new_zeros(())
        loss = sum((sums.reported for sums in by_worker), zero)
        items = zero + sum(sums.items for sums in by_worker)

        if self._process_group.size > 1:
            ordered = self._in_module_order(gradients)
            self._process_group.all_reduce([*ordered, loss, items])
            norms = list(foreach("norm", ordered))
        norm = torch.linalg.vector_norm(torch.stack(norms)) / items
        scale = self._gradient_scale(norm, items)

        @torch.no_grad()
        def update(index: int) -> None:
            group = self.groups[index]
            foreach("mul_", gradients[index], scale)
            group.update(gradients[index], lr_factor, step)
            self._mixed.refresh(group.parameters.values())

        self._workers.map(update, range(len(self.groups)))
        return torch.stack([loss, items, norm])

    def _accumulate(self, batches: Sequence[tuple[int, Indices]], step: int) -> _Accumulated:
        """Run forward and backward on one worker's micro-batches, and sum the results."""
        totals: Sequence[Tensor] = ()
        reported = []
        items = 0
        for number, batch in batches:
            for loss, gradients in self._run_in_parts(self._forward_backward, batch, step, number):
                if totals:
                    foreach("add_", totals, gradients)
                else:
                    totals = gradients
                reported.append(loss.reported)
                items += loss.items
                del gradients  # Else they would take up memory through the next pass.
        return _Accumulated(dict(zip(self._names, totals, strict=True)), torch.stack(reported).sum(), items)

    def _forward_backward(self, batch: Indices, *seed_parts: int) -> tuple[Loss, tuple[Tensor, ...]]:
        with seeded(self._parameters[0].device, self._seed, *seed_parts), self._mixed.autocast():
            loss = self._loss(batch)
        gradients = torch.autograd.grad(loss.objective, self._parameters, materialize_grads=True)
        # The graph's nodes lie between the freed activations. While they live, malloc cannot reuse that memory.
        return loss._replace(objective=loss.objective.detach()), gradients

    def _sum_over_workers(
        self, group: ParameterGroup, by_worker: list[_Accumulated]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Return a group's total gradients and their norms. Each norm is taken while its gradient is in the cache."""
        totals, norms = [], []
        for name, parameter in group.parameters.items():
            gradients = [sums.gradients.pop(name) for sums in by_worker]
            # A process may get no micro-batch of an epoch's last step.
            total = self._as_dense(gradients[0], name, parameter) if gradients else torch.zeros_like(parameter)
            for gradient in gradients[1:]:
                total.add_(gradient)
            totals.append(total)
            norms.append(torch.linalg.vector_norm(total))
        return totals, norms

    def _as_dense(self, gradient: Tensor, name: str, parameter: Tensor) -> Tensor:
        """Return a gradient as a dense tensor of the parameter's dtype, in a reused buffer if it is not one already."""
        if not gradient.is_sparse and gradient.dtype == parameter.dtype:
            return gradient
        if name not in self._dense_buffers:
            self._dense_buffers[name] = torch.empty_like(parameter)
        buffer = self._dense_buffers[name]
        return buffer.zero_().add_(gradient) if gradient.is_sparse else buffer.copy_(gradient)

    def _in_module_order(self, gradients: list[list[Tensor]]) -> list[Tensor]:
        """Order the groups' gradients alike on all processes, whose groups differ with their number of workers."""
        by_name: dict[str, Tensor] = {}
        for group, group_gradients in zip(self.groups, gradients, strict=True):
            by_name.update(zip(group.parameters, group_gradients, strict=True))
        return [by_name[name] for name in self._names]


def _use_sparse_embedding_gradients(module: nn.Module) -> None:
    """Make the gradients of large embeddings sparse. Else each lookup would fill one of the whole table's size."""
    for layer in module.modules():
        if isinstance(layer, nn.Embedding) and layer.weight.numel() > _SPARSE_EMBEDDING_WEIGHTS and layer.weight.is_cpu:
            layer.sparse = True
