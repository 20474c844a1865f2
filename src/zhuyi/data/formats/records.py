"""Reading JSON Lines, JSON and Parquet files as tables."""

import io
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zhuyi.config.limits import Limits
from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.files import read_chunks_within_limit, suffix
from zhuyi.data.lines import read_lines
from zhuyi.data.table import Row, Table, table_of_records
from zhuyi.errors import InputError, require, warn

# Numbers stay as they were typed: 1.10 is not 1.1.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=float, strict=False)
_MAX_FIELDS = 8  # An object with more keys is taken for a collection of examples, not for the fields of one.
_MIN_ROW_BYTES = 64  # Even an empty row takes memory.
_PARQUET_BATCH_ROWS = 64


def read_json(path: Path, options: FileOptions, notify: Notify) -> Table:
    """Read JSON Lines, or one JSON document. In a document, an example's number stands for its line."""
    lines = read_lines(path, options, notify)
    document = _parse_document(path, lines)
    if _is_string_dictionary(document):
        rows = [Row(number, [key, value]) for number, (key, value) in enumerate(document.items(), 1)]
        return Table(str(path), rows, is_dictionary=True)

    records = _find_records(path, document)
    table = table_of_records(str(path), enumerate(records, 1) if records else _parse_json_lines(lines))

    invalid_rows = [row for row in table.rows if row.problem]
    filled_rows = sum(1 for row in table.rows if row.cells)
    if len(invalid_rows) > filled_rows / 2:
        if document is not None:
            raise InputError(
                f'{path} is JSON, but no list of examples such as {{"de": "Hallo", "en": "Hello"}}. '
                "A catalogue of messages goes with its translation, as in: en.json de.json"
            )
        raise InputError(
            f"{path}, line {invalid_rows[0].line:,} is not a JSON object or list. "
            'Each line should be like {"de": "Hallo", "en": "Hello"}.'
        )
    return table


class JsonLayout(NamedTuple):
    """What tells a table from a catalogue of messages, as far as one file can."""

    is_object: bool
    """Whether the file is one object that is not mostly lists. Any other is a table."""
    has_records: bool
    """Whether its values are all alike, as records are, and as the messages of a catalogue may be."""
    keys: set[str]


def json_layout(path: Path, options: FileOptions) -> JsonLayout:
    try:
        document = _parse_document(path, read_lines(path, options, lambda notice: None))
    except InputError:  # It may have comments. If it is damaged, whichever reader gets it will say so.
        document = {}
    if not isinstance(document, dict):
        return JsonLayout(is_object=False, has_records=True, keys=set())
    list_chars = sum(len(str(value)) for value in document.values() if isinstance(value, list))
    is_object = list_chars <= len(str(document)) / 2
    return JsonLayout(is_object, bool(_records_from_grid(document)), set(document))


def _parse_json_lines(lines: Iterable[str]) -> Iterator[tuple[int, object] | Row]:
    """Yield each line's number with its record, or a row with a problem if it is no JSON object or list."""
    for number, line in enumerate(lines, 1):
        text = line.strip()
        try:
            record = _DECODER.decode(text.removesuffix(",")) if text else []
        except (ValueError, RecursionError):
            record = None
        if isinstance(record, dict | list):
            yield number, record
        else:
            yield Row(number, [line], problem=drop_reasons.INVALID_JSON)


def _parse_document(path: Path, lines: Sequence[str]) -> Any:
    """Parse a file that is one JSON value. Return None for JSON Lines."""
    first_lines = list(itertools.islice(filter(str.strip, lines), 2))
    is_one_line = len(first_lines) == 1
    if not is_one_line and not any(isinstance(item, Row) for item in _parse_json_lines(first_lines)):
        return None  # Two records in a row are JSON Lines, which may be too long to join.
    try:
        document = _DECODER.decode("\n".join(lines))
    except json.JSONDecodeError as error:
        if first_lines[0].strip() in ("[", "{"):  # This was meant as one indented document.
            raise InputError(f"{path}, line {error.lineno:,} is not valid JSON: {error.msg}.") from None
        return None
    except RecursionError:
        return None
    if is_one_line and isinstance(document, dict) and suffix(path) != ".json":
        return None  # JSON Lines with a single record.
    return document


def _is_string_dictionary(document: object) -> bool:
    """Whether a document maps many keys to strings, as `{"Hallo": "Hello", ...}` does."""
    if not isinstance(document, dict) or len(document) <= _MAX_FIELDS:
        return False
    return all(isinstance(value, str) for value in document.values())


def _find_records(path: Path, document: Any) -> Sequence[object]:
    """Find the examples in a JSON document. Return none if its layout is unknown."""
    if captions := _coco_captions(document):
        return captions
    members = document if isinstance(document, dict) else {"": document}
    record_lists = {key: value for key, value in members.items() if _is_list_of_records(value)}
    if not record_lists:
        return _records_from_grid(members)

    longest_key = max(record_lists, key=lambda key: len(record_lists[key]))
    if other_keys := [key for key in record_lists if key != longest_key]:
        warn(f"{path}: reading the longest list, {longest_key!r}, and not {', '.join(map(repr, other_keys))}.")
    records = record_lists[longest_key]
    return _squad_questions(records) or _single_dialogue(records) or records


def _is_list_of_records(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict | list) for item in value)


def _records_from_grid(members: dict[str, Any]) -> Sequence[object]:
    """Read an object whose values all have the same keys or length: columns by name, or records by id."""
    values = [dict(enumerate(value)) if isinstance(value, list) else value for value in members.values()]
    if len(values) < 2 or not all(isinstance(value, dict) and value.keys() == values[0].keys() for value in values):
        return []
    inner_keys = values[0].keys()
    first_member = next(iter(members.values()))
    are_records_by_id = isinstance(first_member, dict) and len(values) > max(_MAX_FIELDS, len(inner_keys))
    if are_records_by_id:
        return values
    return [{name: column[key] for name, column in zip(members, values, strict=True)} for key in inner_keys]


def _squad_questions(articles: list[Any]) -> list[object]:
    """Flatten SQuAD's articles and paragraphs into a record for each question. Return none for other data."""
    try:
        return [
            {"context": paragraph["context"], **question}
            for article in articles
            for paragraph in article["paragraphs"]
            for question in paragraph["qas"]
        ]
    except (KeyError, TypeError):
        return []


def _coco_captions(document: Any) -> list[object]:
    """Join COCO's images and annotations into a record for each caption. Return none for other data."""
    try:
        file_names = {image["id"]: image["file_name"] for image in document["images"]}
        return [
            {"image": file_names.get(annotation["image_id"]), "caption": annotation["caption"]}
            for annotation in document["annotations"]
        ]
    except (KeyError, TypeError):
        return []


def _single_dialogue(items: list[Any]) -> list[object]:
    """Wrap a list of chat messages as one record. Return none for other data."""
    if all(isinstance(item, dict) and "role" in item and "content" in item for item in items):
        return [{"messages": items}]
    return []


def read_parquet(path: Path, options: FileOptions, notify: Notify) -> Table:
    """Read a Parquet file. A row's number stands for its line."""
    arrow = require("pyarrow", "parquet", f"Reading {path}")
    parquet = require("pyarrow.parquet", "parquet", f"Reading {path}")
    content = io.BytesIO(b"".join(read_chunks_within_limit(path, options.limit)))
    try:
        records = _parquet_records(parquet.ParquetFile(content), path, options.limit)
        return table_of_records(str(path), enumerate(records, 1))
    except InputError:
        raise
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}") from None


def _parquet_records(file: Any, path: Path, limits: Limits) -> Iterator[object]:
    """Yield the rows of a Parquet file as dictionaries, and refuse it once they take more than `file_bytes`."""
    subject = f"The content of {path}"
    stated_bytes = sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups))
    limits.check("file_bytes", max(stated_bytes, _MIN_ROW_BYTES * file.metadata.num_rows), subject)
    # A repeated value is stored once, so the stated size may be far too small.
    bytes_read = 0
    for batch in file.iter_batches(_PARQUET_BATCH_ROWS):
        bytes_read += batch.nbytes
        limits.check("file_bytes", bytes_read, subject)
        yield from batch.to_pylist()
