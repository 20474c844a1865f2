"""XLIFF 1.2 and 2: a row for each segment, a column for each language."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.cells import are_codes
from zhuyi.data.formats.units import Found, InlineTags, Unit, find_elements, language_key, table_of_units
from zhuyi.data.table import Table
from zhuyi.errors import InputError

# Inline elements of both versions.
_ENCLOSING, _STARTS, _ENDS, _SINGLE = ("g", "pc"), ("bpt", "bx", "sc"), ("ept", "ex", "ec"), ("x", "ph", "it")
_INDENTATION = re.compile(r"[ \t]*+\n\s*")
_SAMPLE = 1000


def read_xliff(path: Path, options: FileOptions, notify: Notify) -> Table:
    elements = find_elements(path, ("trans-unit", "unit"), options, notify)
    units = (unit for found in elements if found.inherited.get("translate") != "no" for unit in _units(found))
    table = table_of_units(str(path), units)
    sources = [row.cells[0] for row in itertools.islice((row for row in table.rows if not row.problem), _SAMPLE)]
    if not sources:
        raise InputError(f"{path} has no translated unit. An XLIFF file has both sides, so give only translated ones.")
    # Tags alone look like keys, but are none.
    if are_codes([source for source in sources if "<" not in source]):
        raise InputError(f"The sources of {path} are keys, such as {sources[0]!r}, and not texts.")
    return table


def _units(found: Found) -> Iterator[Unit]:
    line, element, inherited = found
    for source, target, state in _segments(element):
        source_language = language_key(inherited.get("source-language") or inherited.get("srcLang") or "source")
        named = inherited.get("target-language") or inherited.get("trgLang") or _own_language(element)
        target_language = language_key(named or "target")
        tags = InlineTags()
        source_text = _text(source, tags)
        target_text = "" if target is None else _text(target, tags)
        if inherited.get("xml:space") != "preserve":
            source_text, target_text = (_INDENTATION.sub(" ", text).strip() for text in (source_text, target_text))
        # Tools fill in the source, or an outdated match, where there is no translation yet.
        is_copy = target_text == source_text and (state in ("new", "initial") or target_language == source_language)
        is_translated = target_text.strip() and not is_copy and state != "needs-translation"
        if target_language == source_language:
            target_language = "target"
        texts = {source_language: source_text, target_language: target_text}
        if source_text.strip():
            yield Unit(line, source_language, texts, None if is_translated else "no translation")


def _own_language(unit: Element) -> str | None:
    target = unit.find("target")
    return None if target is None else target.get("xml:lang")


def _segments(unit: Element) -> Iterator[tuple[Element, Element | None, str | None]]:
    """Yield the source, the target and the state of each segment of a unit."""
    for holder in unit.findall("segment") if unit.tag == "unit" else [unit]:
        source, target = holder.find("source"), holder.find("target")
        state = holder.get("state") if target is None else target.get("state", holder.get("state"))
        sources, targets = _marked_segments(holder.find("seg-source")), _marked_segments(target)
        if sources and targets:
            yield from ((segment, targets.get(number), state) for number, segment in sources.items())
        elif source is not None:
            yield source, target, state


def _marked_segments(side: Element | None) -> dict[str | None, Element]:
    marks = () if side is None else side.iter("mrk")
    return {mark.get("mid"): mark for mark in marks if mark.get("mtype") == "seg"}


def _text(side: Element, tags: InlineTags) -> str:
    """Return the text of a source or a target, with tags for its codes."""
    end_tags: dict[str | None, str] = {}

    def content(element: Element) -> Iterator[str]:
        yield element.text or ""
        for child in element:
            key = child.get("rid") or child.get("startRef") or child.get("id")
            if child.tag in _ENCLOSING:
                start_tag, end_tag = tags.pair((child.tag, key))
                yield from (start_tag, *content(child), end_tag)
            elif child.tag in _STARTS:
                start_tag, end_tags[key] = tags.pair((child.tag, key), child.text or "")
                yield start_tag
            elif child.tag in _ENDS and key in end_tags:
                yield end_tags.pop(key)
            elif child.tag in (*_SINGLE, *_ENDS):
                yield tags.single((child.tag, key), child.text or "")
            elif child.tag == "cp":  # A control character, which XML cannot hold.
                yield " "
            elif child.get("mtype") != "x-sdl-deleted":  # A tracked change.
                yield from content(child)
            yield child.tail or ""

    return "".join(content(side))
