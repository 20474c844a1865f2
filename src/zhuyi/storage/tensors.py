"""Named arrays and a JSON record in one safetensors file, with a checksum over both."""

import io
import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors
from numpy.typing import NDArray

from zhuyi.errors import InputError, is_out_of_memory
from zhuyi.storage.atomic import replacing

Arrays = dict[str, NDArray[Any]]


def damaged(path: Path, reason: object) -> InputError:
    return InputError(f"{path} is damaged or incomplete: {str(reason).rstrip('.')}.")


def read_failure(path: Path, error: Exception, reason: object) -> Exception:
    """Return the error for a file that could not be read. A lack of memory is no fault of the file."""
    if is_out_of_memory(error):
        return MemoryError(f"There is not enough memory to load {path} ({path.stat().st_size / 1e6:,.0f} MB).")
    return damaged(path, reason)


def write_tensors(path: Path, arrays: Arrays, record: Mapping[str, Any] | None = None) -> None:
    with replacing(path) as file:
        _write_checked(file, arrays, record or {})


def tensors_to_bytes(arrays: Arrays, record: Mapping[str, Any]) -> bytes:
    _write_checked(file := io.BytesIO(), arrays, record)
    return file.getvalue()


def _write_checked(file: BinaryIO, arrays: Arrays, record: Mapping[str, Any]) -> None:
    arrays, text = {name: np.ascontiguousarray(array) for name, array in arrays.items()}, json.dumps(record)
    write_safetensors(file, arrays, {"zhuyi": f"{_checksum(arrays, text):08x}{text}"})


def write_safetensors(file: BinaryIO, arrays: Arrays, metadata: Mapping[str, str]) -> None:
    """An array at a time. To write to an open file, the library needs a copy of them all: gigabytes in a checkpoint."""
    ordered = sorted(arrays.items(), key=lambda item: (-item[1].itemsize, item[0]))  # So that each is aligned.
    header: dict[str, Any] = {"__metadata__": metadata}
    end = 0
    for name, array in ordered:
        kind = "BOOL" if array.dtype == bool else f"{array.dtype.kind.upper()}{8 * array.itemsize}"
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [end, end := end + array.nbytes]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    file.write(len(text).to_bytes(8, "little") + text)
    for _, array in ordered:
        file.write(np.ascontiguousarray(array, array.dtype.newbyteorder("<")).data)


def read_tensors(path: Path, *, mapped: bool = False) -> tuple[Arrays, dict[str, Any]]:
    """Those that are `mapped` cannot be changed, and the system may drop them from memory."""
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    try:
        with safetensors.safe_open(path, "np") as file:
            arrays = _mapped(path) if mapped else {name: file.get_tensor(name) for name in file.offset_keys()}
            note = (file.metadata() or {}).get("zhuyi", "")
    except (safetensors.SafetensorError, OSError, TypeError, ValueError, MemoryError) as error:
        raise read_failure(path, error, error) from None
    if note[:8] != f"{_checksum(arrays, note[8:]):08x}":
        raise damaged(path, "its checksum is wrong")
    return arrays, json.loads(note[8:])


def read_header(path: Path) -> tuple[dict[str, Any], int]:
    """Return the entry of each tensor in a file that the library has checked, and the byte where their data starts."""
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        return header, file.tell()


def _mapped(path: Path) -> Arrays:
    header, start = read_header(path)
    content = np.asarray(np.memmap(path, np.uint8, "r"))
    return {
        name: content[start:][slice(*it["data_offsets"])]
        .view(f"<{it['dtype'][0].lower()}{int(it['dtype'][1:]) // 8}")
        .reshape(it["shape"])
        for name, it in header.items()
    }


def _checksum(arrays: Arrays, text: str) -> int:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum))
    return checksum
