"""Reading a glossary from tables and TBX termbases.

A glossary's columns are not chosen as a corpus's are. Its cells are single words, which may be empty, look like
codes, or be "input" and "output", so only a header and the position can tell.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import regex

from zhuyi.config.limits import Limits
from zhuyi.config.options import FileOptions
from zhuyi.console import say
from zhuyi.data.cells import are_numbers
from zhuyi.data.column_names import SOURCE_NAMES, TARGET_NAMES, ColumnName, parse_name
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.files import file_versions, suffix
from zhuyi.data.formats import is_table, read_table
from zhuyi.data.formats.delimited import parse_tsv
from zhuyi.data.formats.tbx import Designation, read_concepts
from zhuyi.data.sources import read_text_lines
from zhuyi.data.table import Row, Table
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.languages import Languages, language_named, without_variants
from zhuyi.text.glossary import Entry, Glossary
from zhuyi.text.language_tags import best_variants, in_other_script, tag_in_name

_CACHED_GLOSSARIES = 8
_MAX_TERM_CHARS = 200  # A longer cell is a definition, or a sentence pair given by mistake.
_MAX_TITLE_ROWS = 5
_TERM_WORD = regex.compile(r"(?i)(?<![a-z])(?:terms?|begriff|benennung)(?![a-z])|术语|術語|用語")
_TARGET_SEPARATOR = regex.compile(r"\||(?<!&#?\w+)[;；]")
_SPACES = regex.compile(r"[\s\p{Cc}\p{Co}]+")
_DEPRECATED = regex.compile(r"(?i)deprecated|superseded|obsolete|forbidden|not ?recommended")
_PREFERRED = regex.compile(r"(?i)preferred")
_LIST_HEADINGS = ("term", "terms", "source", "source term", "术语")
_SOURCE_ROLES = SOURCE_NAMES.split()
_TARGET_ROLES = TARGET_NAMES.split()


class OtherLanguagesError(InputError):
    """A glossary does not have the languages that it is read for."""


def read_glossary(paths: Sequence[Path], languages: Languages, limits: Limits) -> Glossary:
    """Read the files of a glossary. The result is reused until a file changes, since every call names them."""
    return _read_glossary(tuple(paths), file_versions(paths), languages, limits)


@functools.lru_cache(_CACHED_GLOSSARIES)
def _read_glossary(paths: Sequence[Path], versions: object, languages: Languages, limits: Limits) -> Glossary:
    options = FileOptions.parse({"limit": limits})
    source_language, _ = without_variants(languages)
    return Glossary([read_entries(path.expanduser(), options, languages) for path in paths], source_language)


def read_entries(path: Path, options: FileOptions, languages: Languages) -> list[Entry]:
    """Read one file of a glossary."""
    if suffix(path) == ".tbx":
        entries = list(_read_termbase(path, options, languages))
    else:
        entries = list(_read_rows(_read_table(path, options), languages))
    if not entries:
        raise InputError(f"The glossary {path} has no terms.")
    if script := in_other_script([target for entry in entries for target in entry.targets], languages[1]):
        raise OtherLanguagesError(f"The glossary {path} is in {script}, but this translation is into {languages[1]}.")
    kept = sum(not entry.targets for entry in entries)
    say(f"{path}: {pluralize(len(entries), 'term')}, {kept:,} of them not to be translated.")
    return entries


def read_languages(path: Path, options: FileOptions) -> list[str]:
    """Return the languages of a termbase, or those that a table's header names, with any script or region."""
    if suffix(path) == ".tbx":
        concepts = read_concepts(path, options, say)
        named = {tag: _code_of_tag(tag) for concept in concepts for tag in concept.terms}
    else:
        header, _ = _split_header(_read_table(path, options))
        named = {name: code for name in header if (code := _language(_parse_name(name)))}
    return list(dict.fromkeys(itertools.starmap(tag_in_name, named.items())))


def _read_table(path: Path, options: FileOptions) -> Table:
    if is_table(path):
        return read_table(path, options, say)
    return parse_tsv(str(path), read_text_lines(path, options, say), options, say)


def _code_of_tag(tag: str) -> str:
    return language_named(tag) or tag.partition("-")[0]


def _entry(place: str, source: str, targets: Iterable[str]) -> Iterator[Entry]:
    """Yield the entry for a source term, unless that has no letter."""
    source, *allowed = [_SPACES.sub(" ", text).strip() for text in (source, *targets)]
    for text in (source, *allowed):
        if is_undecodable(text):
            raise InputError(f"{place} has bytes that are not text. Save the glossary as UTF-8.")
        if len(text) > _MAX_TERM_CHARS:
            raise InputError(f"{place} has a term of over {_MAX_TERM_CHARS} characters. Give sentences with --memory.")
    if any(map(str.isalpha, source)):
        yield Entry(source, tuple(filter(None, allowed)))


def _read_termbase(path: Path, options: FileOptions, languages: Languages) -> Iterator[Entry]:
    """Yield an entry for each source term of each concept that has both languages."""
    concepts = list(read_concepts(path, options, say))
    tags = list(dict.fromkeys(tag for concept in concepts for tag in concept.terms))
    if not tags:
        return
    codes = {tag: _code_of_tag(tag) for tag in tags}
    source_code, target_code = _choose_languages(str(path), list(codes.values()), languages)
    source_tags = [tag for tag in tags if codes[tag] == source_code]
    target_tags = [tag for tag in tags if codes[tag] == target_code]
    target_tags = [target_tags[index] for index in best_variants(languages[1], target_tags)]
    say(f"{path}: terms in {', '.join(source_tags)} (source) and {', '.join(target_tags)} (target).")
    if len(target_tags) > 1:
        warn(f"The glossary {path} has terms in {', '.join(target_tags)}. Each concept uses the first that it has.")
    for line, terms in concepts:
        targets = _allowed(next((terms[tag] for tag in target_tags if tag in terms), []))
        if not targets:
            continue
        # A deprecated source term still occurs in texts, and has the same translation.
        for term in itertools.chain.from_iterable(terms.get(tag, []) for tag in source_tags):
            yield from _entry(f"{path}, line {line:,}", term.text, targets)


def _allowed(terms: Iterable[Designation]) -> list[str]:
    """Return the terms that are not deprecated, the preferred ones first."""
    allowed = [term for term in terms if not _DEPRECATED.search(term.status)]
    return [term.text for term in sorted(allowed, key=lambda term: not _PREFERRED.search(term.status))]


def _choose_languages(file: str, codes: Sequence[str], languages: Languages) -> tuple[str, str]:
    """Choose the source and the target among a glossary's languages. Those of the model decide, where known."""
    codes = list(dict.fromkeys(codes))
    languages = without_variants(languages)
    others = [code for code in codes if code not in languages]
    if len(others) == languages.count(None):
        source, target = [language or others.pop(0) for language in languages]
    else:
        source, target = [language or "?" for language in languages]
    if source not in codes or target not in codes:
        advice = " Give --source-lang and --target-lang." if None in languages else ""
        raise OtherLanguagesError(f"The glossary {file} has {', '.join(codes)}, but this is {source}→{target}.{advice}")
    return source, target


def _read_rows(table: Table, languages: Languages) -> Iterator[Entry]:
    """Yield the entry of each row of a table. A row with no target is a term that is not to be translated."""
    header, rows = _split_header(table)
    names = [_parse_name(name) for name in header]
    if any(_role(name) for name in names):
        source, target = _columns_by_name(table.file, names, languages)
    else:
        source, target = _columns_by_position(rows)
    described = [repr(header[column]) if column < len(header) else str(column + 1) for column in (source, target)]
    say(f"{table.file}: {'' if header else 'no header, '}columns {described[0]} (source), {described[1]} (target).")

    statuses = [column for column, name in enumerate(names) if name.key == "status"]
    other_languages = [
        column for column, name in enumerate(names) if _language(name) and column not in (source, target)
    ]
    for row in rows:
        place = f"{table.file}, line {row.line:,}"
        if row.problem:
            raise InputError(f"{place}: {row.problem}.")
        if header and table.delimited and "".join(row.cells[len(header) :]).strip():
            raise InputError(f"{place} has more cells than the header. Put a term with a comma in quotation marks.")
        is_deprecated = any(_DEPRECATED.search(_cell(row, column)) for column in statuses)
        # If another language has a translation, ours is only missing.
        is_untranslated = not _cell(row, target) and any(_cell(row, column) for column in other_languages)
        if row.cells != header and not is_deprecated and not is_untranslated:
            yield from _entry(place, _cell(row, source), _TARGET_SEPARATOR.split(_cell(row, target)))


def _cell(row: Row, column: int) -> str:
    return row.cells[column].strip() if column < len(row.cells) else ""


def _split_header(table: Table) -> tuple[list[str], list[Row]]:
    """Return a table's header, which may be empty, and the rows below it. A header names two roles or languages."""
    rows = [row for row in table.rows if not row.is_blank]
    if table.names is not None or not rows:
        return table.names or [], rows
    for index, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        roles = {_role(_parse_name(cell)) for cell in row.filled} - {None}
        if len(roles) > 1:
            return row.cells, rows[index + 1 :]
        if len(row.filled) > 1:
            break
    # A list of terms that are not to be translated may have a heading, and notes beside it.
    headings = [cell.casefold() for cell in rows[0].filled if not _names_notes(cell)]
    if len(headings) == 1 and headings[0] in _LIST_HEADINGS:
        return rows[0].cells, rows[1:]
    return [], rows


def _names_notes(cell: str) -> bool:
    name = parse_name(cell)
    return name.is_remark or name.is_metadata or name.key in ("definition", "description")


def _parse_name(name: str) -> ColumnName:
    """Parse a column's name, without the word "term". That word alone names the source."""
    rest = _TERM_WORD.sub(" ", name)
    if rest != name and not any(map(str.isalpha, rest)):
        rest = "source"
    return parse_name(rest)


def _language(name: ColumnName) -> str | None:
    return None if name.is_metadata else name.language  # "ID" and "No" are seldom Indonesian and Norwegian.


def _role(name: ColumnName) -> str | None:
    """Return a column's language, or else "source" or "target", or None if it holds no terms."""
    if language := _language(name):
        return language
    if name.core in _SOURCE_ROLES:
        return "source"
    return "target" if name.core in _TARGET_ROLES else None


def _columns_by_name(file: str, names: Sequence[ColumnName], languages: Languages) -> tuple[int, int]:
    """Return the columns of the source and the target terms. Beside two languages, "source" is a reference."""
    roles = [_role(name) for name in names]
    codes = [code for code in map(_language, names) if code]
    if len(set(codes)) > 1:
        source_code, target_code = _choose_languages(file, codes, languages)
        sources = _columns_in(source_code, languages[0], names)
        targets = _columns_in(target_code, languages[1], names)
        if len(targets) > 1:
            warn(f"The glossary {file} has several columns in {target_code}. Only the first is used.")
        return sources[0], targets[0]

    unclaimed = [column for column, role in enumerate(roles) if role in codes]
    columns = []
    for side, language in zip(("source", "target"), without_variants(languages), strict=True):
        if side in roles:
            columns.append(roles.index(side))
        elif unclaimed:
            if language not in (None, codes[0]):
                raise OtherLanguagesError(
                    f"The {side} terms of the glossary {file} are in {codes[0]}, not in {language}."
                )
            columns.append(unclaimed.pop(0))
        else:
            columns.append(len(names))  # No row has this column.
    return columns[0], columns[1]


def _columns_in(code: str, variant: str | None, names: Sequence[ColumnName]) -> list[int]:
    """Return the columns of a language, or only the one for a script or region that `variant` names."""
    columns = [column for column, name in enumerate(names) if _language(name) == code]
    return [columns[index] for index in best_variants(variant, [names[column].written for column in columns])]


def _columns_by_position(rows: Sequence[Row]) -> tuple[int, int]:
    """Return the first two columns, after any that are empty or number the rows."""
    for column in range(max((len(row.cells) for row in rows), default=0)):
        cells = [_cell(row, column) for row in rows]
        if any(cells) and not are_numbers(cells):
            return column, column + 1
    return 0, 1
