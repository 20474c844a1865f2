"""Reading the concepts of a TBX termbase, in version 2 (ISO 30042:2008) or 3 (ISO 30042:2019)."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.formats.units import find_elements, language_key

# The names of version 2, and then that of version 3.
_CONCEPTS = ("termEntry", "conceptEntry")
_LANGUAGE_SECTIONS = ("langSet", "langSec")
_TERM_SECTIONS = ("tig", "ntig", "termSec")
_STATUS_CATEGORIES = ("administrativeStatus", "normativeAuthorization", "usageStatus")


class Designation(NamedTuple):
    """One term for a concept."""

    text: str
    status: str
    """Such as "preferredTerm-admn-sts". It may be empty."""


class Concept(NamedTuple):
    """An entry of a termbase: the terms for one meaning."""

    line: int
    terms: dict[str, list[Designation]]
    """The terms by language tag. The termbase's own language comes first."""


def read_concepts(path: Path, options: FileOptions, notify: Notify) -> Iterator[Concept]:
    """Yield the concepts of a TBX file."""
    for line, concept, inherited in find_elements(path, _CONCEPTS, options, notify):
        terms: dict[str, list[Designation]] = {}
        for section in concept:
            if section.tag in _LANGUAGE_SECTIONS:
                language = language_key(section.get("xml:lang") or section.get("lang", ""))
                terms.setdefault(language, []).extend(_designations(section))
        own_language = language_key(inherited.get("xml:lang", ""))
        if own_language in terms:
            terms = {own_language: terms[own_language]} | terms
        yield Concept(line, terms)


def _designations(language_section: Element) -> Iterator[Designation]:
    for section in language_section:
        term = section.find(".//term")
        if section.tag in _TERM_SECTIONS and term is not None:
            yield Designation("".join(term.itertext()), _status(section))


def _status(term_section: Element) -> str:
    """Return a term's status. Its category is the `type` of a note, or in TBX 3 may be the element's name."""
    for element in term_section.iter():
        category = element.get("type") or element.tag.rpartition(":")[2]
        if category in _STATUS_CATEGORIES:
            return element.text or ""
    return ""
