"""Catalogues of messages in JSON: nested or flat ones, i18next's, Flutter's ARB, and a browser's `messages.json`."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from zhuyi.cancellation import interruptible
from zhuyi.documents.base import Document, SourceFile, Translated, Unit
from zhuyi.documents.copies import forget_copies
from zhuyi.documents.json_tree import Node, encode_string, escapes_unicode, parse_tree
from zhuyi.documents.plurals import CATEGORIES, counts_by_category, locale_name, serves, takes_singular, with_icu_forms
from zhuyi.errors import warn
from zhuyi.text.spans import Edit, apply_edits

_ARB_LOCALE = "@@locale"
_METADATA_KEY = re.compile(r"@@.*|[$@](?:schema|id|ref|type|context|comment)|_+(?:comment|meta(?:data)?)_*|//.*")
_MESSAGE_KEYS = ("message", "defaultMessage")
_MESSAGE_METADATA_KEYS = ("description", "placeholders", "meaning", "context", "comment")
_NO_PROSE = re.compile(
    r"""(?:[a-z][a-z\d+]*://|mailto:|tel:|data:|www\.|\.{0,2}/(?=\w+[/.]))\S+  # An address or a path
    |[\w.+-]+@[\w-]+(?:\.[\w-]+)+  # An e-mail address
    |\#[\dA-Fa-f]{3,8}|[\dA-Fa-f]{8}[\dA-Fa-f-]*  # A colour or a hash
    |[a-z]{2,3}(?:-[A-Z][a-z]{3})?-[A-Z]{2}|[a-z]{2}-(?:Han[st]|Latn|Cyrl)  # en-US
    |(?:(?:[Yy]{2,4}|M{1,4}|Do|[DdE]{1,4}|HH?|hh?|mm|ss|[Aa])\b[-/.,:\ ]*+){2,}+  # YYYY-MM-DD
    |[A-Za-z\d]++(?:_[A-Za-z\d]++)+|[a-z][\w/-]++(?:\.[\w-]{2,}+)+  # snake_case, menu.open, img/logo.png
    """,
    re.ASCII | re.VERBOSE,
)
# Under these keys "en" or "primary" is a setting, while "Type" or "ID" is a label.
_SETTING_KEYS = {"id", "key", "type", "icon", "slug", "url", "href", "src", "locale", "lang", "language", "dir", "code"}
_SETTING = re.compile(r"[a-z\d/#][\w/#.-]*", re.ASCII)
_OTHER_FORM = re.compile(r"(?P<stem>.+?(?P<ordinal>_ordinal)?_)other")

_Units = dict[str, Unit]
"""The units of one string, by their step in a path: its own, and before it any plural forms that the source lacks."""


class JsonDocument(Document):
    """A JSON file, with a unit for each string of prose. Its key is the string's path, such as `menu.open`."""

    suffixes = (".json", ".arb")
    is_catalogue = True

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        self._name = file.name
        self._text = file.text
        self._root = parse_tree(file)
        self._target_language = target_language
        self._only_ascii = escapes_unicode(self._text)
        self._counts = {ordinal: counts_by_category(target_language, ordinal) for ordinal in (False, True)}
        self._has_wrapped_messages = all(map(_wraps_message, self._root.children))
        self._strings = dict(self._find_strings(self._root, ""))
        self.units = self._all_units()
        self._edits: dict[Node, Edit] = {}
        """What is written in place of other values than messages."""
        self._additions: list[Edit] = []
        """The entries that only an earlier translation has."""
        self._declare_locale()

    def _declare_locale(self) -> None:
        """Read the locale of an ARB file, and replace it: Flutter refuses a file that declares another language."""
        node = self._root.members.get(_ARB_LOCALE)
        if node is None or not node.string:
            return
        if self._target_language and serves(node.string, self._target_language):
            self.languages = (None, node.string)
            return
        self.languages = (node.string, None)
        if self._target_language:
            self._edits[node] = Edit(node.start, node.end, json.dumps(locale_name(self._target_language)))

    def _all_units(self) -> list[Unit]:
        return [unit for units in self._strings.values() for unit in units.values()]

    def _find_strings(self, parent: Node, path: str) -> Iterator[tuple[Node, _Units]]:
        forms = self._plural_forms(parent.members)
        for step, node in interruptible(_steps(parent)):
            if self._is_metadata(node, parent):
                continue
            if node.bracket:
                yield from self._find_strings(node, _join(path, step))
            elif node.string and _is_prose(node.string, node.name):
                sources = forms.get(node, {step: node.string})
                yield node, {name: Unit(source, _join(path, name), node.line) for name, source in sources.items()}

    def _is_metadata(self, node: Node, parent: Node) -> bool:
        if node.name is None:
            return False
        if _METADATA_KEY.fullmatch(node.name) or (node.name.startswith("@") and node.bracket == "{"):
            return True
        return self._has_wrapped_messages and parent is not self._root and node.name in _MESSAGE_METADATA_KEYS

    def _plural_forms(self, members: Mapping[str, Node]) -> dict[Node, dict[str, str]]:
        """Find i18next's plurals, such as `file_one` and `file_other`. Return the sources, by key, for each string.

        The forms that the target language needs beside these go before `_other`. Without them i18next would fall back
        to another language.
        """
        forms = {}
        for name, other in members.items():
            match = _OTHER_FORM.fullmatch(name)
            if not match or not other.string:
                continue
            stem = match["stem"]
            counts = self._counts[bool(match["ordinal"])]
            one = members.get(f"{stem}one")
            if one is None and not re.search(r"\{\{\s*count\b", other.string):
                continue
            missing = [stem + category for category in CATEGORIES if category in counts]
            forms[other] = {key: other.string for key in missing if key not in members} | {name: other.string}
            if one and one.string and "one" in counts and not takes_singular(counts["one"], one.string, other.string):
                forms[one] = {f"{stem}one": other.string}
        return forms

    def merge(self, earlier: Self) -> None:
        self._only_ascii = escapes_unicode(earlier._text) or (self._only_ascii and earlier._text.isascii())
        self._merge_value(self._root, earlier._root, "", earlier)
        if (locale := self._root.members.get(_ARB_LOCALE)) and earlier.languages[1]:
            self._edits[locale] = Edit(locale.start, locale.end, json.dumps(earlier.languages[1]))
        self.units = self._all_units()
        forget_copies((unit, node.string or "") for node, units in self._strings.items() for unit in units.values())

    def _merge_value(self, node: Node, old: Node, path: str, earlier: Self) -> None:
        """Take over what the earlier translation has in the place of a value."""
        if old.string == "" or earlier._text[old.start : old.end] in ("null", "{}", "[]"):
            return
        kept = Edit(node.start, node.end, earlier._text[old.start : old.end])
        if not node.bracket and not old.bracket:
            self._edits[node] = kept  # An address or a number may have been localised too.
            if node in self._strings:
                *_, unit = self._strings[node].values()
                unit.target = kept.text if old.string is None else old.string
            return
        if not _have_same_shape(node, old):
            place = f"{earlier._name}, line {old.line:,}"
            warn(f"{place}: {path or 'the file'} has another shape than in {self._name}. It stays until you delete it.")
            self._edits[node] = kept
            for inner in node.walk():
                self._strings.pop(inner, None)
            return

        old_children = dict(_steps(old))
        steps = {step for step, _ in _steps(node)}
        units = {step: unit for child in node.children for step, unit in self._strings.get(child, {}).items()}
        for step, child in _steps(node):
            if step in old_children and not self._is_metadata(child, node):
                self._merge_value(child, old_children[step], _join(path, step), earlier)
        for step, old_child in old_children.items():
            if step in steps:
                continue
            if step in units:
                units[step].target = old_child.string or None
            else:
                self._append(node, earlier._text[old_child.member_start : old_child.end])

    def _append(self, parent: Node, member: str) -> None:
        last = parent.children[-1]
        self._additions.append(Edit(last.end, last.end, "," + self._space_before(last) + member))

    def _space_before(self, node: Node) -> str:
        """Return the line break and the indentation before a member."""
        start = node.member_start
        while self._text[start - 1] in " \t":
            start -= 1
        for line_break in ("\r\n", "\n"):
            if self._text.endswith(line_break, 0, start):
                return line_break + self._text[start : node.member_start]
        return self._text[start : node.member_start]

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        replacements = dict(self._edits)
        insertions = []
        places = [(node, step) for node, units in self._strings.items() for step in units]
        for (node, step), unit, translation in interruptible(zip(places, self.units, translations, strict=True)):
            text = translation.text if translation else unit.target
            if text is None:
                continue
            if translation and translation.origin == "model" and text != unit.source:
                text = with_icu_forms(text, self._counts[False])
            literal = encode_string(text, self._text[node.start : node.end], self._only_ascii)
            if node.name not in (None, step):
                colon = ": " if self._text[node.start - 1] == " " else ":"
                member = json.dumps(step, ensure_ascii=self._only_ascii) + colon + literal
                insertions.append(Edit(node.member_start, node.member_start, member + "," + self._space_before(node)))
            elif translation:
                replacements[node] = Edit(node.start, node.end, literal)
        edits = sorted([*replacements.values(), *insertions, *self._additions], key=lambda edit: (edit.start, edit.end))
        return apply_edits(self._text, edits).encode()


def _wraps_message(node: Node) -> bool:
    """Whether a value is a message with its metadata, as in `{"message": "Open", "description": "A button"}`."""
    return node.name == "$schema" or any(node.member_string(key) is not None for key in _MESSAGE_KEYS)


def _is_prose(text: str, key: str | None) -> bool:
    if not any(map(str.isalpha, text)) or _NO_PROSE.fullmatch(text):
        return False
    return not (key in _SETTING_KEYS and text != key and _SETTING.fullmatch(text))


def _ids(array: Node) -> list[str]:
    """Return the `id` of each item of an array, or nothing unless each has one of its own."""
    ids = [id for item in array.children if (id := item.member_string("id"))]
    return ids if len(set(ids)) == len(array.children) else []


def _steps(parent: Node) -> Iterator[tuple[str, Node]]:
    """Yield each child with its step in a path.

    An item's place includes the length of its array, since in an array of another length it may be another item.
    """
    if parent.bracket == "{":
        steps = [child.name or "" for child in parent.children]
    elif ids := _ids(parent):
        steps = [f"[{id}]" for id in ids]
    else:
        steps = [f"[{index + 1}/{len(parent.children)}]" for index in range(len(parent.children))]
    return zip(steps, parent.children, strict=True)


def _join(path: str, step: str) -> str:
    return f"{path}.{step}" if path and not step.startswith("[") else path + step


def _have_same_shape(first: Node, second: Node) -> bool:
    """Whether the children of two values can be matched one by one."""
    if first.bracket != second.bracket or not first.children:
        return False
    if first.bracket == "{" or (_ids(first) and _ids(second)):
        return True
    return len(first.children) == len(second.children) and not _ids(first) and not _ids(second)
