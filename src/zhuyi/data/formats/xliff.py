"""Reading XLIFF 1.2 and 2 as a table, with a row for each segment and a column for each language."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.cells import are_codes
from zhuyi.data.formats.units import FoundElement, InlineTags, Unit, find_elements, language_key, table_of_units
from zhuyi.data.table import Table
from zhuyi.errors import InputError

# The inline elements of both versions.
_ENCLOSING_CODES = ("g", "pc")
_START_CODES = ("bpt", "bx", "sc")
_END_CODES = ("ept", "ex", "ec")
_STANDALONE_CODES = ("x", "ph", "it")

_INDENTATION = re.compile(r"[ \t]*+\n\s*")
_SAMPLE_ROWS = 1000


def read_xliff(path: Path, options: FileOptions, notify: Notify) -> Table:
    """Read the segments of an XLIFF file, except those marked `translate="no"`."""
    elements = find_elements(path, ("trans-unit", "unit"), options, notify)
    units = (unit for found in elements if found.inherited.get("translate") != "no" for unit in _units(found))
    table = table_of_units(str(path), units)
    translated_rows = (row for row in table.rows if not row.problem)
    sources = [row.cells[0] for row in itertools.islice(translated_rows, _SAMPLE_ROWS)]
    if not sources:
        raise InputError(f"{path} has no translated unit. An XLIFF file has both sides, so give only translated ones.")
    # A source that is only a tag looks like a key, but is not one.
    if are_codes([source for source in sources if "<" not in source]):
        raise InputError(f"The sources of {path} are keys, such as {sources[0]!r}, and not texts.")
    return table


def _units(found: FoundElement) -> Iterator[Unit]:
    """Yield a `Unit` for each segment of an XLIFF unit that has a source text."""
    line, element, attributes = found
    source_language = language_key(attributes.get("source-language") or attributes.get("srcLang") or "source")
    declared_target = attributes.get("target-language") or attributes.get("trgLang") or _language_of_target(element)
    target_language = language_key(declared_target or "target")
    is_same_language = target_language == source_language
    target_column = "target" if is_same_language else target_language

    for source, target, state in _segments(element):
        tags = InlineTags()
        source_text = _text(source, tags)
        target_text = "" if target is None else _text(target, tags)
        if attributes.get("xml:space") != "preserve":
            source_text = _INDENTATION.sub(" ", source_text).strip()
            target_text = _INDENTATION.sub(" ", target_text).strip()
        if not source_text.strip():
            continue
        # Tools fill in the source, or an outdated match, where there is no translation yet.
        is_copy = target_text == source_text and (state in ("new", "initial") or is_same_language)
        is_untranslated = not target_text.strip() or is_copy or state == "needs-translation"
        texts = {source_language: source_text, target_column: target_text}
        yield Unit(line, source_language, texts, drop_reasons.UNTRANSLATED if is_untranslated else None)


def _language_of_target(unit: Element) -> str | None:
    target = unit.find("target")
    return None if target is None else target.get("xml:lang")


def _segments(unit: Element) -> Iterator[tuple[Element, Element | None, str | None]]:
    """Yield the source, the target and the state of each segment of a unit."""
    parents = unit.findall("segment") if unit.tag == "unit" else [unit]  # Version 2, or else 1.2.
    for parent in parents:
        source = parent.find("source")
        target = parent.find("target")
        state = parent.get("state")
        if target is not None:
            state = target.get("state", state)
        marked_sources = _marked_segments(parent.find("seg-source"))
        marked_targets = _marked_segments(target)
        if marked_sources and marked_targets:
            for segment_id, marked_source in marked_sources.items():
                yield marked_source, marked_targets.get(segment_id), state
        elif source is not None:
            yield source, target, state


def _marked_segments(side: Element | None) -> dict[str | None, Element]:
    """Return the segments that XLIFF 1.2 marks with `<mrk mtype="seg">`, by their id."""
    marks = () if side is None else side.iter("mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}


def _text(side: Element, tags: InlineTags) -> str:
    """Return the text of a source or a target, with tags such as `<g1>` in place of its inline codes."""
    end_tags: dict[str | None, str] = {}

    def content(element: Element) -> Iterator[str]:
        yield element.text or ""
        for child in element:
            key = child.get("rid") or child.get("startRef") or child.get("id")
            if child.tag in _ENCLOSING_CODES:
                start_tag, end_tag = tags.pair((child.tag, key))
                yield from (start_tag, *content(child), end_tag)
            elif child.tag in _START_CODES:
                start_tag, end_tag = tags.pair((child.tag, key), child.text or "")
                end_tags[key] = end_tag
                yield start_tag
            elif child.tag in _END_CODES and key in end_tags:
                yield end_tags.pop(key)
            elif child.tag in (*_STANDALONE_CODES, *_END_CODES):
                yield tags.single((child.tag, key), child.text or "")
            elif child.tag == "cp":  # A control character, which XML cannot hold.
                yield " "
            elif child.get("mtype") != "x-sdl-deleted":  # Text deleted by a tracked change is skipped.
                yield from content(child)
            yield child.tail or ""

    return "".join(content(side))
