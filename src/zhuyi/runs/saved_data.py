"""What a run keeps of its data: the examples in the user's cache, and in its folder only where they came from."""

import functools
import hashlib
import json
import secrets
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from zhuyi.console import Notify
from zhuyi.data.batching import EncodedPairs, Vectors
from zhuyi.data.example import Example
from zhuyi.data.files import size_of
from zhuyi.datasets import DATASETS
from zhuyi.datasets.base import TaskDataset
from zhuyi.errors import InputError
from zhuyi.storage.atomic import remove, write_whole
from zhuyi.storage.cache import CacheEntry
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.manifest import FORMAT_VERSION, Manifest, to_json
from zhuyi.storage.origin import DataFile, Origin, Reading, portable
from zhuyi.storage.run_data import RunData, read_fingerprints, write_fingerprints

Fingerprints = NDArray[np.uint64]
_TOKENS_AT_ONCE = 2**22


@dataclass(frozen=True)
class SavedData:
    encoded: RunData
    fingerprints: Fingerprints
    """Of every example that the run has been trained on."""
    dropped: bytes
    """The examples that were left out, as JSON Lines."""
    first: Reading
    latest: Reading | None = None

    @classmethod
    def of(
        cls, dataset: TaskDataset, encoded: RunData, fingerprints: Fingerprints, dropped: bytes, reading: Reading
    ) -> Self:
        """Gather the data that a run begins with."""
        digest = data_digest(dataset, encoded.training, fingerprints, encoded.validation)
        return cls(encoded, np.unique(fingerprints), dropped, reading.with_digests(digest, encoded.files))

    @classmethod
    def from_cache(cls, origin: Origin) -> Self | None:
        """Read the cache's copy. Give None if that is missing or damaged."""
        entry = CacheEntry(origin.data_id)
        try:
            parts = RunData.read(entry.data), read_fingerprints(entry.fingerprints), entry.dropped.read_bytes()
        except (InputError, OSError):
            return None
        entry.touch()
        return cls(*parts, origin.first, origin.latest)

    @functools.cached_property
    def entry(self) -> CacheEntry:
        """Its place in the cache, which is named by the content: runs on the same data share it, and none alters it."""
        source, target = self.encoded.training.source, self.encoded.training.target
        arrays = (source.tokens, source.lengths, target.tokens, target.lengths, self.fingerprints)
        texts = json.dumps([self.encoded.validation, self.encoded.files]).encode()
        return CacheEntry.named_by(texts, self.dropped, *(np.ascontiguousarray(array).data for array in arrays))

    def origin(self, folder: ModelFolder) -> Origin:
        return Origin(data_id=self.entry.name, folder=portable(folder.path), first=self.first, latest=self.latest)

    def write_origin(self, folder: ModelFolder) -> None:
        write_whole(folder.origin, to_json(self.origin(folder).model_dump()))

    def write_to_cache(self, folder: ModelFolder, notify: Notify) -> None:
        """Write the examples to the cache unless they are there, and say where that is."""
        entry = self.entry
        files: dict[str, Any] = {
            entry.dropped.name: self.dropped,
            entry.fingerprints.name: functools.partial(write_fingerprints, fingerprints=self.fingerprints),
            entry.data.name: self.encoded.write,
        }
        # On Windows, another run may have the same file mapped, and then it cannot be replaced.
        if self.from_cache(self.origin(folder)) or entry.write(files):
            notify(f"The data stays out of the model's folder. It is cached in {entry.path}, which only you can read.")
        if self.dropped:
            notify(f"To list what was dropped, with line numbers: zhuyi dropped {shlex.quote(str(folder))}")


def data_digest(
    dataset: TaskDataset, rows: EncodedPairs, fingerprints: Fingerprints, validation: Sequence[Example]
) -> str:
    """Make one digest of a run's training and validation examples, which is the same on every machine.

    Validation has no digest of its own: it may be a single example, and a guess at that could then be confirmed.
    """
    sides = list(map(dataset.sides, validation))
    digest = hashlib.sha256(json.dumps([target for _, target in sides]).encode())
    digest.update(dataset.fingerprints(sides).tobytes() + np.unique(fingerprints).tobytes())
    for side in (rows.source, rows.target):
        digest.update(side.lengths.astype(np.int32).data)
        if not isinstance(side, Vectors):  # Those are rounded differently elsewhere. The fingerprints stand for them.
            for start in range(0, len(side.tokens), _TOKENS_AT_ONCE):
                digest.update(side.tokens[start : start + _TOKENS_AT_ONCE].astype(np.int32).data)
    return digest.hexdigest()


def report_dropped(dropped: bytes, notify: Notify) -> None:
    """Put the dropped examples of a dry run into the cache, and say where."""
    entry = CacheEntry.named_by(dropped)
    if dropped and entry.write({entry.dropped.name: dropped}):
        notify(f"What was dropped is listed in {entry.dropped}, with line numbers.")


def migrate(folder: ModelFolder, notify: Notify) -> None:
    """Move the examples that a folder of format 1 holds into the cache."""
    old = [path for path in folder.own_data.all if path.exists()]
    if not old:
        return
    manifest, entry = folder.read_manifest(), CacheEntry.named_by(secrets.token_bytes())
    if manifest.data_id and old == [folder.own_data.dropped]:  # A move deletes that first, so this one is the user's.
        return
    if manifest.data_id is None:  # Else an earlier move was stopped just before its end.
        reading = _first_reading(folder, manifest) if folder.own_data.data.exists() else None
        files: dict[str, Any] = {entry.dropped.name: b""}
        files[entry.fingerprints.name] = functools.partial(write_fingerprints, fingerprints=np.zeros(0, np.uint64))
        files |= {path.name: functools.partial(shutil.copyfile, path) for path in old}
        if not entry.write(files):
            raise InputError(f"{folder} holds its training data, which must move to the cache before the run goes on.")
        if reading:
            origin = Origin(data_id=entry.name, folder=portable(folder.path), first=reading)
            write_whole(folder.origin, to_json(origin.model_dump()))
        folder.write_manifest(manifest.model_copy(update={"data_id": entry.name, "format_version": FORMAT_VERSION}))
        notify(f"The training data that {folder} held has moved to {entry.path}, which only you can read.")
    for path in old:
        remove(path)


def _first_reading(folder: ModelFolder, manifest: Manifest) -> Reading:
    """Work out how a run of format 1 read its data. It listed the training files, and then those of validation."""
    data = RunData.read(folder.own_data.data)
    files = [DataFile(path=portable(Path(name)), size=size_of(Path(name))) for name in data.files]
    held = {Path(name).name for example in data.validation for name in example.file.split(" + ")}
    first_valid = next((index for index, file in enumerate(files) if Path(file.path).name in held), 0) or len(files)
    fingerprints = folder.read_fingerprints()
    if fingerprints is None:
        fingerprints = np.zeros(0, np.uint64)
    digest = data_digest(DATASETS[manifest.task], data.training, fingerprints, data.validation)
    return Reading(
        files=files[:first_valid] or None, valid=files[first_valid:], languages=manifest.languages, digest=digest
    )
