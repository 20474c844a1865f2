"""Reading TSV and CSV files as tables, guessing the separator and whether cells are quoted."""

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

_SEPARATORS = "\t;,|"  # In a tie, the first wins.
_QUOTED = re.compile(r'"(?:[^"]|"")*+"')
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?', re.IGNORECASE)  # Excel's way to name the separator.
# The csv module would end a row at a stray CR, so that is replaced by a character which text never holds.
_ESCAPED_CR = "\udc0d"
_MAX_CSV_FIELD_LIMIT = 2**31 - 1  # The csv module keeps it in a C long.
_SAMPLE_LINES = 1000
_MAX_LINES_PER_ROW = 100  # In a TSV file that also has stray quotation marks.
_MIN_QUOTED_FRACTION = 0.9  # If more of its texts are quoted, a program has quoted them.


class _InvalidRowError(Exception):
    """The csv module cannot parse the row that starts on `line`."""

    def __init__(self, line: int, reason: str) -> None:
        self.line = line
        self.reason = reason


def read_csv(path: Path, options: FileOptions, notify: Notify) -> Table:
    """Read a file whose separator is a comma, a semicolon, a tab or a vertical bar."""
    return _parse_csv(str(path), read_lines(path, options, notify), options, notify)


def read_tsv(path: Path, options: FileOptions, notify: Notify) -> Table:
    """Read a tab-separated file. One that has no tab is read as CSV."""
    lines = read_lines(path, options, notify)
    if any("\t" in line for line in lines):
        return parse_tsv(str(path), lines, options, notify)
    notify(f"{path} has no tab: reading it as CSV.")
    return _parse_csv(str(path), lines, options, notify)


def _parse_csv(file: str, lines: Sequence[str], options: FileOptions, notify: Notify) -> Table:
    declaration = _SEPARATOR_LINE.fullmatch(lines[0])
    if declaration:  # A blank line takes its place, so that the line numbers stay right.
        lines = spooled(itertools.chain([""], itertools.islice(lines, 1, None)))
    sample = lines[:_SAMPLE_LINES]
    with _field_size_limit(options):
        separator = declaration[1] if declaration else _guess_separator(sample)
        if separator == "\t":
            return parse_tsv(file, lines, options, notify)
        try:
            rows = spooled(_parse_rows(lines, separator, skip_space=_has_space_after(sample, separator)))
        except _InvalidRowError as error:
            raise InputError(
                f"{file}, line {error.line:,} is not valid CSV ({error.reason}). A cell with a quotation mark is "
                'itself quoted, and the mark doubled: "He said ""no""".'
            ) from None
    return _make_table(file, rows, lines, notify)


def _guess_separator(lines: Sequence[str]) -> str:
    """Return the separator that cuts the most rows into the same number of cells."""

    def count_regular_rows(separator: str) -> int:
        widths = []
        with contextlib.suppress(_InvalidRowError):
            for row in _parse_rows(lines, separator, skip_space=_has_space_after(lines, separator)):
                widths.append(len(row.cells))
        _, row_count = _usual_width(widths)
        return row_count

    return max(_SEPARATORS, key=count_regular_rows)


def _has_space_after(lines: Sequence[str], separator: str) -> bool:
    """Whether a space follows over two thirds of the separators, as when people type them."""
    text = "\n".join(_QUOTED.sub("x", line) for line in lines)
    with_space = text.count(f"{separator} ")
    without_space = len(re.findall(f"{re.escape(separator)}\\S", text))
    return with_space > 2 * without_space


def parse_tsv(file: str, lines: Sequence[str], options: FileOptions, notify: Notify) -> Table:
    """Parse the lines of a TSV file.

    In a corpus a quotation mark is text, but in a spreadsheet's export it quotes a cell. The file is parsed by a
    spreadsheet's rules if that gives a more regular table than splitting at each tab. Otherwise only the cells that
    are clearly quoted lose their quotation marks.
    """
    if not any(line.startswith('"') or '\t"' in line for line in lines):
        plain_rows = spooled(Row(number, line.split("\t")) for number, line in enumerate(lines, 1))
        return Table(file, plain_rows, delimited=True)

    always_quoted = _are_texts_always_quoted(lines)
    quoted_cells = sum(_is_quoted(cell, always_quoted) for line in lines if '"' in line for cell in line.split("\t"))
    plain_widths = [line.count("\t") + 1 for line in lines if line]
    with _field_size_limit(options):
        with contextlib.suppress(_InvalidRowError):
            rows = spooled(_parse_rows(lines, "\t"))
            parsed_widths = [len(row.cells) for row in rows if row.cells]
            if quoted_cells + _regularity(parsed_widths) > _regularity(plain_widths):
                notify(f"{file} has cells quoted as a spreadsheet saves them: taking those quotation marks off.")
                return _make_table(file, rows, lines, notify)
        width, _ = _usual_width(plain_widths)
        rows = spooled(_parse_with_stray_quotes(lines, width, always_quoted))
    return _make_table(file, rows, lines, notify)


def _regularity(widths: Sequence[int]) -> int:
    """Return the number of rows that have the usual width, minus the number that do not."""
    _, regular_rows = _usual_width(widths)
    irregular_rows = len(widths) - regular_rows
    return regular_rows - irregular_rows


def _are_texts_always_quoted(lines: Sequence[str]) -> bool:
    """Whether cells are quoted that need no quoting in TSV: all texts, as by R, or those with commas, as by Excel."""
    if len(lines) <= 1:
        return False
    stride = max(1, len(lines) // _SAMPLE_LINES)
    cells = [cell for line in itertools.islice(lines, 0, None, stride) for cell in line.split("\t")]
    # A cell with an odd number of quotation marks may be one line of a longer cell.
    texts = [cell for cell in cells if any(map(str.isalpha, cell)) and cell.count('"') % 2 == 0]
    for trigger in ("", ",", ";"):  # Every text contains "".
        candidates = [text for text in texts if trigger in text]
        quoted = sum(1 for text in candidates if _QUOTED.fullmatch(text))
        if quoted > _MIN_QUOTED_FRACTION * len(candidates):
            return True
    return False


def _is_quoted(cell: str, always_quoted: bool) -> bool:
    """Whether a spreadsheet has quoted a cell. In a corpus, "Yes." is direct speech, but no mark is ever doubled."""
    return _QUOTED.fullmatch(cell) is not None and (always_quoted or '""' in cell[1:-1])


def _unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"')


def _parse_with_stray_quotes(lines: Sequence[str], width: int, always_quoted: bool) -> Iterator[Row]:
    """Parse TSV in which some quotation marks quote a cell and others are text."""
    index = 0
    while index < len(lines):
        line = lines[index]
        cells = line.split("\t")
        if '"' not in line:
            yield Row(index + 1, cells)
            index += 1
            continue
        has_open_quote = any(cell.startswith('"') and cell.count('"') % 2 == 1 for cell in cells)
        if has_open_quote and (quoted_row := _parse_quoted_row(lines, index, width)):
            cells = quoted_row
        else:
            cells = [_unquote(cell) if _is_quoted(cell, always_quoted) else cell for cell in cells]
        yield Row(index + 1, cells)
        index += _count_lines(cells)


def _parse_quoted_row(lines: Sequence[str], start: int, width: int) -> list[str] | None:
    """Parse a row whose quoted cells hold tabs or line breaks. Return None if its quotation marks are just text."""
    end = min(len(lines), start + _MAX_LINES_PER_ROW)
    try:
        cells = next(_parse_rows((lines[index] for index in range(start, end)), "\t")).cells
    except _InvalidRowError:
        return None
    line_count = _count_lines(cells)
    # Lines that have the table's width by themselves are more likely to be rows of their own.
    full_lines = sum(1 for index in range(start, start + line_count) if lines[index].count("\t") + 1 == width)
    if len(cells) == width and full_lines <= 1 and full_lines < line_count:
        return cells
    return None


def _count_lines(cells: Iterable[str]) -> int:
    return 1 + sum(cell.count("\n") for cell in cells)


def _parse_rows(lines: Iterable[str], separator: str, *, skip_space: bool = False) -> Iterator[Row]:
    """Parse lines by the quoting rules of spreadsheets. `skip_space` drops the spaces after each separator."""
    escaped_lines = (line.replace("\r", _ESCAPED_CR) + "\n" for line in lines)
    number = 1
    try:
        reader = csv.reader(escaped_lines, delimiter=separator, strict=True, skipinitialspace=skip_space)
        for cells in reader:
            yield Row(number, [cell.replace(_ESCAPED_CR, "\r") for cell in cells])
            number = reader.line_num + 1
    except (csv.Error, ValueError) as error:
        raise _InvalidRowError(number, str(error)) from None


@contextlib.contextmanager
def _field_size_limit(options: FileOptions) -> Iterator[None]:
    """Let the csv module take cells up to the user's limit, and then restore its limit, which is global."""
    previous_limit = csv.field_size_limit(min(options.limit.line_chars + 1, _MAX_CSV_FIELD_LIMIT))
    try:
        yield
    finally:
        csv.field_size_limit(previous_limit)


def _usual_width(widths: Iterable[int]) -> tuple[int, int]:
    """Return the most frequent number of cells, among rows of two or more, and how many rows have it."""
    counts = Counter(width for width in widths if width > 1)
    return counts.most_common(1)[0] if counts else (1, 0)


def _make_table(file: str, rows: Sequence[Row], lines: Sequence[str], notify: Notify) -> Table:
    """Make the table, and tell the user if some rows span lines, since a stray quotation mark may be the cause."""
    if len(rows) < len(lines):
        spanning = [row.line for row in rows if any("\n" in cell for cell in row.cells)]
        notify(
            f"{file}: a quoted cell spans lines in {pluralize(len(spanning), 'row')}, first at line {spanning[0]:,}."
        )
    return Table(file, rows, delimited=True)
