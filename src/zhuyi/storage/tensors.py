"""Named arrays and a JSON record in one safetensors file, with a checksum over both."""

import io
import json
import math
import mmap
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import safetensors
from numpy.typing import NDArray

from zhuyi.errors import InputError, is_out_of_memory
from zhuyi.storage.atomic import open_atomic

Arrays = dict[str, NDArray[Any]]
CAN_RELEASE_PAGES = hasattr(mmap, "MADV_DONTNEED")

_HEADER_SIZE_BYTES = 8  # A safetensors file starts with the size of its JSON header.
_ALIGNMENT_BYTES = 8
_METADATA_KEY = "zhuyi"  # Its value is the checksum in hexadecimal, followed by the JSON record.
_CHECKSUM_DIGITS = 8


class LazyArray(NamedTuple):
    """An array that is computed only while it is written, so that those of a large model never exist together."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    compute: Callable[[], NDArray[Any]]


WritableArrays = Mapping[str, NDArray[Any] | LazyArray]


def damaged(path: Path, reason: object) -> InputError:
    """Return the error for a damaged file."""
    return InputError(f"{path} is damaged or incomplete: {str(reason).rstrip('.')}.")


def read_failure(path: Path, error: Exception, reason: object) -> Exception:
    """Return the error for a file that could not be read. Running out of memory does not mean that it is damaged."""
    if is_out_of_memory(error):
        return MemoryError(f"There is not enough memory to load {path} ({path.stat().st_size / 1e6:,.0f} MB).")
    return damaged(path, reason)


def write_tensors(path: Path, arrays: WritableArrays, record: Mapping[str, Any] | None = None) -> None:
    """Write arrays and a JSON record to a file, atomically."""
    with open_atomic(path) as file:
        _write_with_checksum(file, arrays, record or {})


def tensors_to_bytes(arrays: Arrays, record: Mapping[str, Any]) -> bytes:
    """Return the content of the file that `write_tensors` would write."""
    file = io.BytesIO()
    _write_with_checksum(file, arrays, record)
    return file.getvalue()


def _write_with_checksum(file: BinaryIO, arrays: WritableArrays, record: Mapping[str, Any]) -> None:
    record_json = json.dumps(record)
    header, offsets = _header(arrays, {_METADATA_KEY: "0" * _CHECKSUM_DIGITS + record_json})
    checksum = _checksum(_write_each(file, arrays, len(header), offsets), record_json)
    file.seek(0)
    file.write(_header(arrays, {_METADATA_KEY: checksum + record_json})[0])


def write_safetensors(file: BinaryIO, arrays: WritableArrays, metadata: Mapping[str, str]) -> None:
    """Write the safetensors format to an open file, one array at a time.

    The safetensors library would first copy all the arrays, which are gigabytes in a checkpoint.
    """
    header, offsets = _header(arrays, metadata)
    file.write(header)
    for _ in _write_each(file, arrays, len(header), offsets):
        pass


def _header(arrays: WritableArrays, metadata: Mapping[str, str]) -> tuple[bytes, dict[str, int]]:
    """Return all that precedes the arrays in a file, and where each of them starts after that."""
    entries: dict[str, Any] = {"__metadata__": metadata}
    offsets = {}
    end = 0
    # The widest types come first, so that every array is aligned.
    for name in sorted(arrays, key=lambda name: (-arrays[name].dtype.itemsize, name)):
        shape, dtype = arrays[name].shape, arrays[name].dtype
        offsets[name] = end
        end += math.prod(shape) * dtype.itemsize
        type_name = "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
        entries[name] = {"dtype": type_name, "shape": shape, "data_offsets": [offsets[name], end]}
    header_json = json.dumps(entries, separators=(",", ":")).encode()
    header_json += b" " * (-len(header_json) % _ALIGNMENT_BYTES)
    return len(header_json).to_bytes(_HEADER_SIZE_BYTES, "little") + header_json, offsets


def _write_each(
    file: BinaryIO, arrays: WritableArrays, start: int, offsets: Mapping[str, int]
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Write the arrays in the order of their names, and yield each as it was written."""
    for name in sorted(arrays):
        item = arrays[name]
        array = item.compute() if isinstance(item, LazyArray) else item
        array = np.asarray(array, array.dtype.newbyteorder("<"), order="C")
        file.seek(start + offsets[name])
        file.write(array.data)
        yield name, array


def read_tensors(path: Path, *, mapped: bool = False) -> tuple[Arrays, dict[str, Any]]:
    """Read the arrays and the JSON record of a file, and verify its checksum.

    With `mapped`, the arrays are memory-mapped. A change to them never reaches the file.
    """
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    try:
        with safetensors.safe_open(path, "np") as file:
            arrays = _memory_map(path) if mapped else {name: file.get_tensor(name) for name in file.offset_keys()}
            metadata = (file.metadata() or {}).get(_METADATA_KEY, "")
    except (safetensors.SafetensorError, OSError, TypeError, ValueError, MemoryError) as error:
        raise read_failure(path, error, error) from None
    checksum, record_json = metadata[:_CHECKSUM_DIGITS], metadata[_CHECKSUM_DIGITS:]
    if checksum != _checksum(sorted(arrays.items()), record_json):
        raise damaged(path, "its checksum is wrong")
    return arrays, json.loads(record_json)


def read_header(path: Path) -> tuple[dict[str, Any], int]:
    """Return the entry of each tensor in a file that the library has checked, and the byte where their data starts."""
    with path.open("rb") as file:
        header_size = int.from_bytes(file.read(_HEADER_SIZE_BYTES), "little")
        header = json.loads(file.read(header_size))
        header.pop("__metadata__", None)
        return header, file.tell()


def _memory_map(path: Path) -> Arrays:
    header, data_start = read_header(path)
    data = np.asarray(np.memmap(path, np.uint8, "c"))[data_start:]
    arrays = {}
    for name, entry in header.items():
        start, end = entry["data_offsets"]
        kind, bits = entry["dtype"][0], int(entry["dtype"][1:])  # Such as "F32".
        arrays[name] = data[start:end].view(f"<{kind.lower()}{bits // 8}").reshape(entry["shape"])
    return arrays


def release_pages(array: NDArray[Any]) -> None:
    """If an array is memory-mapped, free the memory that reading its file took. What is used again is read again."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if CAN_RELEASE_PAGES and isinstance(owner, mmap.mmap):
        owner.madvise(mmap.MADV_DONTNEED)


def _checksum(arrays: Iterable[tuple[str, NDArray[Any]]], record_json: str) -> str:
    """Return the CRC-32, in hexadecimal, of the record and of each array's name, type, shape and data, in order."""
    checksum = zlib.crc32(record_json.encode())
    for name, array in arrays:
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.data, checksum)
        release_pages(array)
    return f"{checksum:0{_CHECKSUM_DIGITS}x}"
