"""The model folder: the paths of its files, reading and writing them, and locking it for a run."""

import contextlib
import hashlib
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import filelock
import numpy as np
from numpy.typing import NDArray

from zhuyi.data.files import similar_path
from zhuyi.errors import InputError
from zhuyi.storage import atomic
from zhuyi.storage.atomic import partial_files, remove, retry_in_use, write_atomic
from zhuyi.storage.cache import CacheEntry, DataFiles
from zhuyi.storage.checkpoint_files import SMALL_FILES, Files
from zhuyi.storage.manifest import FORMAT_VERSION, Manifest, read_record, to_json
from zhuyi.storage.run_data import read_fingerprints
from zhuyi.storage.tensors import Arrays, WritableArrays, damaged, read_tensors, write_tensors
from zhuyi.tokenization.sentencepiece import SentencePieceTokenizer, TrainableTokenizer
from zhuyi.tokenization.words import WordTokenizer

BASE_FILES = "base-files"
"""The subfolder with the configs and tokenizer files of a pretrained base model."""
_EVENT_FILE = "events.out.tfevents.{}.zhuyi"
_DROPPED_RECORD = re.compile(rb'{"file": .*, "line": \d+, "reason": ')
_DROPPED_RECORD_BYTES = 9000  # Enough for the start of a record with two paths of the greatest length.


class Tokenizers(NamedTuple):
    """The source and target tokenizer, which are one object if the vocabulary is shared."""

    source: TrainableTokenizer
    target: TrainableTokenizer

    @property
    def files(self) -> dict[str, bytes]:
        """The content of each tokenizer file, by its name. A shared tokenizer is saved as the target's."""
        files = {}
        if self.source is not self.target:
            files[f"source{self.source.suffix}"] = self.source.model
        files[f"target{self.target.suffix}"] = self.target.model
        return files


def digests_of(files: Mapping[str, bytes]) -> dict[str, str]:
    """Return the SHA-256 digest of each file, by its name."""
    return {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}


class ModelFolder:
    """A folder that holds one model and its training checkpoint. It need not exist yet."""

    def __init__(self, path: Path) -> None:
        path = path.expanduser()
        self.path = path

        # The model.
        self.manifest = path / "zhuyi.json"
        self.weights = path / "model.safetensors"
        self.vit = path / "base.safetensors"
        """The frozen image encoder of a captioning model."""

        # Records of its training.
        self.settings = path / "settings.json"
        self.metrics = path / "metrics.jsonl"
        self.curve = path / "learning-curve.png"
        self.own_data = DataFiles(path, "checkpoint/data.safetensors")
        """The examples in a folder of format 1. Later formats keep them in the cache."""

        # Files of `zhuyi compare`.
        self.comparison = path / "comparison.json"
        """The request of a comparison. A folder with this file holds model folders, and no model of its own."""
        self.outputs = path / "comparison-outputs.txt"

        # What `zhuyi resume` needs.
        self.checkpoint = path / "checkpoint"
        self.state = self.checkpoint / "state.safetensors"
        self.origin = self.checkpoint / "data.json"
        self.frozen = self.checkpoint / "frozen.safetensors"
        """The weights that fine-tuning does not change, which are written only once."""
        self.request = self.checkpoint / "request.json"
        self._lock = self.checkpoint / "lock"

    def __str__(self) -> str:
        return str(self.path)

    @property
    def event_files(self) -> list[Path]:
        """The files that `--tensorboard` has written."""
        return sorted(self.path.glob(_EVENT_FILE.format("*")))

    def new_event_file(self) -> Path:
        """Return a name for an event file. TensorBoard reads them in the order of their names."""
        return self.path / _EVENT_FILE.format(f"{time.time():.6f}")

    @property
    def run_files(self) -> list[Path]:
        """Every file that a run may write. The manifest, which marks the others as zhuyi's, comes last."""
        tokenizers = [
            self.path / f"{side}{kind.suffix}"
            for side in ("source", "target")
            for kind in (SentencePieceTokenizer, WordTokenizer)
        ]
        tokenizers += [self.path / BASE_FILES / name for name in SMALL_FILES]
        records = [self.settings, self.metrics, self.curve, *self.event_files, self.outputs, *self.own_data.all]
        return [self.state, self.origin, self.frozen, self.weights, self.vit, *tokenizers, *records, self.manifest]

    def require_model(self) -> None:
        """Raise an error that says what is here instead, unless the folder holds a model."""
        if not self.path.is_dir():
            what = "is a file, not a model folder" if self.path.exists() else "is no folder"
            raise InputError(f"{self} {what}.{similar_path(self.path, folders=True)}")
        if self.comparison.exists():
            manifests = sorted(self.path.glob(f"*/{self.manifest.name}"))
            example = manifests[0].parent if manifests else self.path / "NAME"
            raise InputError(f"{self} holds a comparison. Name one of its models, such as {example}.")
        if self.request.exists() and not self.manifest.exists():
            raise InputError(f"{self} has no model yet: its run is starting, or was stopped at the start.")
        if not self.manifest.exists():
            raise InputError(f"{self} is not a zhuyi model folder: {self.manifest} is missing.")

    def read_manifest(self) -> Manifest:
        self.require_model()
        return read_record(self.manifest, Manifest)

    def read_tokenizers(self, manifest: Manifest) -> Tokenizers:
        """Load the tokenizers of a model that was trained from scratch."""
        kind = WordTokenizer if manifest.tokens == "words" else SentencePieceTokenizer

        def read(side: str) -> TrainableTokenizer:
            return kind(self._read_verified(side + kind.suffix, manifest)).for_task(manifest.task)

        target = read("target")
        if manifest.settings and manifest.settings.shared_vocabulary:
            return Tokenizers(target, target)
        return Tokenizers(read("source"), target)

    def read_base_files(self, manifest: Manifest) -> Files:
        """Verify and return the configs and tokenizer files of a model that was fine-tuned from a pretrained one."""
        for name in (f"{BASE_FILES}/{name}" for name in SMALL_FILES):
            if name in manifest.tokenizers or (self.path / name).exists():
                self._read_verified(name, manifest)
        return Files(self.path / BASE_FILES)

    def _read_verified(self, name: str, manifest: Manifest) -> bytes:
        """Read a file, and check it against its checksum in the manifest."""
        path = self.path / name
        if not path.is_file():
            raise InputError(f"{path} is missing.")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != manifest.tokenizers.get(name):
            raise damaged(path, f"its checksum is not the one in {self.manifest}")
        return content

    def read_weights(self, mapped: bool = False) -> Arrays:
        with contextlib.ExitStack() as stack:
            # On Windows, a run cannot replace the file while it is open here.
            with contextlib.suppress(OSError):  # `read_tensors` says what is wrong.
                stack.enter_context(retry_in_use(lambda: self.weights.open("rb")))
            return read_tensors(self.weights, mapped=mapped)[0]

    def data_files(self) -> DataFiles:
        """Return the paths of the run's examples, which need not exist, and mark their cache entry as used."""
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
        """Read the fingerprints of the training examples. Return None if this user's cache does not have them."""
        try:
            return read_fingerprints(self.data_files().fingerprints)
        except (InputError, OSError):
            return None

    def write_files(self, files: Mapping[str, bytes]) -> None:
        """Write files, given by their paths relative to the folder."""
        for name, content in files.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            write_atomic(self.path / name, content)

    def write_weights(self, weights: WritableArrays) -> None:
        write_tensors(self.weights, weights)

    def write_manifest(self, manifest: Manifest) -> None:
        """Write the manifest in the current format, since even one that was read in an older has today's keys."""
        write_atomic(self.manifest, to_json(manifest.dump() | {"format_version": FORMAT_VERSION}))

    def check_free(self, overwrite: bool, inputs: Iterable[Path]) -> None:
        """Raise an error if a run here would replace or mix with the user's files.

        `overwrite` allows a folder that is not empty. The `inputs` of the run are never replaced.
        """
        self._refuse_file()
        if self.comparison.exists():
            raise InputError(f"{self} holds a comparison. A model needs a folder of its own.")
        run_files = {path.resolve() for path in self.run_files}
        for path in inputs:
            if path.resolve() in run_files:
                raise InputError(f"{path} is an input, but a run in {self} would replace it. Choose another folder.")

        harmless = self._leftovers()
        existing = [path for path in _list_folder(self.path) + _list_folder(self.checkpoint) if path not in harmless]
        if existing and not overwrite:
            if self.manifest.exists():
                raise InputError(
                    f"{self} holds a model already. Go on with it (zhuyi resume {self}), "
                    "choose another folder, or replace it with --overwrite."
                )
            raise InputError(
                f"{self} holds other files, such as {existing[0].name}. Choose another folder, "
                "or use this one with --overwrite, which leaves them alone."
            )
        foreign = [path for path in existing if path in self.run_files or path.name == BASE_FILES]
        if foreign and not self.manifest.exists():
            raise InputError(f"{foreign[0]} is not zhuyi's, and a run would replace it. Choose another folder.")

    def _leftovers(self) -> set[Path]:
        """Return the paths that a run which never started, or a dry run of format 1, may have left behind."""
        paths = {self.checkpoint, self.request, self._lock, *partial_files(self.request)}
        with contextlib.suppress(OSError), self.own_data.dropped.open("rb") as file:
            if _DROPPED_RECORD.match(file.read(_DROPPED_RECORD_BYTES)):
                paths.add(self.own_data.dropped)
        return paths

    def _refuse_file(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"-o names a folder for the model, but {self} is a file.")

    def clear(self) -> None:
        """Remove the files of an earlier run, except its manifest, which the next run replaces."""
        for path in self.run_files[:-1]:
            remove(path)
        with contextlib.suppress(OSError):
            (self.path / BASE_FILES).rmdir()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder for one run. The operating system releases the lock if the process dies."""
        self._refuse_file()
        created = [path for path in (self.checkpoint, *self.checkpoint.parents) if not path.exists()]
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
                if created and _list_folder(self.checkpoint) == [self._lock]:
                    self._lock.unlink()
                for path in created:
                    path.rmdir()
            lock.release()

    def _remove_partial_files(self) -> None:
        """Delete the temporary files of a run that was killed."""
        for path in (*self.run_files, self.request, self.comparison):
            for partial in partial_files(path):
                with contextlib.suppress(OSError):
                    partial.unlink()


def _list_folder(path: Path) -> list[Path]:
    return sorted(path.iterdir()) if path.is_dir() else []
