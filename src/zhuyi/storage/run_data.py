"""Saving and loading a run's encoded examples and their fingerprints."""

import contextlib
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zhuyi.data.batching import EncodedPairs, Sequences, Vectors
from zhuyi.data.example import Example
from zhuyi.data.files import size_of
from zhuyi.storage.manifest import Versioned, parse_record
from zhuyi.storage.tensors import read_tensors, write_tensors

_MAX_BYTES_IN_MEMORY = 2**27  # A larger file is memory-mapped.


class _Metadata(Versioned):
    files: dict[str, str]


@dataclass(frozen=True)
class RunData:
    """The encoded training set and the validation examples of a run."""

    training: EncodedPairs
    validation: Sequence[Example]
    files: dict[str, str]
    """The digest of each file read, by its absolute path. It is empty for a listed file that was missing."""
    corrections: Sequence[Example] = ()
    """The training examples, if the run must learn each exactly."""
    replay: Sequence[Example] = ()
    """A sample of the base model's data, which the run must not forget."""

    @property
    def examples(self) -> dict[str, Sequence[Example]]:
        """The lists of examples that it has as text, by name."""
        optional = {"corrections": self.corrections, "replay": self.replay}
        return {"validation": self.validation} | {name: examples for name, examples in optional.items() if examples}

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {
            name: np.frombuffer(json.dumps(examples).encode(), np.uint8) for name, examples in self.examples.items()
        }
        for side, sequences in (("source", self.training.source), ("target", self.training.target)):
            arrays |= {f"{side}.tokens": sequences.tokens, f"{side}.lengths": sequences.lengths}
        if isinstance(self.training.source, Vectors):
            arrays["source.starts"] = self.training.source.starts
        write_tensors(path, arrays, _Metadata(files=self.files).model_dump())

    @classmethod
    def read(cls, path: Path) -> "RunData":
        is_large = path.is_file() and path.stat().st_size > _MAX_BYTES_IN_MEMORY
        arrays, record = read_tensors(path, mapped=is_large)
        files = parse_record(record, path, _Metadata).files
        source = Sequences(arrays["source.tokens"], arrays["source.lengths"])
        target = Sequences(arrays["target.tokens"], arrays["target.lengths"])
        if "source.starts" in arrays:
            source = Vectors(source.tokens, source.lengths, arrays["source.starts"])

        def examples(name: str) -> list[Example]:
            return [Example(*fields) for fields in json.loads(arrays[name].tobytes())]

        optional = {name: examples(name) for name in ("corrections", "replay") if name in arrays}
        return cls(EncodedPairs(source, target), examples("validation"), files, **optional)


def read_fingerprints(path: Path) -> NDArray[np.uint64]:
    return read_tensors(path)[0]["pairs"]


def write_fingerprints(path: Path, fingerprints: NDArray[np.uint64]) -> None:
    write_tensors(path, {"pairs": fingerprints})


def digests(paths: Sequence[Path]) -> dict[str, str]:
    """Return the SHA-256 digest of each readable file, by its absolute path. Pipes are skipped."""
    digest_by_path = {}
    for path in paths:
        if size_of(path) is not None:
            with contextlib.suppress(PermissionError), path.open("rb") as file:
                digest_by_path[str(path.absolute())] = hashlib.file_digest(file, "sha256").hexdigest()
    return digest_by_path
