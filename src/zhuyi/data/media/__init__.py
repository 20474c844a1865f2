"""Images and sound: their files, and the vectors that a model reads of them."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Protocol

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.limits import Limits
from zhuyi.data.files import similar_path
from zhuyi.errors import InputError

Floats = NDArray[np.float32]


class FeatureExtractor(Protocol):
    def __call__(self, path: Path, limits: Limits) -> Floats:
        """`[positions, features]`"""


class Unreadable(InputError):
    """A fault of one file, which need not stop the work on others."""

    def __init__(self, path: Path, fault: str, hint: str = "") -> None:
        super().__init__(f"Cannot read {path}: {fault}.{hint}")
        self.fault = fault


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # The readers go back and forth in it, which a pipe does not allow.
            raise Unreadable(path, "it is a folder" if path.is_dir() else "it is no ordinary file")
        file = path.open("rb")
    except FileNotFoundError:
        raise Unreadable(path, "there is no such file", similar_path(path)) from None
    except Unreadable:
        raise
    except (OSError, ValueError) as error:
        raise Unreadable(path, str(getattr(error, "strerror", None) or error).lower()) from None
    with file:
        if not os.fstat(file.fileno()).st_size:
            raise Unreadable(path, "it is empty")
        yield file
