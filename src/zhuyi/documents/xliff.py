"""XLIFF 1.2 and 2: each segment gets a target, with a state that says whether it needs review."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, Self
from xml.etree.ElementTree import Element

from zhuyi.cancellation import interruptible
from zhuyi.documents.base import Document, SourceFile, Translated, Unit
from zhuyi.documents.inline import Code, CodeKind
from zhuyi.documents.plurals import serves
from zhuyi.documents.xliff_segments import (
    NEEDS_REVIEW,
    SUFFIXES,
    UNIT_TAGS,
    InlineCode,
    Segment,
    declared_languages,
    read_segments,
)
from zhuyi.documents.xml_file import XmlFile, escape
from zhuyi.languages import Languages, bcp47_tag
from zhuyi.text.spans import Edit

_DOUBT_AUTHOR = "zhuyi"
"""Marks a note with a doubt, which goes when its translation is replaced."""
_OUTDATED_AUTHOR = "zhuyi-outdated"
"""Marks a note with the translation of a source that has changed since."""
_STATE_QUALIFIERS = {"model": "mt-suggestion", "memory": "leveraged-tm"}


class _Entry(NamedTuple):
    """A `<trans-unit>` or a `<unit>`, which XLIFF may divide into several segments."""

    key: str
    element: Element
    file: Element
    languages: Languages
    segments: list[Segment]

    @property
    def sources(self) -> Hashable:
        """What must be equal for the translation of one entry to serve another: the text and the codes."""
        sides = self.element.findall("source") + self.element.findall("segment/source")
        text = "".join(text for side in sides for text in side.itertext())
        return tuple(text.split()), tuple((code.tag, code.get("id")) for side in sides for code in side.iter())


class XliffDocument(Document):
    suffixes = SUFFIXES
    is_bilingual = True
    is_catalogue = True

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        self._target_language = bcp47_tag(target_language) if target_language else None
        self._read(XmlFile(file.text, file.error))

    def _read(self, xml: XmlFile) -> None:
        if xml.root.tag != "xliff":
            raise xml.error(xml.places[xml.root].line, f"it is not XLIFF: its root is <{xml.root.tag}>, not <xliff>.")
        self._xml = xml
        self._is_version_2 = xml.root.get("version", "").startswith("2")
        stray = xml.root.find(".//trans-unit" if self._is_version_2 else ".//unit")
        if stray is not None:
            raise xml.error(xml.places[stray].line, f"<{stray.tag}> does not belong to the version that <xliff> names.")
        self._entries = [entry for file in xml.root.findall("file") for entry in _find_entries(file, xml.root.attrib)]
        # A file may hold several target languages. Those that were not asked for are left alone.
        if any(self._has_target_language(entry.languages[1]) for entry in self._entries):
            wanted = [it for it in self._entries if not it.languages[1] or self._has_target_language(it.languages[1])]
        else:
            wanted = self._entries
        self.languages = wanted[0].languages if wanted else (None, None)
        self._segments = [(entry, it) for entry in wanted for it in entry.segments if it.inline.has_letter]

        # If most targets repeat their sources, a tool has filled them in.
        copies = [segment.is_unconfirmed_copy for _, segment in self._segments if segment.target_text]
        self._is_prefilled = sum(copies) > len(copies) / 2
        self.units = [
            Unit(
                segment.source_text,
                key=entry.key if segment.name is None else f"{entry.key}#{segment.name}",
                line=xml.places[segment.source].line,
                target=segment.target_text if self._is_translated(segment) else None,
                is_approved=not segment.is_draft,
            )
            for entry, segment in self._segments
        ]

    def _has_target_language(self, declared: str | None) -> bool:
        """Whether a declared language is the target language, or a variety of it, as de-CH is of de."""
        return bool(declared and self._target_language and serves(declared, self._target_language))

    def _is_translated(self, segment: Segment) -> bool:
        return segment.is_translated and not (self._is_prefilled and segment.is_unconfirmed_copy)

    def merge(self, earlier: Self) -> None:
        """Take over the translated units of an earlier file, with their states and notes.

        A unit is found by its source, even if its id has changed. If its source has changed, the old translation
        becomes a note. A finished translation in the input is preferred to a draft. Units that are no longer in the
        input go to the end of their `<file>`.
        """
        xml = self._xml
        if (earlier._is_version_2, earlier._xml.prefix) != (self._is_version_2, xml.prefix):
            raise earlier._xml.error(
                None, "it has another version or prefix of XLIFF than the input. Choose another name."
            )
        translated = [entry for entry in earlier._entries if any(map(earlier._is_translated, entry.segments))]
        by_key = {entry.key: entry for entry in translated}
        by_both = {(entry.key, entry.sources): entry for entry in translated}
        # A unit that is still there has not been renamed. A new one with its source may have another meaning.
        unchanged = {(entry.key, entry.sources) for entry in self._entries}
        by_sources = {it.sources: it for it in reversed(translated) if (it.key, it.sources) not in unchanged}
        matches = [by_both.get((it.key, it.sources)) or by_sources.get(it.sources) for it in self._entries]
        used = {match.element for match in matches if match}

        edits = xml.declare_namespaces_of(earlier._xml)
        languages: dict[Element, str | None] = {}
        for entry, match in zip(self._entries, matches, strict=True):
            outdated = by_key.get(entry.key)
            if match and (earlier._is_finished(match) or not self._is_finished(entry)):
                edits += xml.set_attributes(entry.element, {"approved": match.element.get("approved")})
                edits.append(xml.set_content(entry.element, earlier._xml.content(match.element)))
                languages[self._language_holder(entry)] = match.languages[1] or entry.languages[1]
            elif outdated and outdated.element not in used and entry.segments:
                used.add(outdated.element)
                text = " ".join(segment.target_text for segment in outdated.segments)
                edits += self._note_edits(entry, _OUTDATED_AUTHOR, [f"The translation of an earlier source: {text}"])
        for holder, language in languages.items():
            edits += xml.set_attributes(holder, {self._language_attribute: language})
        edits += self._append_obsolete(earlier._xml, [entry for entry in translated if entry.element not in used])
        self._read(XmlFile(xml.edited(edits), xml.error))

    def _is_finished(self, entry: _Entry) -> bool:
        segments = [segment for segment in entry.segments if segment.inline.has_letter]
        return all(self._is_translated(segment) and not segment.is_draft for segment in segments)

    def _append_obsolete(self, earlier: XmlFile, obsolete: Sequence[_Entry]) -> Iterator[Edit]:
        """Copy units of an earlier file to the end of their `<file>`. One whose id is taken gets another."""
        if obsolete and not self._entries:
            raise self._xml.error(None, "it has no units, so those of the earlier translation would be lost.")
        keys = {entry.key for entry in self._entries}
        last_of_file = {_file_name(entry.file): entry for entry in self._entries}
        for entry in obsolete:
            edits = []
            if entry.key in keys:
                edits = earlier.set_attributes(entry.element, {"id": f"{entry.element.get('id')}-obsolete"})
            last = last_of_file.get(_file_name(entry.file), self._entries[-1])
            yield self._xml.insert_after(last.element, earlier.edited(edits, earlier.places[entry.element].whole))

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        pairs = [(segment, it) for (_, segment), it in zip(self._segments, translations, strict=True) if it]
        if all(_changes_nothing(segment, translation) for segment, translation in pairs):
            return self._xml.encoded([])
        written = {segment.source: translation for segment, translation in pairs}
        edits = []
        language_holders = set()
        for entry in interruptible(self._entries):
            new = [written[segment.source] for segment in entry.segments if segment.source in written]
            if not new:
                continue
            language_holders.add(self._language_holder(entry))
            if self._is_version_2:
                edits += self._version_2_edits(entry, written)
            else:
                edits += self._version_1_edits(entry, written)
            doubts = [translation.doubt for translation in new if translation.doubt]
            keeps_a_translation = any(it.source not in written and it.is_translated for it in entry.segments)
            edits += self._note_edits(entry, _DOUBT_AUTHOR, doubts, replaces=not keeps_a_translation)
        edits += [edit for holder in language_holders for edit in self._language_edits(holder)]
        return self._xml.encoded(edits)

    @property
    def _language_attribute(self) -> str:
        return "trgLang" if self._is_version_2 else "target-language"

    def _language_holder(self, entry: _Entry) -> Element:
        return self._xml.root if self._is_version_2 else entry.file

    def _language_edits(self, holder: Element) -> list[Edit]:
        """Declare the target language, also on each target that names one, unless it is declared already."""
        declared = holder.get(self._language_attribute)
        language = self._target_language
        if self._is_version_2 and not declared and not language:
            language = "und"  # Version 2 demands a language once there is a target.
        if not language or self._has_target_language(declared):
            return []
        edits = self._xml.set_attributes(holder, {self._language_attribute: language})
        for parent in ("trans-unit", "segment", "ignorable"):
            for target in holder.iterfind(f".//{parent}/target"):
                if target.get("xml:lang"):
                    edits += self._xml.set_attributes(target, {"xml:lang": language})
        return edits

    def _version_2_edits(self, entry: _Entry, written: dict[Element, Translated]) -> list[Edit]:
        edits = []
        for segment in entry.segments:
            if translation := written.get(segment.source):
                state = {
                    "state": "initial" if translation.is_draft else "translated",
                    "subState": NEEDS_REVIEW if translation.is_draft else None,
                }
                edits += self._xml.set_attributes(segment.parent, state)
                edits += self._target_edits(segment.parent, self._markup(segment, translation), {})
        return edits

    def _version_1_edits(self, entry: _Entry, written: dict[Element, Translated]) -> list[Edit]:
        """Write the one target of a `<trans-unit>`, whose state is that of its least finished segment."""
        new = [written[segment.source] for segment in entry.segments if segment.source in written]
        origins = {translation.origin for translation in new}
        keeps_a_draft = any(it.source not in written and it.is_translated and it.is_draft for it in entry.segments)
        is_draft = any(translation.is_draft for translation in new) or keeps_a_draft
        attributes = {
            "state": "needs-review-translation" if is_draft else "translated",
            "state-qualifier": next((name for origin, name in _STATE_QUALIFIERS.items() if origin in origins), None),
        }
        first = entry.segments[0]
        if first.source.tag == "mrk":
            content = self._segmented_markup(entry, written)
        else:
            content = self._markup(first, written[first.source])
        edits = self._target_edits(entry.element, content, attributes)
        if entry.element.get("approved") == "yes":
            edits += self._xml.set_attributes(entry.element, {"approved": "no"})
        return edits

    def _segmented_markup(self, entry: _Entry, written: dict[Element, Translated]) -> str:
        """Write the content of a target with marked segments. What lies between them is kept, or else copied."""
        xml = self._xml
        has_all_marks = all(segment.target is not None for segment in entry.segments)
        edits = []
        for segment in entry.segments:
            if segment.source in written:
                content = self._markup(segment, written[segment.source])
            elif segment.target is not None and segment.target_text:
                content = xml.content(segment.target)
            else:
                content = "" if segment.inline.has_letter else xml.content(segment.source)
            mark = segment.target if has_all_marks else segment.source
            assert mark is not None
            if content != xml.content(mark):
                edits.append(xml.set_content(mark, content))
        template = entry.element.find("target" if has_all_marks else "seg-source")
        assert template is not None
        return xml.edited(edits, xml.places[template].content)

    def _target_edits(self, parent: Element, content: str, attributes: dict[str, str | None]) -> list[Edit]:
        """Fill the `<target>` of an element, or add one."""
        xml = self._xml
        target = parent.find("target")
        if target is None:
            source = _last_child(parent, ("source", "seg-source"))
            attributes = attributes | {"xml:space": source.get("xml:space") if self._is_version_2 else None}
            return [xml.insert_after(source, xml.new_element("target", content, attributes))]
        return [*xml.set_attributes(target, attributes), xml.set_content(target, content)]

    def _markup(self, segment: Segment, translation: Translated) -> str:
        """Write a translation with the codes of its source."""
        pieces = segment.inline.split(translation.text, keeps_order=segment.has_fixed_order)
        markup = "".join(escape(piece) if isinstance(piece, str) else self._code_markup(piece) for piece in pieces)
        line_end = "\r\n" if self._xml.indentation(segment.source).startswith("\r") else "\n"
        before, after = (margin.replace("\n", line_end) for margin in segment.margins)
        return before + markup + after

    def _code_markup(self, code: Code[InlineCode]) -> str:
        first = self._xml.places[code.native.first]
        if not code.native.is_tag_only:
            return self._xml.text[first.start : self._xml.places[code.native.last].end]
        return (first.start_tag if code.kind is CodeKind.OPEN else first.end_tag).of(self._xml.text)

    def _note_edits(self, entry: _Entry, author: str, texts: Sequence[str], replaces: bool = False) -> list[Edit]:
        """Add notes to a unit, where its schema has them. With `replaces`, the author's earlier notes go."""
        xml = self._xml
        author_attribute, side_attribute = ("category", "appliesTo") if self._is_version_2 else ("from", "annotates")
        attributes = {author_attribute: author, side_attribute: "target"}
        new = [xml.new_element("note", escape(text), attributes) for text in dict.fromkeys(texts)]
        container = entry.element.find("notes") if self._is_version_2 else entry.element
        notes = [] if container is None else container.findall("note")
        stale = [note for note in notes if replaces and note.get(author_attribute) == author]
        edits = [xml.remove(note) for note in stale]
        if not self._is_version_2:
            last = _last_child(entry.element, ("source", "seg-source", "target", "note"))
            return edits + [xml.insert_after(last, note) for note in new]
        if len(stale) < len(notes):
            return edits + [xml.insert_after(notes[-1], note) for note in new]
        edits = [] if container is None else [xml.remove(container)]  # The schema allows no empty <notes>.
        if new:
            first = next(child for child in entry.element if child.tag in ("originalData", "segment", "ignorable"))
            edits.append(xml.insert_before(first, xml.new_element("notes", "".join(new))))
        return edits


def _find_entries(file: Element, root_attributes: dict[str, str]) -> Iterator[_Entry]:
    def find(element: Element, inherited: dict[str, str]) -> Iterator[_Entry]:
        inherited = inherited | element.attrib
        if element.tag in UNIT_TAGS:
            key = f"{_file_name(file)}/{element.get('id', '')}"
            segments = list(read_segments(element, inherited))
            yield _Entry(key, element, file, declared_languages(element, inherited), segments)
            return
        for child in element:
            if child.tag in ("body", "group", "bin-unit", *UNIT_TAGS):
                yield from find(child, inherited)

    return find(file, root_attributes)


def _file_name(file: Element) -> str:
    return file.get("id") or file.get("original") or ""


def _last_child(parent: Element, tags: Sequence[str]) -> Element:
    return next(child for child in reversed(parent) if child.tag in tags)


def _changes_nothing(segment: Segment, translation: Translated) -> bool:
    """Whether the model has only repeated a target that is no draft."""
    is_same = bool(segment.target_text) and translation.text == segment.target_text and not segment.is_draft
    return is_same and translation.origin == "model" and not translation.doubt
