"""TSV and CSV, read by the `csv` module."""

import contextlib
import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.lines import read_lines
from zhuyi.data.spool import spooled
from zhuyi.data.table import Row, Table
from zhuyi.errors import InputError, pluralize

_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?', re.IGNORECASE)  # Excel's way to name the separator.
# The csv module would end a row at a stray CR, so that travels as a character which text never holds.
_HIDDEN_CR = "\udc0d"
_SAMPLE_LINES = 1000
_MOST_LINES_OF_A_CELL = 100
"""In a TSV file that also has stray quotation marks."""


class _InvalidRowError(Exception):
    def __init__(self, line: int, reason: str) -> None:
        self.line, self.reason = line, reason


def _parse(lines: Iterable[str], separator: str, *, spaced: bool = False) -> Iterator[Row]:
    """Parse lines with the quoting rules of spreadsheets. If `spaced`, a space follows each separator."""
    guarded = (line.replace("\r", _HIDDEN_CR) + "\n" for line in lines)
    number = 1
    try:
        reader = csv.reader(guarded, delimiter=separator, strict=True, skipinitialspace=spaced)
        for cells in reader:
            yield Row(number, [cell.replace(_HIDDEN_CR, "\r") for cell in cells])
            number = reader.line_num + 1
    except (csv.Error, ValueError) as error:
        raise _InvalidRowError(number, str(error)) from None


@contextlib.contextmanager
def _long_cells(options: FileOptions) -> Iterator[None]:
    """Let the csv module take cells up to the user's limit. Its own limit is a setting of the process."""
    before = csv.field_size_limit(min(options.limit.line_chars + 1, 2**31 - 1))
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _usual_width(widths: Iterable[int]) -> tuple[int, int]:
    """Return the commonest number of cells, of two or more, and how many rows have it."""
    return max(Counter(width for width in widths if width > 1).items(), key=lambda item: item[1], default=(1, 0))


def _table(file: str, rows: Sequence[Row], lines: Sequence[str], notify: Notify) -> Table:
    if len(rows) < len(lines):
        spanning = [row.line for row in rows if any("\n" in cell for cell in row.cells)]
        notify(
            f"{file}: a quoted cell spans lines in {pluralize(len(spanning), 'row')}, first at line {spanning[0]:,}."
        )
    return Table(file, rows, delimited=True)


def read_csv(path: Path, options: FileOptions, notify: Notify) -> Table:
    return _comma_separated(str(path), read_lines(path, options, notify), options, notify)


def _comma_separated(file: str, lines: Sequence[str], options: FileOptions, notify: Notify) -> Table:
    named = _SEPARATOR_LINE.fullmatch(lines[0])
    if named:
        lines = spooled(itertools.chain([""], itertools.islice(lines, 1, None)))
    sample = lines[:_SAMPLE_LINES]
    with _long_cells(options):
        separator = named[1] if named else max("\t;,|", key=lambda separator: _even_rows(sample, separator))
        if separator == "\t":
            return tab_separated(file, lines, options, notify)
        try:
            rows = spooled(_parse(lines, separator, spaced=_is_spaced(sample, separator)))
        except _InvalidRowError as error:
            raise InputError(
                f"{file}, line {error.line:,} is not valid CSV ({error.reason}). A cell with a quotation mark is "
                'itself quoted, and the mark doubled: "He said ""no""".'
            ) from None
    return _table(file, rows, lines, notify)


def _is_spaced(lines: Sequence[str], separator: str) -> bool:
    """Whether a space follows most separators, as people type them."""
    text = "\n".join(_QUOTED.sub("x", line) for line in lines)
    return text.count(f"{separator} ") > 2 * len(re.findall(f"{re.escape(separator)}\\S", text))


def _even_rows(lines: Sequence[str], separator: str) -> int:
    """Count the rows that this separator cuts into the same number of cells."""
    widths = []
    with contextlib.suppress(_InvalidRowError):
        for row in _parse(lines, separator, spaced=_is_spaced(lines, separator)):
            widths.append(len(row.cells))
    return _usual_width(widths)[1]


def read_tsv(path: Path, options: FileOptions, notify: Notify) -> Table:
    lines = read_lines(path, options, notify)
    if any("\t" in line for line in lines):
        return tab_separated(str(path), lines, options, notify)
    notify(f"{path} has no tab: reading it as CSV.")
    return _comma_separated(str(path), lines, options, notify)


def tab_separated(file: str, lines: Sequence[str], options: FileOptions, notify: Notify) -> Table:
    """Read TSV of either kind: a corpus's, where a quotation mark is text, or a spreadsheet's, where it quotes a cell.

    The file is parsed as a spreadsheet's if that makes more sense of it than a split at each tab. If not, only the
    cells that are plainly quoted lose their marks.
    """
    if not any(line.startswith('"') or '\t"' in line for line in lines):
        return Table(
            file, spooled(Row(number, line.split("\t")) for number, line in enumerate(lines, 1)), delimited=True
        )
    by_rule = _quotes_by_rule(lines)
    signs = sum(_is_quoted(cell, by_rule) for line in lines if '"' in line for cell in line.split("\t"))
    widths = [line.count("\t") + 1 for line in lines if line]
    with _long_cells(options):
        with contextlib.suppress(_InvalidRowError):
            rows = spooled(_parse(lines, "\t"))
            if signs + _regularity([len(row.cells) for row in rows if row.cells]) > _regularity(widths):
                notify(f"{file} has cells quoted as a spreadsheet saves them: taking those quotation marks off.")
                return _table(file, rows, lines, notify)
        rows = spooled(_rows_with_stray_marks(lines, _usual_width(widths)[0], by_rule))
    return _table(file, rows, lines, notify)


def _regularity(widths: Sequence[int]) -> int:
    """Count the rows of the usual width, less the others."""
    return 2 * _usual_width(widths)[1] - len(widths)


def _quotes_by_rule(lines: Sequence[str]) -> bool:
    """Whether cells are quoted that need no quoting: all texts, as by R, or those with commas, as by Excel."""
    step = max(1, len(lines) // _SAMPLE_LINES)
    cells = [cell for line in itertools.islice(lines, 0, None, step) for cell in line.split("\t")]
    texts = [cell for cell in cells if any(map(str.isalpha, cell))]
    for mark in ("", ",", ";"):
        # The lines of a cell with a line break have an odd mark, or none.
        ruled = [cell for cell in texts if mark in cell and cell.count('"') % 2 == 0]
        quoted = sum(_QUOTED.fullmatch(cell) is not None for cell in ruled)
        if quoted > 0.9 * len(ruled) and len(lines) > 1:
            return True
    return False


def _is_quoted(cell: str, by_rule: bool) -> bool:
    """Whether a spreadsheet has quoted a cell. In a corpus, "Yes." is direct speech, but no mark is doubled."""
    return _QUOTED.fullmatch(cell) is not None and (by_rule or '""' in cell[1:-1])


def _rows_with_stray_marks(lines: Sequence[str], width: int, by_rule: bool) -> Iterator[Row]:
    index = 0
    while index < len(lines):
        cells = lines[index].split("\t")
        if '"' in lines[index]:
            unquoted = [cell[1:-1].replace('""', '"') if _is_quoted(cell, by_rule) else cell for cell in cells]
            is_open = any(cell.startswith('"') and cell.count('"') % 2 for cell in cells)
            cells = (_joined_row(lines, index, width) if is_open else None) or unquoted
            yield Row(index + 1, cells)
            index += 1 + sum(cell.count("\n") for cell in cells)
        else:
            yield Row(index + 1, cells)
            index += 1


def _joined_row(lines: Sequence[str], first: int, width: int) -> list[str] | None:
    """Parse the row at `first` as having tabs or line breaks in quoted cells. None if its marks are stray ones."""
    last = min(len(lines), first + _MOST_LINES_OF_A_CELL)
    try:
        cells = next(_parse((lines[index] for index in range(first, last)), "\t")).cells
    except _InvalidRowError:
        return None
    count = 1 + sum(cell.count("\n") for cell in cells)
    whole_rows = sum(lines[index].count("\t") + 1 == width for index in range(first, first + count))
    return cells if len(cells) == width and whole_rows <= 1 and whole_rows < count else None
