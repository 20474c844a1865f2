"""TSV and CSV."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from zhuyi.config.errors import InputError, counted
from zhuyi.config.messages import Notify
from zhuyi.config.options import FileOptions
from zhuyi.data.lines import read_lines
from zhuyi.data.spool import held
from zhuyi.data.table import Row, Table

_QUOTED = re.compile(r'"((?:[^"]|"")*+)"')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?', re.IGNORECASE)  # Excel's way to name the separator.


def read_tsv(path: Path, options: FileOptions, notify: Notify) -> Table:
    lines = read_lines(path, options, notify)
    if any("\t" in line for line in lines):
        return tab_separated(str(path), lines, notify)
    notify(f"{path} has no tab: reading it as CSV.")
    return _comma_separated(path, lines, options, notify)


def tab_separated(file: str, lines: Sequence[str], notify: Notify) -> Table:
    """A line is a row, and a quotation mark is text; unless a spreadsheet has plainly quoted the cells."""
    rows = held(Row(number, line.split("\t")) for number, line in enumerate(lines, 1))
    marked = held(cell for line in lines if '"' in line for cell in line.split("\t") if '"' in cell)
    if marked and all(map(_QUOTED.fullmatch, marked)):
        all_quoted = len(rows) > 1 and len(marked) == sum(bool(cell) for row in rows for cell in row.cells)
        if all_quoted or any('""' in cell[1:-1] for cell in marked):
            notify(f"{file} has cells quoted as a spreadsheet saves them: taking those quotation marks off.")
            rows = held(Row(row.line, [_unquoted(cell) for cell in row.cells]) for row in rows)
    return Table(file, _without_broken_cells(rows) if marked else rows, delimited=True)


def _without_broken_cells(rows: Sequence[Row]) -> Sequence[Row]:
    """A spreadsheet quotes a cell with a line break. Its lines are never merged, but nor are they pairs."""

    def is_odd(cell: str) -> bool:
        return cell.count('"') % 2 == 1

    broken: set[int] = set()
    for first, row in enumerate(rows):
        if row.cells[-1].startswith('"') and is_odd(row.cells[-1]) and first not in broken:
            for end in range(first + 1, min(len(rows), first + 10)):
                closes = rows[end].cells[0].endswith('"') and is_odd(rows[end].cells[0])
                if closes and any(len(part.cells) == 1 for part in rows[first : end + 2]):
                    broken.update(range(first, end + 1))
                if closes:
                    break
    marked = (it._replace(problem="a quoted cell that spans lines") if n in broken else it for n, it in enumerate(rows))
    return held(marked) if broken else rows


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if '"' in cell else cell


def read_csv(path: Path, options: FileOptions, notify: Notify) -> Table:
    return _comma_separated(path, read_lines(path, options, notify), options, notify)


def _comma_separated(path: Path, lines: Sequence[str], options: FileOptions, notify: Notify) -> Table:
    named = _SEPARATOR_LINE.fullmatch(lines[0])
    if named:
        lines = held(itertools.chain([""], itertools.islice(lines, 1, None)))
    before = csv.field_size_limit(min(options.limit.line_chars + 1, 2**31 - 1))
    try:
        separator = named[1] if named else max(("\t", ";", ",", "|"), key=lambda s: _evenness(lines, s))
        rows = held(_csv_rows(str(path), lines, separator))
    finally:
        csv.field_size_limit(before)
    if spanning := [row.line for row in rows if any("\n" in cell for cell in row.cells)]:
        notify(f"{path}: a quoted cell spans lines in {counted(len(spanning), 'row')}, first at line {spanning[0]:,}.")
    return Table(str(path), rows, delimited=True)


def _csv_rows(file: str, lines: Sequence[str], separator: str) -> Iterator[Row]:
    # The csv module would end a row at a stray CR, so that travels as a character which text never holds.
    guarded = (line.replace("\r", "\udc0d") + "\n" for line in lines)
    # As people type it, with a space after each separator.
    sample = "\n".join(_QUOTED.sub("x", line) for line in lines[:200])
    spaced = sample.count(f"{separator} ") > 2 * len(re.findall(f"{re.escape(separator)}\\S", sample))
    line = 1
    try:
        reader = csv.reader(guarded, delimiter=separator, strict=True, skipinitialspace=spaced)
        for cells in reader:
            yield Row(line, [cell.replace("\udc0d", "\r") for cell in cells])
            line = reader.line_num + 1
    except (csv.Error, ValueError) as error:
        raise InputError(
            f"{file}, line {line:,} is not valid CSV ({error}). A cell with a quotation mark is itself "
            'quoted, and the mark doubled: "He said ""no""".'
        ) from None


def _evenness(lines: Sequence[str], separator: str) -> int:
    """How many of the first rows this separator cuts into the same number of cells, two or more."""
    widths: Counter[int] = Counter()
    try:
        for row in itertools.islice(_csv_rows("", lines[:1000], separator), 200):
            widths[len(row.cells)] += len(row.cells) > 1
    except InputError:
        pass
    return max(widths.values(), default=0)
