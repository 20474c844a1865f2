"""What can be wrong with one line's result. A flag goes into its record, and into a warning."""

import re
from collections import defaultdict
from collections.abc import Iterable

from zhuyi.config.errors import warn

FLAGS = {
    "undecodable": "is not valid text in the input's encoding (see --encoding); the bad bytes were left out",
    "unfamiliar": "looks unlike the training text: another language or script?",
    "unseen_characters": "has letters that the model never saw",
    "in_pieces": "is longer than the model knows, and was translated in pieces",
    "placed_by_guess": "has a placeholder, address or symbol whose place in the output is a guess",
    "empty": "gave an empty output",
    "loop": "gave an output that repeats itself (see --no-repeat)",
    "length_limit": "gave an output that reached the length limit (see --max-tokens)",
}
_LOOP = re.compile(r"(\S.{0,59}?)(?:\s*\1){3}")
_MOST_WARNINGS = 10


def loops(text: str) -> bool:
    """Whether some stretch with a letter stands four times in a row."""
    return any(
        len(match[0]) >= 8 or not match[0].isascii()
        for match in _LOOP.finditer(text)
        if any(map(str.isalpha, match[1]))
    )


class FlagReport:
    """Warns as flagged lines come, and after ten warnings of a kind only counts them."""

    def __init__(self) -> None:
        self._warnings: dict[str, int] = defaultdict(int)
        self._unreported: dict[str, int] = defaultdict(int)

    def add(self, flagged: Iterable[tuple[int, list[str]]]) -> None:
        lines = defaultdict(list)
        for line, flags in flagged:
            for flag in flags:
                lines[flag].append(line)
        for flag, numbers in lines.items():
            self._warnings[flag] += 1
            if self._warnings[flag] > _MOST_WARNINGS:
                self._unreported[flag] += len(numbers)
                continue
            listed = ", ".join(map(str, numbers[:8])) + (f" and {len(numbers) - 8:,} more" if numbers[8:] else "")
            warn(f"{'Each of lines' if numbers[1:] else 'Line'} {listed} {FLAGS[flag]} [{flag}]")

    def close(self) -> None:
        for flag, count in self._unreported.items():
            warn(f"Each of {count:,} further lines {FLAGS[flag]} [{flag}]; --json shows which.")
