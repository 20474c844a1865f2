"""Choosing the columns of a table that hold the parts of an example, for every task.

The columns are those of `--columns`; else those with the parts' names; else those that can hold the parts, in their
order. Doubt is an error that lists the columns.
"""

import itertools
import random
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from zhuyi.console import shortened
from zhuyi.data.cells import are_categories, are_codes, are_numbers, are_sentences, are_texts
from zhuyi.data.column_names import SOURCE_NAMES, TARGET_NAMES, ColumnName, key_of, parse_name
from zhuyi.data.header import find_header, is_total, title_length
from zhuyi.data.labels import label_key
from zhuyi.data.spool import spooled
from zhuyi.data.table import Row, Table
from zhuyi.errors import InputError, pluralize
from zhuyi.languages import Languages, language_named

_SAMPLE = 1000
_MOST_LISTED = 30
_LONGEST_LABEL = 40
_FEWEST_ROWS_TO_CORRELATE = 30
_FEWEST_ROWS_TO_REPEAT = 10
_LABEL_NAMES = ("label", "labels", "gold_label", "标签")
"""A column with such a name is the label, whatever stands beside it."""


class Kind(Enum):
    TEXT = auto()
    LABEL = auto()
    PATH = auto()
    NUMBER = auto()


class Part(NamedTuple):
    """A part of an example, such as its text or its label."""

    name: str
    aliases: str
    """The names that its column may have, the likeliest first."""
    kind: Kind = Kind.TEXT
    optional: bool = False
    verbatim: bool = False
    """The space around it stays, since offsets count it."""
    unlisted: bool = False
    """It is found only by its name, and `--columns` passes it over."""


Form = Sequence[Part]
TRANSLATION = (Part("source", SOURCE_NAMES), Part("target", TARGET_NAMES))
"""Its columns may also be named for their languages."""


@dataclass(eq=False)
class Column:
    name: ColumnName
    places: list[int]
    """Of its cells in a row. A list in a record has a cell for each item."""
    sample: list[str]

    def __str__(self) -> str:
        return repr(self.name.written) if self.name.written else str(self.places[0] + 1)


Choice = dict[str, Column]
"""By the name of the part."""


@dataclass(frozen=True)
class Layout:
    """Where a table has its examples."""

    table: Table
    form: Form
    chosen: Choice
    columns: Sequence[Column]
    title: Sequence[Row]
    rows: Sequence[Row]
    width: int

    def problem(self, row: Row) -> str | None:
        """Say why the cells of a row cannot be trusted."""
        # A separator inside a text shifts the cells after it, and nothing tells which text it was.
        if len(row.cells) > self.width and self.table.delimited and "".join(row.cells[self.width :]).strip():
            return "more cells than the table has columns"
        return row.problem

    def __str__(self) -> str:
        facts = ["columns " + ", ".join(f"{column} ({part})" for part, column in self.chosen.items())]
        if not any(column.name.written for column in self.columns):
            facts[0] = f"no header, {facts[0]}"
        if unused := [str(it) for it in self.columns if it not in self.chosen.values() and any(it.sample)]:
            facts.append(f"not used: {', '.join(unused[:_MOST_LISTED])}")
        if self.title:
            text = shortened(" ".join(cell for row in self.title for cell in row.filled), 40)
            facts.append(f"{pluralize(len(self.title), 'line')} above taken as a title ({text!r})")
        return "; ".join(facts)


def find_layout(
    table: Table, forms: Sequence[Form], wanted: Sequence[str] | None, languages: Languages = (None, None)
) -> Layout:
    """Find a table's header and choose its columns, in the first of the `forms` that it names, or else in the last."""
    title, names, rows = _split_header(table, forms, wanted)
    sample = _sample(rows)
    if not sample:
        raise InputError(f"{table.file} has no examples below its header.")
    width = max(Counter(map(len, sample)).most_common(1)[0][0], len(names))
    columns = _columns(names + [""] * (width - len(names)), sample, join_lists=TRANSLATION not in forms)
    if table.is_ordered and not (wanted and all(map(str.isdigit, wanted))):
        wanted = [column.name.written for column in columns]
    try:
        if wanted:
            form, chosen = forms[-1], _as_wanted(columns, forms[-1], wanted)
        else:
            form, chosen = _choose(columns, forms, languages)
    except _DoubtError as doubt:
        raise InputError(
            f"Which columns of {table.file} are meant? It {doubt}. Its columns: {_listed(columns)}. "
            f"Name or number them with --columns, in the order {_orders(forms[-1])}."
        ) from None
    ordered = {part.name: chosen[part.name] for part in form if part.name in chosen}
    return Layout(table, form, ordered, columns, title, rows, width)


def _sample(rows: Sequence[Row]) -> list[list[str]]:
    """Return the cells of some sound rows. Even steps would meet one label only, where labels take turns."""
    indices = sorted(random.Random(0).sample(range(len(rows)), min(len(rows), _SAMPLE)))
    sound = [row for row in map(rows.__getitem__, indices) if not row.problem]
    return [row.cells for row in sound or itertools.islice((row for row in rows if not row.problem), _SAMPLE)]


class _DoubtError(Exception):
    """Says what is wrong with the columns, in words that follow "The file"."""


def _listed(columns: Sequence[Column]) -> str:
    def entry(column: Column) -> str:
        example = shortened(next(filter(None, column.sample), ""), 30)
        return " ".join(filter(None, [str(column.places[0] + 1), column.name.written, f"({example!r})"]))

    return "; ".join(map(entry, columns[:_MOST_LISTED]))


def _orders(form: Form) -> str:
    listed = [part for part in form if not part.unlisted]
    orders = [",".join(part.name for part in listed if not part.optional), ",".join(part.name for part in listed)]
    return " or ".join(dict.fromkeys(orders))


def _split_header(
    table: Table, forms: Sequence[Form], wanted: Sequence[str] | None
) -> tuple[Sequence[Row], list[str], Sequence[Row]]:
    """Return a table's title, the names of its columns, and the rows of its examples."""
    rows = spooled(row for row in table.rows if not row.is_blank)
    if table.names is not None or table.is_dictionary or not rows:
        return [], list(table.names or ()), rows
    if is_total(last := rows[-1]):
        rows = spooled(itertools.chain(itertools.islice(rows, len(rows) - 1), [last._replace(problem="a total")]))
    parts = {alias: part.name for form in forms for part in form for alias in part.aliases.split()}

    def meaning(cell: str) -> Hashable:
        name = parse_name(cell)
        if name.language and not name.is_metadata and TRANSLATION in forms:
            is_variety = "_" in name.key  # As zh-CN and zh-TW are.
            return name.key if is_variety else name.language
        other = "other" if name.is_metadata or name.is_remark else None
        return parts.get(name.key) or parts.get(name.core) or other

    index = find_header(rows, meaning, set(parts.values()), [name for name in wanted or () if not name.isdigit()])
    if index is None:
        first = title_length(rows)
        return rows[:first], [], rows[first:] if first else rows
    header = rows[index].cells
    names = [cell.strip() for cell in header]
    while not names[-1]:
        names.pop()
    # Files that were joined have the header at each seam.
    others = itertools.islice(rows, index + 1, None)
    below = spooled(row._replace(problem="the header again") if row.cells == header else row for row in others)
    if _has_row_names(len(header), below[:_SAMPLE]):
        names.insert(0, "")
    return rows[:index], names, below


def _has_row_names(header_width: int, rows: Sequence[Row]) -> bool:
    """Whether each row begins with a number that has no cell in the header, as R writes a table."""
    is_wider = all(len(row.cells) == header_width + 1 for row in rows) and any(row.cells[-1].strip() for row in rows)
    return is_wider and len({row.cells[0] for row in rows if row.cells[0].isdigit()}) == len(rows)


def _columns(names: Sequence[str], sample: Sequence[Sequence[str]], join_lists: bool) -> list[Column]:
    places: dict[Hashable, list[int]] = defaultdict(list)
    for place, written in enumerate(names):
        places[key_of(written) if written and join_lists else place].append(place)
    columns = []
    for group in places.values():
        first = group[0]
        cells = [row[first].strip() if first < len(row) else "" for row in sample]
        name = re.sub(r"\.\d+", "", names[first]) if join_lists else names[first]
        columns.append(Column(parse_name(name), group, cells))
    return columns


def _as_wanted(columns: Sequence[Column], form: Form, wanted: Sequence[str]) -> Choice:
    listed = [part for part in form if not part.unlisted]
    parts = listed if len(wanted) == len(listed) else [part for part in listed if not part.optional]
    if len(parts) != len(wanted):
        raise _DoubtError(f"needs {pluralize(len(parts), 'column')} here, but --columns gives {len(wanted)}")
    found = [_wanted_column(columns, name) for name in wanted]
    if len({column.places[0] for column in found}) < len(found):
        raise _DoubtError("needs different columns here, but --columns gives one twice")
    chosen = {part.name: column for part, column in zip(parts, found, strict=True)}
    return chosen | _by_name(columns, [part for part in form if part.unlisted])


def _wanted_column(columns: Sequence[Column], name: str) -> Column:
    """Find a column by its name, the last part of a nested name, its language, or its number from 1."""
    key = key_of(name)
    language = language_named(name) if "_" not in key else None
    named = (
        [it for it in columns if it.name.written.casefold() == name.casefold()]
        or [it for it in columns if it.name.key in (key, f"{key}.text")]
        or [it for it in columns if it.name.key.endswith(f".{key}")]
        or [it for it in columns if language and it.name.language == language]
    )
    if len(named) == 1:
        return named[0]
    for column in columns:
        for place in column.places:
            if name == str(place + 1):
                return Column(column.name, [place], column.sample)
    raise _DoubtError(f"has {'several columns' if named else 'no column'} {name!r}")


def _choose(columns: Sequence[Column], forms: Sequence[Form], languages: Languages) -> tuple[Form, Choice]:
    for form in forms:
        if form is TRANSLATION:
            columns, chosen = _translation_by_name(columns, languages)
        else:
            chosen = _by_name(columns, form)
        missing = [part for part in form if not part.optional and part.name not in chosen]
        if not missing:
            break
    free = [it for it in columns if it not in chosen.values() and any(it.sample) and not it.name.is_metadata]
    for part in form:
        if part.kind is Kind.LABEL and part.name in chosen:
            _refuse_other_labels(chosen[part.name], part, free)
    # Each other kind is easier to tell than text, which takes what is left.
    for part in (part for part in missing if part.kind is not Kind.TEXT):
        chosen[part.name] = _label_column(free) if part.kind is Kind.LABEL else _only_column(free, part)
        free.remove(chosen[part.name])
    if texts := [part.name for part in missing if part.kind is Kind.TEXT]:
        chosen |= zip(texts, _text_columns(free, texts, form), strict=True)
    return form, chosen


def _by_name(columns: Sequence[Column], form: Form) -> Choice:
    """Choose the columns that have the parts' names. An exact name goes before one like "Review text"."""
    chosen: Choice = {}
    for exact in (True, False):
        for part in form:
            if part.name in chosen or (part.optional and not exact):
                continue
            for alias in part.aliases.split():
                named = [it for it in columns if alias == (it.name.key if exact else it.name.core)]
                named = [it for it in named if it not in chosen.values() and (exact or not it.name.is_metadata)]
                if len(named) == 1:
                    chosen[part.name] = named[0]
                    break
    return chosen


def _translation_by_name(columns: Sequence[Column], languages: Languages) -> tuple[list[Column], Choice]:
    """Return the columns that may be a side of a pair, and those that their languages or roles choose."""
    spoken = [column for column in columns if _is_in_language(column, languages)]
    for column in spoken:  # Its text has shown that this "id" is a language.
        column.name = column.name._replace(is_metadata=False)
    by_language: Choice = {}
    for part, language in zip(TRANSLATION, languages, strict=True):
        named = [column for column in spoken if column.name.language == language]
        if len(named) == 1 and languages[0] != languages[1]:
            by_language[part.name] = named[0]
    if len(by_language) == 2:
        return spoken, by_language
    # Beside "de" and "en", or beside two texts, a column "source" says where the text came from.
    if len(spoken) >= 2 and not any(column.name.core for column in spoken):
        return spoken, by_language
    if sum(are_texts(column.sample) and not column.name.is_remark for column in columns) >= 2:
        columns = [it for it in columns if it in spoken or not (are_codes(it.sample) or are_categories(it.sample))]
    by_role = _by_name(columns, TRANSLATION)
    return list(columns), {part: it for part, it in by_language.items() if it not in by_role.values()} | by_role


def _is_in_language(column: Column, languages: Languages) -> bool:
    if column.name.language and column.name.is_metadata:  # "id" and "no" are also Indonesian and Norwegian.
        return are_texts(column.sample) and (are_sentences(column.sample) or column.name.language in languages)
    return column.name.language is not None


def _text_columns(free: Sequence[Column], parts: Sequence[str], form: Form) -> Sequence[Column]:
    """Choose a column for each of these parts, in their order. None is a column of ids, numbers or speakers."""
    # Recordings of single words have few transcripts. Only a header can tell those from speakers.
    may_repeat = any(part.kind is Kind.PATH for part in form)

    def may_be_text(column: Column) -> bool:
        if form is TRANSLATION and column.name.language:
            return True
        if column.name.is_remark or are_codes(column.sample):
            return False
        return not are_categories(column.sample) or (may_repeat and not column.name.written)

    found = list(filter(may_be_text, free))
    if not found and parts == [form[0].name] and form is not TRANSLATION:  # Comments may be what is classified.
        found = [column for column in free if column.name.is_remark and are_sentences(column.sample)]
    if len(found) > len(parts):
        found = [column for column in found if are_texts(column.sample)] or found
    if len(found) > len(parts) == 2 and form is TRANSLATION and not all(column.name.language for column in found):
        found = _alike_in_length(found) or found
    if len(found) < len(parts):
        raise _DoubtError(f"has too few columns of text for the {' and the '.join(parts)}")
    if len(found) > len(parts):
        raise _DoubtError(f"has several columns that may be the {' or the '.join(parts)}: {', '.join(map(str, found))}")
    return found


def _alike_in_length(columns: Sequence[Column]) -> list[Column]:
    """Return the only two columns whose lengths go together, as a translation's do and those of credits do not."""
    if len(columns[0].sample) < _FEWEST_ROWS_TO_CORRELATE:
        return []
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.corrcoef([[len(cell) for cell in column.sample] for column in columns])
    pairs = [pair for pair in itertools.combinations(range(len(columns)), 2) if correlation[pair] > 0.5]
    return [columns[index] for index in pairs[0]] if len(pairs) == 1 else []


def _only_column(free: Sequence[Column], part: Part) -> Column:
    """Choose the one column of numbers, or of paths."""
    if part.kind is Kind.NUMBER:
        found = [column for column in free if are_numbers(column.sample)]
    else:
        found = [column for column in free if _are_paths(column.sample)]
    if len(found) != 1:
        raise _DoubtError(f"has {'several columns that may be' if found else 'no column for'} the {part.name}")
    return found[0]


def _are_paths(cells: Sequence[str]) -> bool:
    return sum(re.search(r"\.[A-Za-z][A-Za-z\d]{1,3}$", cell) is not None for cell in cells) > len(cells) / 2


def _values(column: Column) -> set[str]:
    return {label_key(cell) for cell in set(column.sample) if cell}


def _may_be_label(column: Column) -> bool:
    """Whether it has a few short values, each several times."""
    values = _values(column)
    return 1 < len(values) <= len(column.sample) / 3 and max(map(len, values)) <= _LONGEST_LABEL


def _label_column(free: Sequence[Column]) -> Column:
    """Choose the column with the fewest values, unless another may be the label too."""
    repeating = list(filter(_may_be_label, free))
    if len(repeating) > 1:
        raise _DoubtError(f"has several columns that may be the label: {', '.join(map(str, repeating))}")
    found = min(repeating or free, key=lambda it: (len(_values(it)), sum(map(len, it.sample))), default=None)
    if found is None or len(_values(found)) == len(found.sample) >= _FEWEST_ROWS_TO_REPEAT:
        raise _DoubtError("has no column of labels")
    return found


def _refuse_other_labels(chosen: Column, part: Part, free: Sequence[Column]) -> None:
    """Raise a doubt if another column could as well be the label. One that only renames the classes does no harm."""
    if chosen.name.key in _LABEL_NAMES:
        return
    classes = list(map(label_key, chosen.sample))
    rivals = [chosen]
    for column in free:
        if _may_be_label(column) or column.name.core in part.aliases.split():
            combinations = set(zip(classes, map(label_key, column.sample), strict=True))
            if not len(combinations) == len(_values(column)) == len(_values(chosen)):
                rivals.append(column)
    if len(rivals) > 1:
        raise _DoubtError(f"has several columns that may be the label: {', '.join(map(str, rivals))}")
