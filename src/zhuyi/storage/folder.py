"""The model folder: which files are zhuyi's, and reading and writing the model in it."""

import contextlib
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
from numpy.typing import NDArray

from zhuyi.data.files import similar_path
from zhuyi.errors import InputError
from zhuyi.storage import atomic
from zhuyi.storage.atomic import partial_files, remove, retry_in_use, write_whole
from zhuyi.storage.cache import CacheEntry, DataFiles
from zhuyi.storage.checkpoint_files import SMALL_FILES, Files
from zhuyi.storage.manifest import Manifest, read_record, to_json
from zhuyi.storage.run_data import read_fingerprints
from zhuyi.storage.tensors import Arrays, damaged, read_tensors, write_tensors
from zhuyi.tokenization.sentencepiece import OwnTokenizer, SentencePieceTokenizer
from zhuyi.tokenization.words import WordTokenizer


class Tokenizers(NamedTuple):
    source: OwnTokenizer
    target: OwnTokenizer

    @property
    def files(self) -> dict[str, bytes]:
        target = {f"target{self.target.suffix}": self.target.model}
        return target if self.source is self.target else {f"source{self.source.suffix}": self.source.model, **target}


BASE_FILES = "base-files"


def digests_of(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


class ModelFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser()
        self.manifest, self.weights = path / "zhuyi.json", path / "model.safetensors"
        self.vit = path / "base.safetensors"
        """The frozen base that a captioner sees through."""
        self.settings = path / "settings.json"
        self.metrics, self.curve = path / "metrics.jsonl", path / "learning-curve.png"
        self.own_data = DataFiles(path, "checkpoint/data.safetensors")
        """Where a folder of format 1 has its examples."""
        self.comparison = path / "comparison.json"
        """Where the folder holds no model itself, but those of `compare`."""
        self.outputs = path / "comparison-outputs.txt"
        self.checkpoint = path / "checkpoint"
        self.state, self.origin = self.checkpoint / "state.safetensors", self.checkpoint / "data.json"
        self.frozen = self.checkpoint / "frozen.safetensors"
        """The weights that fine-tuning leaves as they are, written once."""
        self.request, self._lock = self.checkpoint / "request.json", self.checkpoint / "lock"

    def __str__(self) -> str:
        return str(self.path)

    @property
    def run_files(self) -> list[Path]:
        """What a run writes. The manifest, which marks the others as zhuyi's, comes last."""
        tokenizers = [
            self.path / f"{side}{kind.suffix}"
            for side in ("source", "target")
            for kind in (SentencePieceTokenizer, WordTokenizer)
        ]
        tokenizers += [self.path / BASE_FILES / name for name in SMALL_FILES]
        records = [self.settings, self.metrics, self.curve, self.outputs, *self.own_data.all]
        return [self.state, self.origin, self.frozen, self.weights, self.vit, *tokenizers, *records, self.manifest]

    def require_model(self) -> None:
        if not self.path.is_dir():
            what = "is a file, not a model folder" if self.path.exists() else "is no folder"
            raise InputError(f"{self} {what}.{similar_path(self.path, folders=True)}")
        if self.comparison.exists():
            inner = min(self.path.glob(f"*/{self.manifest.name}"), default=self.path / "NAME" / "_").parent
            raise InputError(f"{self} holds a comparison. Name one of its models, such as {inner}.")
        if self.request.exists() and not self.manifest.exists():
            raise InputError(f"{self} has no model yet: its run is starting, or was stopped at the start.")
        if not self.manifest.exists():
            raise InputError(f"{self} is not a zhuyi model folder: {self.manifest} is missing.")

    def read_manifest(self) -> Manifest:
        self.require_model()
        return read_record(self.manifest, Manifest)

    def read_tokenizers(self, manifest: Manifest) -> Tokenizers:
        kind = WordTokenizer if manifest.tokens == "words" else SentencePieceTokenizer

        def read(side: str) -> OwnTokenizer:
            return kind(self._checked(side + kind.suffix, manifest)).for_task(manifest.task)

        target = read("target")
        return Tokenizers(
            target if manifest.settings and manifest.settings.shared_vocabulary else read("source"), target
        )

    def read_base_files(self, manifest: Manifest) -> Files:
        """Of a model of a pretrained family: all that its checkpoint would have, but the weights."""
        for name in (f"{BASE_FILES}/{name}" for name in SMALL_FILES):
            if name in manifest.tokenizers or (self.path / name).exists():
                self._checked(name, manifest)
        return Files(self.path / BASE_FILES)

    def _checked(self, name: str, manifest: Manifest) -> bytes:
        path = self.path / name
        if not path.is_file():
            raise InputError(f"{path} is missing.")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != manifest.tokenizers.get(name):
            raise damaged(path, f"its checksum is not the one in {self.manifest}")
        return content

    def read_weights(self) -> Arrays:
        with contextlib.ExitStack() as stack:
            # On Windows, a run cannot replace the file while it is open here.
            with contextlib.suppress(OSError):  # `read_tensors` says what is wrong.
                stack.enter_context(retry_in_use(lambda: self.weights.open("rb")))
            return read_tensors(self.weights)[0]

    def data_files(self) -> DataFiles:
        """Give the places of the run's examples, which need not exist, and mark them as used."""
        if (name := self.read_manifest().data_id) is None:
            return self.own_data
        entry = CacheEntry(name)
        entry.touch()
        return entry

    @property
    def data(self) -> Path:
        """The file of the run's encoded examples."""
        return self.data_files().data

    def read_fingerprints(self) -> NDArray[np.uint64] | None:
        """Read the fingerprints of the training examples. Give None if this user's cache does not have them."""
        try:
            return read_fingerprints(self.data_files().fingerprints)
        except (InputError, OSError):
            return None

    def write_files(self, files: Mapping[str, bytes]) -> None:
        for name, content in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            write_whole(self.path / name, content)

    def write_weights(self, weights: Arrays) -> None:
        write_tensors(self.weights, weights)

    def write_manifest(self, manifest: Manifest) -> None:
        write_whole(self.manifest, to_json(manifest.dump()))

    def check_free(self, overwrite: bool, inputs: Iterable[Path]) -> None:
        """Refuse to start a run where it would cost the user a file."""
        self._refuse_file()
        if self.comparison.exists():
            raise InputError(f"{self} holds a comparison. A model needs a folder of its own.")
        own = {path.resolve() for path in self.run_files}
        for path in inputs:
            if path.resolve() in own:
                raise InputError(f"{path} is an input, but a run in {self} would replace it. Choose another folder.")
        # What a run that never began, or a dry run of format 1, leaves behind.
        harmless = {self.checkpoint, self.request, self._lock, *partial_files(self.request)}
        with contextlib.suppress(OSError), self.own_data.dropped.open("rb") as file:
            if re.match(rb'{"file": .*, "line": \d+, "reason": ', file.read(9000)):
                harmless.add(self.own_data.dropped)
        there = [path for path in (*_entries(self.path), *_entries(self.checkpoint)) if path not in harmless]
        if there and not overwrite:
            if self.manifest.exists():
                raise InputError(
                    f"{self} holds a model already. Go on with it (zhuyi resume {self}), "
                    "choose another folder, or replace it with --overwrite."
                )
            raise InputError(
                f"{self} holds other files, such as {there[0].name}. Choose another folder, "
                "or use this one with --overwrite, which leaves them alone."
            )
        foreign = [path for path in there if path in self.run_files or path.name == BASE_FILES]
        if foreign and not self.manifest.exists():
            raise InputError(f"{foreign[0]} is not zhuyi's, and a run would replace it. Choose another folder.")

    def _refuse_file(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"-o names a folder for the model, but {self} is a file.")

    def clear(self) -> None:
        """Remove an earlier run, but for its manifest: the next one's takes its place."""
        for path in self.run_files[:-1]:
            remove(path)
        with contextlib.suppress(OSError):
            (self.path / BASE_FILES).rmdir()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder for one run. The system frees the lock when the process dies."""
        self._refuse_file()
        made = [path for path in (self.checkpoint, *self.checkpoint.parents) if not path.exists()]
        lock = filelock.FileLock(self._lock, blocking=False)
        try:
            self.checkpoint.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another run is using {self}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise InputError(f"Cannot write to {self}: {error.strerror}.") from None
        try:
            self._remove_partial_files()
            yield
        finally:
            if atomic.IS_WINDOWS:  # There the file cannot be deleted while it is open, here or in the next run.
                lock.release()
            with contextlib.suppress(OSError):  # A run that was refused leaves nothing behind.
                if made and _entries(self.checkpoint) == [self._lock]:
                    self._lock.unlink()
                for path in made:
                    path.rmdir()
            lock.release()

    def _remove_partial_files(self) -> None:
        """Delete the temporary files of a run that was killed."""
        for path in (*self.run_files, self.request, self.comparison):
            for partial in partial_files(path):
                with contextlib.suppress(OSError):
                    partial.unlink()


def _entries(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else []
