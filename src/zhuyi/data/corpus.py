"""Pairs of text from whatever the user gives: aligned files, tables, or lists from Python."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.columns import TRANSLATION, Column, find_layout
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example
from zhuyi.data.sources import AlignedFiles, open_sources
from zhuyi.data.spool import held
from zhuyi.data.table import Table, table_of_records
from zhuyi.errors import InputError, warn
from zhuyi.languages import Languages, language_of_file, language_of_text


@dataclass
class Corpus:
    """The pairs of one table or one pair of files. Nothing is left out: what is unusable has a problem."""

    name: str
    lines: Sequence[int]
    sources: Sequence[str]
    targets: Sequence[str]
    languages: Languages = (None, None)
    """As far as file names or headers tell."""
    problems: dict[int, str] = field(default_factory=dict)
    """By the pair's index."""
    examples: Sequence[Example] = ()
    """Where an example is more than two texts. Those then stand for it in reports, and tell it from others."""

    def __post_init__(self) -> None:
        for side in (self.sources, self.targets):
            for index, text in enumerate(side):
                if is_undecodable(text):
                    self.problems.setdefault(index, "bytes that do not decode")

    def __len__(self) -> int:
        return len(self.sources)

    def place(self, index: int) -> str:
        return f"{self.name}, line {self.lines[index]:,}"

    def example(self, index: int) -> Example:
        if self.examples:
            return self.examples[index]
        sides = {"source": [self.sources[index].strip()], "target": [self.targets[index].strip()]}
        return Example(self.name, self.lines[index], sides)


def is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def files_among(sources: Sequence[Any]) -> list[Path]:
    return [Path(source).expanduser().absolute() for source in sources if is_path(source)]


def read_corpora(
    sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages = (None, None)
) -> list[Corpus]:
    """Plain files pair up in order, and each table is a corpus. Known `languages` choose a table's columns."""
    if not sources:
        raise InputError("There is no data: give two line-aligned files, or a table.")
    if not all(map(is_path, sources)):
        return [_from_python(sources, options, notify, languages)]
    tables, pairs = open_sources(sources, options, notify)
    if options.columns and not tables:
        warn("--columns applies to tables, and these are plain files. Give the source's file first.")
    corpora = list(map(_from_aligned_files, pairs))
    for table in tables:
        languages = languages_named(corpora, languages)
        corpora.append(_from_table(table, options, notify, languages))
    _check_direction(corpora, languages_named(corpora, languages))
    return corpora


def languages_named(corpora: Iterable[Corpus], known: Languages) -> Languages:
    source, target = known
    for corpus in corpora:
        source, target = source or corpus.languages[0], target or corpus.languages[1]
    return source, target


def find_languages(corpora: Sequence[Corpus], known: Languages) -> Languages:
    """As given, else from suffixes or headers, else from the script."""
    source, target = languages_named(corpora, known)
    sources, targets = (_spread(side) for side in (corpora[0].sources, corpora[0].targets))
    return source or language_of_text(sources), target or language_of_text(targets)


def _spread(texts: Sequence[str]) -> Iterator[str]:
    return (text[:200] for text in texts[:: max(1, len(texts) // 300)])


def _from_aligned_files(pair: AlignedFiles) -> Corpus:
    (source, sources), (target, targets) = pair
    if all(map(operator.eq, sources, targets)):
        warn(f"{source} and {target} hold the same text.")
    languages = language_of_file(source.name), language_of_file(target.name)
    if languages[0] == languages[1]:  # Then the suffix says something else.
        languages = (None, None)
    return Corpus(pair.name, range(1, len(sources) + 1), sources, targets, languages)


def _from_table(table: Table, options: FileOptions, notify: Notify, languages: Languages) -> Corpus:
    layout = find_layout(table, [TRANSLATION], options.columns, languages)
    notify(f"{table.file}: {layout}.")
    source, target = layout.chosen.values()
    problems = {index: problem for index, row in enumerate(layout.rows) if (problem := layout.problem(row))}

    def cells(column: Column) -> Iterator[str]:
        place = column.places[0]
        return (row.cells[place] if place < len(row.cells) else "" for row in layout.rows)

    # The list of dropped pairs shows such a row whole.
    sources = held("\t".join(layout.rows[i].cells) if i in problems else text for i, text in enumerate(cells(source)))
    targets = held("" if index in problems else text for index, text in enumerate(cells(target)))
    lines = held(row.line for row in layout.rows)
    return Corpus(table.file, lines, sources, targets, (source.name.language, target.name.language), problems)


def _from_python(pairs: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages) -> Corpus:
    name = "a list"
    if all(isinstance(pair, Mapping) for pair in pairs):
        return _from_table(table_of_records(name, enumerate(map(dict, pairs), 1)), options, notify, languages)
    for number, pair in enumerate(pairs, 1):
        is_pair = not is_path(pair) and hasattr(pair, "__len__") and len(pair) == 2 and not isinstance(pair, Mapping)
        if not is_pair or not all(isinstance(text, str) for text in pair):
            raise InputError(
                f"Item {number:,} of the data is not a pair of strings: {pair!r:.80}. "
                "Give file names, or (source, target) pairs such as zip(sources, targets)."
            )
    sources, targets = (list(side) for side in zip(*pairs, strict=True))
    return Corpus(name, range(1, len(pairs) + 1), sources, targets)


def _check_direction(corpora: Iterable[Corpus], languages: Languages) -> None:
    for corpus in corpora:
        for side, expected, found in zip(("source", "target"), languages, corpus.languages, strict=True):
            if expected and found and expected != found:
                warn(f"The {side} of {corpus.name} seems to be {found!r}, not {expected!r}. The source comes first.")
                break
