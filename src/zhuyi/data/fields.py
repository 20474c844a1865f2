"""Reading examples with named fields, such as a text and its label, from any table."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.columns import Form, Kind
from zhuyi.data.corpus import is_path
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import PYTHON_DATA, Example
from zhuyi.data.labels import classes_of
from zhuyi.data.sources import AlignedFiles, open_sources
from zhuyi.data.table import Row, Table, table_of_records
from zhuyi.data.table_layout import find_layout
from zhuyi.errors import InputError


def read_examples(sources: Sequence[Any], options: FileOptions, notify: Notify, *forms: Form) -> list[Example]:
    """Read examples from files or Python data, and give all spellings of a label one name.

    Each table is read in the first of the `forms` whose parts all have a named column, or else in the last.
    """
    examples: list[Example] = []
    for table in read_tables(sources, options, notify):
        examples += examples_of(table, options, notify, *forms)
    for part in forms[-1]:
        if part.kind is Kind.LABEL:
            examples = _normalize_labels(examples, part.name)
    return examples


def read_tables(sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Table]:
    """Read files, or a list of dictionaries or tuples, as tables."""
    if not sources:
        raise InputError("There is no data: give a table.")
    if all(map(is_path, sources)):
        tables, file_pairs = open_sources(sources, options, notify)
        return tables + [_table_of_aligned_files(files) for files in file_pairs]
    if all(isinstance(item, Mapping) for item in sources):
        return [table_of_records(PYTHON_DATA, enumerate(map(dict, sources), 1))]
    if all(isinstance(item, list | tuple) for item in sources):
        return [_table_of_tuples(sources)]
    raise InputError("The data must be file names, or dictionaries, or tuples with the input first.")


def _table_of_aligned_files(files: AlignedFiles) -> Table:
    line_pairs = zip(files.inputs.lines, files.outputs.lines, strict=True)
    rows = [Row(number, list(cells)) for number, cells in enumerate(line_pairs, 1)]
    return Table(files.name, rows, names=["a", "b"], is_ordered=True)


def _table_of_tuples(items: Sequence[Sequence[object]]) -> Table:
    """Make a table whose columns are named "a", "b" and so on."""
    records = ({chr(ord("a") + index): value for index, value in enumerate(item)} for item in items)
    table = table_of_records(PYTHON_DATA, enumerate(records, 1))
    table.is_ordered = True
    return table


def examples_of(table: Table, options: FileOptions, notify: Notify, *forms: Form) -> Iterator[Example]:
    """Choose a table's columns, and yield an example for each row. An unusable one has a `problem`."""
    layout = find_layout(table, forms, options.columns)
    if not table.is_ordered:
        notify(f"{table.file}: {layout}.")
    verbatim = {part.name for part in layout.form if part.verbatim}
    required = [part.name for part in layout.form if not part.optional]
    for row in layout.rows:
        parts = {name: _read_cells(row, column.indices, name in verbatim) for name, column in layout.chosen.items()}
        yield Example(table.file, row.line, parts, layout.drop_reason(row) or _drop_reason(parts, required))


def _read_cells(row: Row, indices: list[int], verbatim: bool) -> list[str]:
    """Return the cells of one field, without blank ones at the end."""
    cells = [row.cells[index] for index in indices if index < len(row.cells)]
    while cells and not cells[-1].strip():
        cells.pop()
    return cells if verbatim else [cell.strip() for cell in cells]


def _drop_reason(parts: Mapping[str, list[str]], required: Sequence[str]) -> str | None:
    """Return why an example with these fields is unusable, or None if it is usable."""
    if any(is_undecodable(text) for texts in parts.values() for text in texts):
        return drop_reasons.UNDECODABLE_BYTES
    for name in required:
        if not parts[name]:
            return drop_reasons.missing_field(name)
    return None


def _normalize_labels(examples: Sequence[Example], name: str) -> list[Example]:
    """Give all spellings of a label one name, and mark the examples whose label is a missing value."""
    class_by_label = classes_of(label for example in examples if not example.problem for label in example.parts[name])
    normalized = []
    for example in examples:
        if not example.problem:
            example.parts[name] = [class_by_label[label] for label in example.parts[name] if label in class_by_label]
            if not example.parts[name]:
                example = example._replace(problem=drop_reasons.missing_field(name))
        normalized.append(example)
    return normalized
