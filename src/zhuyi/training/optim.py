"""The optimizers, Muon and AdamW, and the assignment of parameters to them.

They do without `torch.optim`: its first use imports the compiler, which takes seconds of a one-minute
budget, and it cannot split a step among threads.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from zhuyi.config.finetune import FinetuneConfig
from zhuyi.config.training import TrainingConfig
from zhuyi.runtime.kernels import adamw, foreach

# Each Newton-Schulz step maps a singular value s to a*s + b*s^3 + c*s^5, with Muon's coefficients.
_NEWTON_SCHULZ_A, _NEWTON_SCHULZ_B, _NEWTON_SCHULZ_C = 3.4445, -4.775, 2.0315
_NEWTON_SCHULZ_STEPS = 3
_NORM_EPSILON = 1e-12


class Adam:
    """AdamW, with the betas and epsilon of Vaswani et al. (2017)."""

    BETAS = (0.9, 0.98)
    EPSILON = 1e-9

    def __init__(self, parameters: dict[str, Tensor], lr: float, weight_decay: float) -> None:
        self.parameters = parameters
        self.lr = lr
        self.weight_decay = weight_decay
        self.state = {kind: [torch.zeros_like(p) for p in parameters.values()] for kind in ("mean", "square")}

    def update(self, gradients: list[Tensor], lr_factor: float | Tensor, step: int | Tensor) -> None:
        """Take step number `step`, from 1, at `lr_factor` of the peak learning rate. A CUDA graph needs tensors."""
        parameters = list(self.parameters.values())
        adamw(
            parameters,
            [gradient.contiguous() for gradient in gradients],
            self.state["mean"],
            self.state["square"],
            step=step if isinstance(step, Tensor) else parameters[0].new_full((), step),
            lr=self.lr * lr_factor,
            betas=self.BETAS,
            weight_decay=self.weight_decay,
            eps=self.EPSILON,
        )


class Muon:
    """Muon (Jordan et al., 2024): orthogonalised Nesterov momentum, here for weights that all have one shape.

    A weight with more than two axes is a stack of matrices, one for each head. But a convolution's kernel is a single
    matrix, from a window to the channels: as a stack of tiny ones, it would take steps so large that channels die.
    """

    MOMENTUM = 0.95

    def __init__(
        self, parameters: dict[str, Tensor], lr: float, weight_decay: float, is_convolution: bool, dtype: torch.dtype
    ) -> None:
        """`dtype` is that of the Newton-Schulz steps."""
        self.parameters = parameters
        self.lr = lr
        self.weight_decay = weight_decay
        self.is_convolution = is_convolution
        self.dtype = dtype
        self.state = {"momentum": [torch.zeros_like(p) for p in parameters.values()]}

    def update(self, gradients: list[Tensor], lr_factor: float | Tensor, step: int | Tensor) -> None:
        """Take a step at `lr_factor` of the peak learning rate. This overwrites `gradients`."""
        momenta = self.state["momentum"]
        foreach("lerp_", momenta, gradients, 1 - self.MOMENTUM)
        foreach("lerp_", gradients, momenta, self.MOMENTUM)
        stacked = torch.stack(gradients)
        matrices = stacked.flatten(2) if self.is_convolution else stacked.flatten(0, -3)
        updates = orthogonalise(matrices.to(self.dtype)).to(stacked.dtype).view_as(stacked)

        lr = self.lr * lr_factor
        _, rows, columns = matrices.shape
        updates *= lr * max(1, rows / columns) ** 0.5
        parameters = list(self.parameters.values())
        foreach("mul_", parameters, 1 - lr * self.weight_decay)
        foreach("sub_", parameters, updates.unbind())


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of `matrices` `[count, rows, columns]` near 1, by Newton-Schulz iteration."""
    tall = matrices.shape[1] > matrices.shape[2]
    matrices = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + _NORM_EPSILON)
    for step in range(_NEWTON_SCHULZ_STEPS):
        gram = matrices.mT @ matrices if tall else matrices @ matrices.mT
        if step == 0:  # This bounds the largest singular value more tightly, which saves a step.
            bound = torch.linalg.vector_norm(gram, dim=(1, 2), keepdim=True) + _NORM_EPSILON
            gram.div_(bound)
            matrices.mul_(bound.rsqrt())
        polynomial = torch.baddbmm(gram, gram, gram, beta=_NEWTON_SCHULZ_B, alpha=_NEWTON_SCHULZ_C)
        polynomial.diagonal(dim1=1, dim2=2).add_(_NEWTON_SCHULZ_A)
        matrices = matrices @ polynomial if tall else polynomial @ matrices
    return matrices


ParameterGroup = Adam | Muon
"""Some parameters with the optimizer that updates them."""


class _GroupKey(NamedTuple):
    """What the parameters of one group have in common."""

    kind: Literal["embedding", "matrix", "vector"]
    shape: torch.Size | None
    """Only of matrices, which Muon stacks."""
    is_convolution: bool
    in_head: bool


def build_groups(module: nn.Module, training_config: TrainingConfig, shards: int) -> list[ParameterGroup]:
    """Give each trained parameter its optimizer, peak learning rate and weight decay.

    Parameters that are treated alike are dealt into `shards` groups, so that as many threads can update them.
    """
    # A GPU multiplies many times faster in bfloat16, and the orthogonalisation is rough anyway.
    on_gpu = next(module.parameters()).is_cuda
    muon_dtype = torch.bfloat16 if on_gpu and training_config.precision == "bfloat16" else torch.float32
    groups = []
    for key, named_parameters in _parameters_by_key(module).items():
        for shard in range(min(shards, len(named_parameters))):
            groups.append(_build_group(dict(named_parameters[shard::shards]), key, training_config, muon_dtype))
    return groups


def _parameters_by_key(module: nn.Module) -> dict[_GroupKey, list[tuple[str, Tensor]]]:
    embeddings = {id(layer.weight) for layer in module.modules() if isinstance(layer, nn.Embedding)}
    convolutions = {id(layer.weight) for layer in module.modules() if isinstance(layer, nn.Conv1d | nn.Conv2d)}
    by_key = defaultdict(list)
    for name, parameter in trained_parameters(module).items():
        is_convolution = id(parameter) in convolutions
        in_head = name.startswith("head.")
        if id(parameter) in embeddings:
            key = _GroupKey("embedding", None, is_convolution, in_head)
        elif parameter.ndim > 1 and len(parameter) > 1 and "weight" in name.rpartition(".")[2]:
            key = _GroupKey("matrix", parameter.shape, is_convolution, in_head)
        else:
            key = _GroupKey("vector", None, is_convolution, in_head)
        by_key[key].append((name, parameter))
    return by_key


def _build_group(
    parameters: dict[str, Tensor], key: _GroupKey, config: TrainingConfig, muon_dtype: torch.dtype
) -> ParameterGroup:
    weight_decay = {"embedding": config.embedding_decay, "matrix": config.weight_decay, "vector": 0}[key.kind]
    if key.in_head and isinstance(config, FinetuneConfig):
        return Adam(parameters, config.head_rate, weight_decay)
    if config.optimizer == "muon" and key.kind == "matrix" and not key.in_head:
        return Muon(parameters, config.muon_rate, weight_decay, key.is_convolution, muon_dtype)
    return Adam(parameters, config.learning_rate, weight_decay)


def trained_parameters(module: nn.Module) -> dict[str, Tensor]:
    """Return the parameters that are not frozen, by name."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def named_state(groups: Sequence[ParameterGroup]) -> dict[str, Tensor]:
    """Return the optimizers' state tensors, under names that do not depend on the grouping."""
    return {
        f"{kind}/{name}": tensor
        for group in groups
        for kind, tensors in group.state.items()
        for name, tensor in zip(group.parameters, tensors, strict=True)
    }
