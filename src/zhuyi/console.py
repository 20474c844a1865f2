"""Telling the user what goes on. It all goes to standard error, which keeps results apart."""

import sys
from collections.abc import Callable

Notify = Callable[[str], None]
"""Takes a notice: something that the user should know, and that is not wrong."""


def say(text: str) -> None:
    print(text.encode(errors="replace").decode(), file=sys.stderr, flush=True)


def notifier(quiet: bool) -> Notify:
    return (lambda text: None) if quiet else say


def on_one_line(json_text: str) -> str:
    """JSON lets a string hold these three as they are, but some readers end a line at them."""
    for mark in "\x85\u2028\u2029":
        json_text = json_text.replace(mark, f"\\u{ord(mark):04x}")
    return json_text


def shortened(text: str, length: int = 70) -> str:
    text = " ".join(text[: 2 * length].split())
    return text if len(text) <= length else text[: length - 1] + "…"
