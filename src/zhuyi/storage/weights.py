"""Converting a model's tensors to NumPy arrays for saving, and back."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zhuyi.storage.tensors import Arrays, LazyArray, damaged, release_pages


def to_arrays(tensors: Iterable[tuple[str, Tensor]]) -> Arrays:
    return {name: _to_array(tensor) for name, tensor in tensors}


def lazy_array(weight: Tensor, compute: Callable[[], Tensor] | None = None) -> LazyArray:
    """Return a weight as an array of float32 to save. With `compute`, its values come from that function."""
    return LazyArray(tuple(weight.shape), np.dtype(np.float32), lambda: _to_array(compute() if compute else weight))


def _to_array(tensor: Tensor) -> NDArray[Any]:
    """Convert a tensor. Floats are always saved in float32."""
    tensor = tensor.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def to_tensors(arrays: Arrays, expected: Mapping[str, Tensor], path: Path) -> dict[str, Tensor]:
    """Convert arrays read from `path` to tensors, after checking their names and shapes against `expected`.

    Each array is removed from `arrays` as it is converted, to save memory.
    """
    check_shapes(arrays, expected, path)
    tensors = {}
    for name in expected:
        array = arrays.pop(name)
        tensors[name] = torch.tensor(array)  # A copy, since the last bit of a product can depend on the alignment.
        release_pages(array)
    return tensors


def check_shapes(arrays: Arrays, expected: Mapping[str, Tensor], path: Path) -> None:
    """Raise an `InputError` unless the arrays read from `path` have the names and shapes of `expected`."""
    for name in sorted(arrays.keys() | expected.keys()):
        actual_shape = list(arrays[name].shape) if name in arrays else "absent"
        expected_shape = list(expected[name].shape) if name in expected else "absent"
        if actual_shape != expected_shape:
            raise damaged(path, f"{name} is {actual_shape}, but by zhuyi.json it is {expected_shape}")
