"""Messages for the user. They go to standard error, so that standard output holds only results."""

import sys
from collections.abc import Callable

Notify = Callable[[str], None]
"""A callback that shows the user a notice: information, not a warning."""


def say(text: str) -> None:
    """Print a line to standard error. A lone surrogate, as from an undecodable file name, becomes "?"."""
    print(text.encode(errors="replace").decode(), file=sys.stderr, flush=True)


def notifier(quiet: bool) -> Notify:
    """Return `say`, or a callback that prints nothing if `quiet`."""
    return (lambda text: None) if quiet else say


def on_one_line(json_text: str) -> str:
    """Escape the three Unicode line breaks that JSON allows in a string, since some readers split lines at them."""
    for line_break in "\x85\u2028\u2029":
        json_text = json_text.replace(line_break, f"\\u{ord(line_break):04x}")
    return json_text


def shortened(text: str, length: int = 70) -> str:
    """Collapse whitespace and truncate the text to `length` characters, for quoting in a message."""
    text = " ".join(text[: 2 * length].split())
    return text if len(text) <= length else text[: length - 1] + "…"
