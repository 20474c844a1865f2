"""The content of a Word paragraph as nested items: formatted text, groups such as links, and what is copied whole."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from zhuyi.documents.inline import Bracket, CodeKind, match_brackets
from zhuyi.documents.xml_file import XmlFile
from zhuyi.text.spans import Span

_IGNORED = ("pPr", "rPr", "proofErr", "lastRenderedPageBreak", "softHyphen")
"""Properties, and marks of spelling and layout that do not apply to a translation."""
_WRAPPERS = ("hyperlink", "ins", "moveTo", "smartTag", "customXml", "sdt", "dir", "bdo", "fldSimple")
_WRAPPER_PROPERTIES = ("smartTagPr", "customXmlPr", "fldData")
_BREAKS = ("br", "cr", "tab", "ptab")
_WORDS = ("sym", "ruby", "pgNum", "fldSimple", "m:oMath", "m:oMathPara")
_RANGE_MARK = re.compile(r"(?P<name>bookmark|perm|\w+Range)(?P<side>Start|End)")
_PROOFING_PROPERTIES = ("lang", "noProof")
_INCIDENTAL_ATTRIBUTES = ("hint", "id", "date")  # A font's hint for a script, and the stamp of a tracked change.
_SHOWN_ON_SPACES = ("u", "strike", "dstrike", "highlight", "shd", "bdr", "rStyle")
_OFF = ("0", "false", "off")
_FIELD = "field"
_MAX_NESTING = 20  # Ranges that lie deeper are left as marks, which keeps the recursion shallow.


@dataclass
class Text:
    """Text in one run."""

    text: str
    run: Element
    format: frozenset[tuple[Hashable, ...]]
    """The properties that a reader can see. Runs that agree in them are merged."""
    spans: list[Span]

    @property
    def format_of_spaces(self) -> frozenset[tuple[Hashable, ...]]:
        return frozenset(setting for setting in self.format if setting[0] in _SHOWN_ON_SPACES)


@dataclass
class Atom:
    """Markup that is copied whole, such as a picture, a tab or a page number."""

    kind: CodeKind
    spans: list[Span]
    element: Element | None = None
    bracket: Bracket | None = None
    """Set for an end of a field or a range whose other end has not been found."""


@dataclass
class Group:
    """Markup around text that is translated, such as a link, a tracked insertion or the range of a comment."""

    opening: list[Span]
    items: list["Item"]
    closing: list[Span]

    @property
    def spans(self) -> list[Span]:
        return [*self.opening, *spans_of(self.items), *self.closing]


Item = Text | Atom | Group
"""Each has `spans`: the pieces of the file that make it up, with each part of a run in a run of its own."""


def spans_of(items: Sequence[Item]) -> list[Span]:
    return [span for item in items for span in item.spans]


def walk(items: Sequence[Item]) -> Iterator[Text | Atom]:
    """Yield the texts and the atoms of all levels."""
    for item in items:
        if isinstance(item, Group):
            yield from walk(item.items)
        else:
            yield item


def has_letter(items: Sequence[Item]) -> bool:
    return any(character.isalpha() for item in walk(items) if isinstance(item, Text) for character in item.text)


def read_items(xml: XmlFile, parent: Element) -> list[Item]:
    """Read the content of a paragraph, or of a wrapper in one."""
    items: list[Item] = []
    for child in parent:
        if child.tag == "r":
            items += _read_run(xml, child)
        elif child.tag in _WRAPPERS and (child.tag != "fldSimple" or _is_link(child.get("instr", ""))):
            items.append(_read_wrapper(xml, child))
        elif child.tag not in (*_IGNORED, *_WRAPPER_PROPERTIES):
            items.append(_atom(child, [xml.places[child].whole]))
    return _nest(items)


def _read_run(xml: XmlFile, run: Element) -> Iterator[Item]:
    place = xml.places[run]
    properties = run.find("rPr")
    has_leading_properties = properties is not None and run[0] is properties
    head = Span(place.start, xml.places[run[0]].end if has_leading_properties else place.content_start)
    settings = [] if properties is None else list(properties)
    format = frozenset(_setting(setting) for setting in settings if _is_visible(setting))
    is_hidden = any(setting.tag == "vanish" and setting.get("val") not in _OFF for setting in settings)
    for child in run:
        spans = [head, xml.places[child].whole, place.end_tag]
        if child.tag in ("t", "noBreakHyphen") and not is_hidden:
            if text := _text(child):
                yield Text(text, run, format, spans)
        elif child.tag not in _IGNORED:
            yield _atom(child, spans)


def _text(element: Element) -> str:
    if element.tag == "noBreakHyphen":
        return "-"
    text = re.sub("[\r\n]", " ", element.text or "")
    return text if element.get("xml:space") == "preserve" else text.strip(" \t")


def _is_visible(setting: Element) -> bool:
    is_only_a_hint = setting.tag == "rFonts" and set(setting.attrib) <= {"hint"}
    return setting.tag not in _PROOFING_PROPERTIES and not is_only_a_hint


def _setting(element: Element) -> tuple[Hashable, ...]:
    """Describe a property of a run, for comparing it with others."""
    attributes = frozenset(item for item in element.items() if item[0] not in _INCIDENTAL_ATTRIBUTES)
    return element.tag, attributes, *map(_setting, element)


def _atom(element: Element, spans: list[Span]) -> Atom:
    bracket = None
    if element.tag == "fldChar" and element.get("fldCharType") != "separate":
        bracket = Bracket(_FIELD, opens=element.get("fldCharType") == "begin")
    elif mark := _RANGE_MARK.fullmatch(element.tag):
        bracket = Bracket((mark["name"], element.get("id")), opens=mark["side"] == "Start")
    if element.tag in _BREAKS:
        return Atom(CodeKind.BREAK, spans, element)
    return Atom(CodeKind.WORD if element.tag in _WORDS else CodeKind.MARK, spans, element, bracket)


def _read_wrapper(xml: XmlFile, wrapper: Element) -> Item:
    place = xml.places[wrapper]
    holder = wrapper.find("sdtContent") if wrapper.tag == "sdt" else wrapper
    content = [] if holder is None else [child for child in holder if child.tag not in _WRAPPER_PROPERTIES]
    if holder is None or not content:
        return Atom(CodeKind.MARK, [place.whole])
    opening = Span(place.start, xml.places[content[0]].start)
    closing = Span(xml.places[content[-1]].end, place.end)
    return _group([opening], read_items(xml, holder), [closing])


def _group(opening: list[Span], items: list[Item], closing: list[Span]) -> Item:
    """Make a group, or an atom if there is nothing in it to translate."""
    group = Group(opening, items, closing)
    return group if has_letter(items) else Atom(_kind_of(items), group.spans)


def _kind_of(items: Sequence[Item]) -> CodeKind:
    """Return the part that these items play in a sentence. Raised text, such as a citation's number, plays none."""
    for item in walk(items):
        if isinstance(item, Atom):
            if item.kind is not CodeKind.MARK:
                return item.kind
        elif item.text.strip() and all(setting[0] != "vertAlign" for setting in item.format):
            return CodeKind.WORD
    return CodeKind.MARK


def _nest(items: list[Item], depth: int = 0) -> list[Item]:
    """Turn each field and range that begins and ends among these items into one item."""
    if depth > _MAX_NESTING:
        return items
    # Fields go first: a bookmark may overlap one, and must not break it up.
    for is_field in (True, False):
        brackets = [item.bracket if isinstance(item, Atom) else None for item in items]
        ends = match_brackets([it if it and (it.name == _FIELD) == is_field else None for it in brackets])
        nested = []
        index = 0
        while index < len(items):
            if index in ends:
                first, *inner, last = items[index : ends[index] + 1]
                inner = _nest(inner, depth + 1)
                nested.append(_field(first, inner, last) if is_field else _group(first.spans, inner, last.spans))
                index = ends[index]
            else:
                nested.append(items[index])
            index += 1
        items = nested
    return items


def _field(begin: Item, items: list[Item], end: Item) -> Item:
    """Make the item for a field. Only the text of a link is translated, since Word computes other results anew."""
    elements = [item.element if isinstance(item, Atom) else None for item in items]
    separators = (index for index, it in enumerate(elements) if it is not None and it.get("fldCharType") == "separate")
    result_start = next(separators, len(items)) + 1
    instruction = "".join(it.text or "" for it in elements[:result_start] if it is not None and it.tag == "instrText")
    opening = spans_of([begin, *items[:result_start]])
    result = items[result_start:]
    if _is_link(instruction):
        return _group(opening, result, end.spans)
    return Atom(_kind_of(result), [*opening, *spans_of(result), *end.spans])


def _is_link(instruction: str) -> bool:
    return instruction.lstrip().upper().startswith("HYPERLINK")
