"""The language pairs that the server reads its translation memory and glossary for."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

from zhuyi.config.options import FileOptions
from zhuyi.config.serve_options import ServeOptions
from zhuyi.console import notifier
from zhuyi.data.corpus import independent_groups, read_corpora
from zhuyi.data.formats import is_table
from zhuyi.data.glossary import read_languages
from zhuyi.errors import held_warnings, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages, bcp47_tag, without_variants
from zhuyi.tasks.translate.direction import (
    directions,
    is_general_chat_model,
    is_multilingual,
    language_tags,
    preferred_translators,
)
from zhuyi.tasks.translate.variants import with_scripts
from zhuyi.text.language_tags import is_same_region, parse_locale, tags_of_language


def languages_in_files(options: ServeOptions, file_options: FileOptions) -> list[Sequence[str | None]]:
    """Return the languages that each file names, with any script or region."""
    named: list[Sequence[str | None]] = []
    with held_warnings():  # The files are read again, and then warn.
        named += [read_languages(path.expanduser(), file_options) for path in options.glossary]
        for group in independent_groups(options.memory, file_options):
            if len(group) == 1 and is_table(group[0]) and (tags := read_languages(group[0], file_options)):
                named.append(tags)
                continue
            for corpus in read_corpora(group, file_options, notifier(quiet=True)):
                source, target = corpus.languages
                named.append([source, target and bcp47_tag(corpus.target_tag or target)])
    return named


def language_pairs(
    models: Mapping[str, LoadedModel], tags_by_file: Sequence[Sequence[str | None]]
) -> dict[str, Sequence[Languages]]:
    """Return the pairs of each translation model. One whose languages are unknown counts only if it is alone."""
    pairs_in_files = [without_variants(pair) for tags in tags_by_file for pair in itertools.permutations(tags, 2)]
    all_tags = [tag for tags in tags_by_file for tag in tags if tag]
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
    return {name: _with_regions(with_scripts(models[name], own_pairs), all_tags) for name, own_pairs in pairs.items()}


def _with_regions(pairs: Iterable[Languages], tags: Sequence[str]) -> list[Languages]:
    """Replace each pair with one for each region of its target language, if the files name several."""
    expanded: list[Languages] = []
    for source, target in pairs:
        regions = {parse_locale(tag).region for tag in tags_of_language(target or "", tags)}
        variants = [f"{target}-{region}" for region in sorted(filter(None, regions))]
        if variants and not is_same_region(variants[0], variants[-1]):
            expanded += [(source, variant) for variant in variants]
        else:
            expanded.append((source, target))
    return expanded
