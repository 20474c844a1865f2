"""The header entry of a PO file: its language, its charset and its plural rule."""

import gettext
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Self

from zhuyi.documents.plurals import SAMPLE_COUNTS, find_locale
from zhuyi.documents.po_entries import Comments, Entry, Field

_PLURAL_FORMS = re.compile(r"\s*nplurals\s*=\s*(\d{1,2})\s*;\s*plural\s*=([^;]+);?\s*")
_GETTEXT_DEFAULT = "nplurals=2; plural=(n != 1);"


class PluralRule(NamedTuple):
    """The value of `Plural-Forms`, with some of the counts that each form is used for."""

    text: str
    counts: list[list[int]]

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse a rule. Return None for one that does not work, such as the placeholder of a template."""
        match = _PLURAL_FORMS.fullmatch(text)
        if not match:
            return None
        counts: list[list[int]] = [[] for _ in range(int(match[1]))]
        try:
            form_of = gettext.c2py(match[2])  # It accepts nothing but arithmetic on n.
            for count in SAMPLE_COUNTS:
                counts[form_of(count)].append(count)
        except (ValueError, SyntaxError, ArithmeticError, IndexError):
            return None
        return cls(text, counts)

    @classmethod
    def of_language(cls, language: str | None) -> Self:
        """Return a language's rule, or for an unknown language the one that gettext assumes."""
        from babel.messages.plurals import get_plural

        locale = find_locale(language)
        rule = cls.parse(get_plural(locale).plural_forms if locale else _GETTEXT_DEFAULT)
        assert rule is not None
        return rule


def new_header() -> Entry:
    value = "MIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n"
    return Entry(1, Comments(), {"msgid": Field.new("msgid", "")}, [Field.new("msgstr", value)])


def header_value(header: Entry, name: str) -> str:
    """Return the value of a header field, or "" if there is none."""
    match = re.search(rf"(?im)^{name}[ \t]*:(.*)", header.targets[0].value)
    return match[1].strip() if match else ""


def declared_language(header: Entry, name: str = "Language") -> str | None:
    """Return the language in a header field, unless that is empty or a template's placeholder."""
    value = header_value(header, name)
    return value if re.fullmatch(r"[A-Za-z]{2,3}([-_@.][\w@.-]+)?", value) and value != "LL" else None


def with_values(header: Entry, values: Mapping[str, str]) -> Entry:
    """Set some fields of the header. The lines of all others stay as they are."""
    from babel.messages.pofile import escape

    old = header.targets[0]
    fields = [line + "\n" for line in old.value.split("\n") if line]
    changes = {name: value for name, value in values.items() if header_value(header, name) != value}
    if not changes:
        return header
    for name, value in changes.items():
        names = [field.partition(":")[0].strip().lower() for field in fields]
        index = names.index(name.lower()) if name.lower() in names else len(fields)
        fields[index : index + 1] = [f"{name}: {value}\n"]

    old_lines = _lines_by_field(old)
    lines = ['msgstr ""']
    for field in fields:
        lines += old_lines.get(field, [escape(field)])
    return replace(header, targets=[Field("".join(fields), lines)])


def _lines_by_field(msgstr: Field) -> dict[str, list[str]]:
    """Find the lines that spell each field of the header, if each field starts on a line of its own."""
    groups: list[list[str]] = [[]]
    for line in msgstr.lines[1:]:
        groups[-1].append(line)
        if line.rstrip().endswith('\\n"'):
            groups.append([])
    fields = msgstr.value.split("\n")
    if msgstr.lines[0].split() != ["msgstr", '""'] or len(groups) != len(fields):
        return {}
    return {field + "\n": lines for field, lines in zip(fields[:-1], groups[:-1], strict=True)}
