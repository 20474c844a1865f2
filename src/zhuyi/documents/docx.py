"""Word files: the paragraphs of the body, its tables and text boxes, and of headers, footers, notes and comments."""

import bisect
import codecs
import copy
import functools
import io
import posixpath
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from zhuyi.cancellation import interruptible
from zhuyi.documents.base import Document, SourceFile, Translated, Unit
from zhuyi.documents.docx_paragraph import Paragraph
from zhuyi.documents.xml_file import XmlFile
from zhuyi.errors import InputError
from zhuyi.languages import bcp47_tag
from zhuyi.text.spans import Edit, Span

_PARTS_WITH_TEXT = ("header", "footer", "footnotes", "endnotes", "comments")
"""The types of the relationships that lead from the main part to the others with text."""
_COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_DAMAGED_ARCHIVE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError, OverflowError)


class DocxDocument(Document):
    suffixes = (".docx", ".docm", ".dotx", ".dotm")
    is_binary = True

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        self._content = file.content
        self._language = _with_region(target_language) if target_language else None
        self._package = _Package(file)
        self._parts: dict[str, tuple[XmlFile, list[tuple[Paragraph, int]]]] = {}
        """For each part with text: its XML, and its paragraphs with the index of their unit."""
        self.units = []
        main = next(self._package.related("", ("officeDocument",)), None)
        if main is None or self._read_part(main).root.tag != "document":
            raise file.error(None, "it is a ZIP archive, but not a Word file.")
        for name in sorted(set(self._package.related(main, _PARTS_WITH_TEXT)) - {main}):
            self._read_part(name)

    def _read_part(self, name: str) -> XmlFile:
        xml = self._package.xml(name)
        originals = _originals_of_fallbacks(xml.root)
        unit_indices: dict[Element | None, int] = {}
        paragraphs = []
        for number, element in enumerate(xml.root.iter("p"), 1):
            try:
                paragraph = Paragraph(xml, element)
            except RecursionError:
                raise xml.error(xml.places[element].line, "a paragraph is nested too deeply.") from None
            if not paragraph.has_letter:
                continue
            index = unit_indices.get(originals.get(element))
            if index is None or self.units[index].source != paragraph.source:
                index = len(self.units)
                self.units.append(Unit(paragraph.source, f"paragraph {number} of {name}", codes=paragraph.codes))
            unit_indices[element] = index
            paragraphs.append((paragraph, index))
        self._parts[name] = (xml, paragraphs)
        return xml

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        changed = {}
        for name, (xml, paragraphs) in self._parts.items():
            # From the last paragraph to the first, so that a text box is done before the paragraph that holds it.
            edits: list[Edit] = []
            for paragraph, index in interruptible(reversed(paragraphs)):
                translation = translations[index]
                if not translation or translation.text == paragraph.source:
                    continue
                place = xml.places[paragraph.element]
                nested = []
                while edits and edits[-1].start < place.end:
                    nested.append(edits.pop())
                markup = paragraph.write(translation.text, self._language, functools.partial(_copy, xml, nested))
                edits.append(Edit(*place.whole, markup))
            if edits:
                changed[name] = xml.encoded(edits)
        return self._package.write(changed) if changed else self._content


class _Package:
    """The parts of an Office file, which is a ZIP archive. Their names are in lower case, since case is ignored."""

    def __init__(self, file: SourceFile) -> None:
        self._file = file
        if file.content.startswith(_COMPOUND_FILE_SIGNATURE):
            raise file.error(None, "it has a password, or is an old .doc file. Save it as .docx with no password.")
        try:
            self._members = self._unpack()
        except InputError:
            raise
        except _DAMAGED_ARCHIVE as error:
            raise file.error(None, f"it is not a whole Word file: {error}.") from None
        self._contents = {info.filename.lower(): content for info, content in self._members}
        if len(self._contents) < len(self._members):
            raise file.error(None, "it has two parts of one name.")

    def _unpack(self) -> list[tuple[zipfile.ZipInfo, bytes]]:
        file = self._file
        members = []
        with zipfile.ZipFile(io.BytesIO(file.content)) as archive:
            size = sum(info.file_size for info in archive.infolist())
            file.limits.check("file_bytes", size, f"The content of {file.name}")
            for info in archive.infolist():
                # Only with these methods does zipfile stop unpacking at the size that is asked for.
                if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise file.error(None, f"{info.filename} is compressed in a way that Word does not allow.")
                with archive.open(info) as member:
                    members.append((info, member.read(info.file_size)))
        return members

    def xml(self, name: str) -> XmlFile:
        def error(line: int | None, problem: str) -> InputError:
            place = name if line is None else f"{name}, line {line:,}"
            return self._file.error(None, f"{place}: {problem}")

        content = self._contents[name]
        is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            text = content.decode("utf-16" if is_utf16 else "utf-8")
        except UnicodeDecodeError as problem:
            raise error(content.count(b"\n", 0, problem.start) + 1, "it has bytes that do not decode.") from None
        return XmlFile(text, error)

    def related(self, name: str, types: Sequence[str]) -> Iterator[str]:
        """Yield the parts that a part refers to by relationships of these types. The package itself is named ""."""
        folder, file_name = posixpath.split(name)
        relationships = posixpath.join(folder, "_rels", f"{file_name}.rels")
        if relationships not in self._contents:
            return
        for relationship in self.xml(relationships).root:
            path = posixpath.normpath(posixpath.join(folder, relationship.get("Target", ""))).lstrip("/").lower()
            if relationship.get("Type", "").rpartition("/")[2] in types:
                yield from {path, unquote(path)} & self._contents.keys()

    def write(self, changed: dict[str, bytes]) -> bytes:
        """Pack the parts again, in their order, with new content for some."""
        output = io.BytesIO()
        with zipfile.ZipFile(output, "w") as archive:
            for info, content in self._members:
                archive.writestr(copy.copy(info), changed.get(info.filename.lower(), content))
        return output.getvalue()


def _originals_of_fallbacks(root: Element) -> dict[Element, Element]:
    """Pair each paragraph of a text box's copy for older programs with its original, so that they share a unit."""
    originals: dict[Element, Element] = {}
    for alternatives in root.iter("mc:AlternateContent"):
        for fallback in alternatives[1:]:
            originals.update(zip(fallback.iter("p"), alternatives[0].iter("p"), strict=False))
    return originals


def _copy(xml: XmlFile, edits: Sequence[Edit], span: Span) -> str:
    """Return a span of a part, with those of the sorted edits that lie in it."""
    first, end = (bisect.bisect_left(edits, position, key=lambda edit: edit.start) for position in span)
    return xml.edited(edits[first:end], span)


def _with_region(language: str) -> str:
    """Return a tag such as de-DE or zh-TW. Word chooses its proofing tools by language and region."""
    from babel.core import get_global

    code, *subtags = bcp47_tag(language).split("-")
    if not subtags or subtags[-1].istitle():  # A script is in title case, and a region is not.
        likely_subtags = get_global("likely_subtags")
        likely = likely_subtags.get("_".join([code, *subtags])) or likely_subtags.get(code, "")
        subtags += likely.split("_")[2:]
    if code == "zh":  # Word tells the two scripts apart by region.
        subtags = subtags[-1:]
    return "-".join([code, *subtags])
