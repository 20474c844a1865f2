"""The file formats that hold a table, and the reader for each suffix."""

from collections.abc import Callable
from pathlib import Path

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.files import suffix
from zhuyi.data.formats.delimited import read_csv, read_tsv
from zhuyi.data.formats.records import read_json, read_parquet
from zhuyi.data.formats.tmx import read_tmx
from zhuyi.data.formats.xliff import read_xliff
from zhuyi.data.formats.xlsx import read_xlsx
from zhuyi.data.table import Table
from zhuyi.documents import xliff_segments
from zhuyi.errors import InputError

_READER_BY_SUFFIX: dict[str, Callable[[Path, FileOptions, Notify], Table]] = {
    **dict.fromkeys([".tsv", ".tab"], read_tsv),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], read_json),
    **dict.fromkeys([".xlsx", ".xlsm"], read_xlsx),
    **dict.fromkeys(xliff_segments.SUFFIXES, read_xliff),
    ".csv": read_csv,
    ".parquet": read_parquet,
    ".tmx": read_tmx,
}


def is_table(path: Path) -> bool:
    """Whether a file's suffix is that of a table format."""
    return suffix(path) in _READER_BY_SUFFIX


def read_table(path: Path, options: FileOptions, notify: Notify) -> Table:
    """Read a table in the format that its suffix names. An empty one, or a cell over the limit, is an error."""
    table = _READER_BY_SUFFIX[suffix(path)](path, options, notify)
    if all(row.is_blank for row in table.rows):
        raise InputError(f"{path} is empty.")
    for row in table.rows:
        if max(map(len, row.cells), default=0) > options.limit.line_chars:
            raise options.limit.exceeded_error("line_chars", f"{path}, line {row.line:,}")
    return table
