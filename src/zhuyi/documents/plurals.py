"""What catalogues share about plurals: which forms a language has, and which source text each is translated from."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import regex

from zhuyi.languages import bcp47_tag
from zhuyi.text.icu import MAX_DEPTH, Choice, find_choices
from zhuyi.text.printf import PRINTF, numbered
from zhuyi.text.spans import Edit, apply_edits

if TYPE_CHECKING:
    from babel import Locale

SAMPLE_COUNTS = (*range(200), 1_000_000)
"""Enough counts to meet every plural form. Rules look at the last two digits, and some have a form for millions."""
CATEGORIES = ("zero", "one", "two", "few", "many", "other")
"""CLDR's names for the plural forms, in their usual order."""

_ARGUMENT = regex.compile(rf"%%|(?P<printf>{PRINTF})|%L?[\dn]|\$?\{{\s*(?P<name>[\w.]*)[^{{}}]*\}}")
_PLAIN_PLURAL = regex.compile(r"\{\s*(?P<name>[\w.]+)\s*,\s*plural\s*,(?!\s*offset)")
_SELECTOR = regex.compile(r"(?r)(?P<space>\s*)(?P<selector>=?[\w.-]+)\s*\{")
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


def with_icu_forms(message: str, counts: Mapping[str, Sequence[int]], depth: int = 0) -> str:
    """Give the innermost plurals of an ICU message a branch for each category, with the text of `other`."""
    edits = []
    for choice in find_choices(message) if depth < MAX_DEPTH else ():
        texts = {branch: branch.of(message) for branch in choice.branches}
        if any(any(find_choices(text)) for text in texts.values()):
            edits += [Edit(*branch, with_icu_forms(text, counts, depth + 1)) for branch, text in texts.items()]
        else:
            edits += _added_branches(message, choice, counts)
    return apply_edits(message, edits)


def _added_branches(message: str, choice: Choice, counts: Mapping[str, Sequence[int]]) -> list[Edit]:
    """Add the branches that a plural lacks. A `one` with no number becomes `=1` if that form serves other counts."""
    head = _PLAIN_PLURAL.match(message, choice.span.start)
    selectors = {}
    texts = {}
    for branch in choice.branches:
        match = _SELECTOR.match(message, choice.span.start, branch.start)
        assert match is not None
        selectors[match["selector"]] = match
        texts[match["selector"]] = branch.of(message)
    if head is None or "other" not in texts:
        return []

    def shows_count(selector: str) -> bool:
        return "#" in texts[selector] or f"{{{head['name']}}}" in format_arguments(texts[selector])

    edits = []
    hides_count = "one" in texts and shows_count("other") and not shows_count("one")
    if hides_count and len(counts.get("one", ())) > 1 and "=1" not in texts:
        edits.append(Edit(*selectors["one"].span("selector"), "=1"))
        del texts["one"]
    other = selectors["other"]
    for category in CATEGORIES:
        if category not in texts and any(f"={count}" not in texts for count in counts.get(category, ())):
            position = other.start("selector")
            edits.append(Edit(position, position, f"{category} {{{texts['other']}}}{other['space']}"))
    return sorted(edits, key=lambda edit: edit.start)
