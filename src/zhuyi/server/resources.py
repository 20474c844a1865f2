"""The server's translation memory and glossary, which are read once at its start and shared out by language pair."""

import contextlib
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from zhuyi.config.limits import Limits
from zhuyi.config.options import FileOptions
from zhuyi.config.serve_options import ServeOptions
from zhuyi.console import Notify, notifier
from zhuyi.data.corpus import Corpus, independent_groups, read_corpora
from zhuyi.data.glossary import OtherLanguagesError, read_entries, read_languages
from zhuyi.data.memory import build_memory, language_mismatch
from zhuyi.errors import InputError, held_warnings, pluralize, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages, without_variants
from zhuyi.server.resource_pairs import language_pairs, languages_in_files
from zhuyi.tasks.translate.direction import is_multilingual
from zhuyi.text.glossary import Entry, Glossary
from zhuyi.text.language_tags import is_same_region, tags_of_language
from zhuyi.text.memory import TranslationMemory

_ANY_PAIR: Languages = (None, None)


def with_resources(models: Mapping[str, LoadedModel], options: ServeOptions) -> dict[str, LoadedModel]:
    """Return copies of the models that hold the memory and the glossary of each pair that they translate."""
    if not options.memory and not options.glossary:
        return dict(models)
    notify = notifier(options.quiet)
    # The server's lower limit is meant for uploads, and not for its own files.
    file_bytes = max(options.limit.file_bytes, Limits.parse({}).file_bytes)
    file_options = FileOptions.parse({"limit": options.limit.model_copy(update={"file_bytes": file_bytes})})
    is_any_multilingual = any(map(is_multilingual, models.values()))
    pairs_by_model = language_pairs(models, languages_in_files(options, file_options))
    if not pairs_by_model:
        raise InputError("--memory and --glossary need a translation model whose languages are known.")
    pairs = list(dict.fromkeys(itertools.chain.from_iterable(pairs_by_model.values())))
    memories = _read_memories(options.memory, pairs, file_options, notify)
    glossaries = _read_glossaries(options.glossary, pairs, is_any_multilingual, file_options, notify)

    copies = dict(models)
    for name, own_pairs in pairs_by_model.items():
        glossary_pairs = [*own_pairs, _ANY_PAIR] if is_multilingual(models[name]) else own_pairs
        copies[name] = dataclasses.replace(
            models[name],
            memories={pair: memories[pair] for pair in own_pairs if pair in memories},
            glossaries={pair: glossaries[pair] for pair in glossary_pairs if pair in glossaries},
        )
    return copies


def _read_memories(
    paths: Sequence[Path], pairs: Sequence[Languages], options: FileOptions, notify: Notify
) -> dict[Languages, TranslationMemory]:
    corpora_by_pair: dict[Languages, list[Corpus]] = defaultdict(list)
    for group in independent_groups(paths, options):
        for corpora in _read_group(group, pairs, options, notify):
            for pair, corpus in corpora.items():
                corpora_by_pair[pair].append(corpus)

    memories = {}
    for pair, pair_corpora in corpora_by_pair.items():
        memories[pair] = build_memory(pair_corpora, pair)
        memories[pair].build_indexes()
        notify(f"Memory for {_list_pairs([pair])}: {pluralize(len(memories[pair]), 'pair')}.")
    return memories


def _read_group(
    paths: Sequence[Path], pairs: Sequence[Languages], options: FileOptions, notify: Notify
) -> list[dict[Languages, Corpus]]:
    """Read some files once for each pair, which chooses a table's columns. Return each corpus by the pairs it has."""
    if not pairs:
        raise _unused(f"memory {paths[0]}", pairs)
    by_name: dict[str, dict[Languages, Corpus]] = {}
    errors = []
    for pair in pairs:
        notices: list[str] = []
        try:
            with held_warnings() as warnings:
                corpora = read_corpora(paths, options, notices.append, pair, checks_languages=False)
        except InputError as error:
            errors.append(error)
            continue
        for corpus in corpora:
            by_name.setdefault(corpus.name, {})
            if not language_mismatch(corpus, pair) and is_same_region(corpus.target_tag, pair[1]):
                by_name[corpus.name][pair] = corpus
        if any(pair in corpora_by_pair for corpora_by_pair in by_name.values()):
            for notice in notices:
                notify(notice)
            for warning in warnings:
                warn(warning)
    if len(errors) == len(pairs):
        raise errors[0]

    for name, corpora_by_pair in by_name.items():
        if not corpora_by_pair:
            raise _unused(f"memory {name}", pairs)
        unnamed = [pair for pair, corpus in corpora_by_pair.items() if None in corpus.languages]
        if len(set(map(without_variants, unnamed))) > 1:
            raise _ambiguous(f"memory {name}", unnamed)
    return list(by_name.values())


def _read_glossaries(
    paths: Sequence[Path], pairs: Sequence[Languages], has_other_pairs: bool, options: FileOptions, notify: Notify
) -> dict[Languages, Glossary]:
    """Read the glossary of each pair. With `has_other_pairs`, the lists of terms to keep also serve `_ANY_PAIR`."""
    files_by_pair: dict[Languages, list[list[Entry]]] = defaultdict(list)
    for path in paths:
        for pair, entries in _read_terms(path, pairs, has_other_pairs, options).items():
            files_by_pair[pair].append(entries)

    glossaries = {pair: Glossary(files, pair[0]) for pair, files in files_by_pair.items()}
    for pair, glossary in glossaries.items():
        served = "any other pair" if has_other_pairs and pair == _ANY_PAIR else _list_pairs([pair])
        notify(f"Glossary for {served}: {pluralize(len(glossary), 'term')}.")
    return glossaries


def _read_terms(
    path: Path, pairs: Sequence[Languages], has_other_pairs: bool, options: FileOptions
) -> dict[Languages, list[Entry]]:
    """Read a glossary's file for each of the pairs that it has."""
    tags = read_languages(path.expanduser(), options)
    entries_by_pair = {}
    for pair in pairs:
        target_tags = tags_of_language(pair[1] or "", tags)
        if target_tags and not any(is_same_region(tag, pair[1]) for tag in target_tags):
            continue
        with contextlib.suppress(OtherLanguagesError):
            entries_by_pair[pair] = read_entries(path.expanduser(), options, pair)
    if has_other_pairs and not tags:
        entries = read_entries(path.expanduser(), options, _ANY_PAIR)
        if not _has_translations(entries):
            entries_by_pair[_ANY_PAIR] = entries
    if not entries_by_pair:
        raise _unused(f"glossary {path}", pairs)
    # A file that gives several pairs the same translations has not named their languages.
    for entries in entries_by_pair.values():
        alike = [pair for pair, others in entries_by_pair.items() if others == entries]
        if len(set(map(without_variants, alike))) > 1 and _has_translations(entries):
            raise _ambiguous(f"glossary {path}", alike)
    return entries_by_pair


def _has_translations(entries: Iterable[Entry]) -> bool:
    return any(set(entry.targets) - {entry.source} for entry in entries)


def _unused(file: str, pairs: Sequence[Languages]) -> InputError:
    if not pairs:
        return InputError(f"The {file} does not name two of the model's languages. Give it a header, as in en,de.")
    return InputError(f"The {file} is for none of the server's language pairs: {_list_pairs(pairs)}.")


def _ambiguous(file: str, pairs: Iterable[Languages]) -> InputError:
    return InputError(
        f"The {file} does not say which of these it is for: {_list_pairs(pairs)}. "
        "Give it a header that names its languages, as in en,de."
    )


def _list_pairs(pairs: Iterable[Languages]) -> str:
    return ", ".join(f"{source or '?'}→{target or '?'}" for source, target in pairs)
