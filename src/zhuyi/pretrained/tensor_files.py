"""Memory-mapping the tensors of a checkpoint's weights file, which is safetensors or a PyTorch pickle."""

import mmap
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import safetensors
import torch
from torch import Tensor

from zhuyi.console import shortened
from zhuyi.errors import InputError
from zhuyi.storage.checkpoint_files import Files
from zhuyi.storage.tensors import damaged, read_failure, read_header

_FLOAT_DTYPES = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}
_ZIP_SIGNATURE = b"PK"


class StoredTensor(NamedTuple):
    """A tensor of a weights file, and where in the file it lies."""

    path: Path
    dtype_and_shape: str
    """For messages."""
    value: Tensor | None
    """None unless the tensor holds unquantized floats."""
    mapping: mmap.mmap | None = None
    offset: int = 0

    def release(self) -> None:
        """Free the memory that reading the tensor took. Its pages are read from the file again when they are used."""
        if self.mapping is not None and self.value is not None and hasattr(mmap, "MADV_DONTNEED"):
            page_start = self.offset - self.offset % mmap.PAGESIZE
            self.mapping.madvise(mmap.MADV_DONTNEED, page_start, self.offset + self.value.nbytes - page_start)


def stored_tensors(path: Path) -> Iterator[tuple[str, StoredTensor]]:
    """Yield each tensor of a file with its name."""
    return _read_safetensors(path) if path.suffix == ".safetensors" else _read_pickle(path)


def _read_safetensors(path: Path) -> Iterator[tuple[str, StoredTensor]]:
    try:
        # The library checks the header. Its own tensors would give no way to release their pages.
        with safetensors.safe_open(path, "np"):
            pass
        with path.open("rb") as file:
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except (safetensors.SafetensorError, OSError, MemoryError) as error:
        raise read_failure(path, error, f"{error}. Delete it and fetch it again") from None

    header, data_start = read_header(path)
    for name, entry in header.items():
        start, end = (data_start + offset for offset in entry["data_offsets"])
        dtype = _FLOAT_DTYPES.get(entry["dtype"])
        value = None
        if dtype and start < end:
            count = (end - start) // dtype.itemsize
            value = torch.frombuffer(mapping, dtype=dtype, count=count, offset=start).view(entry["shape"])
        yield name, StoredTensor(path, f"{entry['dtype']} {entry['shape']}", value, mapping, start)


def _read_pickle(path: Path) -> Iterator[tuple[str, StoredTensor]]:
    is_zip = Files.read(path, len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE  # PyTorch's older format cannot be mapped.
    try:
        with warnings.catch_warnings(action="ignore"):
            state_dict = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except Exception as error:  # An unpickler may raise anything.
        if "Unsupported global" in str(error) or "Unsupported class" in str(error):
            raise InputError(f"{path} is a pickle that asks to run code, which zhuyi never does.") from None
        raise read_failure(path, error, shortened(str(error) or type(error).__name__, 100)) from None
    if not _is_state_dict(state_dict):
        raise damaged(path, "it holds other things than named tensors")

    for name, tensor in state_dict.items():
        has_floats = tensor.dtype in _FLOAT_DTYPES.values() and tensor.numel() > 0
        value = tensor.detach() if has_floats else None
        yield name, StoredTensor(path, f"{tensor.dtype} {list(tensor.shape)}", value)


def _is_state_dict(content: object) -> bool:
    if not isinstance(content, dict):
        return False
    return all(isinstance(name, str) and isinstance(tensor, Tensor) for name, tensor in content.items())
