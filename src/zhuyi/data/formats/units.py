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

_DAMAGED = "\ufdd0"  # A noncharacter, which carries the mark of undecodable bytes through the parser.
_NOT_XML = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]|&#(?:x0*(?:[0-8bcef]|1[0-9a-f])|0*(?:[0-8]|1[124-9]|2\\d|3[01]));",
    re.IGNORECASE,
)
_MOST_LANGUAGES = 1000
_PIECE = 4096
_PLAIN_START_TAG = re.compile(r"<([a-z][a-z\d]*)>")
_PLAIN_CODE = re.compile(rf"<[a-z][a-z\d]* ?/>|<br>|\{{\w+\}}|\{{\{{ ?\w+ ?\}}\}}|{PRINTF}")
_TRADITIONAL = {"tw", "hk", "mo", "cht"}


class Unit(NamedTuple):
    line: int
    source: str
    """The language that it was translated from."""
    texts: dict[str, str]
    """By language."""
    problem: str | None = None


class Found(NamedTuple):
    line: int
    element: Element
    inherited: dict[str, str]
    """The attributes of the element and of those around it; the innermost count."""


def find_elements(path: Path, names: Collection[str], options: FileOptions, notify: Notify) -> Iterator[Found]:
    """Parse an XML file, and yield each element with one of these names. Entities are never resolved."""
    parser = expat.ParserCreate()
    parser.buffer_text = True
    collector = _Collector(path, parser, names)
    # A whole file may stand on one line; the limit then holds for its cells.
    lenient = options.limit.model_copy(update={"line_chars": options.limit.file_bytes})
    chunks = read_chunks_within_limit(path, options.limit)
    is_empty = True
    try:
        for lines in stream_lines(chunks, str(path), options.model_copy(update={"limit": lenient}), notify):
            text = "\n".join(lines).replace(UNDECODABLE, _DAMAGED)
            is_empty = is_empty and not text.strip()
            text = _NOT_XML.sub(" ", text) + "\n"  # Translation tools write controls that XML forbids.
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
    """Cut XML before some of its tags. The trees of a small piece are freed early, which spares garbage collection."""
    start = 0
    while (end := text.find("<", start + _PIECE)) >= 0:
        yield text[start:end]
        start = end
    yield text[start:]


class _Collector:
    """Builds a tree for each wanted element alone, so that a large file is never held whole."""

    def __init__(self, path: Path, parser: expat.XMLParserType, names: Collection[str]) -> None:
        self._path, self._parser, self._names = path, parser, names
        self._found: list[Found] = []
        self._inherited: list[dict[str, str]] = [{}]
        self._open: Found | None = None
        self._builder = TreeBuilder()
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.EntityDeclHandler = self._refuse_entity
        parser.SkippedEntityHandler = lambda name, _: self._builder.data(f"&{name};")

    def take(self) -> list[Found]:
        found, self._found = self._found, []
        return found

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._inherited.append(self._inherited[-1] | attributes)
        if tag.rpartition(":")[2] in self._names:
            self._builder = TreeBuilder()
            element = self._builder.start(tag, attributes)
            self._open = Found(self._parser.CurrentLineNumber, element, self._inherited[-1])
            self._parser.StartElementHandler = self._builder.start
            self._parser.CharacterDataHandler = self._builder.data

    def _end(self, tag: str) -> None:
        if self._open:
            if self._builder.end(tag) is not self._open.element:
                return
            if ":" in tag:
                for element in self._open.element.iter():
                    element.tag = element.tag.rpartition(":")[2]
            self._found.append(self._open)
            self._open = None
            self._parser.StartElementHandler, self._parser.CharacterDataHandler = self._start, None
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

    def pair(self, key: Hashable, native: str = "") -> tuple[str, str]:
        plain = _PLAIN_START_TAG.fullmatch(native)
        name = plain[1] if plain else f"g{self._number(key)}"
        return f"<{name}>", f"</{name}>"

    def single(self, key: Hashable, native: str = "") -> str:
        return native if _PLAIN_CODE.fullmatch(native) else f"<x{self._number(key)}/>"


@functools.lru_cache(_MOST_LANGUAGES)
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
    if len(names) > _MOST_LANGUAGES:
        raise InputError(f"{file} has over {_MOST_LANGUAGES:,} languages.")
    as_source: Counter[str] = Counter()
    for (source, *tags), count in combinations.items():
        alike = [tag for tag in tags if tag == source] or [tag for tag in tags if _language(tag) == _language(source)]
        if alike:
            as_source[names[alike[0]]] += count
    columns = sorted(dict.fromkeys(names.values()), key=lambda name: -as_source[name])
    return Table(file, spooled(_row(unit, names, columns) for unit in units), columns)


def _row(unit: Unit, names: Mapping[str, str], columns: Sequence[str]) -> Row:
    cells = {names[tag]: text.replace(_DAMAGED, UNDECODABLE) for tag, text in unit.texts.items()}
    return Row(unit.line, [cells.get(name, "") for name in columns], unit.problem)


def _column_names(units: Sequence[Sequence[str]]) -> dict[str, str]:
    """Name the column of each language tag, given the tags that occur together.

    Regions share a column, as en-US and en-GB do, unless their scripts differ or a unit has both.
    """
    varieties = defaultdict(list)
    for tag in dict.fromkeys(tag for tags in units for tag in tags):
        varieties[_language(tag), _script(tag)].append(tag)
    scripts = Counter(language for language, _ in varieties)
    names: dict[str, str] = {}
    for (language, script), tags in varieties.items():
        if len(tags) == 1 or any(len(set(tags).intersection(unit)) > 1 for unit in units):
            names |= {tag: tag for tag in tags}
        else:
            names |= dict.fromkeys(tags, f"{language}-{script}" if script and scripts[language] > 1 else language)
    return names


def _language(tag: str) -> str:
    return tag.partition("-")[0]


def _script(tag: str) -> str:
    """Return the script that a tag names, or that a Chinese one implies."""
    language, *subtags = tag.split("-")
    if named := [subtag for subtag in subtags if len(subtag) == 4 and subtag.isalpha()]:
        return named[0]
    if language == "zh":
        return "hant" if _TRADITIONAL.intersection(subtags) else "hans"
    return ""
