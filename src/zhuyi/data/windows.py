"""Overlapping windows over a sequence that is longer than a model's context."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple


class Window(NamedTuple):
    places: range
    own: range
    """Those for which this window has the most context around them. Each place is one window's own."""


def windows(length: int, room: int, overlap: int) -> list[Window]:
    """As few as it takes, all full and evenly spread, with `overlap` places or more shared between neighbours."""
    if length <= room:
        return [Window(range(length), range(length))]
    steps = -(-(length - room) // max(1, room - overlap))
    starts = [step * (length - room) // steps for step in range(steps + 1)]
    bounds = [0, *((first + room + second) // 2 for first, second in itertools.pairwise(starts)), length]
    return [Window(range(s, s + room), range(*own)) for s, own in zip(starts, itertools.pairwise(bounds), strict=True)]


def line_windows(ids: list[int], room: int, line_end: int | None, overlap: int) -> Iterator[range]:
    """Each begins and ends with a line's end, if one is near. Neighbours share from 1 to `overlap` places."""

    def last_line_end(start: int, stop: int) -> int:
        return next((place for place in range(stop, start, -1) if ids[place] == line_end), stop)

    start = last = 0
    while last < len(ids) - 1:
        furthest = start + max(1, room - 1)
        last = len(ids) - 1 if furthest >= len(ids) - 1 else last_line_end(max(last, start + room // 2), furthest)
        yield range(start, last + 1)
        wanted = max(start + 1, last + 1 - overlap)
        start = next((place for place in range(wanted, last + 1) if ids[place] == line_end), wanted)
