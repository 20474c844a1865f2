"""Turning a file's weights into the parameters of a PyTorch module, with as few copies as its precision allows."""

import torch
from torch import Tensor

from zhuyi.models.base import BaseNetwork
from zhuyi.native.model import StoredWeights
from zhuyi.runtime.allocator import adapt_to_model
from zhuyi.runtime.devices import device_and_dtype, has_bfloat16
from zhuyi.runtime.linear import PackedWeights, matrix_names


def assign_weights(
    module: BaseNetwork, weights: StoredWeights, device_name: str, precision: str, is_from_scratch: bool
) -> PackedWeights:
    """Give an empty module its weights, and return the cache for their packed or quantised copies.

    On a CPU, the matrices of a pretrained model may stay in their file, memory-mapped, in a dtype other than that of
    the arithmetic. A model that was trained from scratch is small, and all of it is converted.
    """
    device, dtype = device_and_dtype(device_name, precision)
    matrices = matrix_names(module) if device.type == "cpu" and not is_from_scratch else set()
    if matrices and not has_bfloat16(device):  # Its products in bfloat16 would be several times slower.
        dtype = torch.float32
    adapt_to_model(sum(parameter.numel() for parameter in module.parameters()))

    tensors = {}
    for name, stored in weights.tensors.items():
        tensor = torch.as_tensor(stored)
        is_matrix = name in matrices
        # zhuyi's own arrays are copied, since the last bit of a product can depend on the alignment.
        must_copy = tensor is not stored and not (is_matrix and precision == "int8")
        tensors[name] = tensor.to(device, _matrix_dtype(tensor, precision) if is_matrix else dtype, copy=must_copy)
        weights.release(name)
    module.assign(tensors)
    if not matrices:
        module.to(device, dtype)  # A plugin's score may have buffers.

    if not matrices:
        return PackedWeights(precision)
    names = {id(parameter): name for name, parameter in module.named_parameters()}

    def release(weight: Tensor) -> None:
        if id(weight) in names:
            weights.release(names[id(weight)])

    return PackedWeights(precision, release)


def _matrix_dtype(stored: Tensor, precision: str) -> torch.dtype:
    if precision == "bfloat16":
        return torch.bfloat16
    return torch.float32 if stored.dtype == torch.float64 else stored.dtype
