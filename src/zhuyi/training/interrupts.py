"""Ctrl-C and SIGTERM, held back until a step is whole."""

import contextlib
import signal
import threading
from collections.abc import Iterator


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """The first signal sets the event, and a second interrupts at once. The handlers are put back after."""
    asked = threading.Event()

    def handle(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    # Only the main thread may set handlers, and one set outside Python could not be put back.
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {n: signal.signal(n, handle) for n in numbers if signal.getsignal(n) is not None}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
