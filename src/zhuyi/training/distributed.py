"""What the first process of a team tells the others. It alone reads the data, keeps the time, validates and writes."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from zhuyi.data.batching import Indices
from zhuyi.runtime.distributed import ProcessGroup
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.run_data import digests

_BLOCK = 2**24


class StartMessage(NamedTuple):
    """Take up the run from the checkpoint in this folder."""

    folder: Path
    digests: list[str]
    device: str


class StepMessage(NamedTuple):
    batches: Sequence[Indices]
    number: int
    factor: float


def _digests(folder: ModelFolder) -> list[str]:
    return list(digests([folder.manifest, folder.state]).values())


def broadcast_checkpoint(group: ProcessGroup, folder: ModelFolder, device: str) -> None:
    """Its files are sent only if some process cannot see them."""
    group.share(StartMessage(folder.path, _digests(folder), device))
    if group.anyone(False):
        for path in filter(Path.exists, folder.run_files):
            with path.open("rb") as file:
                for block in iter(functools.partial(file.read, _BLOCK), b""):
                    group.share((path.relative_to(folder.path), block))
        group.share(None)


@contextlib.contextmanager
def receive_checkpoint(group: ProcessGroup, order: StartMessage) -> Iterator[ModelFolder]:
    is_unseen = _digests(ModelFolder(order.folder)) != order.digests
    with tempfile.TemporaryDirectory(prefix="zhuyi-") as scratch:
        for name, block in iter(group.share, None) if group.anyone(is_unseen) else ():
            if is_unseen:
                Path(scratch, name).parent.mkdir(exist_ok=True)
                with Path(scratch, name).open("ab") as file:
                    file.write(block)
        yield ModelFolder(Path(scratch) if is_unseen else order.folder)
