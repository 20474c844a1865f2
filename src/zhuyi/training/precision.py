"""Mixed precision: products in bfloat16, and weights that are kept and updated in float32."""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from zhuyi.layers.lora import LoRALinear
from zhuyi.runtime.kernels import foreach


class MixedPrecision:
    """Keeps a bfloat16 copy of each matrix. Autocast alone would make one anew for each micro-batch."""

    def __init__(self, module: nn.Module, precision: str, all_parameters: bool = False) -> None:
        """With `all_parameters`, embeddings, norms and biases have copies too, and a pass needs no autocast."""
        self._is_on, self._device = precision == "bfloat16", next(module.parameters()).device.type
        matrices = [layer.weight for layer in module.modules() if isinstance(layer, nn.Linear | LoRALinear)]
        self._copied: list[Tensor] = []
        if self._is_on:
            self._copied += module.parameters() if all_parameters else matrices
        self._copies: dict[int, Tensor] = {}

    @contextlib.contextmanager
    def copies_in_place(self) -> Iterator[None]:
        """A block in which the module has the copies, and so gets their gradients in bfloat16."""
        self._copies = self._copies or {id(parameter): parameter.detach().bfloat16() for parameter in self._copied}
        kept = [parameter.data for parameter in self._copied]
        try:
            for parameter in self._copied:
                parameter.data = self._copies[id(parameter)]
            yield
        finally:
            for parameter, values in zip(self._copied, kept, strict=True):
                parameter.data = values

    def products(self) -> contextlib.AbstractContextManager[object]:
        """For the calling thread."""
        return torch.autocast(self._device, torch.bfloat16) if self._is_on else contextlib.nullcontext()

    def refresh(self, changed: Iterable[Tensor]) -> None:
        """Copy these parameters again after an update."""
        copied = [parameter for parameter in changed if id(parameter) in self._copies]
        foreach("copy_", [self._copies[id(parameter)] for parameter in copied], copied)
