"""Reading sentence pairs from documents: from a bilingual file, or from a file and its translation."""

import contextlib
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify, shortened
from zhuyi.data import drop_reasons
from zhuyi.data.cells import are_codes
from zhuyi.data.documents import read_document
from zhuyi.data.files import suffix
from zhuyi.data.formats import is_table
from zhuyi.data.formats.records import json_layout
from zhuyi.data.misalignment import find_misalignment
from zhuyi.documents.base import Document, Unit
from zhuyi.documents.inline import retag
from zhuyi.documents.registry import FORMATS, format_of_suffix
from zhuyi.errors import InputError
from zhuyi.languages import Languages, language_named, language_of_file, language_tag, looks_english, variant_in_path

# Such as de, zh_CN, Android's values-zh-rCN and values-b+sr+Latn, and Apple's de.lproj.
_LOCALE_FOLDER = re.compile(r"(?:values-(?:b\+)?)?(?P<language>[a-z]{2})(?:[-_+][A-Za-z\d]{2,4})*(?:\.lproj)?")


class Pair(NamedTuple):
    line: int
    source: str
    target: str
    problem: str | None = None
    key: str | None = None


class DocumentPairs(NamedTuple):
    """The pairs of one bilingual file or of two monolingual ones, including those that are unusable."""

    name: str
    pairs: list[Pair]
    languages: Languages
    target_tag: str | None
    """The target language with any region, as the file declares it."""


def documents_among(paths: Sequence[Path], options: FileOptions) -> list[Path]:
    """Return the files that are read as documents. The others are tables or plain text."""
    json_files = list(dict.fromkeys(path for path in paths if suffix(path) == ".json"))
    catalogues = _json_catalogues(json_files, options) if len(json_files) > 1 else []
    return [path for path in paths if path in catalogues or (_format_of(path) and not is_table(path))]


def read_document_pairs(paths: Sequence[Path], options: FileOptions, notify: Notify) -> Iterator[DocumentPairs]:
    """Read the pairs of each bilingual file, and of each two monolingual files of one format."""
    for format in filter(None, dict.fromkeys(map(_format_of, paths))):
        files = [path for path in paths if _format_of(path) == format]
        if FORMATS[format].is_bilingual:
            yield from (_read_bilingual(path, format, options, notify) for path in dict.fromkeys(files))
        else:
            yield from (_read_two(source, target, format, options, notify) for source, target in _pair_up(files))


def direction_of_documents(paths: Sequence[Path]) -> Languages | None:
    """Return the languages of the first pairs that some files give, if those come from documents."""
    options = FileOptions.parse({})
    with contextlib.suppress(InputError):  # Reading them with the user's options will give any error.
        documents = documents_among([path.expanduser() for path in paths], options)
        for document in read_document_pairs(documents, options, lambda notice: None):
            return document.languages
    return None


def languages_of_documents(paths: Sequence[Path]) -> list[str | None]:
    """Tell the language of each of some files from its folder, as in `de/common.json`, or its name, as in `a.de.md`.

    The folders that all of them share say nothing of the language of one.
    """
    folders = [path.absolute().parent.parts for path in paths]
    levels = zip(*folders, strict=False)
    shared = len(list(itertools.takewhile(lambda names: len(set(names)) == 1, levels)))
    return [
        _language_of_folders(parts[shared:]) or _language_of_name(path)
        for path, parts in zip(paths, folders, strict=True)
    ]


def _language_of_folders(folders: Sequence[str]) -> str | None:
    matches = filter(None, map(_LOCALE_FOLDER.fullmatch, folders))
    return next(filter(None, (language_named(match["language"]) for match in matches)), None)


def _language_of_name(path: Path) -> str | None:
    stem = path.name[: path.name.lower().rindex(suffix(path))]
    stem = re.sub(r"[-_]Han[st](?=[-_][A-Z]{2}$)", "", stem)
    direction = re.search(r"(?:^|[._])([a-z]{2})[-_]([a-z]{2})$", stem)
    if direction and direction[1] != direction[2] != "cn" and all(map(language_named, direction.groups())):
        return None  # As in news.de-en.json, which holds both.
    return language_of_file(re.sub(r"(?<=\b[a-z]{2})[-_](?:br|us|gb|mx)$", "", stem))


def _format_of(path: Path) -> str | None:
    return format_of_suffix(suffix(path))


def _json_catalogues(paths: Sequence[Path], options: FileOptions) -> list[Path]:
    """Choose the JSON files that are catalogues of messages, and not tables of pairs.

    They are objects whose names give different languages, or else that have mostly the same keys as another.
    """
    layouts = {path: json_layout(path, options) for path in paths}
    objects = [path for path in paths if layouts[path].is_object]
    languages = languages_of_documents(objects)
    catalogues = [path for path, language in zip(objects, languages, strict=True) if language]
    if len(set(languages) - {None}) < 2:
        catalogues = []
    for first, second in itertools.combinations([path for path in objects if not layouts[path].has_records], 2):
        if _mostly_overlap(layouts[first].keys, layouts[second].keys):
            catalogues += [first, second]
    return catalogues


def _mostly_overlap(first: set[str], second: set[str]) -> bool:
    return len(first & second) > min(len(first), len(second)) / 2


def _pair_up(paths: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Pair each source with its translation. They alternate, or all sources come first, as in `en/*.md de/*.md`."""
    if len(paths) % 2 == 1:
        raise InputError(
            f"{paths[-1]} has no partner. Such a file holds one language, so give it with its translation, "
            "the source first, as in: a.en.md a.de.md"
        )
    languages = languages_of_documents(paths)
    half = len(paths) // 2
    if len(set(languages[:half])) == len(set(languages[half:])) == 1 and languages[0] != languages[-1]:
        return list(zip(paths[:half], paths[half:], strict=True))
    return list(zip(paths[::2], paths[1::2], strict=True))


def _read_bilingual(path: Path, format: str, options: FileOptions, notify: Notify) -> DocumentPairs:
    document = read_document(path, format, options, notify)
    sources = [unit.source for unit in document.units]
    if are_codes(sources):
        raise InputError(f"The sources of {path} are keys, such as {sources[0]!r}, and not texts.")
    pairs = []
    for number, unit in enumerate(document.units, 1):
        problem = None
        if not unit.target:
            problem = drop_reasons.UNTRANSLATED
        elif not unit.is_approved:
            problem = drop_reasons.DRAFT
        pairs.append(Pair(unit.line or number, unit.source, unit.target or "", problem, unit.key))

    source, target = map(_language_code, document.languages)
    # gettext looks for a catalogue in locale/de/LC_MESSAGES.
    target = target or _language_of_name(path) or _language_of_folders(path.parent.parts[-2:])
    return DocumentPairs(str(path), pairs, _with_source_language(source, target, sources), document.languages[1])


def _read_two(source_path: Path, target_path: Path, format: str, options: FileOptions, notify: Notify) -> DocumentPairs:
    source_language, target_language = languages_of_documents([source_path, target_path])
    if source_language == target_language:  # Then it is a part of their names that only looks like a language.
        source_language = target_language = None
    target = read_document(target_path, format, options, notify)
    target_language = target_language or _declared_language(target)
    source = read_document(source_path, format, options, notify, target_language)
    source_language = source_language or _declared_language(source)
    if source_language == target_language:  # A translation has often kept what its source declared.
        target_language = None

    may_differ = source.is_catalogue or source.has_anchored_keys
    problem = _key_mismatch(source, target) if may_differ else _structure_mismatch(source, target)
    if problem:
        raise InputError(f"The texts of {source_path} and {target_path} cannot be paired: {problem}")
    pairs = _pairs_by_key(source.units, target.units)
    languages = _with_source_language(source_language, target_language, [unit.source for unit in source.units])
    target_tag = target_language and variant_in_path(target_language, target_path)
    return DocumentPairs(f"{source_path} + {target_path}", pairs, languages, target_tag)


def _pairs_by_key(sources: Sequence[Unit], targets: Sequence[Unit]) -> list[Pair]:
    """Pair the units that have the same key. Of those with one key in a file, the first goes with the first."""
    waiting: dict[str, list[Unit]] = {}
    for unit in reversed(targets):
        waiting.setdefault(unit.key, []).append(unit)
    pairs = []
    for number, unit in enumerate(sources, 1):
        target = ""
        if waiting.get(unit.key):
            translation = waiting[unit.key].pop()
            target = retag(translation.source, translation.codes, unit.codes)
        problem = None if target else drop_reasons.UNTRANSLATED
        pairs.append(Pair(unit.line or number, unit.source, target, problem, unit.key))

    # Tools fill in the source where there is no translation. A single word may well be the same in both languages.
    is_mostly_copied = sum(pair.source == pair.target for pair in pairs) > len(pairs) / 2
    for index, pair in enumerate(pairs):
        if pair.source == pair.target and (is_mostly_copied or len(pair.source.split()) > 1):
            pairs[index] = pair._replace(problem=drop_reasons.UNTRANSLATED)
    left_over = (unit for units in waiting.values() for unit in units)
    return pairs + [Pair(unit.line or 1, "", unit.source, drop_reasons.NO_SOURCE) for unit in left_over]


def _key_mismatch(source: Document, target: Document) -> str | None:
    """Say how few keys two documents share, if that is too few for one to be a translation of the other."""
    source_keys, target_keys = ({unit.key for unit in document.units} for document in (source, target))
    if not source_keys or not target_keys or _mostly_overlap(source_keys, target_keys):
        return None
    counts = f"they have {len(source_keys):,} and {len(target_keys):,} texts"
    return f"{counts}, and only {len(source_keys & target_keys):,} under the same key or in the same place."


def _structure_mismatch(source: Document, target: Document) -> str | None:
    """Say where two documents differ in structure. Their keys are places, so one missing text shifts all after it."""
    advice = "Give both the same structure, or align them with another tool."
    if [unit.key for unit in source.units] != [unit.key for unit in target.units]:
        index = next(
            index
            for index, (first, second) in enumerate(itertools.zip_longest(source.units, target.units))
            if first is None or second is None or first.key != second.key
        )
        counts = f"they have {len(source.units):,} and {len(target.units):,} texts"
        return f"{counts}, and differ in structure at or before {_describe(source, target, index)}. {advice}"
    shift = find_misalignment([unit.source for unit in source.units], [unit.source for unit in target.units])
    if shift:
        return f"they seem to be shifted against each other from {_describe(source, target, shift.first)}. {advice}"
    return None


def _describe(source: Document, target: Document, index: int) -> str:
    """Show what two documents have in one place."""
    places = []
    for units in (source.units, target.units):
        if index >= len(units):
            places.append("the end")
        else:
            line = f" (line {units[index].line:,})" if units[index].line else ""
            places.append(f"{shortened(units[index].source)!r}{line}")
    return " against ".join(places)


def _language_code(locale: str | None) -> str | None:
    return language_named(language_tag(locale)) if locale else None


def _declared_language(monolingual: Document) -> str | None:
    return _language_code(monolingual.languages[0] or monolingual.languages[1])


def _with_source_language(source: str | None, target: str | None, sources: Sequence[str]) -> Languages:
    """Neither gettext nor Android names the source language. It is English by custom, which the texts must bear out."""
    if source is None and target != "en" and looks_english(sources):
        return "en", target
    return source, target
