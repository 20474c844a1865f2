"""Finding the header of a table, and any title above it."""

import re
from collections.abc import Callable, Collection, Hashable, Sequence

from zhuyi.data.cells import NUMBER, are_categories, are_codes, are_numbers, is_code
from zhuyi.data.labels import is_missing, label_key
from zhuyi.data.table import Row
from zhuyi.languages import UNSPACED_CHARACTER

_FIRST_ROWS = 20
_MOST_NOTES_ABOVE = 3
_FEWEST_ROWS_BELOW = 3
_SAMPLE = 1000
_LONGEST_HEADING = 80
_LONGEST_NAME = 40
_TOTALS = ("total", "grand total", "sum", "summe", "gesamt", "合计", "总计")
_NEARLY_ALL = 0.95
_STOPS = '.!?。！？"”'
# Up to three words, or six characters of Chinese, with no stop.
_SHORT_NAME = re.compile(r"(?:[^\W\u3040-\u9fff]|[#().:/-]){1,24}(?: [\w#()/-]{1,16}){0,2}(?<!\.)|\w{1,6}")

Meaning = Callable[[str], Hashable]
"""Gives what a cell would say as a column's name, or None."""


def find_header(
    rows: Sequence[Row], meaning: Meaning, parts: Collection[Hashable], wanted: Collection[str]
) -> int | None:
    """Return the index of the header among the rows, none of which is blank.

    `parts` are the meanings that name a part of an example, and `wanted` the names that the user gave.
    """
    top = rows[:_FIRST_ROWS]
    widest = max(len(row.filled) for row in top)
    # In a glossary, "Quelle" may well translate as "source", so a header needs names of different meanings.
    meanings = [[found for cell in row.filled if _may_be_name(cell) and (found := meaning(cell))] for row in top]
    for index, row in enumerate(top):
        cells, named = row.filled, set(meanings[index])
        if wanted and {name.casefold() for name in wanted} <= {cell.casefold() for cell in cells}:
            return index
        if len(cells) < min(2, widest) or max(map(len, cells), default=0) > _LONGEST_HEADING:
            continue
        as_wide_above = sum(len(other.filled) >= len(cells) for other in top[:index])
        if as_wide_above:
            # Notes may stand above a header. But "it" and "es" may also follow other pairs of a glossary.
            is_set_apart = top[index - 1].line < row.line - 1
            if as_wide_above <= _MOST_NOTES_ABOVE and len(named if is_set_apart else named.intersection(parts)) > 1:
                return index
        elif len(named) > 1:
            return index
        else:
            names_a_part = len(meanings[index]) == 1 and named <= set(parts) and all(map(_may_be_name, cells))
            if names_a_part or _stands_out(row, rows[index + 1 : index + _SAMPLE]):
                is_above_names = index + 1 < len(top) and len(set(meanings[index + 1])) > 1  # It names their groups.
                return index + 1 if is_above_names else index
    return None


def title_length(rows: Sequence[Row]) -> int:
    """Count the rows of a title above a table with no header: lines of one cell, or one cell before a blank row."""
    top = rows[:_FIRST_ROWS]
    if len(top) > 1 and len(top[0].filled) == 1 < len(top[1].filled) and top[0].line < top[1].line - 1:
        return 1
    return next((index for index, row in enumerate(top) if len(row.cells) > 1), 0)


def is_total(row: Row) -> bool:
    """Whether a row sums up a spreadsheet."""
    cells = row.filled
    return len(cells) > 1 and cells[0].casefold().rstrip(":：") in _TOTALS and all(map(NUMBER.fullmatch, cells[1:]))


def _may_be_name(cell: str) -> bool:
    return len(cell) <= _LONGEST_NAME and cell[-1] not in "!?。！？" and not re.search(r"\w{4}\.$", cell)


def _stands_out(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row of unknown names is a header, by being unlike the rows below it."""
    names = [cell.strip() for cell in row.cells]
    if _are_numbered(row.filled):
        return sum(all(map(NUMBER.fullmatch, other.filled)) for other in below) < len(below) / 2
    if len(below) < _FEWEST_ROWS_BELOW or any(NUMBER.fullmatch(name) or is_missing(name) for name in row.filled):
        return False
    columns = [[other.cells[i].strip() for other in below if i < len(other.cells)] for i in range(len(names))]
    named = [(name, cells) for name, cells in zip(names, columns, strict=True) if name and any(cells)]
    if any(label_key(name) in map(label_key, set(cells)) for name, cells in named):
        return False
    if all(_SHORT_NAME.fullmatch(name) for name, _ in named):
        is_brief = all(name.count(" ") < 2 and len(UNSPACED_CHARACTER.findall(name)) <= 4 for name, _ in named)
        return any(_is_unlike(name, cells, is_brief) for name, cells in named)
    # A survey's questions, above the texts and ratings that answer them.
    return all(name[-1] not in ".!。！" for name, _ in named) and any(_all_numbers(cells) for _, cells in named)


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether names count up, as programs name columns: "0" and "1", or "Column1" and "Column2"."""
    stem = names[0].rstrip("01")
    return len(names) > 1 and any(names == [f"{stem}{first + i}" for i in range(len(names))] for first in (0, 1))


def _all_numbers(cells: Sequence[str]) -> bool:
    return are_numbers(cells) and all(NUMBER.fullmatch(cell) or is_missing(cell) for cell in cells)


def _is_unlike(name: str, cells: Sequence[str], is_brief: bool) -> bool:
    """Whether a short name stands above numbers, codes, categories or sentences."""
    if _all_numbers(cells) or are_categories(cells) or (are_codes(cells) and not is_code(name)):
        return True
    filled = [cell for cell in cells if cell]
    if sum(_SHORT_NAME.fullmatch(cell) is not None for cell in filled) > (1 - _NEARLY_ALL) * len(filled):
        return False
    # Three words, or six characters of Chinese, may be a sentence too, unless the others have a stop.
    return is_brief or sum(cell[-1] in _STOPS for cell in filled) >= _NEARLY_ALL * len(filled)
