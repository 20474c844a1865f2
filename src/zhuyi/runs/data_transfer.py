"""Getting a run's encoded data to the other processes of `torchrun`, which may not share the first one's cache."""

import functools
from pathlib import Path
from typing import NamedTuple

from zhuyi.errors import InputError
from zhuyi.runtime.distributed import ProcessGroup, current_group
from zhuyi.storage.cache import CacheEntry

_BLOCK_BYTES = 2**24


class DataOffer(NamedTuple):
    """The first process's message that the next run trains on this entry of its cache."""

    name: str


def send_data(entry: CacheEntry) -> None:
    """Offer the data to any other processes, and send its file if one of them lacks it."""
    group = current_group()
    if group.size == 1:
        return
    if not entry.data.exists():
        raise InputError("The other processes get the data through the cache. ZHUYI_CACHE names a folder for it.")
    group.share(DataOffer(entry.name))
    if group.anyone(False):
        with entry.data.open("rb") as file:
            for block in iter(functools.partial(file.read, _BLOCK_BYTES), b""):
                group.share(block)
        group.share(None)


def receive_data(group: ProcessGroup, offer: DataOffer, scratch: Path) -> Path:
    """Give the file of the offered data: in this process's cache, or else received into the `scratch` folder."""
    cached, received = CacheEntry(offer.name).data, scratch / offer.name
    is_missing = not (cached.exists() or received.exists())
    if group.anyone(is_missing):
        for block in iter(group.share, None):
            if is_missing:
                with received.open("ab") as file:
                    file.write(block)
    return received if received.exists() else cached
