"""printf format specifications, and the explicit positions that they need when a translation reorders them."""

from collections.abc import Sequence

import regex

# The space flag is left out: "50% done" is far more common than "% d".
PRINTF = (
    r"%\d+\$[tT][A-Za-z]|%#@\w+@|"  # Java's dates, and Apple's plurals.
    r"%(?:\d+\$)?[-+#0']*\d*<PRI\w+>|"  # As gettext writes the macros of inttypes.h.
    r"%(?:\d+\$|\([\w.-]+\)|<\w+>|\[\d+\])?[-+#0',]*(?:\d+|\*(?:\d+\$)?)?(?:\.(?:\d+|\*(?:\d+\$)?)?)?"
    r"(?:(?:hh|ll|I64|I32|[hlLjztq])(?=[diouxXeEfFgGaAcs]))?[A-Za-z@]"
)
_NAMED_OR_NUMBERED = regex.compile(r"%(?:\d+\$|[(\[]|<(?!PRI)|#@\w)")
_C_CONVERSIONS = "diouxXeEfFgGaAcCsSp@>"
_TAKE_NO_ARGUMENT = ("%m", "%n")  # glibc's text of errno, and Java's line break.


def takes_next_argument(specification: str) -> bool:
    """Return whether a specification takes the next argument, so that its order among the others matters."""
    return not _NAMED_OR_NUMBERED.match(specification) and specification not in _TAKE_NO_ARGUMENT


def is_numeric(specification: str) -> bool:
    """Return whether a specification formats a decimal number."""
    return specification[-1] in "diufFeEgG>"


def can_be_numbered(specifications: Sequence[str]) -> bool:
    """Return whether a format string's specifications are all C's, and have no positions yet.

    Python's %r or strftime's %Y shows that the string is for a formatter that does not take `%1$s`.
    """
    with_argument = [specification for specification in specifications if specification not in _TAKE_NO_ARGUMENT]
    return all(takes_next_argument(spec) and spec[-1] in _C_CONVERSIONS for spec in with_argument)


def numbered(specifications: Sequence[str]) -> list[str]:
    """Give each of a format string's specifications its explicit position: `%d`, `%.*s` become `%1$d`, `%3$.*2$s`."""
    results = []
    position = 0
    for specification in specifications:
        if not takes_next_argument(specification):
            results.append(specification)
            continue
        # A star takes an argument of its own, which comes before the value.
        body, *after_stars = specification[1:].split("*")
        for rest in after_stars:
            position += 1
            body += f"*{position}${rest}"
        position += 1
        results.append(f"%{position}${body}")
    return results
