"""The messages that rank 0 broadcasts in data parallel training.

Only rank 0 reads the data, keeps the time, validates and saves. The other ranks take the steps that it sends them.
"""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from zhuyi.data.batching import Indices
from zhuyi.runtime.distributed import ProcessGroup
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.run_data import digests
from zhuyi.training.job import Job
from zhuyi.training.step import BaseStepper

_BLOCK_BYTES = 2**24


class StartMessage(NamedTuple):
    """Tells the other ranks to load the checkpoint in a folder."""

    folder: Path
    digests: list[str]
    """Of the manifest and the checkpoint, by which a rank knows whether it sees the same files."""
    device: str


class StepMessage(NamedTuple):
    """Tells the other ranks to take a training step."""

    batches: Sequence[Indices]
    step: int
    lr_factor: float
    epoch: int
    done: float

    def take_step(self, job: Job, stepper: BaseStepper) -> tuple[float, int]:
        """Take this rank's part in the step. Return the loss and its count."""
        job.begin_step(self.epoch, self.done)
        return stepper(self.batches, self.step, self.lr_factor)


def _digests(folder: ModelFolder) -> list[str]:
    return list(digests([folder.manifest, folder.state]).values())


def broadcast_checkpoint(group: ProcessGroup, folder: ModelFolder, device: str) -> None:
    """Tell the other ranks where the checkpoint is, and send its files if any of them cannot see that folder."""
    group.broadcast(StartMessage(folder.path, _digests(folder), device))
    any_needs_files = group.any_rank(False)
    if not any_needs_files:
        return
    for path in filter(Path.exists, folder.run_files):
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                group.broadcast((path.relative_to(folder.path), block))
    group.broadcast(None)


@contextlib.contextmanager
def receive_checkpoint(group: ProcessGroup, message: StartMessage) -> Iterator[ModelFolder]:
    """Yield the folder that rank 0 has announced, or a temporary copy if this rank cannot see it."""
    needs_files = _digests(ModelFolder(message.folder)) != message.digests
    with tempfile.TemporaryDirectory(prefix="zhuyi-") as scratch:
        if group.any_rank(needs_files):
            # Every rank takes part in a broadcast, whether it needs the files or not.
            for name, block in iter(group.broadcast, None):
                if needs_files:
                    _append(Path(scratch, name), block)
        yield ModelFolder(Path(scratch) if needs_files else message.folder)


def _append(path: Path, block: bytes) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(block)
