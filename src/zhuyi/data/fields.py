"""Examples with named parts, such as a text and its label, from any table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.columns import Form, Kind, find_layout
from zhuyi.data.corpus import is_path
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example
from zhuyi.data.labels import classes_of
from zhuyi.data.sources import open_sources
from zhuyi.data.table import Row, Table, table_of_records
from zhuyi.errors import InputError


def read_examples(sources: Sequence[Any], options: FileOptions, notify: Notify, *forms: Form) -> list[Example]:
    """Read examples in the first of the `forms` whose columns a table names, or else in the last."""
    examples: list[Example] = []
    for table in read_tables(sources, options, notify):
        examples += examples_of(table, options, notify, *forms)
    for part in forms[-1]:
        if part.kind is Kind.LABEL:
            examples = _with_classes(examples, part.name)
    return examples


def read_tables(sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Table]:
    """Read files, or a list of dictionaries or tuples, as tables."""
    if not sources:
        raise InputError("There is no data: give a table.")
    if all(map(is_path, sources)):
        tables, pairs = open_sources(sources, options, notify)
        for pair in pairs:
            lines = zip(pair.inputs.lines, pair.outputs.lines, strict=True)
            rows = [Row(number, list(cells)) for number, cells in enumerate(lines, 1)]
            tables.append(Table(pair.name, rows, ["a", "b"], is_ordered=True))
        return tables
    if all(isinstance(item, Mapping) for item in sources):
        return [table_of_records("a list", enumerate(map(dict, sources), 1))]
    if not all(isinstance(item, list | tuple) for item in sources):
        raise InputError("The data must be file names, or dictionaries, or tuples with the input first.")
    records = ({chr(ord("a") + place): value for place, value in enumerate(item)} for item in sources)
    table = table_of_records("a list", enumerate(records, 1))
    table.is_ordered = True
    return [table]


def examples_of(table: Table, options: FileOptions, notify: Notify, *forms: Form) -> Iterator[Example]:
    layout = find_layout(table, forms, options.columns)
    if not table.is_ordered:
        notify(f"{table.file}: {layout}.")
    verbatim = {part.name for part in layout.form if part.verbatim}
    required = [part.name for part in layout.form if not part.optional]
    for row in layout.rows:
        parts = {name: _cells(row, column.places, name in verbatim) for name, column in layout.chosen.items()}
        problem = layout.problem(row)
        if not problem and any(is_undecodable(text) for texts in parts.values() for text in texts):
            problem = "bytes that do not decode"
        if not problem and not all(map(parts.get, required)):
            problem = next(f"no {name}" for name in required if not parts[name])
        yield Example(table.file, row.line, parts, problem)


def _cells(row: Row, places: list[int], verbatim: bool) -> list[str]:
    cells = [row.cells[place] for place in places if place < len(row.cells)]
    while cells and not cells[-1].strip():
        cells.pop()
    return cells if verbatim else [cell.strip() for cell in cells]


def _with_classes(examples: Sequence[Example], name: str) -> list[Example]:
    """Give all spellings of a label one name, and mark the examples whose label is a missing value."""
    classes = classes_of(label for example in examples if not example.problem for label in example.parts[name])
    results = []
    for example in examples:
        if not example.problem:
            example.parts[name] = [classes[label] for label in example.parts[name] if label in classes]
        results.append(example if example.problem or example.parts[name] else example._replace(problem=f"no {name}"))
    return results
