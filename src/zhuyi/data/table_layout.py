"""Dividing a table into its title, header and rows of examples, and finding the columns to read."""

import itertools
import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from zhuyi.console import shortened
from zhuyi.data import drop_reasons
from zhuyi.data.column_names import normalize_name, parse_name, without_list_indices
from zhuyi.data.columns import TRANSLATION, Column, ColumnByPart, ColumnError, Form, guess_columns, select_columns
from zhuyi.data.header import count_title_rows, find_header, is_total
from zhuyi.data.spool import spooled
from zhuyi.data.table import Row, Table
from zhuyi.errors import InputError, pluralize
from zhuyi.languages import Languages

_SAMPLE_ROWS = 1000

# Limits on what a message shows.
_MAX_LISTED_COLUMNS = 30
_MAX_TITLE_CHARS = 40
_MAX_CELL_CHARS = 30


@dataclass(frozen=True)
class TableLayout:
    """The rows of a table that hold examples, and the column of each part of an example."""

    table: Table
    form: Form
    chosen: ColumnByPart
    columns: Sequence[Column]
    """All columns, chosen or not."""
    title: Sequence[Row]
    """The rows above the header or the first example."""
    rows: Sequence[Row]
    width: int
    """The number of cells that a row should have."""

    def drop_reason(self, row: Row) -> str | None:
        """Return why a row is unusable, or None if it is usable."""
        if self.table.delimited and len(row.cells) > self.width and "".join(row.cells[self.width :]).strip():
            return drop_reasons.TOO_MANY_CELLS
        return row.problem

    def __str__(self) -> str:
        """Describe the layout, so that the user can check what was guessed."""
        chosen = "columns " + ", ".join(f"{column} ({part})" for part, column in self.chosen.items())
        has_header = any(column.name.written for column in self.columns)
        clauses = [chosen if has_header else f"no header, {chosen}"]

        unused = [str(column) for column in self.columns if column not in self.chosen.values() and any(column.sample)]
        if unused:
            clauses.append(f"not used: {', '.join(unused[:_MAX_LISTED_COLUMNS])}")
        if self.title:
            text = shortened(" ".join(cell for row in self.title for cell in row.filled), _MAX_TITLE_CHARS)
            clauses.append(f"{pluralize(len(self.title), 'line')} above taken as a title ({text!r})")
        return "; ".join(clauses)


def find_layout(
    table: Table, forms: Sequence[Form], requested: Sequence[str] | None, languages: Languages = (None, None)
) -> TableLayout:
    """Find a table's header and choose its columns.

    Args:
        forms: the forms that an example may have. The first whose parts all have a named column is used, or else
            the last.
        requested: the names or numbers given by `--columns`.
        languages: the source and target language, where known.
    """
    title, names, rows = _split_header(table, forms, requested)
    sample = _sample_cells(rows)
    if not sample:
        raise InputError(f"{table.file} has no examples below its header.")
    [(usual_width, _)] = Counter(map(len, sample)).most_common(1)
    width = max(usual_width, len(names))
    padded_names = names + [""] * (width - len(names))
    columns = _make_columns(padded_names, sample, merge_list_items=TRANSLATION not in forms)

    is_requested_by_number = bool(requested and all(map(str.isdigit, requested)))
    if table.is_ordered and not is_requested_by_number:
        requested = [column.name.written for column in columns]
    try:
        if requested:
            form = forms[-1]
            chosen = select_columns(columns, form, requested)
        else:
            form, chosen = guess_columns(columns, forms, languages)
    except ColumnError as error:
        raise InputError(
            f"Which columns of {table.file} are meant? It {error}. Its columns: {_describe_columns(columns)}. "
            f"Name or number them with --columns, in the order {_describe_order(forms[-1])}."
        ) from None
    in_form_order = {part.name: chosen[part.name] for part in form if part.name in chosen}
    return TableLayout(table, form, in_form_order, columns, title, rows, width)


def _split_header(
    table: Table, forms: Sequence[Form], requested: Sequence[str] | None
) -> tuple[Sequence[Row], list[str], Sequence[Row]]:
    """Return a table's title rows, its column names and its rows of examples. Blank rows are skipped."""
    rows = spooled(row for row in table.rows if not row.is_blank)
    if table.names is not None or table.is_dictionary or not rows:
        return [], list(table.names or ()), rows
    if is_total(rows[-1]):
        total = rows[-1]._replace(problem=drop_reasons.TOTAL_ROW)
        rows = spooled(itertools.chain(itertools.islice(rows, len(rows) - 1), [total]))

    header_index = _find_header_index(rows, forms, requested)
    if header_index is None:
        title_rows = count_title_rows(rows)
        if title_rows == 0:  # A slice would copy rows that may be on disk.
            return [], [], rows
        return rows[:title_rows], [], rows[title_rows:]

    header = rows[header_index].cells
    names = [cell.strip() for cell in header]
    while not names[-1]:
        names.pop()
    body = spooled(
        row._replace(problem=drop_reasons.REPEATED_HEADER) if row.cells == header else row
        for row in itertools.islice(rows, header_index + 1, None)
    )
    if _has_row_numbers(len(header), body[:_SAMPLE_ROWS]):
        names.insert(0, "")
    return rows[:header_index], names, body


def _find_header_index(rows: Sequence[Row], forms: Sequence[Form], requested: Sequence[str] | None) -> int | None:
    """Find the header by the column names that the forms and the user expect."""
    part_by_alias = {alias: part.name for form in forms for part in form for alias in part.aliases.split()}

    def role_of(cell: str) -> str | None:
        name = parse_name(cell)
        if name.language and not name.is_metadata and TRANSLATION in forms:
            has_region = "_" in name.key  # zh-CN and zh-TW are different columns.
            return name.key if has_region else name.language
        if part := part_by_alias.get(name.key) or part_by_alias.get(name.core):
            return part
        return "other" if name.is_metadata or name.is_remark else None

    requested_names = [name for name in requested or () if not name.isdigit()]
    return find_header(rows, role_of, set(part_by_alias.values()), requested_names)


def _has_row_numbers(header_width: int, rows: Sequence[Row]) -> bool:
    """Whether each row begins with a unique number that has no cell in the header, as R writes a table."""
    is_wider = all(len(row.cells) == header_width + 1 for row in rows) and any(row.cells[-1].strip() for row in rows)
    return is_wider and len({row.cells[0] for row in rows if row.cells[0].isdigit()}) == len(rows)


def _sample_cells(rows: Sequence[Row]) -> list[list[str]]:
    """Return the cells of a fixed random sample of the usable rows."""
    # Not by a stride, which would see only one label if the labels alternate.
    indices = sorted(random.Random(0).sample(range(len(rows)), min(len(rows), _SAMPLE_ROWS)))
    sample = [row.cells for row in map(rows.__getitem__, indices) if not row.problem]
    if sample:
        return sample
    return list(itertools.islice((row.cells for row in rows if not row.problem), _SAMPLE_ROWS))


def _make_columns(names: Sequence[str], sample: Sequence[Sequence[str]], merge_list_items: bool) -> list[Column]:
    """Make a column for each name. With `merge_list_items`, "tags.1" and "tags.2" are one column, "tags"."""
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        group = normalize_name(name) if name and merge_list_items else index
        groups[group].append(index)

    columns = []
    for indices in groups.values():
        first = indices[0]
        cells = [row[first].strip() if first < len(row) else "" for row in sample]
        name = without_list_indices(names[first]) if merge_list_items else names[first]
        columns.append(Column(parse_name(name), indices, cells))
    return columns


def _describe_columns(columns: Sequence[Column]) -> str:
    """List each column's number, name and first cell, as in "1 de ('Hallo'); 2 en ('Hello')"."""
    descriptions = []
    for column in columns[:_MAX_LISTED_COLUMNS]:
        number_and_name = f"{column.indices[0] + 1} {column.name.written}".strip()
        first_cell = next((cell for cell in column.sample if cell), "")
        descriptions.append(f"{number_and_name} ({shortened(first_cell, _MAX_CELL_CHARS)!r})")
    return "; ".join(descriptions)


def _describe_order(form: Form) -> str:
    """Say which parts `--columns` takes, as in "text,label or text,second,label"."""
    parts = [part for part in form if not part.unlisted]
    required = ",".join(part.name for part in parts if not part.optional)
    with_optional = ",".join(part.name for part in parts)
    return required if required == with_optional else f"{required} or {with_optional}"
