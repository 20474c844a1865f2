"""The tokens of a large corpus: made once, on all cores, into a file that is mapped and that later runs find."""

import contextlib
import hashlib
import itertools
import json
import signal
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import loky
import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from zhuyi.console import Notify
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.data.example import Example
from zhuyi.data.filtering import Selection
from zhuyi.datasets.base import DroppedExamples, EncodingConfig, TaskDataset
from zhuyi.datasets.translate import BLOCK
from zhuyi.errors import InputError, pluralize
from zhuyi.storage.cache import cache_folder, make_private
from zhuyi.storage.tensors import read_tensors, write_tensors
from zhuyi.version import __version__

_MOST_WORKERS, _KEPT_FILES = 16, 3
_IDLE_SECONDS = 20  # Then a worker ends, so that none outlives a run that is killed.
_SIDES = ("source", "target")


def encode_once(
    dataset: TaskDataset,
    selection: Selection,
    chosen: NDArray[np.bool_],
    encoding_config: EncodingConfig,
    notify: Notify,
) -> tuple[EncodedPairs, DroppedExamples]:
    """As `TaskDataset.encode`, for a course whose rows follow from the two sides of an example."""
    folder = cache_folder("corpora")
    path = folder / f"{_key(dataset, selection, chosen, encoding_config)}.safetensors"
    with contextlib.suppress(InputError):  # It is missing, or damaged.
        found = _read(path)
        notify(f"Taking the tokens of an earlier run on the same text, from {path}.")
        with contextlib.suppress(OSError):
            path.touch()
        return found
    try:
        make_private(folder)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. ZHUYI_CACHE names another folder.") from None
    with FileLock(folder / "lock"):  # One run at a time writes here, so any partial file is a dead run's.
        with contextlib.suppress(InputError):  # The run that was waited for may have made it.
            return _read(path)
        notify(f"Tokenising {pluralize(int(chosen.sum()), dataset.noun)} into {path}.")
        kept = sorted(folder.glob("*.safetensors"), key=lambda it: -it.stat().st_mtime)
        for old in (*kept[_KEPT_FILES - 1 :], *folder.glob(".*.partial")):
            with contextlib.suppress(OSError):
                old.unlink()
        vocabulary = max(len(encoding_config.source), len(encoding_config.target))
        _write(path, _encoded(dataset, selection.examples(chosen), encoding_config), vocabulary)
        return _read(path)


def _key(dataset: TaskDataset, selection: Selection, chosen: NDArray[np.bool_], encoding_config: EncodingConfig) -> str:
    """Of every pair's text, and of the tokenizers: their tokens, and how they cut the first pairs."""
    probe, _ = dataset.encode(itertools.islice(selection.examples(chosen), BLOCK), encoding_config)
    tokens = [side.pieces(range(len(side))) for side in (encoding_config.source, encoding_config.target)]
    digest = hashlib.sha256(
        json.dumps([__version__, encoding_config.max_length, encoding_config.prompt, tokens]).encode()
    )
    for array in (selection.fingerprints[chosen], probe.source.tokens, probe.target.tokens):
        digest.update(array.data)
    return digest.hexdigest()[:32]


def _encoded(
    dataset: TaskDataset, examples: Iterator[Example], encoding_config: EncodingConfig
) -> Iterator[tuple[EncodedPairs, DroppedExamples]]:
    """Encode a block at a time, in order, on all cores."""
    blocks = iter(lambda: list(itertools.islice(examples, BLOCK)), [])
    count = min(_MOST_WORKERS, loky.cpu_count())
    # The tokenizers work without Python's lock, but masking does not.
    with _processes(count) if encoding_config.masker else ThreadPoolExecutor(count) as pool:
        pending = [pool.submit(dataset.encode, block, encoding_config) for block in itertools.islice(blocks, count + 1)]
        while pending:
            pending += [pool.submit(dataset.encode, block, encoding_config) for block in itertools.islice(blocks, 1)]
            yield pending.pop(0).result()


def _processes(count: int) -> Executor:
    """Start worker processes that ignore Ctrl-C. Unlike multiprocessing's, they do not run the user's script again."""
    return loky.ProcessPoolExecutor(
        count, timeout=_IDLE_SECONDS, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )


def _write(path: Path, blocks: Iterator[tuple[EncodedPairs, DroppedExamples]], vocabulary: int) -> None:
    kind, reasons = np.uint16 if vocabulary <= 2**16 else np.int32, dict[str, list[int]]()
    with contextlib.ExitStack() as stack:
        files = {side: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for side in _SIDES}
        lengths: dict[str, list[NDArray[np.int32]]] = {side: [] for side in _SIDES}
        for count, (rows, losses) in enumerate(blocks):
            for side, sequences in zip(_SIDES, (rows.source, rows.target), strict=True):
                files[side].write(sequences.tokens.astype(kind).data)
                lengths[side].append(sequences.lengths)
            for number, reason in losses.dropped.items():
                reasons.setdefault(reason, []).append(count * BLOCK + number)
        arrays: dict[str, Any] = {f"dropped.{reason}": np.array(numbers) for reason, numbers in reasons.items()}
        for side, file in files.items():
            file.flush()
            arrays[f"{side}.tokens"] = np.memmap(file, kind, "r") if file.tell() else np.zeros(0, kind)
            arrays[f"{side}.lengths"] = np.concatenate(lengths[side])
        write_tensors(path, arrays)
    path.chmod(0o600)


def _read(path: Path) -> tuple[EncodedPairs, DroppedExamples]:
    arrays, _ = read_tensors(path, mapped=True)
    source, target = (Sequences(arrays.pop(f"{side}.tokens"), arrays.pop(f"{side}.lengths")) for side in _SIDES)
    dropped = {number: name.removeprefix("dropped.") for name, numbers in arrays.items() for number in numbers.tolist()}
    return EncodedPairs(source, target), DroppedExamples(dropped)
