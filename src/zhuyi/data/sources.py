"""Opening the data files of a command. Each is a table, or one of two line-aligned files."""

import itertools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.formats import is_table, read_table
from zhuyi.data.formats.delimited import parse_tsv
from zhuyi.data.formats.documents import refuse_document
from zhuyi.data.lines import read_lines
from zhuyi.data.table import Table
from zhuyi.errors import InputError, pluralize
from zhuyi.languages import language_of_file

_SAMPLE_LINES = 1000


class TextFile(NamedTuple):
    """A plain text file with its lines."""

    path: Path
    lines: Sequence[str]


class AlignedFiles(NamedTuple):
    """Two files in which each line of the first goes with the same line of the second."""

    inputs: TextFile
    outputs: TextFile

    @property
    def name(self) -> str:
        return f"{self.inputs.path} + {self.outputs.path}"


def open_sources(
    sources: Iterable[str | os.PathLike[str]], options: FileOptions, notify: Notify
) -> tuple[list[Table], list[AlignedFiles]]:
    """Read the tables among some files, and pair up the plain files in their order.

    Plain files are read as TSV if most of their lines have a tab, unless their names give different languages.
    """
    paths = [Path(source).expanduser() for source in sources]
    tables = [read_table(path, options, notify) for path in dict.fromkeys(paths) if is_table(path)]
    _refuse_locale_files(tables)

    plain = [TextFile(path, read_text_lines(path, options, notify)) for path in paths if not is_table(path)]
    languages = {language_of_file(file.path.name) for file in plain} - {None}
    are_named_by_language = len(plain) % 2 == 0 and len(languages) > 1
    if not are_named_by_language and all(_has_tabs(file.lines) for file in plain):
        return tables + [parse_tsv(str(path), lines, options, notify) for path, lines in plain], []
    if len(plain) % 2 == 1:
        raise InputError(
            f"Plain files come in pairs, the input first, but {plain[-1].path} has no partner. Write: train.de "
            "train.en --valid valid.de --valid valid.en. A table's name ends in .tsv, .csv, .jsonl, .json, .xlsx, "
            ".parquet, .tmx or .xlf."
        )
    pairs = list(map(AlignedFiles, plain[::2], plain[1::2]))
    for pair in pairs:
        _check_lengths(*pair)
    return tables, pairs


def read_text_lines(path: Path, options: FileOptions, notify: Notify) -> Sequence[str]:
    """Read a file that has a text on each line. A document, such as HTML or subtitles, is an error."""
    lines = read_lines(path, options, notify)
    refuse_document(path, lines)
    return lines


def _has_tabs(lines: Sequence[str]) -> bool:
    filled = [line for line in lines[:_SAMPLE_LINES] if line.strip()]
    return sum("\t" in line for line in filled) > len(filled) / 2


def _refuse_locale_files(tables: Sequence[Table]) -> None:
    """Raise an error for JSON files with the same keys, such as en.json and zh.json: a key is no source text."""
    dictionaries = [(table.file, {row.cells[0] for row in table.rows}) for table in tables if table.is_dictionary]
    for (first, first_keys), (second, second_keys) in itertools.combinations(dictionaries, 2):
        shared_keys = first_keys & second_keys
        if len(shared_keys) > min(len(first_keys), len(second_keys)) / 2:
            raise InputError(
                f"{first} and {second} have texts under the same keys, and only translation pairs texts by their keys. "
                "Give them as one table, with a column for each file."
            )


def _check_lengths(first: TextFile, second: TextFile) -> None:
    common = min(len(first.lines), len(second.lines))
    ends_blank = not any(line.strip() for file in (first, second) for line in file.lines[common:])
    hint = " The longer one ends in blank lines: if the rest match, delete those." if ends_blank else ""
    require_equal_lengths(first.path, len(first.lines), second.path, len(second.lines), hint)


def require_equal_lengths(first: object, first_count: int, second: object, second_count: int, hint: str = "") -> None:
    """Raise an error if two line-aligned sources, named `first` and `second`, differ in their number of lines."""
    if first_count != second_count:
        raise InputError(
            f"{first} has {pluralize(first_count, 'line')} but {second} has {second_count:,}. "
            f"They must match line for line, blank lines included.{hint}"
        )
