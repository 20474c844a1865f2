"""JSON Lines, a JSON list, and Parquet."""

import io
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.files import chunks_for_memory, suffix
from zhuyi.data.lines import read_lines
from zhuyi.data.table import Row, Table, table_of_records
from zhuyi.errors import InputError, require, warn

# Numbers stay as they were typed: 1.10 is not 1.1.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=float, strict=False)
_MOST_KEYS_OF_A_RECORD = 8


def read_json(path: Path, options: FileOptions, notify: Notify) -> Table:
    lines = read_lines(path, options, notify)
    document = _whole_document(path, lines)
    if _is_dictionary(document):
        rows = [Row(number, list(item)) for number, item in enumerate(document.items(), 1)]
        return Table(str(path), rows, is_dictionary=True)
    whole = _records(path, document)
    table = table_of_records(str(path), enumerate(whole, 1) if whole else _json_lines(lines))
    broken = [row for row in table.rows if row.problem]
    if len(broken) > sum(bool(row.cells) for row in table.rows) / 2:
        if document is not None:
            raise InputError(f'{path} is JSON, but no list of examples such as {{"de": "Hallo", "en": "Hello"}}.')
        raise InputError(
            f"{path}, line {broken[0].line:,} is not a JSON object or list. "
            'Each line should be like {"de": "Hallo", "en": "Hello"}.'
        )
    return table


def _whole_document(path: Path, lines: Sequence[str]) -> Any:
    """Parse a file that is one JSON value. None for JSON Lines."""
    starts = itertools.islice(_json_lines(filter(str.strip, lines)), 2)
    if [isinstance(it, Row) for it in starts] == [False, False]:  # JSON Lines, which may be too long to join.
        return None
    try:
        value = _DECODER.decode("\n".join(lines))
    except json.JSONDecodeError as error:
        if next(filter(str.strip, lines)).strip() in ("[", "{"):
            raise InputError(f"{path}, line {error.lineno:,} is not valid JSON: {error.msg}.") from None
        return None
    except RecursionError:
        return None
    if isinstance(value, dict) and suffix(path) != ".json" and sum(bool(line.strip()) for line in lines) == 1:
        return None  # JSON Lines of one line.
    return value


def _is_dictionary(value: object) -> bool:
    if not isinstance(value, dict) or len(value) <= _MOST_KEYS_OF_A_RECORD:
        return False
    return all(isinstance(text, str) for text in value.values())


def _records(path: Path, value: Any) -> Sequence[object] | None:
    """Find the examples in a JSON value. They count as the file's lines."""
    if captioned := _captioned(value):
        return captioned
    parts = value if isinstance(value, dict) else {"": value}
    lists = {
        key: part
        for key, part in parts.items()
        if isinstance(part, list) and part and all(isinstance(item, dict | list) for item in part)
    }
    if lists:
        longest = max(lists, key=lambda key: len(lists[key]))
        if others := [key for key in lists if key != longest]:
            warn(f"{path}: reading the longest list, {longest!r}, and not {', '.join(map(repr, others))}.")
        return _questions(lists[longest]) or _dialogue(lists[longest]) or lists[longest]
    columns = [dict(enumerate(part)) if isinstance(part, list) else part for part in parts.values()]
    if len(columns) > 1 and all(isinstance(c, dict) and c.keys() == columns[0].keys() for c in columns):
        if len(columns) > max(_MOST_KEYS_OF_A_RECORD, len(columns[0])) and isinstance(next(iter(parts.values())), dict):
            return columns  # Records by their ids.
        return [{key: column[row] for key, column in zip(parts, columns, strict=True)} for row in columns[0]]
    return None


def _questions(articles: list[Any]) -> list[object]:
    """SQuAD has articles of paragraphs of questions. Each question is an example."""
    try:
        return [
            {"context": paragraph["context"], **question}
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError):
        return []


def _captioned(document: Any) -> list[object]:
    """COCO lists images and captions apart. Each caption is an example."""
    try:
        names = {image["id"]: image["file_name"] for image in document["images"]}
        return [{"image": names.get(it["image_id"]), "caption": it["caption"]} for it in document["annotations"]]
    except (KeyError, TypeError):
        return []


def _dialogue(turns: list[Any]) -> list[object]:
    """A list of turns is one example."""
    are_turns = all(isinstance(turn, dict) and {"role", "content"} <= turn.keys() for turn in turns)
    return [{"messages": turns}] if are_turns else []


def _json_lines(lines: Iterable[str]) -> Iterator[tuple[int, object] | Row]:
    for number, line in enumerate(lines, 1):
        try:
            value = _DECODER.decode(line.strip().removesuffix(",")) if line.strip() else []
        except (ValueError, RecursionError):
            value = None
        yield (number, value) if isinstance(value, dict | list) else Row(number, [line], "not valid JSON")


def read_parquet(path: Path, options: FileOptions, notify: Notify) -> Table:
    arrow, parquet = (require(module, "parquet", f"Reading {path}") for module in ("pyarrow", "pyarrow.parquet"))
    content = io.BytesIO(b"".join(chunks_for_memory(path, options.limit)))

    def records() -> Iterator[object]:
        file, what = parquet.ParquetFile(content), f"The content of {path}"
        groups = (file.metadata.row_group(index) for index in range(file.num_row_groups))
        # Even an empty row takes memory.
        stated = max(sum(group.total_byte_size for group in groups), 64 * file.metadata.num_rows)
        options.limit.check("file_bytes", stated, what)
        size = 0
        for batch in file.iter_batches(64):  # A repeated value is stored once, so the stated size may mislead.
            size += batch.nbytes
            options.limit.check("file_bytes", size, what)
            yield from batch.to_pylist()

    try:
        return table_of_records(str(path), enumerate(records(), 1))
    except InputError:
        raise
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from None
