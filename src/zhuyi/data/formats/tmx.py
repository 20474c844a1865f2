"""Translation memories: a row for each unit, a column for each language."""

import itertools
import re
from pathlib import Path
from xml.parsers import expat

from zhuyi.config.errors import InputError
from zhuyi.config.messages import Notify
from zhuyi.config.options import FileOptions
from zhuyi.data.encodings import UNDECODABLE
from zhuyi.data.files import chunks_for_memory
from zhuyi.data.lines import stream_lines
from zhuyi.data.table import Table, table_of_records

_ROTTEN = "\ufdd0"  # A noncharacter, which carries the mark of undecodable bytes through the parser.
_DECLARED = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["'](?!utf)([\w.-]+)""", re.IGNORECASE)
_NOT_XML = re.compile(
    "[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]|&#(?:x0*(?:[0-8bcef]|1[0-9a-f])|0*(?:[0-8]|1[124-9]|2\\d|3[01]));",
    re.IGNORECASE,
)


class _Units:
    """Collects the text of each `<seg>`, with that of its inline tags, which is the original's own markup."""

    def __init__(self, parser: expat.XMLParserType) -> None:
        self.units: list[tuple[int, dict[str, str]]] = []
        self.source = self._language = ""
        self._parser = parser
        self._segment: list[str] | None = None

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "header":
            self.source = _tag(attributes.get("srclang", ""))
        elif tag == "tu":
            self.units.append((self._parser.CurrentLineNumber, {}))
        elif tag == "tuv":
            self._language = _tag(attributes.get("xml:lang") or attributes.get("lang", ""))
        elif tag == "seg":
            self._segment = []

    def text(self, text: str) -> None:
        if self._segment is not None:
            self._segment.append(text)

    def end(self, tag: str) -> None:
        if tag == "seg" and self._segment is not None and self.units:
            line, unit = self.units[-1]
            if self._language in unit:  # A second translation is a row of its own.
                self.units.append((line, unit := dict(unit)))
            unit[self._language], self._segment = "".join(self._segment).replace(_ROTTEN, UNDECODABLE), None


def _tag(language: str) -> str:
    return language.lower().replace("_", "-")


def read_tmx(path: Path, options: FileOptions, notify: Notify) -> Table:
    chunks = chunks_for_memory(path, options.limit)
    head = next(chunks, b"")
    if options.encoding is None and (declared := _DECLARED.match(head)):
        options = options.model_copy(update={"encoding": declared[1].decode()})
    # A whole memory may stand on one line; the limit then holds for its cells.
    lenient = options.limit.model_copy(update={"line_chars": options.limit.file_bytes})
    blocks = stream_lines(
        itertools.chain([head], chunks), str(path), options.model_copy(update={"limit": lenient}), notify
    )

    parser = expat.ParserCreate()
    found = _Units(parser)

    def refuse(name: str, *_: object) -> None:
        raise InputError(
            f"{path}, line {parser.CurrentLineNumber:,} declares the XML entity {name}; zhuyi resolves none."
        )

    parser.StartElementHandler, parser.EndElementHandler = found.start, found.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = found.text, refuse
    parser.SkippedEntityHandler = lambda name, _: found.text(f"&{name};")
    try:
        for lines in blocks:  # Translation tools write control characters that XML forbids.
            parser.Parse(_NOT_XML.sub(" ", "\n".join(lines).replace(UNDECODABLE, _ROTTEN)) + "\n")
        parser.Parse("", True)
    except expat.ExpatError as error:
        raise InputError(f"{path} is not well-formed TMX: {error}.") from None

    # Regions matter only where one unit has both, as in a memory from zh-CN to zh-TW.
    regional = any(len({tag.partition("-")[0] for tag in unit}) < len(unit) for _, unit in found.units)

    def named(unit: dict[str, str]) -> dict[str, str]:
        tags = sorted(unit, key=lambda tag: (tag != found.source, tag[:2] != found.source[:2]))
        return {tag if regional else tag.partition("-")[0]: unit[tag] for tag in tags}

    return table_of_records(str(path), ((line, named(unit)) for line, unit in found.units))
