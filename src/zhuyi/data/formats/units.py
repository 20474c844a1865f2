"""What TMX and XLIFF share: translation units in XML, their inline codes, and a column for each language."""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.encodings import UNDECODABLE
from zhuyi.data.files import read_chunks_within_limit
from zhuyi.data.lines import stream_lines
from zhuyi.data.spool import spooled
from zhuyi.data.table import Row, Table
from zhuyi.errors import InputError
from zhuyi.text.printf import PRINTF

_ESCAPED_UNDECODABLE = "\ufdd0"  # A noncharacter, which carries the mark of undecodable bytes through the parser.
_FORBIDDEN_IN_XML = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]|&#(?:x0*(?:[0-8bcef]|1[0-9a-f])|0*(?:[0-8]|1[124-9]|2\\d|3[01]));",
    re.IGNORECASE,
)
_MAX_LANGUAGES = 1000
_PIECE_CHARS = 4096
_PLAIN_START_TAG = re.compile(r"<([a-z][a-z\d]*)>")
_PLAIN_CODE = re.compile(rf"<[a-z][a-z\d]* ?/>|<br>|\{{\w+\}}|\{{\{{ ?\w+ ?\}}\}}|{PRINTF}")
_TRADITIONAL_CHINESE_SUBTAGS = {"tw", "hk", "mo", "cht"}


class Unit(NamedTuple):
    """A translation unit: one text in several languages."""

    line: int
    source: str
    """The language that it was translated from."""
    texts: dict[str, str]
    """The texts by language."""
    problem: str | None = None


class FoundElement(NamedTuple):
    """An XML element with the line that it starts on."""

    line: int
    element: Element
    inherited: dict[str, str]
    """The attributes of the element and of its ancestors. The innermost value wins."""


def find_elements(path: Path, names: Collection[str], options: FileOptions, notify: Notify) -> Iterator[FoundElement]:
    """Parse an XML file, and yield each element with one of these names. Entities are never resolved."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    collector = _ElementCollector(path, parser, names)
    # A whole file may be one line, so the limit on lines is applied later, to each cell.
    limits = options.limit.model_copy(update={"line_chars": options.limit.file_bytes})
    long_line_options = options.model_copy(update={"limit": limits})
    chunks = read_chunks_within_limit(path, options.limit)
    is_empty = True
    try:
        for lines in stream_lines(chunks, str(path), long_line_options, notify):
            text = "\n".join(lines).replace(UNDECODABLE, _ESCAPED_UNDECODABLE)
            is_empty = is_empty and not text.strip()
            text = _FORBIDDEN_IN_XML.sub(" ", text) + "\n"  # Translation tools write such control characters.
            for piece in _pieces(text):
                parser.Parse(piece)
                yield from collector.take()
        parser.Parse("", True)
    except expat.ExpatError as error:
        if is_empty:
            raise InputError(f"{path} is empty.") from None
        raise InputError(f"{path} is not well-formed XML: {error}.") from None
    yield from collector.take()


def _pieces(text: str) -> Iterator[str]:
    """Cut XML into small pieces, each before a tag. Their trees are freed early, which saves garbage collection."""
    start = 0
    while (end := text.find("<", start + _PIECE_CHARS)) >= 0:
        yield text[start:end]
        start = end
    yield text[start:]


class _ElementCollector:
    """Builds a tree for each wanted element alone, so that a large file is never held whole."""

    def __init__(self, path: Path, parser: expat.XMLParserType, names: Collection[str]) -> None:
        self._path = path
        self._parser = parser
        self._names = names
        self._found: list[FoundElement] = []
        self._inherited: list[dict[str, str]] = [{}]
        self._current: FoundElement | None = None
        self._builder = TreeBuilder()
        parser.StartElementHandler = self._start
        parser.EndElementHandler = self._end
        parser.EntityDeclHandler = self._refuse_entity
        parser.SkippedEntityHandler = lambda name, _: self._builder.data(f"&{name};")

    def take(self) -> list[FoundElement]:
        """Return the elements that were completed since the last call."""
        found = self._found
        self._found = []
        return found

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._inherited.append(self._inherited[-1] | attributes)
        if tag.rpartition(":")[2] in self._names:
            self._builder = TreeBuilder()
            element = self._builder.start(tag, attributes)
            self._current = FoundElement(self._parser.CurrentLineNumber, element, self._inherited[-1])
            # Inside a wanted element, the parser feeds the builder directly.
            self._parser.StartElementHandler = self._builder.start
            self._parser.CharacterDataHandler = self._builder.data

    def _end(self, tag: str) -> None:
        if self._current:
            if self._builder.end(tag) is not self._current.element:
                return
            if ":" in tag:  # Remove the namespace prefixes.
                for element in self._current.element.iter():
                    element.tag = element.tag.rpartition(":")[2]
            self._found.append(self._current)
            self._current = None
            self._parser.StartElementHandler = self._start
            self._parser.CharacterDataHandler = None
        self._inherited.pop()

    def _refuse_entity(self, name: str, *_: object) -> None:
        line = self._parser.CurrentLineNumber
        raise InputError(f"{self._path}, line {line:,} declares the XML entity {name}; zhuyi resolves none.")


class InlineTags:
    """Turns the inline codes of one unit into tags that translation protects: <g1>…</g1> and <x2/>.

    A code has the same `key`, and so the same tag, in each language. A native code that is a plain tag or
    placeholder already, such as <b> or %s, stays as it is.
    """

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers) + 1)

    def pair(self, key: Hashable, native_code: str = "") -> tuple[str, str]:
        """Return the start tag and the end tag for a paired code."""
        plain = _PLAIN_START_TAG.fullmatch(native_code)
        name = plain[1] if plain else f"g{self._number(key)}"
        return f"<{name}>", f"</{name}>"

    def single(self, key: Hashable, native_code: str = "") -> str:
        """Return the tag for a standalone code."""
        return native_code if _PLAIN_CODE.fullmatch(native_code) else f"<x{self._number(key)}/>"


@functools.lru_cache(_MAX_LANGUAGES)
def language_key(name: str) -> str:
    """Spell a language tag as columns are named: "zh-cn" for "zh_CN"."""
    return name.strip().lower().replace("_", "-")


def table_of_units(file: str, units: Iterable[Unit]) -> Table:
    """Make a row for each unit and a column for each language. The commonest source language comes first."""
    try:
        units = spooled(units)
    except RecursionError:
        raise InputError(f"{file} has inline elements that are nested too deeply.") from None
    combinations = Counter((unit.source, *unit.texts) for unit in units)
    names = _column_names([tags for _, *tags in combinations])
    if len(names) > _MAX_LANGUAGES:
        raise InputError(f"{file} has over {_MAX_LANGUAGES:,} languages.")
    source_counts: Counter[str] = Counter()
    for (source, *tags), count in combinations.items():
        if source in tags:
            source_counts[names[source]] += count
        elif same_language := [tag for tag in tags if _language(tag) == _language(source)]:
            source_counts[names[same_language[0]]] += count
    columns = sorted(dict.fromkeys(names.values()), key=lambda name: -source_counts[name])
    return Table(file, spooled(_make_row(unit, names, columns) for unit in units), columns)


def _make_row(unit: Unit, names: Mapping[str, str], columns: Sequence[str]) -> Row:
    cells = {names[tag]: text.replace(_ESCAPED_UNDECODABLE, UNDECODABLE) for tag, text in unit.texts.items()}
    return Row(unit.line, [cells.get(name, "") for name in columns], unit.problem)


def _column_names(units: Sequence[Sequence[str]]) -> dict[str, str]:
    """Name the column of each language tag, given the tags that occur together.

    Regions share a column, as en-US and en-GB do, unless their scripts differ or a unit has both.
    """
    tags_by_variety = defaultdict(list)
    for tag in dict.fromkeys(tag for tags in units for tag in tags):
        tags_by_variety[_language(tag), _script(tag)].append(tag)
    script_counts = Counter(language for language, _ in tags_by_variety)
    names: dict[str, str] = {}
    for (language, script), tags in tags_by_variety.items():
        if len(tags) == 1 or any(len(set(tags).intersection(unit)) > 1 for unit in units):
            names |= {tag: tag for tag in tags}
        elif script and script_counts[language] > 1:
            names |= dict.fromkeys(tags, f"{language}-{script}")
        else:
            names |= dict.fromkeys(tags, language)
    return names


def _language(tag: str) -> str:
    return tag.partition("-")[0]


def _script(tag: str) -> str:
    """Return the script that a tag names, or that a Chinese one implies."""
    language, *subtags = tag.split("-")
    if named := [subtag for subtag in subtags if len(subtag) == 4 and subtag.isalpha()]:
        return named[0]
    if language == "zh":
        return "hant" if _TRADITIONAL_CHINESE_SUBTAGS.intersection(subtags) else "hans"
    return ""
