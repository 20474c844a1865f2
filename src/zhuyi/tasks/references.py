"""Pairs to judge a model on, with any further references."""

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
from zhuyi.data.filtering import fingerprints, warn_if_misaligned
from zhuyi.data.formats import is_table
from zhuyi.data.sources import read_text_lines, require_equal_lengths
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.languages import Languages


@dataclass
class TestSet:
    lines: list[str]
    """A source for each pair, blank where the pair cannot be read."""
    references: list[list[str]]
    """Each set has one for each pair that is `scored`."""
    scored: list[bool]

    def keep(self, texts: Sequence[str]) -> list[str]:
        """Of a text for each line, those that are scored."""
        return list(itertools.compress(texts, self.scored))


def read_test_set(
    data: Sequence[Any],
    more: Sequence[Any],
    options: FileOptions,
    languages: Languages,
    trained: NDArray[np.uint64] | None,
) -> TestSet:
    """`more` are further sets of references, and `trained` the fingerprints of the training pairs."""
    given, extra = list(data), _reference_sets(more)
    if len(given) == 1 and extra and is_path(given[0]) and is_path(extra[0]) and not is_table(Path(given[0])):
        given.append(extra.pop(0))  # A file of sources alone.
    corpora = read_pairs(given, options, languages)
    sources = [printable(text) for corpus in corpora for text in corpus.sources]
    references = [[printable(text) for corpus in corpora for text in corpus.targets]]
    for reference in extra:
        lines = read_text_lines(Path(reference), options, say) if is_path(reference) else list(reference)
        name = reference if is_path(reference) else "a list of references"
        require_equal_lengths(corpora[0].name, len(sources), name, len(lines))
        references.append(list(map(printable, lines)))
    usable = [index not in corpus.problems for corpus in corpora for index in range(len(corpus))]
    referenced = [bool("".join(texts).strip()) for texts in zip(*references, strict=True)]
    lines = [source if is_usable else "" for source, is_usable in zip(sources, usable, strict=True)]
    if missing := sum(bool(line.strip()) and not has for line, has in zip(lines, referenced, strict=True)):
        warn(f"Passing over {pluralize(missing, 'pair')} with an empty reference.")
    scored = [is_usable and has for is_usable, has in zip(usable, referenced, strict=True)]
    if not any(scored):
        raise InputError(f"No usable pair is left in {corpora[0].name}.")
    pairs = zip(sources, references[0], strict=True)
    if trained is not None and (seen := int(np.isin(fingerprints(pairs), trained).sum())):
        warn(f"{seen:,} of the {pluralize(len(sources), 'pair')} were in the training data, which flatters the scores.")
    return TestSet(lines, [list(itertools.compress(side, scored)) for side in references], scored)


def _reference_sets(references: Sequence[Any]) -> list[Any]:
    for reference in references:
        if not is_path(reference) and not (
            isinstance(reference, Sequence) and all(isinstance(r, str) for r in reference)
        ):
            raise InputError(f"A reference is a file or a list of strings, not {reference!r:.80}.")
    return list(references)


def read_pairs(data: Sequence[Any], options: FileOptions, languages: Languages) -> list[Corpus]:
    corpora = read_corpora(data, options, say, languages)
    warn_if_misaligned(corpora)
    for corpus in corpora:
        if corpus.problems:
            first = min(corpus.problems)
            example = f"{corpus.place(first)}: {corpus.problems[first]}"
            warn(f"Passing over {pluralize(len(corpus.problems), 'pair')}. {example}.")
    return corpora
