"""Lists that move to a temporary file when they are long, so that a corpus need not fit in memory."""

import itertools
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

Item = TypeVar("Item")
MOST_IN_MEMORY, _BLOCK = 300_000, 1024


def held(items: Iterable[Item]) -> Sequence[Item]:
    items = iter(items)
    first = list(itertools.islice(items, MOST_IN_MEMORY + 1))
    return first if len(first) <= MOST_IN_MEMORY else Spool(itertools.chain(first, items))


class Spool(Sequence[Item]):
    """Quick to read in order. Its file has no name, and only this process has written it."""

    def __init__(self, items: Iterator[Item]) -> None:
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts, self._length, self._last = list[int](), 0, (-1, list[Item]())
        while block := list(itertools.islice(items, _BLOCK)):
            self._starts.append(self._file.tell())
            pickle.dump(block, self._file)
            self._length += len(block)

    def _block(self, number: int) -> list[Item]:
        if (last := self._last)[0] != number:
            with self._lock:
                self._file.seek(self._starts[number])
                self._last = last = number, pickle.load(self._file)
        return last[1]

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        return itertools.chain.from_iterable(map(self._block, range(len(self._starts))))

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Item]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(place := range(self._length)[index], range):
            return held(map(self.__getitem__, place))
        return self._block(place // _BLOCK)[place % _BLOCK]
