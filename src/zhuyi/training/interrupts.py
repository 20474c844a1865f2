"""Defer Ctrl-C and SIGTERM, so that training can finish its step and save."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Yield an event that the first SIGINT or SIGTERM sets. A second one raises `KeyboardInterrupt` at once."""
    interrupted = threading.Event()

    def handle(*_: object) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        interrupted.set()

    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # No other thread may set a handler.
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) is not None:  # A handler that was set outside Python could not be restored.
                previous_handlers[number] = signal.signal(number, handle)
    try:
        yield interrupted
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
