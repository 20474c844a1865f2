"""Read-only lists that spill to a temporary file when they are long, so that a corpus need not fit in memory."""

import itertools
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

Item = TypeVar("Item")

MAX_ITEMS_IN_MEMORY = 300_000
"""The number of items above which a list goes to disk."""
_BLOCK_ITEMS = 1024


def spooled(items: Iterable[Item]) -> Sequence[Item]:
    """Collect items into a list, or into a `Spool` on disk if there are many."""
    items = iter(items)
    head = list(itertools.islice(items, MAX_ITEMS_IN_MEMORY + 1))
    if len(head) <= MAX_ITEMS_IN_MEMORY:
        return head
    return Spool(itertools.chain(head, items))


class Spool(Sequence[Item]):
    """A read-only sequence in a temporary file, pickled in blocks. It is fast to read in order.

    Unpickling is safe, because the file has no name and only this process has written to it.
    """

    def __init__(self, items: Iterator[Item]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()
        # The last block read, with its index. As one tuple, so that another thread never sees a mix of two.
        self._cached: tuple[int, list[Item]] = (-1, [])
        self._block_offsets: list[int] = []
        self._length = 0
        while block := list(itertools.islice(items, _BLOCK_ITEMS)):
            self._block_offsets.append(self._file.tell())
            pickle.dump(block, self._file)
            self._length += len(block)

    def _read_block(self, block_index: int) -> list[Item]:
        cached_index, block = self._cached
        if cached_index != block_index:
            with self._lock:
                self._file.seek(self._block_offsets[block_index])
                block = pickle.load(self._file)
                self._cached = block_index, block
        return block

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        blocks = map(self._read_block, range(len(self._block_offsets)))
        return itertools.chain.from_iterable(blocks)

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Item]: ...
    def __getitem__(self, index: Any) -> Any:
        resolved = range(self._length)[index]  # This checks bounds, and resolves slices and negative indices.
        if isinstance(resolved, range):
            return spooled(map(self.__getitem__, resolved))
        block_index, offset = divmod(resolved, _BLOCK_ITEMS)
        return self._read_block(block_index)[offset]
