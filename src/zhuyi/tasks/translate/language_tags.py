"""Choosing among the tags by which a multilingual translator is told its target: `>>pob<<`, or `<2zh_Hant>`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from babel.core import get_global

from zhuyi.languages import language_named, language_tag

# OPUS has codes of its own for these. The others are ISO 639.
_OPUS_CODES = {"pob": "pt_BR", "pb": "pt_BR", "zhs": "zh_Hans", "zht": "zh_Hant"}
_SCRIPT_WORDS = {"繁": "Hant", "简": "Hans"}
_SAME_LANGUAGE = {"no": "nb"}  # Written Norwegian is Bokmål unless it says otherwise.


class Locale(NamedTuple):
    """A language, with a script and a region if they were given."""

    language: str
    script: str | None = None
    region: str | None = None

    @property
    def usual(self) -> "Locale":
        """The same with what was not given filled in from the Unicode CLDR: zh-TW is written in Hant."""
        likely = get_global("likely_subtags")
        usual = parse_locale(likely.get(f"{self.language}_{self.region}") or likely.get(self.language) or self.language)
        return Locale(self.language, self.script or usual.script, self.region or usual.region)


def parse_locale(name: str) -> Locale:
    """Read a language's name, a code such as pt-BR or srp_Latn, or a model's tag."""
    code, *subtags = re.split("[-_]", language_tag(name.strip("<>").removeprefix("2")).lower())
    code, *implied = _OPUS_CODES.get(code, code).split("_")
    subtags += implied + [script for word, script in _SCRIPT_WORDS.items() if word in name]
    language = language_named(code) or code
    language = get_global("language_aliases").get(language, language).partition("_")[0]
    script = next((subtag.title() for subtag in subtags if len(subtag) == 4), None)
    region = next((subtag.upper() for subtag in subtags if len(subtag) != 4), None)
    return Locale(_SAME_LANGUAGE.get(language, language), script, region)


def is_same_language(first: str, second: str) -> bool:
    return parse_locale(first).language == parse_locale(second).language


def tags_of_language(wanted: str, tags: Sequence[str]) -> list[str]:
    return [tag for tag in tags if is_same_language(wanted, tag)]


def best_tag(wanted: str, tags: Sequence[str]) -> str | None:
    """Return the tag for the `wanted` language, or None if each is for another script or region than it names.

    A tag with no region serves every region, so pt-BR gets `>>por<<` where there is no `>>pob<<`.
    """
    asked = parse_locale(wanted)

    def fits(tag: str) -> bool:
        offered = parse_locale(tag)
        if (asked.script or asked.region) and offered.usual.script not in (None, asked.usual.script):
            return False
        # The regions in tags for Chinese only stand for its scripts.
        return asked.language == "zh" or None in (asked.region, offered.region) or asked.region == offered.region

    def merits(tag: str) -> tuple[bool, ...]:
        offered = parse_locale(tag)
        return (
            tag.strip("<>").removeprefix("2").lower() == wanted.lower(),
            offered.usual.script == asked.usual.script,
            offered.region == asked.region,
            offered.region in (None, asked.usual.region),
            offered.script is not None,
        )

    return max(filter(fits, tags_of_language(wanted, tags)), key=merits, default=None)
