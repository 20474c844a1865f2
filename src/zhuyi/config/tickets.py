"""How a caller who waits for work follows it, and calls it off."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Self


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


@contextlib.contextmanager
def until(all_have_left: Callable[[], bool]) -> Iterator[None]:
    """Once that is so, the work in this block ends at its next `check_wanted`."""
    token = _all_have_left.set(all_have_left)
    try:
        yield
    finally:
        _all_have_left.reset(token)


def check_wanted() -> None:
    if _all_have_left.get()():
        raise CalledOff
