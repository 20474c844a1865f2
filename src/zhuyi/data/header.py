"""Finding the header of a table, and any title above it."""

import re
from collections.abc import Callable, Collection, Sequence

from zhuyi.data.cells import NUMBER, are_categories, are_codes, are_numbers, is_code
from zhuyi.data.labels import is_missing, label_key
from zhuyi.data.table import Row
from zhuyi.languages import UNSPACED_CHARACTER

_MAX_ROWS_SEARCHED = 20
_MAX_NOTE_ROWS = 3  # Rows above a header that are as wide as it is.
_MIN_ROWS_TO_COMPARE = 3
_SAMPLE_ROWS = 1000
_MAX_HEADING_CHARS = 80  # A heading may be a survey's question.
_MAX_NAME_CHARS = 40
_MAX_VERY_SHORT_UNSPACED_CHARS = 4
_NEARLY_ALL = 0.95
_TOTAL_WORDS = ("total", "grand total", "sum", "summe", "gesamt", "合计", "总计")
_SENTENCE_ENDS = '.!?。！？"”'
# Up to three words, or six Chinese characters, with no full stop.
_SHORT_NAME = re.compile(r"(?:[^\W\u3040-\u9fff]|[#().:/-]){1,24}(?: [\w#()/-]{1,16}){0,2}(?<!\.)|\w{1,6}")


def find_header(
    rows: Sequence[Row], role_of: Callable[[str], str | None], parts: Collection[str], requested: Collection[str]
) -> int | None:
    """Return the index of a table's header row, or None if it has no header.

    Args:
        rows: the table's rows, without the blank ones.
        role_of: returns what a cell would mean as a column name, such as "source" or "de", or None if nothing.
        parts: the roles that are parts of an example.
        requested: the column names that the user gave.
    """
    top = rows[:_MAX_ROWS_SEARCHED]
    max_width = max(len(row.filled) for row in top)
    roles_by_row = [_roles_in(row, role_of) for row in top]
    requested_names = {name.casefold() for name in requested}

    for index, row in enumerate(top):
        cells = row.filled
        if requested_names and requested_names <= {cell.casefold() for cell in cells}:
            return index
        if len(cells) < min(2, max_width) or any(len(cell) > _MAX_HEADING_CHARS for cell in cells):
            continue

        # In a glossary, "Quelle" may well translate as "source", so a header needs two different roles.
        roles = set(roles_by_row[index])
        note_rows = sum(1 for above in top[:index] if len(above.filled) >= len(cells))
        if note_rows > 0:
            # Notes may stand above a header. But the languages "it" and "es" may also be a pair in a glossary.
            follows_blank_line = top[index - 1].line < row.line - 1
            trusted_roles = roles if follows_blank_line else roles.intersection(parts)
            if note_rows <= _MAX_NOTE_ROWS and len(trusted_roles) > 1:
                return index
            continue
        if len(roles) > 1:
            return index

        names_one_part = len(roles_by_row[index]) == 1 and roles <= set(parts) and all(map(_may_be_name, cells))
        if names_one_part or _differs_from_rows_below(row, rows[index + 1 : index + _SAMPLE_ROWS]):
            # In a header of two rows, this one only names groups of columns.
            next_has_names = index + 1 < len(top) and len(set(roles_by_row[index + 1])) > 1
            return index + 1 if next_has_names else index
    return None


def count_title_rows(rows: Sequence[Row]) -> int:
    """Count the title rows of a table with no header: lines with no separator, or one cell before a blank line."""
    top = rows[:_MAX_ROWS_SEARCHED]
    if len(top) > 1:
        first, second = top[0], top[1]
        has_blank_line_between = first.line < second.line - 1
        if len(first.filled) == 1 and len(second.filled) > 1 and has_blank_line_between:
            return 1
    return next((index for index, row in enumerate(top) if len(row.cells) > 1), 0)


def is_total(row: Row) -> bool:
    """Whether a row is a word such as "Total" followed by numbers."""
    if len(row.filled) < 2:
        return False
    first, *others = row.filled
    return first.casefold().rstrip(":：") in _TOTAL_WORDS and all(map(NUMBER.fullmatch, others))


def _roles_in(row: Row, role_of: Callable[[str], str | None]) -> list[str]:
    roles = [role_of(cell) for cell in row.filled if _may_be_name(cell)]
    return [role for role in roles if role]


def _may_be_name(cell: str) -> bool:
    """Whether a cell is short and does not end as a sentence does. An abbreviation such as "No." may be a name."""
    return len(cell) <= _MAX_NAME_CHARS and cell[-1] not in "!?。！？" and not re.search(r"\w{4}\.$", cell)


def _differs_from_rows_below(row: Row, below: Sequence[Row]) -> bool:
    """Whether a row with no known column names is so unlike the rows below it that it must be a header."""
    if _are_numbered(row.filled):
        numeric_rows = sum(1 for other in below if all(map(NUMBER.fullmatch, other.filled)))
        return numeric_rows < len(below) / 2
    if len(below) < _MIN_ROWS_TO_COMPARE or any(NUMBER.fullmatch(name) or is_missing(name) for name in row.filled):
        return False

    columns = _named_columns(row, below)
    names = [name for name, _ in columns]
    if any(label_key(name) in map(label_key, set(cells)) for name, cells in columns):  # Then it is a value.
        return False
    if all(map(_SHORT_NAME.fullmatch, names)):
        are_very_short = all(map(_is_very_short, names))
        return any(_differs_from_cells(name, cells, are_very_short) for name, cells in columns)
    # Long headings may be a survey's questions, above the texts and ratings that answer them.
    return all(name[-1] not in ".!。！" for name in names) and any(_are_all_numbers(cells) for _, cells in columns)


def _named_columns(header: Row, below: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Return the name and the cells of each column that has both."""
    columns = []
    for index, name in enumerate(map(str.strip, header.cells)):
        cells = [row.cells[index].strip() for row in below if index < len(row.cells)]
        if name and any(cells):
            columns.append((name, cells))
    return columns


def _are_numbered(names: Sequence[str]) -> bool:
    """Whether names count up, as programs name columns: "0" and "1", or "Column1" and "Column2"."""
    stem = names[0].rstrip("01")
    numbered = [f"{stem}{number}" for number in range(len(names) + 1)]
    return len(names) > 1 and names in (numbered[:-1], numbered[1:])


def _are_all_numbers(cells: Sequence[str]) -> bool:
    return are_numbers(cells) and all(NUMBER.fullmatch(cell) or is_missing(cell) for cell in cells)


def _is_very_short(name: str) -> bool:
    """Whether a name is too short for a sentence: two words, or four Chinese characters, at most."""
    return name.count(" ") < 2 and len(UNSPACED_CHARACTER.findall(name)) <= _MAX_VERY_SHORT_UNSPACED_CHARS


def _differs_from_cells(name: str, cells: Sequence[str], are_names_very_short: bool) -> bool:
    """Whether a short name stands above numbers, codes, categories or sentences."""
    if _are_all_numbers(cells) or are_categories(cells) or (are_codes(cells) and not is_code(name)):
        return True
    filled = [cell for cell in cells if cell]
    short_cells = sum(1 for cell in filled if _SHORT_NAME.fullmatch(cell))
    if short_cells > (1 - _NEARLY_ALL) * len(filled):
        return False
    # Three words, or six Chinese characters, may be a sentence too, unless the others end with punctuation.
    punctuated_cells = sum(1 for cell in filled if cell[-1] in _SENTENCE_ENDS)
    return are_names_very_short or punctuated_cells >= _NEARLY_ALL * len(filled)
