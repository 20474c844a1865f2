"""Choosing the columns of a table that hold the parts of an example, for every task.

`--columns` decides if it is given. Otherwise columns are chosen by their names, and then by their content and order.
An ambiguous table is an error that lists its columns.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from zhuyi.data.cells import are_categories, are_codes, are_numbers, are_paths, are_sentences, are_texts
from zhuyi.data.column_names import SOURCE_NAMES, TARGET_NAMES, ColumnName, normalize_name
from zhuyi.data.labels import label_key
from zhuyi.errors import pluralize
from zhuyi.languages import Languages, language_named, without_variants
from zhuyi.text.language_tags import best_variants

_LABEL_NAMES = ("label", "labels", "gold_label", "标签")
"""A column with such a name is the label, whatever other columns there are."""
_MAX_LABEL_CHARS = 40
_MIN_ROWS_PER_LABEL = 3
_MIN_ROWS_TO_EXPECT_REPEATS = 10  # In fewer rows, every label may be different.
_MIN_ROWS_TO_CORRELATE = 30
_MIN_LENGTH_CORRELATION = 0.5  # Between the lengths of sentences and of their translations.


class Kind(Enum):
    """The type of value in a column."""

    TEXT = auto()
    LABEL = auto()
    PATH = auto()
    NUMBER = auto()


class Part(NamedTuple):
    """A field of an example, such as its text or its label."""

    name: str
    aliases: str
    """The names that its column may have, separated by spaces, with the likeliest first."""
    kind: Kind = Kind.TEXT
    optional: bool = False
    verbatim: bool = False
    """Whether the whitespace around it is kept, because character offsets count it."""
    unlisted: bool = False
    """Whether it is found only by its column's name, and has no position in `--columns`."""


Form = Sequence[Part]
"""The parts that make up one kind of example."""

TRANSLATION = (Part("source", SOURCE_NAMES), Part("target", TARGET_NAMES))
"""The form of a sentence pair, whose columns may also be named after their languages."""


@dataclass(eq=False)
class Column:
    """A column of a table, with a sample of its cells."""

    name: ColumnName
    indices: list[int]
    """The indices of its cells in a row. There are several if it is a list in a record."""
    sample: list[str]

    def __str__(self) -> str:
        return repr(self.name.written) if self.name.written else str(self.indices[0] + 1)


ColumnByPart = dict[str, Column]
"""The chosen columns, by the name of the part."""


class ColumnError(Exception):
    """The columns cannot be chosen. The message completes a sentence that begins with "The table"."""


def _ambiguous(what: str, candidates: Sequence[Column]) -> ColumnError:
    return ColumnError(f"has several columns that may be the {what}: {', '.join(map(str, candidates))}")


def select_columns(columns: Sequence[Column], form: Form, requested: Sequence[str]) -> ColumnByPart:
    """Return the columns that `--columns` names or numbers, for all the parts or for the required ones."""
    parts = [part for part in form if not part.unlisted]
    if len(requested) != len(parts):
        parts = [part for part in parts if not part.optional]
    if len(requested) != len(parts):
        raise ColumnError(f"needs {pluralize(len(parts), 'column')} here, but --columns gives {len(requested)}")
    selected = [_find_column(columns, name) for name in requested]
    if len({column.indices[0] for column in selected}) < len(selected):
        raise ColumnError("needs different columns here, but --columns gives one twice")
    chosen = {part.name: column for part, column in zip(parts, selected, strict=True)}
    return chosen | _match_by_name(columns, [part for part in form if part.unlisted])


def _find_column(columns: Sequence[Column], name: str) -> Column:
    """Find a column by its name, the last component of a nested name, its language, or its number from 1."""
    key = normalize_name(name)
    language = language_named(name) if "_" not in key else None
    matches = (
        [column for column in columns if column.name.written.casefold() == name.casefold()]
        or [column for column in columns if column.name.key in (key, f"{key}.text")]
        or [column for column in columns if column.name.key.endswith(f".{key}")]
        or [column for column in columns if language and column.name.language == language]
    )
    if len(matches) == 1:
        return matches[0]
    for column in columns:
        for index in column.indices:
            if name == str(index + 1):
                return Column(column.name, [index], column.sample)
    raise ColumnError(f"has {'several columns' if matches else 'no column'} {name!r}")


def guess_columns(columns: Sequence[Column], forms: Sequence[Form], languages: Languages) -> tuple[Form, ColumnByPart]:
    """Choose the first form whose required parts all have a named column, or else the last, and its columns."""
    for form in forms:
        if form is TRANSLATION:
            columns, chosen = _match_translation_by_name(columns, languages)
        else:
            chosen = _match_by_name(columns, form)
        missing = [part for part in form if not part.optional and part.name not in chosen]
        if not missing:
            break

    unused = [
        column
        for column in columns
        if column not in chosen.values() and any(column.sample) and not column.name.is_metadata
    ]
    for part in form:
        if part.kind is Kind.LABEL and part.name in chosen:
            _check_label_is_unambiguous(chosen[part.name], part, unused)

    # Text is the hardest kind to recognise, so it takes the columns that the other kinds leave.
    for part in missing:
        if part.kind is Kind.TEXT:
            continue
        column = _guess_label_column(unused) if part.kind is Kind.LABEL else _guess_number_or_path_column(unused, part)
        chosen[part.name] = column
        unused.remove(column)
    text_parts = [part.name for part in missing if part.kind is Kind.TEXT]
    if text_parts:
        chosen.update(zip(text_parts, _guess_text_columns(unused, text_parts, form), strict=True))
    return form, chosen


def _match_by_name(columns: Sequence[Column], form: Form) -> ColumnByPart:
    """Choose the columns that are named after the parts. An exact name wins over one like "Review text"."""
    chosen: ColumnByPart = {}
    for exact in (True, False):
        for part in form:
            if part.name in chosen or (part.optional and not exact):
                continue
            unused = [column for column in columns if column not in chosen.values()]
            for alias in part.aliases.split():
                matches = [column for column in unused if _has_name(column, alias, exact)]
                if len(matches) == 1:
                    chosen[part.name] = matches[0]
                    break
    return chosen


def _has_name(column: Column, alias: str, exact: bool) -> bool:
    if exact:
        return column.name.key == alias
    return column.name.core == alias and not column.name.is_metadata


def _match_translation_by_name(columns: Sequence[Column], languages: Languages) -> tuple[list[Column], ColumnByPart]:
    """Return the columns that may be a side of a pair, and those that are chosen by their language or role."""
    codes = without_variants(languages)
    language_columns = [column for column in columns if _is_language_column(column, codes)]
    for column in language_columns:  # Its cells have shown that a name such as "id" is a language.
        column.name = column.name._replace(is_metadata=False)

    by_language: ColumnByPart = {}
    for part, code, language in zip(TRANSLATION, codes, languages, strict=True):
        matches = [column for column in language_columns if column.name.language == code]
        best = [matches[index] for index in best_variants(language, [column.name.written for column in matches])]
        if len(best) == 1 and codes[0] != codes[1]:  # Its other variants are no candidates for the other side.
            language_columns = [column for column in language_columns if column in best or column not in matches]
            by_language[part.name] = best[0]
    if len(by_language) == 2:
        return language_columns, by_language

    # Beside "de" and "en", or beside two columns of text, a column "source" says where the text came from.
    if len(language_columns) >= 2 and not any(column.name.core for column in language_columns):
        return language_columns, by_language
    text_columns = [column for column in columns if are_texts(column.sample) and not column.name.is_remark]
    if len(text_columns) >= 2:
        columns = [
            column
            for column in columns
            if column in language_columns or not (are_codes(column.sample) or are_categories(column.sample))
        ]

    by_role = _match_by_name(columns, TRANSLATION)
    by_language = {part: column for part, column in by_language.items() if column not in by_role.values()}
    return list(columns), by_language | by_role


def _is_language_column(column: Column, languages: Languages) -> bool:
    if column.name.language and column.name.is_metadata:  # "id" and "no" are also Indonesian and Norwegian.
        return are_texts(column.sample) and (are_sentences(column.sample) or column.name.language in languages)
    return column.name.language is not None


def _guess_text_columns(unused: Sequence[Column], parts: Sequence[str], form: Form) -> Sequence[Column]:
    """Choose a column for each of these text parts, from left to right, skipping ids, numbers and speakers."""
    is_translation = form is TRANSLATION
    # Recordings of single words have few distinct transcripts. Only a header can tell those from speakers.
    texts_may_repeat = any(part.kind is Kind.PATH for part in form)

    def may_be_text(column: Column) -> bool:
        if is_translation and column.name.language:
            return True
        if column.name.is_remark or are_codes(column.sample):
            return False
        if are_categories(column.sample):
            return texts_may_repeat and not column.name.written
        return True

    candidates = [column for column in unused if may_be_text(column)]
    if not candidates and parts == [form[0].name] and not is_translation:  # Comments may be what is classified.
        candidates = [column for column in unused if column.name.is_remark and are_sentences(column.sample)]
    if len(candidates) > len(parts):
        candidates = [column for column in candidates if are_texts(column.sample)] or candidates
    needs_both_sides = is_translation and len(parts) == 2
    if needs_both_sides and len(candidates) > 2 and not all(column.name.language for column in candidates):
        candidates = _find_correlated_pair(candidates) or candidates

    if len(candidates) < len(parts):
        raise ColumnError(f"has too few columns of text for the {' and the '.join(parts)}")
    if len(candidates) > len(parts):
        raise _ambiguous(" or the ".join(parts), candidates)
    return candidates


def _find_correlated_pair(columns: Sequence[Column]) -> list[Column]:
    """Return the only two columns whose text lengths correlate, as those of translations do, or else none."""
    if len(columns[0].sample) < _MIN_ROWS_TO_CORRELATE:
        return []
    with np.errstate(invalid="ignore", divide="ignore"):  # A column's lengths may be constant.
        correlation = np.corrcoef([[len(cell) for cell in column.sample] for column in columns])
    pairs = itertools.combinations(range(len(columns)), 2)
    correlated = [pair for pair in pairs if correlation[pair] > _MIN_LENGTH_CORRELATION]
    if len(correlated) != 1:
        return []
    return [columns[index] for index in correlated[0]]


def _guess_number_or_path_column(unused: Sequence[Column], part: Part) -> Column:
    """Choose the only column of numbers, or of paths."""
    has_kind = are_numbers if part.kind is Kind.NUMBER else are_paths
    candidates = [column for column in unused if has_kind(column.sample)]
    if not candidates:
        raise ColumnError(f"has no column for the {part.name}")
    if len(candidates) > 1:
        raise ColumnError(f"has several columns that may be the {part.name}")
    return candidates[0]


def _distinct_labels(column: Column) -> set[str]:
    return {label_key(cell) for cell in set(column.sample) if cell}


def _may_be_label(column: Column) -> bool:
    """Whether a column has a few short values, each of them several times."""
    labels = _distinct_labels(column)
    has_few_values = 1 < len(labels) <= len(column.sample) / _MIN_ROWS_PER_LABEL
    return has_few_values and max(map(len, labels)) <= _MAX_LABEL_CHARS


def _guess_label_column(unused: Sequence[Column]) -> Column:
    """Choose the only column that looks like labels, or else the one with the fewest and shortest values."""
    candidates = [column for column in unused if _may_be_label(column)]
    if len(candidates) > 1:
        raise _ambiguous("label", candidates)
    if candidates:
        return candidates[0]
    if unused:
        best = min(unused, key=lambda column: (len(_distinct_labels(column)), sum(map(len, column.sample))))
        has_repeats = len(_distinct_labels(best)) < len(best.sample)
        if has_repeats or len(best.sample) < _MIN_ROWS_TO_EXPECT_REPEATS:
            return best
    raise ColumnError("has no column of labels")


def _check_label_is_unambiguous(chosen: Column, part: Part, unused: Sequence[Column]) -> None:
    """Raise if another column could as well be the label, and divides the examples into other classes."""
    if chosen.name.key in _LABEL_NAMES:
        return
    alternatives = [column for column in unused if _may_be_label(column) or column.name.core in part.aliases.split()]
    conflicting = [column for column in alternatives if not _have_same_classes(chosen, column)]
    if conflicting:
        raise _ambiguous("label", [chosen, *conflicting])


def _have_same_classes(first: Column, second: Column) -> bool:
    """Whether the labels of two columns correspond one to one, as class numbers and class names do."""
    combinations = set(zip(map(label_key, first.sample), map(label_key, second.sample), strict=True))
    return len(combinations) == len(_distinct_labels(first)) == len(_distinct_labels(second))
