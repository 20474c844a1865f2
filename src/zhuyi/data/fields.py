"""Examples with named parts, such as a text and its label, from any table."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zhuyi.config.errors import InputError
from zhuyi.config.messages import Notify
from zhuyi.config.options import FileOptions
from zhuyi.data.columns import BOOKKEEPING, filled_width, is_text, listed_columns
from zhuyi.data.corpus import is_path, require_equal_lengths
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example
from zhuyi.data.formats import is_table, read_table
from zhuyi.data.formats.delimited import tab_separated
from zhuyi.data.lines import read_lines
from zhuyi.data.table import Row, Table, table_of_records

_SAMPLE = 1000
_NO_PARTS = BOOKKEEPING | {"speaker", "speaker_id", "client_id", "duration", "split", "说话人"}
"""Such a column tells of an example. It is a part of one only if `--columns` says so."""


class Part(NamedTuple):
    name: str
    aliases: str
    """The names that its column may have, the likeliest first."""
    optional: bool = False
    verbatim: bool = False
    """The space around it stays, since offsets count it."""
    unlisted: bool = False
    """It is found only by its name, and `--columns` passes it over."""


Form = Sequence[Part]
Columns = dict[str, list[int]]
"""By name. A list in a record has a column for each item."""


def read_examples(sources: Sequence[Any], options: FileOptions, notify: Notify, *forms: Form) -> list[Example]:
    """In the first of the `forms` whose columns a table names. Else the last form's are told by what they hold."""
    found = tables(sources, options, notify)
    return [it for table, in_order in found for it in examples_of(table, in_order, options, notify, *forms)]


def examples_of(table: Table, in_order: bool, options: FileOptions, notify: Notify, *forms: Form) -> Iterator[Example]:
    layout = _Layout(table, options.columns, forms, in_order)
    if not in_order:
        notify(f"{table.file}: {layout}.")
    verbatim = {part.name for part in layout.form if part.verbatim}
    for row in layout.rows:
        parts = {name: _cells(row, places, name in verbatim) for name, places in layout.columns.items()}
        faults = [row.problem, "bytes that do not decode" * any(map(is_undecodable, row.cells))]
        faults += ["more cells than the table has columns" * (table.delimited and filled_width(row) > layout.width)]
        faults += [f"no {part.name}" for part in layout.form if not part.optional and not parts[part.name]]
        yield Example(table.file, row.line, parts, next(filter(None, faults), None))


def _cells(row: Row, places: list[int], verbatim: bool) -> list[str]:
    cells = [row.cells[place] for place in places if place < len(row.cells)]
    while cells and not cells[-1].strip():
        cells.pop()
    return cells if verbatim else [cell.strip() for cell in cells]


def tables(sources: Sequence[Any], options: FileOptions, notify: Notify) -> Iterator[tuple[Table, bool]]:
    """Each with whether its columns are known to be the parts, in their order."""
    if not sources:
        raise InputError("There is no data: give a table.")
    if not all(map(is_path, sources)):
        named = all(isinstance(item, Mapping) for item in sources)
        if not named and not all(isinstance(item, list | tuple) for item in sources):
            raise InputError("The data must be file names, or dictionaries, or tuples with the input first.")
        records = map(dict, sources) if named else ({chr(97 + n): it for n, it in enumerate(t)} for t in sources)
        yield table_of_records("a list", enumerate(records, 1)), not named
        return
    paths = [Path(source).expanduser() for source in sources]
    yield from ((read_table(path, options, notify), False) for path in paths if is_table(path))
    plain = [(str(path), read_lines(path, options, notify)) for path in paths if not is_table(path)]
    if all(sum("\t" in line for line in lines) > len(lines) / 2 for _, lines in plain):
        yield from ((tab_separated(name, lines, notify), False) for name, lines in plain)
        return
    if len(plain) % 2:
        raise InputError(
            f"Plain files come in pairs, the inputs first, but {plain[-1][0]} has no partner. "
            "A table's name ends in .tsv, .csv, .jsonl, .json, .xlsx or .parquet."
        )
    for (first, inputs), (second, outputs) in zip(plain[::2], plain[1::2], strict=True):
        require_equal_lengths(first, len(inputs), second, len(outputs))
        rows = [Row(line, list(cells)) for line, cells in enumerate(zip(inputs, outputs, strict=True), 1)]
        yield Table(f"{first} + {second}", rows, ["a", "b"]), True


def _key(name: str) -> str:
    """Without case, and without the numbers of a list's items."""
    return re.sub(r"[\s-]+", "_", re.sub(r"\.\d+", "", name.strip().casefold()))


def _stands_out(row: Row, below: Sequence[Row]) -> bool:
    """Whether it is a header of unknown names: words in lower case that never come again, above longer texts."""
    columns = [[other.cells[i] for other in below if other.cells[i:]] for i in range(filled_width(row))]
    named = list(zip(row.cells, columns, strict=False))
    are_names = all(re.fullmatch(r"[a-z][a-z0-9_]*", name) and cells and name not in cells for name, cells in named)
    return are_names and any(sum(" " in c or not c.isascii() for c in cells) > 0.9 * len(cells) for _, cells in named)


class _Layout:
    """A table's header, and which of its columns hold which part."""

    def __init__(self, table: Table, wanted: Sequence[str] | None, forms: Sequence[Form], in_order: bool) -> None:
        self._file, self.names = table.file, table.names
        self.rows = [row for row in table.rows if row.problem or filled_width(row)]
        if self.names is None:
            known = {alias for form in forms for part in form for alias in part.aliases.split()}
            self._take_header(known | {_key(name) for name in wanted or () if not name.isdigit()})
        sample = [row.cells for row in self.rows[:: max(1, len(self.rows) // _SAMPLE)] if not row.problem]
        if not sample:
            raise InputError(f"{table.file} has no examples.")
        self.width = max(Counter(map(len, sample)).most_common(1)[0][0], len(self.names or ()))
        self._cells = [[row[i].strip() if i < len(row) else "" for row in sample] for i in range(self.width)]
        self._groups: Columns = defaultdict(list)
        for place in range(self.width):
            name = _key(self.names[place]) if place < len(self.names or ()) and self.names else ""
            self._groups[name or str(place + 1)].append(place)

        self.form = forms[-1]
        if wanted or in_order:
            self.columns = self._as_listed(wanted or list(self._groups))
            return
        for self.form in forms:
            self.columns = self._by_name()
            if not self._missing():
                return
        self._by_content()

    def __str__(self) -> str:
        def title(place: int) -> str:
            return repr(_key(self.names[place])) if self.names and place < len(self.names) else str(place + 1)

        used = ", ".join(f"the {name} in column {title(places[0])}" for name, places in self.columns.items())
        others = [places[0] for places in self._groups.values() if places not in self.columns.values()]
        unused = ", ".join(title(place) for place in others if is_text(self._cells[place]))
        return used + f"; the text in {unused} is not used" * bool(unused)

    def _take_header(self, known: set[str]) -> None:
        """What stands above the first row of several cells is a title. So may a few rows more, above a header."""
        first = next((i for i, row in enumerate(self.rows[:20]) if sum(map(bool, row.cells)) > 1), 0)
        for index, row in enumerate(self.rows[first : first + 4], first):
            names = {_key(cell) for cell in row.cells} & known
            is_named = len(names) > (index > first) and max(map(len, row.cells)) < 40
            if is_named or (index == first and _stands_out(row, self.rows[first + 1 : first + _SAMPLE])):
                self.names, first = row.cells[: filled_width(row)], index + 1
                break
        above = self.rows[:first]
        self.rows = self.rows[first:] if self.names or all(len(row.cells) == 1 for row in above) else self.rows

    def _missing(self) -> list[Part]:
        return [part for part in self.form if not part.optional and part.name not in self.columns]

    def _by_name(self) -> Columns:
        columns: Columns = {}
        for part in self.form:
            found = (self._groups.get(alias) for alias in part.aliases.split())
            if places := next((places for places in found if places and places not in columns.values()), None):
                columns[part.name] = places
        return columns

    @property
    def _listed(self) -> list[Part]:
        return [part for part in self.form if not part.unlisted]

    def _as_listed(self, names: Sequence[str]) -> Columns:
        parts = [part for part in self._listed if not part.optional or len(names) == len(self._listed)]

        def find(name: str) -> list[int] | None:
            numbered = name.isascii() and name.isdigit() and 1 <= int(name[:9]) <= self.width
            named = self._groups.get(_key(name)) or self._groups.get(f"{_key(name)}.text")
            return named or ([int(name) - 1] if numbered else None)

        found = [places for name in names if (places := find(name))]
        if not len(parts) == len(names) == len({places[0] for places in found}):
            raise self._doubt()
        named = self._by_name()
        unlisted = {part.name: named[part.name] for part in self.form if part.unlisted and part.name in named}
        return {part.name: places for part, places in zip(parts, found, strict=True)} | unlisted

    def _by_content(self) -> None:
        """A label is the column with the fewest values. The other parts are the columns of text, in their order."""
        free = [it for name, it in self._groups.items() if it not in self.columns.values() and name not in _NO_PARTS]
        free = [places for places in free if any(self._cells[places[0]])]
        if "label" in (part.name for part in self._missing()):
            ranked = sorted(free, key=lambda p: (len(set(self._cells[p[0]])), sum(map(len, self._cells[p[0]]))))
            rivals = [places for places in ranked[1:] if len(set(self._cells[places[0]])) < len(self._cells[0]) / 5]
            if ranked and not rivals:
                self.columns["label"] = ranked[0]
                free.remove(ranked[0])
        if len(free) > len(missing := self._missing()):
            free = [places for places in free if is_text(self._cells[places[0]])]
        if len(free) != len(missing):
            raise self._doubt()
        self.columns |= {part.name: places for part, places in zip(missing, free, strict=True)}

    def _doubt(self) -> InputError:
        forms = dict.fromkeys(
            ",".join(p.name for p in self._listed if whole or not p.optional) for whole in (False, True)
        )
        names = self.names and self.names + [""] * self.width
        return InputError(
            f"Which columns of {self._file} are meant? It has: {listed_columns(self._cells, names)}. "
            f"Name or number them with --columns, in the order {' or '.join(forms)}."
        )
