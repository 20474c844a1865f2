"""Reusing a translation for a source that differs only in its variables: numbers, placeholders and tags."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import babel

from zhuyi.languages import Languages
from zhuyi.text import printf
from zhuyi.text.kinds import Role
from zhuyi.text.numbers import changes_scale, localize
from zhuyi.text.protected import ProtectedSpan, find_protected
from zhuyi.text.spans import Edit, apply_edits

VARIABLE = re.compile(
    rf"{printf.PRINTF}|%\d+|\$?\{{\{{?[^{{}}]{{0,80}}\}}\}}?|\$\w+|\[X\d+X\]|</?\w[^<>]{{0,500}}>|\d+(?:[.,:]\d+)*"
)
"""A quick and rough pattern, for indexing a large memory. `find_protected` has the last word."""
_END_OF_LABEL = re.compile(r"\.?\s*\Z|\s?[:)]")
_VARIABLE_KINDS = ("number", "printf", "placeholder", "variable", "tag")


def substitute_variables(source: str, target: str, new_source: str, languages: Languages) -> str | None:
    """Return `target` with the variables of `new_source` in place of those of `source`.

    Return None if the sources differ in anything else, or if the result might be wrong.
    """
    old_variables = _variables(source, languages[0])
    new_variables = _variables(new_source, languages[0])
    if _fixed_parts(source, old_variables) != _fixed_parts(new_source, new_variables):
        return None

    old_keys = _keys(source, old_variables)
    replacements: dict[Hashable, str] = {}
    changed = set()
    inflecting = set()
    for key, old, new in zip(old_keys, old_variables, new_variables, strict=True):
        written = _as_in_target(new_source, new, languages)
        # With one value in two places, as in "2 of 2", nothing says which is which in the translation.
        if replacements.setdefault(key, written) != written:
            return None
        if old.span.of(source) != new.span.of(new_source):
            if not _can_replace(old, new, languages):
                return None
            changed.add(key)
            if _changes_plural_form(old, new, languages[1]):
                if not _is_label(source, old):
                    return None
                inflecting.add(key)

    target_variables = _variables(target, languages[1])
    target_keys = _keys(target, target_variables)
    in_source, in_target = Counter(old_keys), Counter(target_keys)
    if any(in_source[key] != in_target[key] for key in changed):  # As when 3月 became "March".
        return None
    for key, item in zip(target_keys, target_variables, strict=True):
        if key in inflecting and not _is_label(target, item):
            return None
    pairs = zip(old_keys, old_variables, new_variables, strict=True)
    changes_printf = any(key in changed and "printf" in (old.kind, new.kind) for key, old, new in pairs)
    if changes_printf and target_keys != old_keys:  # Its arguments would have to be numbered anew.
        return None
    edits = [
        Edit(*item.span, replacements[key])
        for key, item in zip(target_keys, target_variables, strict=True)
        if key in changed or changes_printf
    ]
    return apply_edits(target, edits)


def _variables(text: str, language: str | None) -> list[ProtectedSpan]:
    return [item for item in find_protected(text, language) if item.kind in _VARIABLE_KINDS]


def _fixed_parts(text: str, variables: Sequence[ProtectedSpan]) -> list[str]:
    starts = [0, *(item.span.end for item in variables)]
    ends = [*(item.span.start for item in variables), len(text)]
    return [text[start:end] for start, end in zip(starts, ends, strict=True)]


def _keys(text: str, variables: Sequence[ProtectedSpan]) -> list[Hashable]:
    """Return what identifies each variable in any language: a number's value, an argument's position, or its text."""
    numbered = iter(printf.numbered([item.span.of(text) for item in variables if item.kind == "printf"]))
    keys: list[Hashable] = []
    for item in variables:
        if item.kind == "printf":
            keys.append(next(numbered))
        elif item.numeral and item.numeral.value is not None:
            sign = text[item.span.start : item.numeral.span.start]
            keys.append((sign, item.numeral.value, item.numeral.scale))
        else:
            keys.append(item.span.of(text))
    return keys


def _as_in_target(text: str, item: ProtectedSpan, languages: Languages) -> str:
    """Return a variable as the target language writes it. Only a number's separators may change."""
    if item.numeral is None or item.span.end != item.numeral.digits.end:
        return item.span.of(text)
    sign = text[item.span.start : item.numeral.span.start]
    return sign + localize(text, item.numeral, languages)


def _can_replace(old: ProtectedSpan, new: ProtectedSpan, languages: Languages) -> bool:
    """Return whether the words around one variable are sure to suit the other."""
    if old.numeral is None or new.numeral is None:
        if old.kind == "tag" and (old.role, new.role) == (Role.MARK, Role.WORD):
            return True  # TMX does not say whether a code is a variable.
        structural_roles = {old.role, new.role} - {Role.WORD, Role.NUMBER}
        return old.numeral == new.numeral and (old.role is new.role or not structural_roles)
    if changes_scale(old.numeral, languages) or changes_scale(new.numeral, languages):
        return False
    return (old.numeral.value is None) == (new.numeral.value is None)  # A time or a version has no value.


def _changes_plural_form(old: ProtectedSpan, new: ProtectedSpan, language: str | None) -> bool:
    """Return whether a noun that is counted would change with its number, as in "2 файла" but "5 файлов"."""
    if old.numeral is None or new.numeral is None or old.numeral.value is None or new.numeral.value is None:
        return False
    try:
        plural_form = babel.Locale.parse(language or "en").plural_form
    except babel.UnknownLocaleError:
        plural_form = babel.Locale("en").plural_form
    return plural_form(old.numeral.value) != plural_form(new.numeral.value)


def _is_label(text: str, number: ProtectedSpan) -> bool:
    """Return whether a number names something, as in "Step 1: Install", and counts nothing."""
    start, end = number.span
    follows_word = text[start - 1 : start].isspace() and text[start - 2 : start - 1].isalpha()
    return follows_word and _END_OF_LABEL.match(text, end) is not None
