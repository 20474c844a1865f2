"""What catalogues share about plurals: which forms a language has, and which source text each is translated from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import regex

from zhuyi.languages import bcp47_tag
from zhuyi.text.printf import PRINTF, numbered

if TYPE_CHECKING:
    from babel import Locale

SAMPLE_COUNTS = (*range(200), 1_000_000)
"""Enough counts to meet every plural form. Rules look at the last two digits, and some have a form for millions."""
CATEGORIES = ("zero", "one", "two", "few", "many", "other")
"""CLDR's names for the plural forms, in their usual order."""

_ARGUMENT = regex.compile(rf"%%|(?P<printf>{PRINTF})|%L?[\dn]|\$?\{{\s*(?P<name>[\w.]*)[^{{}}]*\}}")
_WIDTH = regex.compile(r"(?<=[$)])[-+#',.\d]+")


def locale_name(language: str) -> str:
    """Spell a language as gettext and Flutter do: "pt_BR" for "pt-br", and "de" for "German"."""
    return bcp47_tag(language).replace("-", "_")


def serves(declared: str, wanted: str) -> bool:
    """Whether a file's locale is the wanted one or a variant of it, as zh_CN is for zh."""
    return set(locale_name(wanted).split("_")) <= set(locale_name(declared).split("_"))


def find_locale(language: str | None) -> "Locale | None":
    """Return CLDR's locale for a language, or None if it has none."""
    from babel import Locale, UnknownLocaleError

    if not language:
        return None
    name = locale_name(language)
    for candidate in (name, name.partition("_")[0]):
        try:
            return Locale.parse(candidate)
        except (UnknownLocaleError, ValueError):
            continue
    return None


def counts_by_category(language: str | None, ordinal: bool = False) -> dict[str, list[int]]:
    """Return the plural categories that a language uses for whole numbers, each with some of its counts."""
    locale = find_locale(language)
    if locale is None:
        return {}
    category_of = locale.ordinal_form if ordinal else locale.plural_form
    counts: dict[str, list[int]] = {}
    for count in SAMPLE_COUNTS:
        counts.setdefault(category_of(count), []).append(count)
    return counts


def format_arguments(text: str) -> set[str]:
    """Return the arguments that a message shows. Those of printf get their positions, as in `%1$d`, and no width."""
    matches = [match for match in _ARGUMENT.finditer(text) if match[0] != "%%"]
    specifications = numbered([match[0] for match in matches if match["printf"]])
    arguments = {_WIDTH.sub("", specification) for specification in specifications}
    others = (match for match in matches if not match["printf"])
    return arguments | {match[0] if match["name"] is None else f"{{{match['name']}}}" for match in others}


def takes_singular(counts: Sequence[int], singular: str, plural: str) -> bool:
    """Whether the plural form for these counts is to be translated from the source's singular.

    A form that serves other counts beside 1, as Russian's does 21, must show the number: "One file" will not do.
    """
    if 1 not in counts or len(counts) == len(SAMPLE_COUNTS):
        return False
    return len(counts) == 1 or format_arguments(singular) == format_arguments(plural)
