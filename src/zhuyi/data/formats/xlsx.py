"""Reading an Excel workbook as a table."""

import datetime
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.files import read_chunks_within_limit
from zhuyi.data.table import Row, Table
from zhuyi.errors import InputError, require, unknown_choice, warn

_EXCEL_MAX_ROWS = 1_048_576
_EXCEL_DIGITS = 15
_ESCAPED_CONTROL_CHARACTER = re.compile(r"_x(00[01][0-9A-F])_")  # Such as _x000D_.
_FIXED_NUMBER_FORMAT = re.compile(r"(?P<whole>0+)(?:\.(?P<decimals>0+))?(?P<percent>%?)")  # Such as 000 or 0.0%.


def read_xlsx(path: Path, options: FileOptions, notify: Notify) -> Table:
    """Read the sheet that `--sheet` names, or else the longest visible one."""
    require("defusedxml", "xlsx", f"Reading {path}")  # With this installed, openpyxl refuses XML entities.
    openpyxl = require("openpyxl", "xlsx", f"Reading {path}")
    content = io.BytesIO(b"".join(read_chunks_within_limit(path, options.limit)))
    try:
        with zipfile.ZipFile(content) as archive:  # zipfile never unpacks more of a member than its stated size.
            unpacked_bytes = sum(member.file_size for member in archive.infolist())
        options.limit.check("file_bytes", unpacked_bytes, f"The content of {path}")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # About styles that openpyxl skips.
            formulas = openpyxl.load_workbook(content, read_only=True, data_only=False)
            results = openpyxl.load_workbook(content, read_only=True, data_only=True)
            names = _sheets_to_read(formulas, options.sheet, path)
            sheets = {name: _read_sheet(formulas[name], results[name]) for name in names}
    except InputError:
        raise
    except Exception as error:  # openpyxl has no error type of its own for a damaged file.
        raise InputError(f"{path} is not a whole, unlocked .xlsx workbook: {error}") from None
    return Table(str(path), _longest_sheet(sheets, path))


def _sheets_to_read(workbook: Any, requested: str | None, path: Path) -> list[str]:
    if requested is None:
        return [sheet.title for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
    if requested not in workbook.sheetnames:
        raise unknown_choice(f"sheet of {path}", requested, workbook.sheetnames)
    return [requested]


def _longest_sheet(sheets: dict[str, list[Row]], path: Path) -> list[Row]:
    """Choose the sheet with the most rows of several cells, and warn if others have such rows too."""
    lengths = {name: sum(map(_has_several_cells, rows)) for name, rows in sheets.items()}
    longest = max(lengths, key=lengths.__getitem__, default="")
    if others := [repr(name) for name, length in lengths.items() if length and name != longest]:
        warn(f"{path}: reading the longest sheet, {longest!r}, and not {', '.join(others)}. --sheet chooses.")
    return sheets.get(longest, [])


def _has_several_cells(row: Row) -> bool:
    return sum(1 for cell in row.cells if cell) > 1


def _read_sheet(formula_sheet: Any, result_sheet: Any) -> list[Row]:
    """Read a sheet's rows. A formula gives its saved result, or its own text if that is missing or an error."""
    rows, formula_positions = _read_cells(formula_sheet)
    if formula_positions:
        result_rows, _ = _read_cells(result_sheet)
        for line, column in formula_positions:
            results = result_rows.get(line, [])
            result = results[column] if column < len(results) else ""
            if result and not result.startswith("#"):
                rows[line][column] = result
    return [Row(line, cells) for line, cells in rows.items()]


def _read_cells(sheet: Any) -> tuple[dict[int, list[str]], list[tuple[int, int]]]:
    """Return the texts of the rows that are not empty, by line, and the (line, column) of each formula."""
    sheet.reset_dimensions()  # Some programs write wrong ones, which would cut the sheet short.
    rows = {}
    formula_positions = []
    for line, cells in zip(range(1, _EXCEL_MAX_ROWS + 1), sheet.iter_rows(), strict=False):
        texts = [_cell_text(cell) for cell in cells]
        while texts and not texts[-1]:
            texts.pop()
        if texts:
            rows[line] = texts
            formula_positions += [(line, column) for column, cell in enumerate(cells) if cell.data_type == "f"]
    return rows, formula_positions


def _cell_text(cell: Any) -> str:
    """Convert a cell's value to text, close to how Excel shows it."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _ESCAPED_CONTROL_CHARACTER.sub(lambda match: chr(int(match[1], 16)), value)
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float):
        return _format_number(value, cell.number_format or "")
    return str(getattr(value, "text", value))  # An array formula has a `text`.


def _format_number(value: float, number_format: str) -> str:
    """Apply a cell's number format if it only sets leading zeros, decimals or a percent sign."""
    match = _FIXED_NUMBER_FORMAT.fullmatch(number_format)
    if not match:
        return f"{value:.{_EXCEL_DIGITS}g}" if isinstance(value, float) else str(value)
    if match["percent"]:
        value *= 100
    width = len(number_format.removesuffix("%"))
    decimals = len(match["decimals"] or "")
    return f"{value:0{width}.{decimals}f}{match['percent']}"
