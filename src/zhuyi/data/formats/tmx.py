"""Reading a TMX translation memory as a table, with a row for each unit and a column for each language."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.formats.units import InlineTags, Unit, find_elements, language_key, table_of_units
from zhuyi.data.table import Table

_INLINE_CODES = ("bpt", "ept", "ph", "it", "ut")
"""The elements that hold markup of the original document. `bpt` and `ept` begin and end a pair."""
_CODE_POINT = re.compile("00[01][0-9a-f]|fff[ef]")
"""The content of `<ph type="x-character">`, as which the review page writes a character that XML forbids."""


def read_tmx(path: Path, options: FileOptions, notify: Notify) -> Table:
    return table_of_units(str(path), _read_units(path, options, notify))


def _read_units(path: Path, options: FileOptions, notify: Notify) -> Iterator[Unit]:
    header_source = ""
    for line, element, _ in find_elements(path, ("header", "tu"), options, notify):
        if element.tag == "header":
            header_source = element.get("srclang", "")
            continue
        source = language_key(element.get("srclang", header_source))
        tags = InlineTags()
        shared_markup = _shared_markup(element)
        texts: dict[str, str] = {}
        for variant in element.findall("tuv"):
            language = language_key(variant.get("xml:lang") or variant.get("lang", ""))
            if language in texts:  # A second translation is a row of its own.
                yield Unit(line, source, dict(texts))
            segment = variant.find("seg")
            texts[language] = "" if segment is None else _segment_text(segment, tags, shared_markup)
        yield Unit(line, source, texts)


def _shared_markup(unit: Element) -> set[str | None]:
    """Return the native codes that a unit has in all of its languages."""
    codes = [{code.text for code in segment.iterfind(".//*")} for segment in unit.iter("seg") if len(segment)]
    return set.intersection(*codes) if codes and len(codes) == len(unit.findall("tuv")) else set()


def _segment_text(segment: Element, tags: InlineTags, shared_markup: set[str | None]) -> str:
    """Return the text of a `<seg>`, with tags such as `<g1>` in place of its inline codes."""
    if not len(segment):
        return segment.text or ""
    occurrences: Counter[tuple[str | None, ...]] = Counter()
    end_tags: dict[str | None, str] = {}

    def tag_for(code: Element) -> str:
        if code.get("type") == "x-character" and _CODE_POINT.fullmatch(code.text or ""):
            return chr(int(code.text or "", 16))
        if code.tag == "ept" and code.get("i") in end_tags:
            return end_tags.pop(code.get("i"))
        # The attribute `x` matches codes across languages. Without it, equal codes are matched in their order.
        native_code = code.text or ""
        kind = (code.tag, code.get("type"), code.get("x") or native_code)
        occurrences[kind] += 1
        key = (code.tag, code.get("x")) if code.get("x") else (*kind, occurrences[kind])
        if native_code.startswith("<") and native_code not in shared_markup:
            native_code = ""  # On one side alone, <b> could not be told from text.
        if code.tag != "bpt":
            return tags.single(key, native_code)
        start_tag, end_tag = tags.pair(key, native_code)
        end_tags[code.get("i")] = end_tag
        return start_tag

    def content(element: Element) -> Iterator[str]:
        yield element.text or ""
        for child in element:
            if child.tag in _INLINE_CODES:
                yield tag_for(child)
            else:
                yield from content(child)
            yield child.tail or ""

    return "".join(content(segment))
