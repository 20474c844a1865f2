"""What every format is read into: rows of text, each with its line."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from zhuyi.data.spool import held
from zhuyi.errors import InputError

_MOST_COLUMNS = 1000


class Row(NamedTuple):
    line: int
    cells: list[str]
    problem: str | None = None
    """Why the cells cannot be trusted. The row stays, so that it is counted."""
    record: object = None
    """As it was read, if it is a list or holds one."""

    @property
    def filled(self) -> list[str]:
        """The cells that are not blank, without the space around them."""
        return [text for cell in self.cells if (text := cell.strip())]

    @property
    def is_blank(self) -> bool:
        return not (self.problem or any(map(str.strip, self.cells)))


@dataclass
class Table:
    file: str
    rows: Sequence[Row]
    names: list[str] | None = None
    """The columns' names, in formats that have them. In the others a header is one of the rows."""
    delimited: bool = False
    """Whether a separator inside a text could have shifted its cells."""
    is_ordered: bool = False
    """Whether its columns are known to be the parts of an example, in their order."""
    is_dictionary: bool = False
    """Whether its rows are the keys and values of one JSON object."""


def table_of_records(file: str, records: Iterable[tuple[int, object] | Row]) -> Table:
    """A column for each key of the records. A nested key is named like `translation.de`."""
    records = iter(records)
    first = list(itertools.islice(records, 100))
    # The fullest of the first records orders the columns, so that one with a key missing cannot swap them.
    keys = [[name for name, _ in _flatten("", record[1])] for record in first if not isinstance(record, Row)]
    fullest = max(keys, key=len) if keys else []
    places = {name: place for place, name in enumerate(dict.fromkeys(fullest))}
    keyed = False

    def row_of(line: int, value: object) -> Row:
        nonlocal keyed
        keyed |= isinstance(value, dict)
        cells = {places.setdefault(name, len(places)): text for name, text in _flatten("", value)}
        if len(places) > _MOST_COLUMNS:
            raise InputError(f"{file}, line {line:,}: over {_MOST_COLUMNS} different keys. Is it one example a line?")
        has_list = any(isinstance(it, list | tuple) for it in (value.values() if isinstance(value, dict) else [value]))
        flat = [cells.get(place, "") for place in range(max(cells, default=-1) + 1)]
        return Row(line, flat, None, value if has_list else None)

    rows = held(it if isinstance(it, Row) else row_of(*it) for it in itertools.chain(first, records))
    return Table(file, rows, list(places) if keyed else None)


def _flatten(name: str, value: object) -> Iterator[tuple[str, str]]:
    pending = [(name, value)]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict | list | tuple):
            items = value.items() if isinstance(value, dict) else enumerate(value, 1)
            pending += reversed([(f"{name}.{key}" if name else str(key), item) for key, item in items])
        elif isinstance(value, bytes):
            yield name, value.decode(errors="surrogateescape")
        elif value is None or (isinstance(value, float) and math.isnan(value)):
            yield name, ""
        else:
            yield name, str(value).lower() if isinstance(value, bool) else str(value)
