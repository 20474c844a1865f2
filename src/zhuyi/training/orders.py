"""What the first process of a team tells the others. It alone reads the data, keeps the time, validates and writes."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from zhuyi.data.batching import Indices
from zhuyi.runtime.team import Team
from zhuyi.storage.folder import Folder
from zhuyi.storage.run_data import digests

_BLOCK = 2**24


class Begin(NamedTuple):
    """Take up the run from the checkpoint in this folder."""

    folder: Path
    digests: list[str]
    device: str


class Step(NamedTuple):
    batches: Sequence[Indices]
    number: int
    factor: float


def _digests(folder: Folder) -> list[str]:
    return list(digests([folder.manifest, folder.state]).values())


def hand_over(team: Team, folder: Folder, device: str) -> None:
    """Its files are sent only if some process cannot see them."""
    team.share(Begin(folder.path, _digests(folder), device))
    if team.anyone(False):
        for path in filter(Path.exists, folder.run_files):
            with path.open("rb") as file:
                for block in iter(functools.partial(file.read, _BLOCK), b""):
                    team.share((path.relative_to(folder.path), block))
        team.share(None)


@contextlib.contextmanager
def taken_over(team: Team, order: Begin) -> Iterator[Folder]:
    is_unseen = _digests(Folder(order.folder)) != order.digests
    with tempfile.TemporaryDirectory(prefix="zhuyi-") as scratch:
        for name, block in iter(team.share, None) if team.anyone(is_unseen) else ():
            if is_unseen:
                Path(scratch, name).parent.mkdir(exist_ok=True)
                with Path(scratch, name).open("ab") as file:
                    file.write(block)
        yield Folder(Path(scratch) if is_unseen else order.folder)
