"""How a caller who waits for work follows it, pauses it, and calls it off."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Self, TypeVar

Item = TypeVar("Item")


class Ticket(int):
    """An input's number, with which its caller stays in touch. Whatever takes a number takes one of these."""

    has_left: Callable[[], bool]
    listener: Callable[[str], None] | None
    """Is given the text so far, as it is written."""

    def __new__(cls, number: int, has_left: Callable[[], bool], listener: Callable[[str], None] | None = None) -> Self:
        ticket = super().__new__(cls, number)
        ticket.has_left, ticket.listener = has_left, listener
        return ticket


def is_unwanted(number: int) -> bool:
    return isinstance(number, Ticket) and number.has_left()


class CalledOff(Exception):
    pass


_all_have_left: ContextVar[Callable[[], bool]] = ContextVar("all_have_left", default=lambda: False)
_pause: ContextVar[Callable[[], None]] = ContextVar("pause", default=lambda: None)


@contextlib.contextmanager
def until(all_have_left: Callable[[], bool]) -> Iterator[None]:
    """Once that is so, the work in this block ends at its next `check_wanted`."""
    token = _all_have_left.set(all_have_left)
    try:
        yield
    finally:
        _all_have_left.reset(token)


@contextlib.contextmanager
def pausing(pause: Callable[[], None]) -> Iterator[None]:
    """Have each `check_wanted` in this block call `pause`, which returns when the work may go on."""
    token = _pause.set(pause)
    try:
        yield
    finally:
        _pause.reset(token)


def check_wanted() -> None:
    """Let the server pause or cancel the work here. Long work calls this often, and never while it holds a lock."""
    _pause.get()()
    if _all_have_left.get()():
        raise CalledOff


def interruptible(items: Iterable[Item]) -> Iterator[Item]:
    """Yield the items, with a `check_wanted` before each."""
    for item in items:
        check_wanted()
        yield item
