"""Run a command under `torchrun`: rank 0 does the work, and sends its data to the ranks that share the steps."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, ParamSpec, TypeVar

from zhuyi.errors import InputError
from zhuyi.storage.cache import CacheEntry

if TYPE_CHECKING:
    from zhuyi.runtime.distributed import ProcessGroup

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_BLOCK_BYTES = 2**24


def distributed_command(command: Callable[Arguments, Result]) -> Callable[Arguments, Result | None]:
    """Make a command run on rank 0 only. On the other ranks it serves as a data-parallel worker and returns None."""

    @functools.wraps(command)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result | None:
        if not _is_under_torchrun():
            return command(*args, **kwargs)
        from zhuyi.runs.worker_process import run_worker
        from zhuyi.runtime.distributed import current_group, join_process_group

        is_nested = current_group().size > 1  # As when `compare` calls `resume`.
        with join_process_group() as group:
            if group.rank != 0:
                run_worker(group)
                return None
            result = command(*args, **kwargs)
            if not is_nested:
                group.broadcast(None)  # Tell the workers that no run follows.
            return result

    return run


def _is_under_torchrun() -> bool:
    return os.environ.get("WORLD_SIZE", "1") != "1" and "RANK" in os.environ and "MASTER_ADDR" in os.environ


class DataMessage(NamedTuple):
    """Rank 0's announcement that the next run trains on this entry of its cache."""

    entry_name: str


def send_data(group: "ProcessGroup", entry: CacheEntry) -> None:
    """Announce a run's encoded data to the other ranks, and send the file if one of them does not share the cache."""
    if group.size == 1:
        return
    if not entry.data.exists():
        raise InputError("The other processes get the data through the cache. ZHUYI_CACHE names a folder for it.")
    group.broadcast(DataMessage(entry.name))
    is_missing_elsewhere = group.any_rank(False)  # Rank 0 has the file.
    if is_missing_elsewhere:
        with entry.data.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                group.broadcast(block)
        group.broadcast(None)


def receive_data(group: "ProcessGroup", message: DataMessage, scratch: Path) -> Path:
    """Return the file of the announced data: from this rank's cache, or else received into the `scratch` folder."""
    cached = CacheEntry(message.entry_name).data
    received = scratch / message.entry_name
    is_missing = not (cached.exists() or received.exists())
    if group.any_rank(is_missing):  # Every rank must take part in the broadcast, even one that has the file.
        while (block := group.broadcast()) is not None:
            if is_missing:
                with received.open("ab") as file:
                    file.write(block)
    return received if received.exists() else cached
