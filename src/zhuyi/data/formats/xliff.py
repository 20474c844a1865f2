"""Reading XLIFF 1.2 and 2 as a table, with a row for each segment and a column for each language."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.cells import are_codes
from zhuyi.data.formats.units import FoundElement, Unit, find_elements, language_key, table_of_units
from zhuyi.data.table import Table
from zhuyi.documents.xliff_segments import UNIT_TAGS, declared_languages, read_segments
from zhuyi.errors import InputError

_SAMPLE_ROWS = 1000


def read_xliff(path: Path, options: FileOptions, notify: Notify) -> Table:
    """Read the segments of an XLIFF file, except those marked `translate="no"`."""
    elements = find_elements(path, UNIT_TAGS, options, notify)
    units = (unit for found in elements for unit in _units(found))
    table = table_of_units(str(path), units)
    translated_rows = (row for row in table.rows if row.problem != drop_reasons.UNTRANSLATED)
    sources = [row.cells[0] for row in itertools.islice(translated_rows, _SAMPLE_ROWS)]
    if not sources:
        raise InputError(f"{path} has no translated unit. An XLIFF file has both sides, so give only translated ones.")
    # A source that is only a tag looks like a key, but is not one.
    if are_codes([source for source in sources if "<" not in source and "{" not in source]):
        raise InputError(f"The sources of {path} are keys, such as {sources[0]!r}, and not texts.")
    return table


def _units(found: FoundElement) -> Iterator[Unit]:
    """Yield a `Unit` for each segment of an XLIFF unit that has a source text."""
    line, element, attributes = found
    declared_source, declared_target = declared_languages(element, attributes)
    source_language = language_key(declared_source or "source")
    target_language = language_key(declared_target or "target")
    is_same_language = target_language == source_language
    target_column = "target" if is_same_language else target_language

    for segment in read_segments(element, attributes):
        if not segment.source_text.strip():
            continue
        problem = None
        if not segment.is_translated or (is_same_language and segment.target_text == segment.source_text):
            problem = drop_reasons.UNTRANSLATED
        elif segment.is_draft:
            problem = drop_reasons.DRAFT
        texts = {source_language: segment.source_text, target_column: segment.target_text}
        yield Unit(line, source_language, texts, problem)
