"""How a caller who waits for work follows it, pauses it, and calls it off."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Self, TypeVar

Item = TypeVar("Item")


class RequestContext(int):
    """An input's number, with which its caller stays in touch. Whatever takes a number takes one of these."""

    has_left: Callable[[], bool]
    listener: Callable[[str], None] | None
    """Is given the text so far, as it is written."""

    def __new__(cls, number: int, has_left: Callable[[], bool], listener: Callable[[str], None] | None = None) -> Self:
        context = super().__new__(cls, number)
        context.has_left, context.listener = has_left, listener
        return context


def is_cancelled(number: int) -> bool:
    return isinstance(number, RequestContext) and number.has_left()


class Cancelled(Exception):
    pass


_all_have_left: ContextVar[Callable[[], bool]] = ContextVar("all_have_left", default=lambda: False)
_pause: ContextVar[Callable[[], None]] = ContextVar("pause", default=lambda: None)


@contextlib.contextmanager
def cancel_when(all_have_left: Callable[[], bool]) -> Iterator[None]:
    """Once that is so, the work in this block ends at its next `check_cancelled`."""
    token = _all_have_left.set(all_have_left)
    try:
        yield
    finally:
        _all_have_left.reset(token)


@contextlib.contextmanager
def pausing(pause: Callable[[], None]) -> Iterator[None]:
    """Have each `check_cancelled` in this block call `pause`, which returns when the work may go on."""
    token = _pause.set(pause)
    try:
        yield
    finally:
        _pause.reset(token)


def check_cancelled() -> None:
    """Let the server pause or cancel the work here. Long work calls this often, and never while it holds a lock."""
    _pause.get()()
    if _all_have_left.get()():
        raise Cancelled


def interruptible(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, with a `check_cancelled` before each."""
    for item in items:
        check_cancelled()
        yield item
