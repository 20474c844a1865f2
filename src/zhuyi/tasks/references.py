"""Reading a test set of sentence pairs, with any number of further references."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.options import FileOptions
from zhuyi.console import say
from zhuyi.data.corpus import Corpus, is_path, read_corpora
from zhuyi.data.encodings import printable
from zhuyi.data.filtering import fingerprints, warn_if_misaligned, warn_if_trained_on
from zhuyi.data.formats import is_table
from zhuyi.data.sources import read_text_lines, require_equal_lengths
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.languages import Languages


@dataclass
class TestSet:
    """The sources to translate, and the references of those that can be scored."""

    sources: list[str]
    """The source of every pair. It is blank if the pair cannot be read."""
    references: list[list[str]]
    """`[reference sets, scored pairs]`"""
    scored: list[bool]
    """For every pair, whether it can be read and has a reference."""

    def only_scored(self, texts: Sequence[str]) -> list[str]:
        """Given a text for every pair, return those of the pairs that are scored."""
        return list(itertools.compress(texts, self.scored))


def read_test_set(
    data: Sequence[Any],
    extra_references: Sequence[Any],
    options: FileOptions,
    languages: Languages,
    training_fingerprints: NDArray[np.uint64] | None,
) -> TestSet:
    """Read a test set, and warn of pairs that are skipped or that were in the training data.

    Each of the `extra_references` is a file or a list of strings, with a line for every pair.
    """
    _check_reference_types(extra_references)
    is_single_text_file = len(data) == 1 and is_path(data[0]) and not is_table(Path(data[0]))
    if is_single_text_file and extra_references and is_path(extra_references[0]):  # It has only the sources.
        data = [data[0], extra_references[0]]
        extra_references = extra_references[1:]

    corpora = read_pairs(data, options, languages)
    sources = [printable(text) for corpus in corpora for text in corpus.sources]
    targets = [printable(text) for corpus in corpora for text in corpus.targets]
    references = [targets]
    for reference in extra_references:
        references.append(_read_reference_set(reference, options, corpora[0].name, len(sources)))

    is_readable = [index not in corpus.problems for corpus in corpora for index in range(len(corpus))]
    readable_sources = []
    scored = []
    unreferenced_count = 0
    for source, readable, *texts in zip(sources, is_readable, *references, strict=True):
        has_reference = any(text.strip() for text in texts)
        readable_sources.append(source if readable else "")
        scored.append(readable and has_reference)
        if readable and source.strip() and not has_reference:
            unreferenced_count += 1
    if unreferenced_count:
        warn(f"Skipping {pluralize(unreferenced_count, 'pair')} with an empty reference.")
    if not any(scored):
        raise InputError(f"No usable pair is left in {corpora[0].name}.")
    if training_fingerprints is not None:
        warn_if_trained_on(fingerprints(zip(sources, targets, strict=True)), training_fingerprints, "pair")
    return TestSet(readable_sources, [list(itertools.compress(texts, scored)) for texts in references], scored)


def read_pairs(data: Sequence[Any], options: FileOptions, languages: Languages) -> list[Corpus]:
    """Read parallel corpora, and warn if they seem misaligned or have pairs that cannot be read."""
    corpora = read_corpora(data, options, say, languages)
    warn_if_misaligned(corpora)
    for corpus in corpora:
        if corpus.problems:
            first = min(corpus.problems)
            example = f"{corpus.place(first)}: {corpus.problems[first]}"
            warn(f"Skipping {pluralize(len(corpus.problems), 'pair')}. {example}.")
    return corpora


def _check_reference_types(references: Sequence[Any]) -> None:
    for reference in references:
        if is_path(reference):
            continue
        if not isinstance(reference, Sequence) or not all(isinstance(text, str) for text in reference):
            raise InputError(f"A reference is a file or a list of strings, not {reference!r:.80}.")


def _read_reference_set(reference: Any, options: FileOptions, corpus_name: str, pair_count: int) -> list[str]:
    if is_path(reference):
        name = reference
        lines = read_text_lines(Path(reference), options, say)
    else:
        name = "a list of references"
        lines = list(reference)
    require_equal_lengths(corpus_name, pair_count, name, len(lines))
    return [printable(line) for line in lines]
