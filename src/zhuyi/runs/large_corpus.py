"""Tokenize a corpus that is too large for memory: on all cores, into a memory-mapped file that later runs reuse."""

import contextlib
import hashlib
import itertools
import json
import signal
import tempfile
from collections import defaultdict, deque
from collections.abc import Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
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
from zhuyi.datasets.translate import BLOCK_SIZE
from zhuyi.errors import InputError, pluralize
from zhuyi.storage.cache import cache_folder, make_private
from zhuyi.storage.tensors import read_tensors, write_tensors
from zhuyi.version import __version__

_Encoded = tuple[EncodedPairs, DroppedExamples]

_MAX_WORKERS = 16
_MAX_CACHED_CORPORA = 3
_WORKER_IDLE_SECONDS = 20  # An idle worker then exits, so that none outlives a run that is killed.
_SIDES = ("source", "target")


def encode_cached(
    dataset: TaskDataset, selection: Selection, chosen: NDArray[np.bool_], config: EncodingConfig, notify: Notify
) -> _Encoded:
    """Encode the chosen sentence pairs as `TaskDataset.encode` does, or reuse the result of an earlier run."""
    folder = cache_folder("corpora")
    path = folder / f"{_cache_key(dataset, selection, chosen, config)}.safetensors"
    if cached := _read_if_intact(path):
        notify(f"Reusing the tokens of an earlier run on the same text, from {path}.")
        with contextlib.suppress(OSError):
            path.touch()  # The least recently used files are removed first.
        return cached

    try:
        make_private(folder)
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Set ZHUYI_CACHE to another folder.") from None
    with FileLock(folder / "lock"):
        if cached := _read_if_intact(path):  # Another run wrote it while this one waited for the lock.
            return cached
        notify(f"Tokenizing {pluralize(int(chosen.sum()), dataset.noun)} into {path}.")
        _remove_old_files(folder)
        vocabulary = max(len(config.source), len(config.target))
        _write(path, _encode_in_blocks(dataset, selection.examples(chosen), config), vocabulary)
        return _read(path)


def _cache_key(dataset: TaskDataset, selection: Selection, chosen: NDArray[np.bool_], config: EncodingConfig) -> str:
    """Hash the text of every pair, the vocabularies, and the tokens of the first block, which show the splitting."""
    first_block, _ = dataset.encode(itertools.islice(selection.examples(chosen), BLOCK_SIZE), config)
    vocabularies = [tokenizer.pieces(range(len(tokenizer))) for tokenizer in (config.source, config.target)]
    digest = hashlib.sha256(json.dumps([__version__, config.max_length, config.prompt, vocabularies]).encode())
    for array in (selection.fingerprints[chosen], first_block.source.tokens, first_block.target.tokens):
        digest.update(array.data)
    return digest.hexdigest()[:32]


def _remove_old_files(folder: Path) -> None:
    """Make room for one more corpus. The caller holds the lock, so any partial file is from a run that died."""
    newest_first = sorted(folder.glob("*.safetensors"), key=lambda path: -path.stat().st_mtime)
    for path in [*newest_first[_MAX_CACHED_CORPORA - 1 :], *folder.glob(".*.partial")]:
        with contextlib.suppress(OSError):
            path.unlink()


def _encode_in_blocks(dataset: TaskDataset, examples: Iterator[Example], config: EncodingConfig) -> Iterator[_Encoded]:
    """Encode blocks of examples in parallel and yield them in order, with only a few in memory at a time."""
    workers = min(_MAX_WORKERS, loky.cpu_count())
    # The tokenizers release the GIL, but masking protected spans does not.
    executor = _process_pool(workers) if config.masker else ThreadPoolExecutor(workers)
    with executor:
        pending: deque[Future[_Encoded]] = deque()
        while block := list(itertools.islice(examples, BLOCK_SIZE)):
            pending.append(executor.submit(dataset.encode, block, config))
            if len(pending) > workers + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _process_pool(workers: int) -> Executor:
    """Start worker processes that ignore Ctrl-C. Unlike multiprocessing's, they do not run the user's script again."""
    return loky.ProcessPoolExecutor(
        workers, timeout=_WORKER_IDLE_SECONDS, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )


def _write(path: Path, blocks: Iterator[_Encoded], vocabulary: int) -> None:
    """Stream the blocks' tokens into a temporary file for each side, and then join all in one safetensors file."""
    dtype = np.uint16 if vocabulary <= 2**16 else np.int32
    lengths: dict[str, list[NDArray[np.int32]]] = {side: [] for side in _SIDES}
    dropped_by_reason: dict[str, list[int]] = defaultdict(list)
    with contextlib.ExitStack() as stack:
        token_files = {side: stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for side in _SIDES}
        for block_index, (rows, left_out) in enumerate(blocks):
            for side, sequences in zip(_SIDES, (rows.source, rows.target), strict=True):
                token_files[side].write(sequences.tokens.astype(dtype).data)
                lengths[side].append(sequences.lengths)
            for position, reason in left_out.dropped.items():
                dropped_by_reason[reason].append(block_index * BLOCK_SIZE + position)

        arrays: dict[str, Any] = {f"dropped.{reason}": np.array(found) for reason, found in dropped_by_reason.items()}
        for side, file in token_files.items():
            file.flush()
            is_empty = file.tell() == 0  # An empty file cannot be mapped.
            arrays[f"{side}.tokens"] = np.zeros(0, dtype) if is_empty else np.memmap(file, dtype, "r")
            arrays[f"{side}.lengths"] = np.concatenate(lengths[side])
        write_tensors(path, arrays)
    path.chmod(0o600)


def _read(path: Path) -> _Encoded:
    """Map a file that `_write` made into memory."""
    arrays, _ = read_tensors(path, mapped=True)
    source = Sequences(arrays.pop("source.tokens"), arrays.pop("source.lengths"))
    target = Sequences(arrays.pop("target.tokens"), arrays.pop("target.lengths"))
    reasons: dict[int, str] = {}
    for name, indices in arrays.items():
        reasons |= dict.fromkeys(indices.tolist(), name.removeprefix("dropped."))
    return EncodedPairs(source, target), DroppedExamples(reasons)


def _read_if_intact(path: Path) -> _Encoded | None:
    """Read a cached corpus, or return None if its file is missing or damaged."""
    try:
        return _read(path)
    except InputError:
        return None
