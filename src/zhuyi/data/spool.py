"""Lists that move to a temporary file when they are long, so that a corpus need not fit in memory."""

import functools
import itertools
import pickle
import tempfile
import threading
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
        file, lock, starts, self._length = tempfile.TemporaryFile(), threading.Lock(), [], 0  # noqa: SIM115
        while block := list(itertools.islice(items, _BLOCK)):
            starts.append(file.tell())
            pickle.dump(block, file)
            self._length += len(block)

        @functools.lru_cache(2)
        def read(number: int) -> list[Item]:
            with lock:
                file.seek(starts[number])
                return pickle.load(file)

        self._block, self._file = read, file

    def __del__(self) -> None:
        if file := getattr(self, "_file", None):
            file.close()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Item]:
        return itertools.chain.from_iterable(map(self._block, range(-(-self._length // _BLOCK))))

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Item]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(place := range(self._length)[index], range):
            return held(map(self.__getitem__, place))
        return self._block(place // _BLOCK)[place % _BLOCK]
