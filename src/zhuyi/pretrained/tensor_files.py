"""The tensors of a checkpoint's file, safetensors or a pickle, mapped into memory once."""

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

_FLOATS = {"F64": torch.float64, "F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


class StoredTensor(NamedTuple):
    path: Path
    kind: str
    """Its type and shape, in words."""
    value: Tensor | None
    """None unless it holds plain floats."""
    mapping: mmap.mmap | None = None
    offset: int = 0

    def release(self) -> None:
        """Give back the memory that reading it took. Its pages are read from the file again when they are used."""
        if self.mapping is not None and self.value is not None and hasattr(mmap, "MADV_DONTNEED"):
            start = self.offset - self.offset % mmap.PAGESIZE
            self.mapping.madvise(mmap.MADV_DONTNEED, start, self.offset + self.value.nbytes - start)


def stored_tensors(path: Path) -> Iterator[tuple[str, StoredTensor]]:
    """Yield each tensor of a file with its name."""
    return _mapped(path) if path.suffix == ".safetensors" else _unpickled(path)


def _mapped(path: Path) -> Iterator[tuple[str, StoredTensor]]:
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
        dtype, value = _FLOATS.get(entry["dtype"]), None
        if dtype and start < end:
            count = (end - start) // dtype.itemsize
            value = torch.frombuffer(mapping, dtype=dtype, count=count, offset=start).view(entry["shape"])
        yield name, StoredTensor(path, f"{entry['dtype']} {entry['shape']}", value, mapping, start)


def _unpickled(path: Path) -> Iterator[tuple[str, StoredTensor]]:
    is_archive = Files.read(path, 2) == b"PK"  # Only those can be mapped.
    try:
        with warnings.catch_warnings(action="ignore"):
            tensors = torch.load(path, map_location="cpu", weights_only=True, mmap=is_archive)
    except Exception as error:  # An unpickler may raise anything.
        if "Unsupported global" in str(error) or "Unsupported class" in str(error):
            raise InputError(f"{path} is a pickle that asks to run code, which zhuyi never does.") from None
        raise read_failure(path, error, shortened(str(error) or type(error).__name__, 100)) from None
    if not isinstance(tensors, dict) or not all(
        isinstance(t, Tensor) and isinstance(n, str) for n, t in tensors.items()
    ):
        raise damaged(path, "it holds other things than named tensors")
    for name, tensor in tensors.items():
        is_plain = tensor.dtype in _FLOATS.values() and tensor.numel() > 0
        yield name, StoredTensor(path, f"{tensor.dtype} {list(tensor.shape)}", tensor.detach() if is_plain else None)
