"""Reading parallel text from line-aligned files, tables, documents or Python lists."""

import operator
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeGuard

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.columns import TRANSLATION, Column
from zhuyi.data.document_pairs import DocumentPairs, documents_among, read_document_pairs
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import PYTHON_DATA, Example
from zhuyi.data.formats import is_table
from zhuyi.data.sources import AlignedFiles, open_sources
from zhuyi.data.spool import spooled
from zhuyi.data.table import Table, table_of_records
from zhuyi.data.table_layout import find_layout
from zhuyi.errors import InputError, warn
from zhuyi.languages import Languages, language_of_file, language_of_text, variant_in_path, without_variants
from zhuyi.text.language_tags import tag_in_name

_LANGUAGE_SAMPLE_TEXTS = 300
_LANGUAGE_SAMPLE_CHARS = 200


@dataclass
class Corpus:
    """All the source-target pairs of one table, one bilingual document or one pair of files.

    Only blank rows are skipped. An unusable pair is noted in `problems`, and dropped later by `data/filtering.py`.
    """

    name: str
    lines: Sequence[int]
    """The line number of each pair."""
    sources: Sequence[str]
    targets: Sequence[str]
    languages: Languages = (None, None)
    """The source and target language, if file names or column names give them."""
    problems: dict[int, str] = field(default_factory=dict)
    """Why a pair is unusable, by its index."""
    examples: Sequence[Example] = ()
    """The full examples, if they are more than two texts. The pairs then serve for reports and to find duplicates."""
    keys: Sequence[str | None] = ()
    """The key of each pair, if it comes from a document."""
    target_tag: str | None = None
    """The target language with any region that its file or column names, as in "pt-BR"."""

    def __post_init__(self) -> None:
        for side in (self.sources, self.targets):
            for index, text in enumerate(side):
                if is_undecodable(text):
                    self.problems.setdefault(index, drop_reasons.UNDECODABLE_BYTES)

    def __len__(self) -> int:
        return len(self.sources)

    def place(self, index: int) -> str:
        """Return the file and line of a pair, for a message."""
        return f"{self.name}, line {self.lines[index]:,}"

    def example(self, index: int) -> Example:
        if self.examples:
            return self.examples[index]
        sides = {"source": [self.sources[index].strip()], "target": [self.targets[index].strip()]}
        return Example(self.name, self.lines[index], sides)


def is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def files_among(sources: Sequence[Any]) -> list[Path]:
    """Return the absolute paths of the data sources that are files."""
    return [Path(source).expanduser().absolute() for source in sources if is_path(source)]


def read_corpora(
    sources: Sequence[Any],
    options: FileOptions,
    notify: Notify,
    languages: Languages = (None, None),
    *,
    checks_languages: bool = True,
) -> list[Corpus]:
    """Read one corpus from each table or bilingual document and from each two other files, or one from a list of pairs.

    `languages`, where known, choose the direction of a document and the columns of a table; among those of one
    language, by a script or region as in "zh-Hant". With `checks_languages`, a corpus in others gets a warning.
    """
    if not sources:
        raise InputError("There is no data: give two line-aligned files, or a table.")
    if not all(map(is_path, sources)):
        return [_from_python(sources, options, notify, languages)]

    paths = [Path(source).expanduser() for source in sources]
    documents = documents_among(paths, options)
    tables, file_pairs = open_sources([path for path in paths if path not in documents], options, notify)
    if options.columns and not tables:
        kind = "documents" if documents else "plain files"
        warn(f"--columns applies to tables, and these are {kind}. Give the source's file first.")
    corpora = [_from_aligned_files(files) for files in file_pairs]
    for document in read_document_pairs(documents, options, notify):
        if document.pairs:
            corpora.append(_from_document(document, without_variants(_declared_languages(corpora, languages))))
    if not corpora and not tables:
        raise InputError(f"There is no text in {' and '.join(map(str, documents))}.")
    for table in tables:
        languages = _declared_languages(corpora, languages)
        corpora.append(_from_table(table, options, notify, languages))
    if checks_languages:
        _warn_of_other_languages(corpora, without_variants(_declared_languages(corpora, languages)))
    return corpora


def independent_groups(sources: Sequence[Path], options: FileOptions) -> list[list[Path]]:
    """Split files into groups that `read_corpora` can read apart: those that may come in twos, and then each table."""
    paths = [source.expanduser() for source in sources]
    documents = documents_among(paths, options)
    tables = [path for path in dict.fromkeys(paths) if is_table(path) and path not in documents]
    others = [path for path in paths if path not in tables]
    return [group for group in (others, *([table] for table in tables)) if group]


def find_languages(corpora: Sequence[Corpus], known: Languages) -> Languages:
    """Return the source and target language: as given, else from file or column names, else from the script."""
    source, target = _declared_languages(corpora, known)
    source = source or language_of_text(_language_sample(corpora[0].sources))
    target = target or language_of_text(_language_sample(corpora[0].targets))
    return source, target


def _declared_languages(corpora: Iterable[Corpus], known: Languages) -> Languages:
    """Fill the gaps in `known` from the first corpus whose file or column names give a language."""
    source, target = known
    for corpus in corpora:
        source = source or corpus.languages[0]
        target = target or corpus.languages[1]
    return source, target


def _language_sample(texts: Sequence[str]) -> Iterator[str]:
    stride = max(1, len(texts) // _LANGUAGE_SAMPLE_TEXTS)
    return (text[:_LANGUAGE_SAMPLE_CHARS] for text in texts[::stride])


def _from_aligned_files(files: AlignedFiles) -> Corpus:
    source, target = files
    if all(map(operator.eq, source.lines, target.lines)):
        warn(f"{source.path} and {target.path} hold the same text.")
    languages = language_of_file(source.path.name), language_of_file(target.path.name)
    if languages[0] == languages[1]:  # Then the suffix is not a language.
        languages = (None, None)
    target_tag = languages[1] and variant_in_path(languages[1], target.path)
    lines = range(1, len(source.lines) + 1)
    return Corpus(files.name, lines, source.lines, target.lines, languages, target_tag=target_tag)


def _from_document(document: DocumentPairs, languages: Languages) -> Corpus:
    """Make a corpus of a document's pairs. They are turned round if their target language is the wanted source."""
    lines, sources, targets, reasons, keys = map(list, zip(*document.pairs, strict=True))
    problems = {index: reason for index, reason in enumerate(reasons) if reason}
    source, target = document.languages
    if target and target == languages[0] != languages[1] and (not source or languages[1] in (None, source)):
        return Corpus(document.name, lines, targets, sources, (target, source), problems)
    return Corpus(
        document.name, lines, sources, targets, (source, target), problems, keys=keys, target_tag=document.target_tag
    )


def _from_table(table: Table, options: FileOptions, notify: Notify, languages: Languages) -> Corpus:
    layout = find_layout(table, [TRANSLATION], options.columns, languages)
    notify(f"{table.file}: {layout}.")
    source, target = layout.chosen.values()
    problems = {}
    for index, row in enumerate(layout.rows):
        if problem := layout.drop_reason(row):
            problems[index] = problem

    def texts_of(column: Column, is_source: bool) -> Iterator[str]:
        position = column.indices[0]
        for index, row in enumerate(layout.rows):
            if index in problems:  # The whole row becomes the source, for the list of dropped pairs to show.
                yield "\t".join(row.cells) if is_source else ""
            else:
                yield row.cells[position] if position < len(row.cells) else ""

    return Corpus(
        name=table.file,
        lines=spooled(row.line for row in layout.rows),
        sources=spooled(texts_of(source, is_source=True)),
        targets=spooled(texts_of(target, is_source=False)),
        languages=(source.name.language, target.name.language),
        problems=problems,
        target_tag=target.name.language and tag_in_name(target.name.written, target.name.language),
    )


def _from_python(items: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages) -> Corpus:
    """Make a corpus from a list of dictionaries or of (source, target) pairs."""
    if all(isinstance(item, Mapping) for item in items):
        table = table_of_records(PYTHON_DATA, enumerate(map(dict, items), 1))
        return _from_table(table, options, notify, languages)
    for number, item in enumerate(items, 1):
        if not _is_pair_of_strings(item):
            raise InputError(
                f"Item {number:,} of the data is not a pair of strings: {item!r:.80}. "
                "Give file names, or (source, target) pairs such as zip(sources, targets)."
            )
    sources = [source for source, _ in items]
    targets = [target for _, target in items]
    return Corpus(PYTHON_DATA, range(1, len(items) + 1), sources, targets)


def _is_pair_of_strings(item: Any) -> bool:
    if is_path(item) or isinstance(item, Mapping) or not hasattr(item, "__len__"):
        return False
    return len(item) == 2 and all(isinstance(text, str) for text in item)


def _warn_of_other_languages(corpora: Iterable[Corpus], languages: Languages) -> None:
    """Warn once for each corpus that declares other languages, as when its two files are swapped."""
    for corpus in corpora:
        for side, expected, actual in zip(("source", "target"), languages, corpus.languages, strict=True):
            if expected and actual and expected != actual:
                warn(f"The {side} of {corpus.name} seems to be {actual!r}, not {expected!r}. The source comes first.")
                break
