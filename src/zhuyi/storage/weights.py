"""A module's parameters as arrays, and back."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from zhuyi.storage.tensors import Arrays, damaged


def to_arrays(tensors: Iterable[tuple[str, Tensor]]) -> Arrays:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors}


def to_tensors(arrays: Arrays, expected: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    """The arrays of the file at `path`, which must be just the `expected` ones. They leave `arrays`."""
    for name in sorted(arrays.keys() | expected.keys()):
        found, wanted = (list(side[name].shape) if name in side else "absent" for side in (arrays, expected))
        if found != wanted:
            raise damaged(path, f"{name} is {found}, but by zhuyi.json it is {wanted}")
    # Copied, since the last bit of a matrix product can depend on how its memory is aligned.
    return {name: torch.tensor(arrays.pop(name)) for name in expected}
