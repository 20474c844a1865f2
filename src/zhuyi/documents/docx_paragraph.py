"""A Word paragraph as one text with tags, and its translation as runs with the same formatting."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from zhuyi.documents.docx_items import Atom, Group, Item, Text, has_letter, read_items, spans_of, walk
from zhuyi.documents.inline import CodeKind, InlineText
from zhuyi.documents.xml_file import XmlFile, declared_namespaces, escape
from zhuyi.text.spans import Span

_EAST_ASIAN = ("zh", "yue", "ja", "ko")
"""The languages that Word names in an attribute of their own."""
_AFTER_LANGUAGE = ("eastAsianLayout", "specVanish", "oMath", "rPrChange")
"""The properties of a run that the schema puts after `<w:lang>`. Those of other namespaces follow it too."""
_SCRIPT_PROPERTIES = {"rFonts", "sz", "szCs", "bCs", "iCs"}
_LAYOUT_ELEMENTS = {"\n": "br", "\t": "tab"}


class _Code(NamedTuple):
    spans: list[Span]
    sample: Text | None = None
    """For a code that opens: a text with the format of what follows."""


class Paragraph:
    """A `<w:p>`. Its commonest format needs no tag, and what surrounds all of its text stays in place."""

    def __init__(self, xml: XmlFile, element: Element) -> None:
        self.element = element
        self._xml = xml
        self._before, items, self._after = _split_margins(read_items(xml, element))
        self.has_letter = has_letter(items)
        self._sample = _commonest(items)
        self._inline = InlineText[_Code]()
        self._add(items, self._sample)
        self.source = self._inline.source
        self.codes = self._inline.identities(self._identify)
        # The ends of fields and ranges that are not nested would be broken by a change of order.
        self._has_fixed_order = sum(isinstance(item, Atom) and item.bracket is not None for item in walk(items)) > 1

    def _identify(self, code: _Code) -> tuple[Hashable, ...]:
        """Describe a code by its markup or its format. A translator may have changed the font and the size."""
        if code.spans or code.sample is None:
            return "".join(span.of(self._xml.text) for span in code.spans), None
        return code.sample.format, frozenset(setting[0] for setting in code.sample.format) - _SCRIPT_PROPERTIES

    def _add(self, items: Sequence[Item], sample: Text | None) -> None:
        """Add items, with tags around each text whose format is not that of `sample`."""
        for item in _merged(_with_whole_words(items), sample):
            if isinstance(item, Atom):
                self._inline.add_code(item.kind, _Code(item.spans))
            elif isinstance(item, Group):
                inner_sample = _commonest(item.items)
                self._inline.add_code(CodeKind.OPEN, _Code(item.opening, inner_sample))
                self._add(item.items, inner_sample)
                self._inline.add_code(CodeKind.CLOSE, _Code(item.closing))
            elif sample and item.format == sample.format:
                self._inline.add_text(item.text)
            else:
                self._inline.add_code(CodeKind.OPEN, _Code([], item))
                self._inline.add_text(item.text)
                self._inline.add_code(CodeKind.CLOSE, _Code([]))

    def write(self, translation: str, language: str | None, copy: Callable[[Span], str]) -> str:
        """Return the translated paragraph. `copy` gives a piece of the file, with any text box in it translated."""
        place = self._xml.places[self.element]
        properties = self.element.find("pPr")
        head = [place.start_tag] if properties is None else [place.start_tag, self._xml.places[properties].whole]
        parts = [copy(span) for span in (*head, *self._before)]
        samples = [self._sample]
        for piece in self._inline.split(translation, keeps_order=self._has_fixed_order):
            if isinstance(piece, str):
                parts.append(_run(self._xml, piece, samples[-1], language))
                continue
            parts += map(copy, piece.native.spans)
            if piece.kind is CodeKind.OPEN:
                samples.append(piece.native.sample or samples[-1])
            elif piece.kind is CodeKind.CLOSE:
                samples.pop()
        parts += map(copy, (*self._after, place.end_tag))
        return "".join(parts)


def _split_margins(items: list[Item]) -> tuple[list[Span], list[Item], list[Span]]:
    """Split off what is no part of the sentence at both ends, and any group that encloses all the rest."""
    inner = [index for index, item in enumerate(items) if not _is_margin(item)]
    if not inner:
        return spans_of(items), [], []
    before = spans_of(items[: inner[0]])
    after = spans_of(items[inner[-1] + 1 :])
    first = items[inner[0]]
    if len(inner) == 1 and isinstance(first, Group):
        inner_before, content, inner_after = _split_margins(first.items)
        return [*before, *first.opening, *inner_before], content, [*inner_after, *first.closing, *after]
    return before, items[inner[0] : inner[-1] + 1], after


def _is_margin(item: Item) -> bool:
    if isinstance(item, Text):
        return item.text.isspace()
    return isinstance(item, Atom) and item.kind is not CodeKind.WORD


def _commonest(items: Sequence[Item]) -> Text | None:
    """Return a text in the format that has the most characters. Those in groups count only if there is no other."""
    texts = [item for item in items if isinstance(item, Text)]
    texts = texts or [item for item in walk(items) if isinstance(item, Text)]
    lengths: Counter[object] = Counter()
    for text in texts:
        lengths[text.format] += len(text.text.strip())
    return max(texts, key=lambda text: lengths[text.format], default=None)


def _with_whole_words(items: Sequence[Item]) -> list[Item]:
    """Move each mark that lies within a word, as a bookmark or a deleted letter may, to the end of the word."""
    moved: list[Item] = []
    marks: list[Item] = []
    is_in_word = False
    for item in items:
        if is_in_word and isinstance(item, Atom) and item.kind is CodeKind.MARK and not item.bracket:
            marks.append(item)
            continue
        if marks and isinstance(item, Text):
            rest_of_word = "".join(itertools.takewhile(str.islower, item.text))
            if rest_of_word:
                moved.append(dataclasses.replace(item, text=rest_of_word))
                item = dataclasses.replace(item, text=item.text.removeprefix(rest_of_word))
            if not item.text:
                continue
        moved += [*marks, item]
        marks = []
        is_in_word = isinstance(item, Text) and item.text[-1].isalpha()
    return moved + marks


def _merged(items: Sequence[Item], sample: Text | None) -> Iterator[Item]:
    """Join neighbours: texts that look alike, and marks. A space takes the format before it or that of `sample`."""
    plain: list[Item] = []
    for item in items:
        if isinstance(item, Text) and item.text.isspace():
            models = [model for model in (*plain[-1:], sample) if isinstance(model, Text)]
            alike = [model for model in models if model.format_of_spaces == item.format_of_spaces]
            if alike and all(model.format != item.format for model in alike):
                item = dataclasses.replace(alike[-1], text=item.text)
        plain.append(item)

    def likeness(item: Item) -> object:
        if isinstance(item, Text):
            return item.format
        return CodeKind.MARK if isinstance(item, Atom) and item.kind is CodeKind.MARK else id(item)

    for _, neighbours in itertools.groupby(plain, likeness):
        alike_items = list(neighbours)
        first = alike_items[0]
        if isinstance(first, Text):
            text = "".join(item.text for item in alike_items if isinstance(item, Text))
            yield dataclasses.replace(first, text=text)
        elif isinstance(first, Atom):
            yield Atom(first.kind, spans_of(alike_items))
        else:
            yield first


def _run(xml: XmlFile, text: str, sample: Text | None, language: str | None) -> str:
    """Write text as a run in the format of `sample`."""
    run = sample.run if sample else Element("r")
    content = _properties(xml, run.find("rPr"), language)
    for part in re.split("([\n\t])", text.replace("\r\n", "\n")):
        if part in _LAYOUT_ELEMENTS:
            content += f"<{xml.prefix}{_LAYOUT_ELEMENTS[part]}/>"
        elif part:
            content += xml.new_element("t", escape(part), {"xml:space": "preserve"})
    return xml.new_element("r", content, declared_namespaces(run))


def _properties(xml: XmlFile, properties: Element | None, language: str | None) -> str:
    """Write the properties of a run, with its new language for the spelling checker and the choice of fonts."""
    if not language or not xml.prefix:  # Word's attributes cannot be written without a prefix.
        return "" if properties is None else xml.markup(properties)
    attribute = xml.prefix + ("eastAsia" if language.partition("-")[0] in _EAST_ASIAN else "val")
    mark = f'<{xml.prefix}lang {attribute}="{language}"/>'
    if properties is None or not len(properties):
        return xml.new_element("rPr", mark)
    if (old_mark := properties.find("lang")) is not None:
        edits = xml.set_attributes(old_mark, {attribute: language})
    elif later := [child for child in properties if child.tag in _AFTER_LANGUAGE or ":" in child.tag]:
        edits = [xml.insert_before(later[0], mark)]
    else:
        edits = [xml.insert_after(properties[-1], mark)]
    return xml.edited(edits, xml.places[properties].whole)
