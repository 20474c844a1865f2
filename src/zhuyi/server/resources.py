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
from zhuyi.data.formats import is_table
from zhuyi.data.glossary import OtherLanguagesError, read_entries, read_languages
from zhuyi.data.memory import build_memory, language_mismatch
from zhuyi.errors import InputError, held_warnings, pluralize, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages, without_variants
from zhuyi.tasks.translate.direction import (
    directions,
    is_general_chat_model,
    is_multilingual,
    language_tags,
    preferred_translators,
)
from zhuyi.tasks.translate.variants import with_scripts
from zhuyi.text.glossary import Entry, Glossary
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
    pairs_by_model = _language_pairs(models, _pairs_in_files(options, file_options) if is_any_multilingual else [])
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


def _pairs_in_files(options: ServeOptions, file_options: FileOptions) -> list[Languages]:
    """Return each pair of languages that one of the files names, in both directions."""
    named: list[Sequence[str | None]] = []
    with held_warnings():  # The files are read again, and then warn.
        named += [read_languages(path.expanduser(), file_options) for path in options.glossary]
        for group in independent_groups(options.memory, file_options):
            if len(group) == 1 and is_table(group[0]) and (codes := read_languages(group[0], file_options)):
                named.append(codes)
            else:
                named += [corpus.languages for corpus in read_corpora(group, file_options, notifier(quiet=True))]
    return [pair for codes in named for pair in itertools.permutations(codes, 2)]


def _language_pairs(
    models: Mapping[str, LoadedModel], pairs_in_files: Sequence[Languages]
) -> dict[str, Sequence[Languages]]:
    """Return the pairs of each translation model. One whose languages are unknown counts only if it is alone."""
    preferred = preferred_translators(models.values())
    translators = {name: model for name, model in models.items() if any(model is other for other in preferred)}
    pairs: dict[str, Sequence[Languages]] = {}
    for name, model in translators.items():
        has_several_targets = language_tags(model) and not model.languages[1]
        if is_multilingual(model):  # It has too many pairs to read a file for each.
            possible = set(directions(model))
            pairs[name] = [pair for pair in dict.fromkeys(pairs_in_files) if pair in possible]
        elif is_general_chat_model(model):  # A file is read once for each pair, and a chat model has too many.
            pairs[name] = list(dict.fromkeys((None, target) for _, target in directions(model)))
        elif known := directions(model):
            pairs[name] = known
        elif len(translators) == 1 and not has_several_targets:
            pairs[name] = [model.languages]
        else:
            warn(f"The languages of {name} are not known, so it uses no memory or glossary.")
    return {name: with_scripts(models[name], own_pairs) for name, own_pairs in pairs.items()}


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
            if not language_mismatch(corpus, pair):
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
    entries_by_pair = {}
    for pair in pairs:
        with contextlib.suppress(OtherLanguagesError):
            entries_by_pair[pair] = read_entries(path.expanduser(), options, pair)
    if has_other_pairs and not read_languages(path.expanduser(), options):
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
