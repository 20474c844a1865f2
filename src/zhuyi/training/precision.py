"""Mixed precision: products in bfloat16, and weights that are kept and updated in float32."""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from zhuyi.layers.lora import LowRank


class Mixed:
    """Each matrix has a copy in bfloat16. Autocast alone would make one anew for each micro-batch."""

    def __init__(self, module: nn.Module, precision: str) -> None:
        self._is_on, self._device = precision == "bfloat16", next(module.parameters()).device.type
        layers = (layer for layer in module.modules() if isinstance(layer, nn.Linear | LowRank) and self._is_on)
        self._matrices = [layer.weight for layer in layers]
        self._copies: dict[int, Tensor] = {}

    @contextlib.contextmanager
    def copies_in_place(self) -> Iterator[None]:
        """A block in which the module has the copies, and so gets their gradients in bfloat16."""
        self._copies = self._copies or {id(matrix): matrix.detach().bfloat16() for matrix in self._matrices}
        kept = [matrix.data for matrix in self._matrices]
        try:
            for matrix in self._matrices:
                matrix.data = self._copies[id(matrix)]
            yield
        finally:
            for matrix, values in zip(self._matrices, kept, strict=True):
                matrix.data = values

    def products(self) -> contextlib.AbstractContextManager[object]:
        """For the calling thread."""
        return torch.autocast(self._device, torch.bfloat16) if self._is_on else contextlib.nullcontext()

    def refresh(self, changed: Iterable[Tensor]) -> None:
        for parameter in changed:
            if id(parameter) in self._copies:
                self._copies[id(parameter)].copy_(parameter)
