"""Named arrays and a JSON record in one safetensors file, with a checksum over both."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from zhuyi.config.errors import InputError
from zhuyi.storage.atomic import write_whole

Arrays = dict[str, NDArray[Any]]


def damaged(path: Path, reason: object) -> InputError:
    return InputError(f"{path} is damaged or incomplete: {str(reason).rstrip('.')}.")


def write_tensors(path: Path, arrays: Arrays, record: Mapping[str, Any] | None = None) -> None:
    write_whole(path, tensors_to_bytes(arrays, record or {}))


def tensors_to_bytes(arrays: Arrays, record: Mapping[str, Any]) -> bytes:
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    text = json.dumps(record)
    # One key, since several are written in no fixed order and equal models should be equal files.
    return safetensors.numpy.save(arrays, {"zhuyi": f"{_checksum(arrays, text):08x}{text}"})


def read_tensors(path: Path) -> tuple[Arrays, dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    try:
        with safetensors.safe_open(path, "np") as file:
            arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
            note = (file.metadata() or {}).get("zhuyi", "")
    except (safetensors.SafetensorError, OSError, TypeError, ValueError) as error:
        raise damaged(path, error) from None
    if note[:8] != f"{_checksum(arrays, note[8:]):08x}":
        raise damaged(path, "its checksum is wrong")
    return arrays, json.loads(note[8:])


def _checksum(arrays: Arrays, text: str) -> int:
    checksum = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.data, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum))
    return checksum
