"""XML that is changed by splicing its text, so that all else stays byte for byte. Entities are never resolved."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from zhuyi.cancellation import check_cancelled
from zhuyi.errors import InputError
from zhuyi.text.spans import Edit, Span, apply_edits_within

MakeError = Callable[[int | None, str], InputError]
"""Makes the error for a line and a problem, as `SourceFile.error` does."""

KEPT_ENTITY = re.compile("\ufdd0([\\w.-]+)\ufdd1")
"""How a reference to an entity appears in parsed text: its name between two noncharacters."""

_MAX_DEPTH = 200  # Far above real files, and low enough for the formats to recurse.
_START_TAG = re.compile(r"""<(?P<name>[^\s/>]++)(?:[^>"']++|"[^"]*+"|'[^']*+')*+>""")
_ATTRIBUTE = re.compile(r"""\s++(?P<name>[^\s=]++)\s*+=\s*+(?P<value>"[^"]*+"|'[^']*+')""")
_DECLARED_ENCODING = re.compile(r"""\ufeff?<\?xml[^>]*?\sencoding\s*=\s*["']([^"']*)""")
_DECLARED_ENTITY = re.compile(r"<!ENTITY\s+([\w.-]+)")
_ENTITY_REFERENCE = re.compile(r"&([\w.-]+);")
_FORBIDDEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})


class Place(NamedTuple):
    """Where an element is in the text of its file."""

    line: int
    start: int
    content_start: int
    content_end: int
    end: int

    @property
    def whole(self) -> Span:
        return Span(self.start, self.end)

    @property
    def content(self) -> Span:
        return Span(self.content_start, self.content_end)

    @property
    def start_tag(self) -> Span:
        return Span(self.start, self.content_start)

    @property
    def end_tag(self) -> Span:
        """The end tag, which is empty for an element such as `<a/>`."""
        return Span(self.content_end, self.end)


class XmlFile:
    """A parsed file, with the place of each element. Its methods return edits, which `edited` applies.

    Names with the prefix of the root are given without it, so `w:p` is "p" in a Word file. Other names have a colon.
    A file that declares entities is refused, unless `keeps_entities` has their references marked as `KEPT_ENTITY`.
    """

    def __init__(self, text: str, error: MakeError, keeps_entities: bool = False) -> None:
        self.text = text
        self.error = error
        self.entities = frozenset(_DECLARED_ENTITY.findall(text) if keeps_entities else ())
        reader = _TreeReader(text, error, self.entities)
        self.root = reader.read()
        self.places = reader.places
        self.prefix = reader.prefix

    def markup(self, element: Element) -> str:
        """Return an element as it is written."""
        return self.places[element].whole.of(self.text)

    def content(self, element: Element) -> str:
        """Return what is written between the tags of an element."""
        return self.places[element].content.of(self.text)

    def new_element(self, name: str, content: str, attributes: Mapping[str, str | None] | None = None) -> str:
        """Write an element of the root's namespace. Attributes that are None are left out."""
        written = "".join(f" {key}={_quoted(value)}" for key, value in (attributes or {}).items() if value is not None)
        return f"<{self.prefix}{name}{written}>{content}</{self.prefix}{name}>"

    def set_content(self, element: Element, content: str) -> Edit:
        place = self.places[element]
        if place.content_start < place.end:
            return Edit(*place.content, content)
        start_tag = _START_TAG.match(self.text, place.start)
        assert start_tag
        return Edit(place.end - len("/>"), place.end, f">{content}</{start_tag['name']}>")

    def set_attributes(self, element: Element, values: Mapping[str, str | None]) -> list[Edit]:
        """Change or add attributes, by their written names, and remove those that are None."""
        place = self.places[element]
        start_tag = _START_TAG.match(self.text, place.start)
        assert start_tag
        remaining = dict(values)
        edits = []
        end = start_tag.end("name")
        for attribute in _ATTRIBUTE.finditer(self.text, end, place.content_start):
            end = attribute.end()
            if attribute["name"] not in remaining:
                continue
            value = remaining.pop(attribute["name"])
            if value is None:
                edits.append(Edit(*attribute.span(), ""))
            elif value != attribute["value"][1:-1]:
                edits.append(Edit(*attribute.span("value"), _quoted(value)))
        added = [Edit(end, end, f" {name}={_quoted(value)}") for name, value in remaining.items() if value is not None]
        return edits + added

    def indentation(self, element: Element) -> str:
        """Return the line end and the indentation before an element, or nothing if it does not begin a line."""
        end = start = self.places[element].start
        while start > 0 and self.text[start - 1] in " \t":
            start -= 1
        for line_end in ("\r\n", "\n"):
            if self.text.endswith(line_end, 0, start):
                return line_end + self.text[start:end]
        return ""

    def insert_after(self, sibling: Element, markup: str) -> Edit:
        end = self.places[sibling].end
        return Edit(end, end, self.indentation(sibling) + markup)

    def insert_before(self, sibling: Element, markup: str) -> Edit:
        indentation = self.indentation(sibling)
        start = self.places[sibling].start - len(indentation)
        return Edit(start, start, indentation + markup)

    def remove(self, element: Element) -> Edit:
        """Remove an element, with its line if it has one to itself."""
        place = self.places[element]
        return Edit(place.start - len(self.indentation(element)), place.end, "")

    def declare_namespaces_of(self, other: "XmlFile") -> list[Edit]:
        """Declare the prefixes that the root of another file does, so that its elements can be copied into this one."""
        declared = declared_namespaces(other.root)
        missing = {name: uri for name, uri in declared.items() if name not in self.root.attrib}
        return self.set_attributes(self.root, missing)

    def edited(self, edits: Iterable[Edit], span: Span | None = None) -> str:
        """Return the text, or a span of it, with edits that do not overlap. Insertions at a place keep their order."""
        in_order = sorted(edits, key=lambda edit: (edit.start, edit.end))
        return apply_edits_within(self.text, span or Span(0, len(self.text)), in_order)

    def encoded(self, edits: Iterable[Edit]) -> bytes:
        """Return the edited file in UTF-8, with a declaration that says so."""
        declared = _DECLARED_ENCODING.match(self.text)
        if declared and declared[1].lower() != "utf-8":
            edits = [Edit(*declared.span(1), "UTF-8"), *edits]
        return self.edited(edits).encode()


def declared_namespaces(element: Element) -> dict[str, str]:
    """Return the attributes by which an element declares prefixes."""
    return {name: uri for name, uri in element.items() if name.startswith("xmlns:")}


def escape(text: str) -> str:
    """Write text as XML. A character that XML cannot hold becomes a space."""
    return _FORBIDDEN.sub(" ", text).translate(_ESCAPES)


def _quoted(value: str) -> str:
    return '"' + escape(value).replace('"', "&quot;") + '"'


class _TreeReader:
    """Builds the tree of an `XmlFile`, and notes the place of each element."""

    def __init__(self, text: str, error: MakeError, entities: frozenset[str]) -> None:
        self.places: dict[Element, Place] = {}
        self.prefix = ""
        self._text = text
        self._error = error
        self._entities = entities
        # The parser never sees a reference that it could expand. A mark is as long as its reference, so places hold.
        self._bytes = _ENTITY_REFERENCE.sub(self._marked, text).encode() if entities else text.encode()
        self._byte_index = 0
        self._character_index = 0
        self._open: list[tuple[int, Span]] = []
        self._builder = TreeBuilder()
        self._parser = expat.ParserCreate("utf-8")
        self._parser.buffer_text = True
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._builder.data
        self._parser.EntityDeclHandler = self._check_entity
        self._parser.SkippedEntityHandler = self._refuse_entity

    def read(self) -> Element:
        try:
            self._parser.Parse(self._bytes, True)
        except expat.ExpatError as error:
            raise self._error(error.lineno, f"the XML is malformed: {expat.ErrorString(error.code)}.") from None
        return self._builder.close()

    def _marked(self, reference: re.Match[str]) -> str:
        return f"\ufdd0{reference[1]}\ufdd1" if reference[1] in self._entities else reference[0]

    def _position(self) -> int:
        """Return the parser's position in characters. It counts bytes."""
        byte_index = self._parser.CurrentByteIndex
        self._character_index += len(self._bytes[self._byte_index : byte_index].decode())
        self._byte_index = byte_index
        return self._character_index

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        check_cancelled()
        line = self._parser.CurrentLineNumber
        if len(self._open) >= _MAX_DEPTH:
            raise self._error(line, f"elements are nested more than {_MAX_DEPTH} deep.")
        if not self._open:
            self.prefix = name[: name.find(":") + 1]
        start_tag = _START_TAG.match(self._text, self._position())
        assert start_tag
        self._open.append((line, Span(*start_tag.span())))
        if self.prefix:
            attributes = {key.removeprefix(self.prefix): value for key, value in attributes.items()}
        self._builder.start(self._short_name(name), attributes)

    def _end(self, name: str) -> None:
        line, start_tag = self._open.pop()
        content_end = end = start_tag.end
        if not self._text.endswith("/>", *start_tag):
            content_end = self._position()
            end = self._text.index(">", content_end) + 1
        self.places[self._builder.end(self._short_name(name))] = Place(line, *start_tag, content_end, end)

    def _short_name(self, name: str) -> str:
        if self.prefix and ":" not in name:
            return f":{name}"
        return name.removeprefix(self.prefix)

    def _check_entity(self, name: str, is_parameter_entity: bool, *_: object) -> None:
        if is_parameter_entity or name not in self._entities:
            self._refuse_entity(name)

    def _refuse_entity(self, name: str, *_: object) -> None:
        raise self._error(self._parser.CurrentLineNumber, f"it has the XML entity {name}, and zhuyi resolves none.")
