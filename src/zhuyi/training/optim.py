"""Muon for the matrices and Adam for the rest.

These do without `torch.optim`: its first use imports the compiler, which takes seconds of a one-minute
budget, and it cannot share a step among threads.
"""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from zhuyi.config.finetune import FinetuneConfig
from zhuyi.config.training import TrainingConfig
from zhuyi.runtime.kernels import adamw, foreach


class Adam:
    """AdamW, with the betas and epsilon of Vaswani et al. (2017)."""

    BETAS, EPSILON = (0.9, 0.98), 1e-9

    def __init__(self, parameters: dict[str, Tensor], rate: float, decay: float) -> None:
        self.parameters, self.rate, self.decay = parameters, rate, decay
        self.state = {kind: [torch.zeros_like(p) for p in parameters.values()] for kind in ("mean", "square")}

    def update(self, gradients: list[Tensor], factor: float | Tensor, step: int | Tensor) -> None:
        """Take step number `step`, from 1, at `factor` of the peak learning rate. A CUDA graph needs tensors."""
        parameters = list(self.parameters.values())
        adamw(
            parameters,
            [gradient.contiguous() for gradient in gradients],
            self.state["mean"],
            self.state["square"],
            step=step if isinstance(step, Tensor) else parameters[0].new_full((), step),
            lr=self.rate * factor,
            betas=self.BETAS,
            weight_decay=self.decay,
            eps=self.EPSILON,
        )


class Muon:
    """Nesterov momentum, made orthogonal (Jordan et al., 2024), for weights of one shape.

    A weight with more axes is a stack of matrices, one for each head. But a convolution's kernel is a single one,
    from a window to the channels: read as a stack of tiny matrices, it would take steps so large that channels die.
    """

    MOMENTUM = 0.95

    def __init__(
        self, parameters: dict[str, Tensor], rate: float, decay: float, of_kernels: bool, dtype: torch.dtype
    ) -> None:
        """`dtype` is that of the Newton-Schulz steps."""
        self.dtype = dtype
        self.parameters, self.rate, self.decay, self.of_kernels = parameters, rate, decay, of_kernels
        self.state = {"momentum": [torch.zeros_like(p) for p in parameters.values()]}

    def update(self, gradients: list[Tensor], factor: float | Tensor, step: int | Tensor) -> None:
        parameters, momenta = list(self.parameters.values()), self.state["momentum"]
        foreach("lerp_", momenta, gradients, 1 - self.MOMENTUM)
        foreach("lerp_", gradients, momenta, self.MOMENTUM)
        stacked = torch.stack(gradients)
        matrices = stacked.flatten(2) if self.of_kernels else stacked.flatten(0, -3)
        rate, (_, rows, columns) = self.rate * factor, matrices.shape
        directions = orthogonalise(matrices.to(self.dtype)).to(stacked.dtype).view_as(stacked)
        directions *= rate * max(1, rows / columns) ** 0.5
        foreach("mul_", parameters, 1 - rate * self.decay)
        foreach("sub_", parameters, directions.unbind())


def orthogonalise(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps that bring the singular values of `[count, rows, columns]` near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-12)
    for step in range(3):
        gram = matrices.mT @ matrices if tall else matrices @ matrices.mT
        if step == 0:  # This bounds the largest singular value more tightly, which saves a step.
            bound = torch.linalg.vector_norm(gram, dim=(1, 2), keepdim=True) + 1e-12
            gram, matrices = gram.div_(bound), matrices.mul_(bound.rsqrt())
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        factor.diagonal(dim1=1, dim2=2).add_(3.4445)
        matrices = matrices @ factor if tall else factor @ matrices
    return matrices


Group = Adam | Muon


def build_groups(module: nn.Module, training_config: TrainingConfig, parts: int) -> list[Group]:
    """The module's parameters in groups that can be updated at once, each kind in `parts` shares."""
    tables = {id(part.weight) for part in module.modules() if isinstance(part, nn.Embedding)}
    kernels = {id(part.weight) for part in module.modules() if isinstance(part, nn.Conv1d | nn.Conv2d)}
    kinds: dict[tuple[object, bool, bool], list[tuple[str, Tensor]]] = defaultdict(list)
    for name, parameter in trained_parameters(module).items():
        is_matrix = parameter.ndim > 1 and len(parameter) > 1 and "weight" in name.rpartition(".")[2]
        shape = "table" if id(parameter) in tables else parameter.shape if is_matrix else "vector"
        kinds[shape, id(parameter) in kernels, name.startswith("head.")].append((name, parameter))

    groups: list[Group] = []
    # A GPU multiplies many times faster in bfloat16, and the orthogonalisation is rough anyway.
    on_gpu = next(module.parameters()).is_cuda
    dtype = torch.bfloat16 if on_gpu and training_config.precision == "bfloat16" else torch.float32
    for (kind, of_kernels, in_head), members in kinds.items():
        decay = (
            training_config.embedding_decay
            if kind == "table"
            else 0
            if kind == "vector"
            else training_config.weight_decay
        )
        muon = isinstance(kind, torch.Size) and training_config.optimizer == "muon" and not in_head
        rate = (
            training_config.head_rate
            if in_head and isinstance(training_config, FinetuneConfig)
            else training_config.learning_rate
        )
        for share in filter(None, (dict(members[part::parts]) for part in range(parts))):
            if muon:
                groups.append(Muon(share, training_config.muon_rate, decay, of_kernels, dtype))
            else:
                groups.append(Adam(share, rate, decay))
    return groups


def trained_parameters(module: nn.Module) -> dict[str, Tensor]:
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def named_state(groups: Sequence[Group]) -> dict[str, Tensor]:
    """The optimiser's own tensors, by names that do not depend on the grouping."""
    return {
        f"{kind}/{name}": tensor
        for group in groups
        for kind, tensors in group.state.items()
        for name, tensor in zip(group.parameters, tensors, strict=True)
    }
