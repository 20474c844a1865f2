"""Reading images and audio, and extracting the feature vectors that a model takes as input."""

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
    """Turns an image or audio file into a sequence of feature vectors."""

    def __call__(self, path: Path, limits: Limits) -> Floats:
        """Return the features of a file, as `[positions, features]`."""


class Unreadable(InputError):
    """One media file cannot be read. The caller may drop it, with `fault` as the reason, and go on with the others."""

    def __init__(self, path: Path, fault: str, hint: str = "") -> None:
        super().__init__(f"Cannot read {path}: {fault}.{hint}")
        self.fault = fault


@contextlib.contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    """Open a media file, and raise `Unreadable` unless it is a regular file with some content."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # The decoders seek, which a pipe does not allow.
            raise Unreadable(path, "it is a folder" if path.is_dir() else "it is no ordinary file")
        file = path.open("rb")
    except FileNotFoundError:
        raise Unreadable(path, "there is no such file", similar_path(path)) from None
    except Unreadable:
        raise
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Unreadable(path, str(reason).lower()) from None
    with file:
        if os.fstat(file.fileno()).st_size == 0:
            raise Unreadable(path, "it is empty")
        yield file
