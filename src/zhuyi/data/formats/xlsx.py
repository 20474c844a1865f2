"""Excel workbooks."""

import datetime
import io
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.files import chunks_for_memory
from zhuyi.data.table import Row, Table
from zhuyi.errors import InputError, require, unknown_choice, warn

_LAST_ROW = 1_048_576  # Excel's own.


def read_xlsx(path: Path, options: FileOptions, notify: Notify) -> Table:
    # With defusedxml installed, openpyxl refuses XML entities.
    _, openpyxl = (require(module, "xlsx", f"Reading {path}") for module in ("defusedxml", "openpyxl"))
    content = io.BytesIO(b"".join(chunks_for_memory(path, options.limit)))
    try:
        with zipfile.ZipFile(content) as archive:  # It never unpacks more of a member than this says.
            size = sum(member.file_size for member in archive.infolist())
        options.limit.check("file_bytes", size, f"The content of {path}")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of styles that it passes over.
            typed, computed = (
                openpyxl.load_workbook(content, read_only=True, data_only=results) for results in (False, True)
            )
            names = [sheet.title for sheet in typed.worksheets if sheet.sheet_state == "visible"]
            if options.sheet is not None and options.sheet not in typed.sheetnames:
                raise unknown_choice(f"sheet of {path}", options.sheet, typed.sheetnames)
            sheets = {
                name: _rows(typed[name], computed[name]) for name in ([options.sheet] if options.sheet else names)
            }
    except InputError:
        raise
    except Exception as error:  # openpyxl has no error type of its own for a damaged file.
        raise InputError(f"{path} is not a whole, unlocked .xlsx workbook: {error}") from None

    sizes = {name: sum(sum(map(bool, row.cells)) > 1 for row in rows) for name, rows in sheets.items()}
    chosen = max(sizes, key=sizes.__getitem__, default="")
    if others := [name for name, size in sizes.items() if size and name != chosen]:
        warn(f"{path}: reading the longest sheet, {chosen!r}, and not {', '.join(map(repr, others))}. --sheet chooses.")
    return Table(str(path), sheets.get(chosen, []))


def _rows(typed: Any, computed: Any) -> list[Row]:
    """Each cell's text: a formula's saved result if it has one, else the formula."""
    rows, formulas = _cells(typed)
    if formulas:
        results, _ = _cells(computed)
        for line, column in formulas:
            result = results.get(line, [])[column : column + 1]
            rows[line][column] = result[0] if result and result[0] and result[0][0] != "#" else rows[line][column]
    return [Row(line, cells) for line, cells in rows.items()]


def _cells(sheet: Any) -> tuple[dict[int, list[str]], list[tuple[int, int]]]:
    sheet.reset_dimensions()  # Some programs write wrong ones, which would cut the sheet short.
    rows, formulas = {}, []
    for line, cells in zip(range(1, _LAST_ROW + 1), sheet.iter_rows(), strict=False):
        texts = [_text(cell) for cell in cells]
        while texts and not texts[-1]:
            texts.pop()
        if texts:
            rows[line] = texts
            formulas += [(line, column) for column, cell in enumerate(cells) if cell.data_type == "f"]
    return rows, formulas


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        # The format's escape for control characters, such as _x000D_.
        return re.sub(r"_x(00[01][0-9A-F])_", lambda match: chr(int(match[1], 16)), value or "")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, int | float) and (shown := re.fullmatch(r"(0+)(?:\.(0+))?(%?)", cell.number_format or "")):
        whole, decimals, percent = len(shown[1]), len(shown[2] or ""), shown[3]
        return f"{value * (100 if percent else 1):0{whole + decimals + bool(decimals)}.{decimals}f}{percent}"
    return f"{value:.15g}" if isinstance(value, float) else str(getattr(value, "text", value))
