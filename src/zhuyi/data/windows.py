"""Sliding windows over a sequence that is longer than a model's context."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple


class Window(NamedTuple):
    """One of several overlapping windows over a sequence."""

    positions: range
    """The positions that it covers."""
    central: range
    """The positions that have more context here than in any other window. These ranges partition the sequence."""


def windows(length: int, size: int, overlap: int) -> list[Window]:
    """Cover a sequence with the fewest evenly spaced windows of `size` that overlap by at least `overlap`."""
    if length <= size:
        return [Window(range(length), range(length))]
    last_start = length - size
    steps = math.ceil(last_start / max(1, size - overlap))
    starts = [step * last_start // steps for step in range(steps + 1)]
    overlap_middles = [(left + size + right) // 2 for left, right in itertools.pairwise(starts)]
    central_parts = itertools.pairwise([0, *overlap_middles, length])
    return [
        Window(range(start, start + size), range(*central))
        for start, central in zip(starts, central_parts, strict=True)
    ]


def line_windows(ids: list[int], size: int, newline_id: int | None, overlap: int) -> Iterator[range]:
    """Yield windows of at most `size` tokens that begin and end at a newline, where one is near.

    Neighbours share from 1 to `overlap` positions.
    """

    def find_newline(positions: range, default: int) -> int:
        return next((position for position in positions if ids[position] == newline_id), default)

    last_position = len(ids) - 1
    start = 0
    end = 0  # The window's last position, which it includes.
    while end < last_position:
        latest_end = start + max(1, size - 1)
        if latest_end >= last_position:
            end = last_position
        else:
            # Search backwards, but fill over half the window and get past the previous one.
            too_early = max(end, start + size // 2)
            end = find_newline(range(latest_end, too_early, -1), default=latest_end)
        yield range(start, end + 1)
        earliest_start = max(start + 1, end + 1 - overlap)
        start = find_newline(range(earliest_start, end + 1), default=earliest_start)
