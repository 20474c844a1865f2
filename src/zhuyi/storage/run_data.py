"""The checkpoint's copy of the data, and the files that it came from."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zhuyi.data.batching import EncodedPairs, Sequences, Vectors
from zhuyi.data.example import Example
from zhuyi.storage.manifest import Versioned, parse_record
from zhuyi.storage.tensors import read_tensors, write_tensors

_LARGE = 2**27


class _Origin(Versioned):
    files: dict[str, str]


@dataclass(frozen=True)
class RunData:
    training: EncodedPairs
    validation: Sequence[Example]
    files: dict[str, str]
    """The digest of each file read, by its absolute path."""

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {"validation": np.frombuffer(json.dumps(self.validation).encode(), np.uint8)}
        for side, sequences in (("source", self.training.source), ("target", self.training.target)):
            arrays |= {f"{side}.tokens": sequences.tokens, f"{side}.lengths": sequences.lengths}
        if isinstance(self.training.source, Vectors):
            arrays["source.starts"] = self.training.source.starts
        write_tensors(path, arrays, _Origin(files=self.files).model_dump())

    @classmethod
    def read(cls, path: Path) -> "RunData":
        # Windows cannot replace a file that is mapped, so a small one is not.
        arrays, record = read_tensors(path, mapped=path.is_file() and path.stat().st_size > _LARGE)
        files = parse_record(record, path, _Origin).files
        source, target = (Sequences(arrays[f"{it}.tokens"], arrays[f"{it}.lengths"]) for it in ("source", "target"))
        if "source.starts" in arrays:
            source = Vectors(source.tokens, source.lengths, arrays["source.starts"])
        return cls(
            EncodedPairs(source, target), [Example(*it) for it in json.loads(arrays["validation"].tobytes())], files
        )


def digests(paths: Sequence[Path]) -> dict[str, str]:
    """Of those that are files. A pipe cannot be read again, so it has nothing to compare with."""
    found = {}
    for path in paths:
        if path.is_file():
            with path.open("rb") as file:
                found[str(path.absolute())] = hashlib.file_digest(file, "sha256").hexdigest()
    return found
