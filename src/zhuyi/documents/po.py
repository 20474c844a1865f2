"""gettext's catalogues and their templates: PO and POT files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from zhuyi.cancellation import check_cancelled, interruptible
from zhuyi.documents.base import Document, SourceFile, Translated, Unit
from zhuyi.documents.plurals import format_arguments, locale_name, serves, takes_singular
from zhuyi.documents.po_entries import WRAP_WIDTH, Entry, Field, parse_entries
from zhuyi.documents.po_header import PluralRule, declared_language, header_value, new_header, with_values
from zhuyi.documents.po_merge import merge_entries, separated

_DOUBT_MARK = "# zhuyi: "  # A translator's comment, since msgmerge drops the other kinds.
_SHARED_SOURCE_DOUBT = "Several plural forms have the same text from the memory."
_ARGUMENTS_DOUBT = "The format arguments are not those of the source."
_FORMATS_WITHOUT_POSITIONS = {"python-format", "javascript-format", "lua-format", "go-format"}
_BRACE_FORMATS = {"python-brace-format", "perl-brace-format", "csharp-format", "java-format"}
# GNOME and KDE ask for the translators' names with these.
_CREDITS = {"translator-credits", "translator_credits", "NAME OF TRANSLATORS", "EMAIL OF TRANSLATORS"}
_FORBIDDEN = re.compile("[\x00\x04\ud800-\udfff]")  # In a compiled catalogue, the first two separate the strings.
_POSITION = re.compile(r"%(\d+)\$")


class PoDocument(Document):
    """A PO or POT file, with a unit for each message and for each plural form of the target language."""

    suffixes = (".po", ".pot")
    is_bilingual = True
    is_catalogue = True

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        self._file = file
        self._target_language = target_language
        self._content = parse_entries(file)
        self._is_merged = False
        self._find_units()

    def merge(self, earlier: Self) -> None:
        self._content = merge_entries(self._content, earlier._content, len(earlier._rule.counts))
        self._is_merged = True
        self._find_units()

    def _find_units(self) -> None:
        entries = self._content.entries
        self._header = next((entry for entry in entries if entry.is_header), None) or new_header()
        declared = declared_language(self._header)
        self.languages = (declared_language(self._header, "X-Source-Language"), declared)
        self._language = declared
        if self._target_language and not (declared and serves(declared, self._target_language)):
            self._language = locale_name(self._target_language)
        self._rule = self._choose_rule()
        self._entry_units = [self._units_of(entry) for entry in entries]
        self.units = [unit for units in self._entry_units for unit in units]

    def _choose_rule(self) -> PluralRule:
        """Keep the plural rule that the file's translations were made for, or else take that of the language."""
        declared_language = self.languages[1]
        own_rule = PluralRule.parse(header_value(self._header, "Plural-Forms"))
        language_rule = PluralRule.of_language(self._language)
        if declared_language and declared_language != self._language:
            return language_rule
        plurals = (entry for entry in self._content.entries if entry.plural is not None and not entry.is_obsolete)
        form_counts = {len(entry.targets) for entry in plurals if entry.has_translation}
        if own_rule and (form_counts or declared_language == self._language):
            return own_rule
        default_rule = PluralRule.of_language(None)
        if form_counts == {len(default_rule.counts)} != {len(language_rule.counts)}:
            return default_rule
        return language_rule

    def _units_of(self, entry: Entry) -> list[Unit]:
        check_cancelled()
        context, singular = entry.identity
        if entry.is_obsolete or not any(map(str.isalpha, singular + (entry.plural or ""))):
            return []
        if not _CREDITS.isdisjoint(entry.identity):
            return []
        flags = entry.comments.flags
        key = singular if context is None else f"{context}|{singular}"
        if entry.plural is None:
            sources = {key: singular}
        else:
            sources = {
                f"{key}[{form}]": _source_of_form(counts, singular, entry.plural, flags)
                for form, counts in enumerate(self._rule.counts)
            }
        targets = {form: target.value for form, target in enumerate(entry.targets) if target.value}
        keeps_order = not _FORMATS_WITHOUT_POSITIONS.isdisjoint(flags)
        return [
            Unit(source, key, entry.line, targets.get(form), "fuzzy" not in flags, keeps_order)
            for form, (key, source) in enumerate(sources.items())
        ]

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        wraps = not any(map(_is_unwrapped, self._content.entries))
        entries = []
        start = 0
        for entry, units in interruptible(zip(self._content.entries, self._entry_units, strict=True)):
            entries.append(_translated_entry(entry, units, translations[start : start + len(units)], wraps))
            start += len(units)
        assert start == len(translations)

        text = replace(self._content, entries=entries).text
        is_unchanged = text.encode() == self._file.content.removeprefix("\ufeff".encode())
        if is_unchanged and not self._is_merged:
            return self._file.content
        if not any(entry.is_header for entry in entries):
            entries = separated([self._header, *entries[:1]]) + entries[1:]
        entries = [self._updated_header() if entry is self._header else entry for entry in entries]
        return replace(self._content, entries=entries).text.encode()  # With no byte-order mark, which msgfmt refuses.

    def _updated_header(self) -> Entry:
        header = self._header
        values = {}
        if self._language and self._language != self.languages[1]:
            values["Language"] = self._language
            header = replace(header, comments=header.comments.with_fuzzy(False))  # That flag marks a template.
        if not re.search(r"(?i)charset=utf-8\b", header_value(header, "Content-Type")):
            values["Content-Type"] = "text/plain; charset=UTF-8"
        if self._language or any(entry.plural is not None for entry in self._content.entries):
            values["Plural-Forms"] = self._rule.text
        return with_values(header, values)


def _source_of_form(counts: Sequence[int], singular: str, plural: str, flags: Sequence[str]) -> str:
    """Choose between msgid and msgid_plural for the plural form that serves these counts."""
    if not takes_singular(counts, singular, plural):
        return plural
    if not _format_flags(flags):
        return singular
    # msgfmt checks every form against msgid_plural. Arguments with names may be left out, and others only at the end.
    shown = format_arguments(singular)
    given = format_arguments(plural)
    left_out = _positions(given - shown)
    if not shown <= given or (left_out and "python-format" in flags):
        return plural
    return plural if left_out and min(left_out) < max(_positions(shown), default=0) else singular


def _format_flags(flags: Sequence[str]) -> list[str]:
    return [flag for flag in flags if flag.endswith("-format") and not flag.startswith("no-")]


def _positions(arguments: set[str]) -> list[int]:
    return [int(match[1]) for match in map(_POSITION.match, arguments) if match]


def _is_unwrapped(entry: Entry) -> bool:
    """Whether an entry shows that its file is written with `--no-wrap`: a long line has words that could be moved."""
    if "no-wrap" in entry.comments.flags:
        return False
    overhangs = (line[WRAP_WIDTH:] for source in entry.sources.values() for line in source.lines)
    return any(len(overhang.split()) > 2 for overhang in overhangs)


def _translated_entry(
    entry: Entry, units: Sequence[Unit], translations: Sequence[Translated | None], wraps: bool
) -> Entry:
    """Fill in an entry's new translations. It is fuzzy as long as any of its forms is a draft."""
    new = {
        form: translation
        for form, (unit, translation) in enumerate(zip(units, translations, strict=True))
        if translation and not (unit.is_approved and translation.text == unit.target)
    }
    if not new:
        return entry

    wraps = wraps and "no-wrap" not in entry.comments.flags
    targets = []
    for form, unit in enumerate(units):
        text = _with_line_breaks_of(unit.source, new[form].text) if form in new else unit.target or ""
        if form < len(entry.targets) and entry.targets[form].value == text:
            targets.append(entry.targets[form])
        else:
            targets.append(Field.new(entry.target_keyword(form), text, wraps))

    objections = _objections(entry, [(units[form].source, translation) for form, translation in new.items()])
    doubts = [translation.doubt for translation in new.values() if translation.doubt] + objections
    is_draft = bool(objections) or any(translation.is_draft for translation in new.values())

    comments = entry.comments
    keeps_draft = entry.is_fuzzy and any(unit.target and form not in new for form, unit in enumerate(units))
    if not keeps_draft:
        comments = comments.without(comments.previous)
    comments = comments.without(note for note in comments.notes if note.startswith(_DOUBT_MARK))
    for doubt in dict.fromkeys(doubts):
        # A backslash at its end would join the next line to the comment.
        comments = comments.with_note(_DOUBT_MARK + " ".join(_FORBIDDEN.sub("", doubt).split()).rstrip("\\"))
    return replace(entry, comments=comments.with_fuzzy(is_draft or keeps_draft), targets=targets)


def _objections(entry: Entry, pairs: Sequence[tuple[str, Translated]]) -> list[str]:
    """Say why an entry's new translations, each given with its source, cannot be approved whatever their origin."""
    objections = []
    from_memory = [(source, translation.text) for source, translation in pairs if translation.origin == "memory"]
    if len(set(from_memory)) < len(from_memory):
        objections.append(_SHARED_SOURCE_DOUBT)
    for flag in _format_flags(entry.comments.flags):
        for source, translation in pairs:
            allowed = (_arguments(source, flag), _arguments(entry.plural or source, flag))
            adds_positions = _POSITION.search(translation.text) and not _POSITION.search(source)
            has_wrong_syntax = adds_positions and flag in _FORMATS_WITHOUT_POSITIONS
            if has_wrong_syntax or _arguments(translation.text, flag) not in allowed:  # The program would fail on it.
                objections.append(_ARGUMENTS_DOUBT)
    return objections


def _arguments(text: str, format_flag: str) -> set[str]:
    """Return the arguments of a text in the syntax that a flag names: with braces, or else with percent signs."""
    sign = "{" if format_flag in _BRACE_FORMATS else "%"
    return {argument for argument in format_arguments(text) if argument.startswith(sign)}


def _with_line_breaks_of(source: str, translation: str) -> str:
    """Make a translation begin and end with a line break just where its source does, as msgfmt demands."""
    text = _FORBIDDEN.sub("", translation)
    if not text.strip("\n"):
        return ""
    if source.startswith("\n") != text.startswith("\n"):
        text = "\n" + text if source.startswith("\n") else text.lstrip("\n")
    if source.endswith("\n") != text.endswith("\n"):
        text = text + "\n" if source.endswith("\n") else text.rstrip("\n")
    return text
