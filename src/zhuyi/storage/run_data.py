"""The checkpoint's copy of the data, and the files that it came from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.storage.manifest import Versioned, parse_record
from zhuyi.storage.tensors import read_tensors, write_tensors


class _Origin(Versioned):
    files: dict[str, str]


@dataclass(frozen=True)
class RunData:
    training: EncodedPairs
    validation: EncodedPairs
    files: dict[str, str]
    """The digest of each file read, by its absolute path."""

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {}
        for split, pairs in (("training", self.training), ("validation", self.validation)):
            for side, sequences in (("source", pairs.source), ("target", pairs.target)):
                arrays |= {f"{split}.{side}.tokens": sequences.tokens, f"{split}.{side}.lengths": sequences.lengths}
        write_tensors(path, arrays, _Origin(files=self.files).model_dump())

    @classmethod
    def read(cls, path: Path) -> "RunData":
        arrays, record = read_tensors(path)
        files = parse_record(record, path, _Origin).files

        def sequences(name: str) -> Sequences:
            return Sequences(arrays[f"{name}.tokens"], arrays[f"{name}.lengths"])

        splits = (EncodedPairs(sequences(f"{s}.source"), sequences(f"{s}.target")) for s in ("training", "validation"))
        return cls(next(splits), next(splits), files)


def digests(paths: Sequence[Path]) -> dict[str, str]:
    """Of those that are files. A pipe cannot be read again, so it has nothing to compare with."""
    found = {}
    for path in paths:
        if path.is_file():
            with path.open("rb") as file:
                found[str(path.absolute())] = hashlib.file_digest(file, "sha256").hexdigest()
    return found
