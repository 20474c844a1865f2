"""The table that every file format is read into: rows of text cells, each with its line number."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from zhuyi.data.spool import spooled
from zhuyi.errors import InputError

_MAX_COLUMNS = 1000
_SAMPLE_RECORDS = 100


class Row(NamedTuple):
    """One row of a table, with the number of the line that it starts on."""

    line: int
    cells: list[str]
    problem: str | None = None
    """Why the row is unusable. Readers keep such a row, so that it can be counted and reported."""
    record: object = None
    """The original record, if it is a list or has a list among its values, such as the messages of a dialogue."""

    @property
    def filled(self) -> list[str]:
        """The cells that are not blank, stripped of whitespace."""
        return [text for text in map(str.strip, self.cells) if text]

    @property
    def is_blank(self) -> bool:
        return not (self.problem or any(map(str.strip, self.cells)))


@dataclass
class Table:
    """The rows of one file, before its header is found and its columns are chosen."""

    file: str
    rows: Sequence[Row]
    names: list[str] | None = None
    """The column names, in formats that have them. In the others, a header is one of the rows."""
    delimited: bool = False
    """Whether it is CSV or TSV, where a separator inside a text shifts the cells after it."""
    is_ordered: bool = False
    """Whether its columns are known to be the fields of an example, in their order."""
    is_dictionary: bool = False
    """Whether its rows are the keys and values of one JSON object."""


def table_of_records(file: str, records: Iterable[tuple[int, object] | Row]) -> Table:
    """Make a table with a column for each key of the records. A nested key is named like `translation.de`.

    Each item is a line number with its record, or the finished `Row` of a line that could not be parsed.
    """
    records = iter(records)
    sample = list(itertools.islice(records, _SAMPLE_RECORDS))
    column_by_key = {key: column for column, key in enumerate(_keys_of_fullest(sample))}
    has_named_keys = False

    def rows() -> Iterator[Row]:
        nonlocal has_named_keys
        for item in itertools.chain(sample, records):
            if isinstance(item, Row):
                yield item
                continue
            line, record = item
            if isinstance(record, dict):
                has_named_keys = True
            cells = _cells_of(record, column_by_key)
            if len(column_by_key) > _MAX_COLUMNS:
                raise InputError(
                    f"{file}, line {line:,}: over {_MAX_COLUMNS} different keys. Is it one example a line?"
                )
            yield Row(line, cells, None, record if _has_list(record) else None)

    all_rows = spooled(rows())
    return Table(file, all_rows, list(column_by_key) if has_named_keys else None)


def _keys_of_fullest(sample: Iterable[tuple[int, object] | Row]) -> list[str]:
    """Return the keys of the record that has the most. They order the columns, so a missing key cannot swap two."""
    key_lists = [[key for key, _ in _flatten(item[1])] for item in sample if not isinstance(item, Row)]
    if not key_lists:
        return []
    fullest = max(key_lists, key=len)
    return list(dict.fromkeys(fullest))


def _cells_of(record: object, column_by_key: dict[str, int]) -> list[str]:
    """Put the values of a record in their columns. A new key is added to `column_by_key`."""
    text_by_column = {}
    for key, text in _flatten(record):
        column = column_by_key.setdefault(key, len(column_by_key))
        text_by_column[column] = text
    width = max(text_by_column, default=-1) + 1
    return [text_by_column.get(column, "") for column in range(width)]


def _has_list(record: object) -> bool:
    if isinstance(record, dict):
        return any(isinstance(value, list | tuple) for value in record.values())
    return isinstance(record, list | tuple)


def _flatten(record: object) -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the text of each value in a nested record. List items are numbered from 1."""
    stack = [("", record)]
    while stack:
        key, value = stack.pop()
        if isinstance(value, str):
            yield key, str(value)
        elif isinstance(value, dict | list | tuple):
            children = value.items() if isinstance(value, dict) else enumerate(value, 1)
            stack += reversed([(f"{key}.{name}" if key else str(name), child) for name, child in children])
        else:
            yield key, _as_text(value)


def _as_text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value)
