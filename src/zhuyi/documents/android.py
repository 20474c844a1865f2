"""Android's `strings.xml`: strings, arrays of strings, and plurals in the forms that the target language needs."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple, Self
from xml.etree.ElementTree import Element

from zhuyi.cancellation import interruptible
from zhuyi.documents.android_text import AndroidText
from zhuyi.documents.base import Document, SourceFile, Translated, Unit
from zhuyi.documents.copies import forget_copies
from zhuyi.documents.inline import retag
from zhuyi.documents.plurals import CATEGORIES, counts_by_category, find_locale, takes_singular
from zhuyi.documents.xml_file import XmlFile
from zhuyi.languages import Languages, bcp47_tag
from zhuyi.text.spans import Edit

_LANGUAGE_FOLDER = re.compile(r"values-(?:b\+(?P<tag>[\w+]+)|(?P<locale>[a-z]{2}(?:-r[A-Z]{2})?))(?:-.*)?")


class _Resource(NamedTuple):
    """A `<string>`, a `<string-array>` or a `<plurals>`."""

    element: Element
    texts: dict[str, AndroidText]
    """The texts by their slot: "" for a string, the index in an array, or the quantity of a plural."""

    @property
    def name(self) -> str:
        product = self.element.get("product", "default")
        return self.element.get("name", "") + ("" if product == "default" else f"@{product}")

    @property
    def identity(self) -> tuple[str, str]:
        """Its type and name. Resources of different types may have one name."""
        types = {"item": "string", "string-array": "array"}
        return types.get(self.element.tag, self.element.tag), self.name

    @property
    def is_translatable(self) -> bool:
        return self.element.get("translatable") != "false"


class AndroidDocument(Document):
    suffixes = (".xml",)
    is_catalogue = True

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        self._xml = xml = XmlFile(file.text, file.error, keeps_entities=True)
        if xml.root.tag != "resources":
            advice = " For XLIFF, add --format xliff." if xml.root.tag == "xliff" else ""
            problem = f"its root is <{xml.root.tag}>, but only Android's <resources> are translated as .xml.{advice}"
            raise file.error(xml.places[xml.root].line, problem)
        self.languages = _languages_of_folder(file.name, target_language)
        self._earlier: Self | None = None
        self._resources = list(_find_resources(xml))
        self._quantities = _quantities_of(target_language)
        self._slots = [
            (resource, slot, text)
            for resource in self._resources
            for slot, text in self._needed_texts(resource).items()
            if resource.is_translatable and text.is_text
        ]
        self.units = [
            Unit(
                text.source,
                key=f"{resource.name}[{slot}]" if slot else resource.name,
                line=xml.places[text.element].line,
                codes=text.codes,
            )
            for resource, slot, text in self._slots
        ]

    def _needed_texts(self, resource: _Resource) -> dict[str, AndroidText]:
        """Return the source for each slot that the translation of a resource needs."""
        texts = resource.texts
        if resource.element.tag != "plurals" or not self._quantities or not texts:
            return texts
        other = texts.get("other") or list(texts.values())[-1]
        needed = {quantity: texts.get(quantity, other) for quantity in self._quantities}
        if "one" in needed and not takes_singular(self._quantities["one"], needed["one"].markup, other.markup):
            needed["one"] = other
        return needed

    def merge(self, earlier: Self) -> None:
        """Take the targets from a translated file. `render` then writes that file, with what it lacked added."""
        if not len(earlier._xml.root):
            return
        if missing := sorted(self._xml.entities - earlier._xml.entities):
            raise earlier._xml.error(None, f"it does not declare the input's entity {missing[0]}. Copy the DOCTYPE.")
        self._earlier = earlier
        translated = {resource.identity: resource.texts for resource in earlier._resources}
        for unit, (resource, slot, _) in zip(self.units, self._slots, strict=True):
            text = translated.get(resource.identity, {}).get(slot)
            if text and text.markup.strip():
                unit.target = retag(text.source, text.codes, unit.codes)
        originals = (resource.texts.get(slot, text).source for resource, slot, text in self._slots)
        forget_copies(zip(self.units, originals, strict=True))

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        contents: dict[Element, dict[str, str]] = {resource.element: {} for resource in self._resources}
        for (resource, slot, text), translation in interruptible(zip(self._slots, translations, strict=True)):
            if translation:
                contents[resource.element][slot] = text.write(translation.text)
        if self._earlier:
            return self._add_to(self._earlier, contents)
        edits = [edit for it in self._resources for edit in self._edits_in_place(it, contents[it.element])]
        return self._xml.encoded(edits)

    def _edits_in_place(self, resource: _Resource, contents: dict[str, str]) -> list[Edit]:
        """Translate a resource of the input. Plural forms that the language does not have are removed."""
        if not contents:
            return []
        needed = self._needed_texts(resource)
        unused = [self._xml.remove(text.element) for slot, text in resource.texts.items() if slot not in needed]
        return unused + _fill(self._xml, resource, needed, contents)

    def _add_to(self, earlier: Self, contents: dict[Element, dict[str, str]]) -> bytes:
        """Write the earlier translation. A resource that it lacks goes after the one before it in the input."""
        xml = earlier._xml
        translated = {resource.identity: resource for resource in earlier._resources}
        edits = []
        previous: Element | None = None
        for resource in filter(lambda resource: resource.is_translatable, self._resources):
            existing = translated.get(resource.identity)
            if existing and existing.texts:
                edits += _fill(xml, existing, self._needed_texts(resource), contents[resource.element])
                previous = existing.element
                continue
            own_edits = self._edits_in_place(resource, contents[resource.element])
            markup = self._xml.edited(own_edits, self._xml.places[resource.element].whole)
            if existing:
                edits.append(Edit(*xml.places[existing.element].whole, markup))
                previous = existing.element
            elif previous is None:
                edits.append(xml.insert_before(xml.root[0], markup))
            else:
                edits.append(xml.insert_after(previous, markup))
        if edits:
            edits += xml.declare_namespaces_of(self._xml)
        return xml.encoded(edits)


def _find_resources(xml: XmlFile) -> Iterator[_Resource]:
    for element in interruptible(xml.root):
        items = element.findall("item")
        if element.tag == "string" or (element.tag == "item" and element.get("type") == "string"):
            slots = {"": element}
        elif element.tag == "string-array":
            slots = {str(index): item for index, item in enumerate(items)}
        elif element.tag == "plurals":
            slots = {item.get("quantity", ""): item for item in items}
            if not set(slots).issubset(CATEGORIES):
                raise xml.error(xml.places[element].line, f"each item needs a quantity: {', '.join(CATEGORIES)}.")
        else:
            continue
        if not element.get("name"):
            raise xml.error(xml.places[element].line, f"<{element.tag}> has no name.")
        yield _Resource(element, {slot: AndroidText(xml, item) for slot, item in slots.items()})


def _fill(xml: XmlFile, resource: _Resource, needed: dict[str, AndroidText], contents: dict[str, str]) -> list[Edit]:
    """Put the new contents into a resource, and add the items that it lacks, in the order of `needed`."""
    edits = []
    present = [resource.texts[slot] for slot in needed if slot in resource.texts] or list(resource.texts.values())
    previous: Element | None = None
    for slot, source in needed.items():
        if text := resource.texts.get(slot):
            if contents.get(slot, text.markup) != text.markup:
                edits.append(xml.set_content(text.element, contents[slot]))
            previous = text.element
            continue
        quantity = slot if resource.element.tag == "plurals" else None
        item = xml.new_element("item", contents.get(slot, source.markup), {"quantity": quantity})
        edits.append(
            xml.insert_before(present[0].element, item) if previous is None else xml.insert_after(previous, item)
        )
    return edits


def _quantities_of(language: str | None) -> dict[str, list[int]]:
    """Return a language's plural categories with some of their counts. Android also wants those for fractions."""
    locale = find_locale(language)
    if locale is None:
        return {}
    counts = counts_by_category(language)
    return {name: counts.get(name, []) for name in CATEGORIES if name in {*locale.plural_form.tags, "other"}}


def _languages_of_folder(file_name: str, target_language: str | None) -> Languages:
    """Take the language of a folder such as `values-zh-rCN` for the target's, or else for the source's."""
    folder = _LANGUAGE_FOLDER.fullmatch(PurePath(file_name).parent.name)
    if not folder:
        return None, None
    language = bcp47_tag((folder["tag"] or folder["locale"]).replace("+", "-"))
    if target_language and bcp47_tag(target_language).partition("-")[0] == language.partition("-")[0]:
        return None, language
    return language, None
