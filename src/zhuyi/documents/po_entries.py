"""The syntax of gettext's PO files: entries that keep the lines they were read from.

polib and Babel write each entry anew, with their own wrapping and order of comments, so a file from another tool would
differ in many lines that nobody has translated. Here Babel only wraps the strings that are new.
"""

import codecs
import contextlib
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from zhuyi.cancellation import interruptible
from zhuyi.documents.base import SourceFile

WRAP_WIDTH = 79
"""The longest line that gettext's tools write."""

_STRING = r'"((?:[^"\\]++|\\.)*+)"'
_LINE = re.compile(
    rf"""\s*+(?P<obsolete>\#~)?\s*+
    (?P<keyword>msgctxt|msgid_plural|msgid|msgstr(?:\s*\[\s*\d{{1,3}}\s*\])?)?
    (?P<strings>(?:\s*+{_STRING})*+)\s*+(?:\#.*)?""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"((?:\\[0-3]?[0-7]{1,2}|\\x[\dA-Fa-f]{1,2})+)|\\(.)")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v", '"': '"', "\\": "\\"}
_CHARSET = re.compile(rb'(?im)^(?:msgstr\s*)?"(?:.*\\n)?Content-Type:[^"\n]*?charset=([\w.:-]+)')
_FLAG_MARK = "#,"
_PREVIOUS_MARKS = ("#|", "#~|")
_GENERATED_MARKS = ("#.", "#:")


class Field(NamedTuple):
    """The string after a keyword such as `msgid`, with the lines that spell both."""

    value: str
    lines: Sequence[str]

    @classmethod
    def new(cls, keyword: str, value: str, wraps: bool = True) -> Self:
        from babel.messages.pofile import normalize

        text = normalize(value, width=WRAP_WIDTH if wraps else 0)
        if wraps and "\n" not in text and len(f"{keyword} {text}") > WRAP_WIDTH:
            text = f'""\n{text}'
        return cls(value, f"{keyword} {text}".split("\n"))


@dataclass(frozen=True)
class Comments:
    """The lines above an entry: blank ones, the translator's comments, references, flags and the previous msgid."""

    lines: Sequence[str] = ()

    @property
    def flags(self) -> list[str]:
        flags = (flag.strip() for line in self._marked(_FLAG_MARK) for flag in line.strip()[2:].split(","))
        return [flag for flag in flags if flag]

    @property
    def generated(self) -> list[str]:
        """The references and comments that were extracted from the program."""
        return self._marked(_GENERATED_MARKS)

    @property
    def previous(self) -> list[str]:
        """The source that a fuzzy translation was made for."""
        return self._marked(_PREVIOUS_MARKS)

    @property
    def notes(self) -> list[str]:
        """The translator's comments."""
        marks = (_FLAG_MARK, *_GENERATED_MARKS, *_PREVIOUS_MARKS)
        return [line for line in self.lines if line.strip() and not line.lstrip().startswith(marks)]

    def _marked(self, marks: str | tuple[str, ...]) -> list[str]:
        return [line for line in self.lines if line.lstrip().startswith(marks)]

    def without(self, lines: Iterable[str]) -> "Comments":
        unwanted = set(lines)
        return Comments([line for line in self.lines if line not in unwanted])

    def with_note(self, note: str) -> "Comments":
        """Add a translator's comment in its usual place, which is above all other kinds."""
        return self._inserted(note, before={*self.generated, *self._marked(_FLAG_MARK), *self.previous})

    def with_flags(self, flags: Sequence[str]) -> "Comments":
        if set(flags) == set(self.flags):
            return self
        others = self.without(self._marked(_FLAG_MARK))
        if not flags:
            return others
        return others._inserted(f"{_FLAG_MARK} {', '.join(flags)}", before=set(self.previous))

    def with_fuzzy(self, is_fuzzy: bool) -> "Comments":
        others = [flag for flag in self.flags if flag != "fuzzy"]
        return self.with_flags(["fuzzy", *others] if is_fuzzy else others)

    def _inserted(self, new_line: str, before: set[str]) -> "Comments":
        index = next((index for index, line in enumerate(self.lines) if line in before), len(self.lines))
        return Comments([*self.lines[:index], new_line, *self.lines[index:]])


@dataclass(frozen=True)
class Entry:
    """A message with its translation."""

    line: int
    comments: Comments
    sources: dict[str, Field]
    """`msgctxt`, `msgid` and `msgid_plural`, as far as it has them."""
    targets: list[Field] = field(default_factory=list)
    """`msgstr`, or one for each plural form."""
    is_obsolete: bool = False

    @property
    def identity(self) -> tuple[str | None, str]:
        """The context and the msgid, by which gettext looks it up."""
        context = self.sources.get("msgctxt")
        return context.value if context else None, self.sources["msgid"].value

    @property
    def plural(self) -> str | None:
        plural = self.sources.get("msgid_plural")
        return plural.value if plural else None

    @property
    def is_header(self) -> bool:
        return self.identity == (None, "") and not self.is_obsolete

    @property
    def is_fuzzy(self) -> bool:
        return "fuzzy" in self.comments.flags

    @property
    def has_translation(self) -> bool:
        return any(target.value for target in self.targets)

    @property
    def lines(self) -> list[str]:
        fields = [*self.sources.values(), *self.targets]
        return [*self.comments.lines, *(line for field in fields for line in field.lines)]

    def target_keyword(self, form: int) -> str:
        return "msgstr" if self.plural is None else f"msgstr[{form}]"

    def with_obsolete(self, is_obsolete: bool) -> "Entry":
        """Comment the entry out with `#~`, or bring it back."""
        if is_obsolete == self.is_obsolete:
            return self

        def converted(old: Field) -> Field:
            lines = [f"#~ {line}" if is_obsolete else line.replace("#~", "", 1).lstrip() for line in old.lines]
            return Field(old.value, lines)

        old_mark, new_mark = _PREVIOUS_MARKS if is_obsolete else reversed(_PREVIOUS_MARKS)
        comments = self.comments.without(self.comments.generated).lines
        return replace(
            self,
            comments=Comments([re.sub(f"^{re.escape(old_mark)}", new_mark, line) for line in comments]),
            sources={keyword: converted(source) for keyword, source in self.sources.items()},
            targets=[converted(target) for target in self.targets],
            is_obsolete=is_obsolete,
        )


@dataclass(frozen=True)
class EntryList:
    """All that a PO file holds."""

    entries: Sequence[Entry]
    last_lines: Sequence[str]
    """The comments and blank lines after the last entry."""
    newline: str

    @property
    def text(self) -> str:
        return self.newline.join([*(line for entry in self.entries for line in entry.lines), *self.last_lines])


def decode(file: SourceFile) -> str:
    """Decode a PO file. One that is not UTF-8 is read in the charset that its header declares, if that fits."""
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in file.content:
            return file.content.decode("utf-8-sig")
    if not file.given_encoding and (declared := _CHARSET.search(file.content)):
        with contextlib.suppress(LookupError, ValueError):
            return file.content.removeprefix(codecs.BOM_UTF8).decode(declared[1].decode())
    return file.text.removeprefix("\ufeff")


def parse_entries(file: SourceFile) -> EntryList:
    """Parse a PO file, or raise an error with the line that is wrong."""
    text = decode(file)
    newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
    entries: list[Entry] = []
    fields: list[_FieldLines] = []
    pending: list[str] = []
    for number, line in interruptible(enumerate(text.split(newline), 1)):
        match = _LINE.fullmatch(line)
        if not match or not (match["keyword"] or match["strings"]):
            if line.strip() and not line.lstrip().startswith("#"):
                raise file.error(number, 'expected a comment, or a keyword such as msgid with a string in "quotes".')
            pending.append(line)
            continue
        if match["keyword"]:
            keyword = re.sub(r"\s", "", match["keyword"])
            if fields and _starts_entry(keyword, fields[-1].keyword):
                entries.append(_make_entry(file, fields))
                fields = []
            fields.append(_FieldLines(number, keyword, bool(match["obsolete"]), [] if fields else pending))
            if len(fields) == 1:
                pending = []
        elif not fields or bool(match["obsolete"]) != fields[-1].is_obsolete:
            raise file.error(number, "this string follows no msgid or msgstr.")
        if any(map(str.strip, pending)):
            raise file.error(number, "a comment must not stand within an entry.")
        fields[-1].lines += [*pending, line]
        fields[-1].strings += re.findall(_STRING, match["strings"])
        pending = []
    if not fields:
        raise file.error(None, "there is no msgid in it.")
    return EntryList([*entries, _make_entry(file, fields)], pending, newline)


@dataclass
class _FieldLines:
    """A field while it is being read."""

    line: int
    keyword: str
    is_obsolete: bool
    comments: list[str]
    lines: list[str] = field(default_factory=list)
    strings: list[str] = field(default_factory=list)


def _starts_entry(keyword: str, previous_keyword: str) -> bool:
    return keyword == "msgctxt" or (keyword == "msgid" and previous_keyword != "msgctxt")


def _make_entry(file: SourceFile, fields: Sequence[_FieldLines]) -> Entry:
    """Check that the keywords are complete and in order, and join the strings of each."""
    keywords = [item.keyword for item in fields]
    expected = ["msgctxt", "msgid"] if keywords[0] == "msgctxt" else ["msgid"]
    if "msgid_plural" in keywords:
        expected.append("msgid_plural")
        expected += [f"msgstr[{form}]" for form in range(max(1, len(keywords) - len(expected)))]
    else:
        expected.append("msgstr")
    if len(keywords) < len(expected):
        missing = next(keyword for keyword in expected if keyword not in keywords)
        raise file.error(fields[0].line, f"this entry has no {missing}.")

    first = fields[0]
    entry = Entry(first.line, Comments(first.comments), {}, is_obsolete=first.is_obsolete)
    for index, item in enumerate(fields):
        if index >= len(expected) or item.keyword != expected[index] or item.is_obsolete != first.is_obsolete:
            raise file.error(item.line, f"{item.keyword} is out of place here.")
        if not item.strings:
            raise file.error(item.line, f"{item.keyword} has no string.")
        parsed = Field("".join(map(_unescape, item.strings)), item.lines)
        if item.keyword.startswith("msgstr"):
            entry.targets.append(parsed)
        else:
            entry.sources[item.keyword] = parsed
    return entry


def _unescape(string: str) -> str:
    return _ESCAPE.sub(lambda match: _escaped_bytes(match[1]) if match[1] else _ESCAPED.get(match[2], match[0]), string)


def _escaped_bytes(escapes: str) -> str:
    """Decode a run of octal and hexadecimal escapes. Each is a byte, so several may make one character."""
    codes = escapes.split("\\")[1:]
    content = bytes(int(code[1:], 16) if code.startswith("x") else int(code, 8) for code in codes)
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("latin-1")
