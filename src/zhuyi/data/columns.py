"""Finding a table's header, and its source and target columns."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from zhuyi.config.errors import InputError
from zhuyi.config.languages import Languages, language_named
from zhuyi.data.spool import held
from zhuyi.data.table import Row, Table

_ROLES = (
    {
        "source",
        "src",
        "input",
        "original",
        "quelle",
        "quelltext",
        "ausgangstext",
        "原文",
        "源文",
        "源语言",
        "源文本",
        "输入",
        "源",
    },
    {"target", "tgt", "trg", "output", "translation", "translated", "reference", "ref", "ziel", "zieltext"}
    | {"übersetzung", "译文", "譯文", "翻译", "翻譯", "目标", "目标语言", "目标文本", "訳文", "输出"},
)
_FILLERS = {"text", "texts", "sentence", "sentences", "segment", "string", "simplified", "traditional", "句子", "文本"}
BOOKKEEPING = {"id", "index", "date", "author", "url", "序号", "编号"}
# These are no side of a pair, though another task may have its text or label in one.
_OTHER_NAMES = BOOKKEEPING | {"key", "no", "nr", "note", "notes", "comment", "comments", "domain", "status", "score"}
_OTHER_NAMES |= {"context", "备注", "column", "col"}
_SAMPLE = 1000


@dataclass(frozen=True)
class Layout:
    columns: tuple[int, int]
    names: list[str] | None
    above: Sequence[Row]
    """Titles and the like, before the header or the first example."""
    rows: Sequence[Row]
    width: int

    @property
    def languages(self) -> Languages:
        source, target = (_language(self.names[column]) if self.names else None for column in self.columns)
        return source, target

    def __str__(self) -> str:
        if self.names:
            return "columns {!r} → {!r}".format(*(self.names[column] for column in self.columns))
        return "no header, columns {} → {}".format(*(column + 1 for column in self.columns))


def filled_width(row: Row) -> int:
    return next((len(row.cells) - i for i, cell in enumerate(reversed(row.cells)) if cell.strip()), 0)


def find_layout(table: Table, wanted: tuple[str, ...] | None, languages: Languages) -> Layout:
    """Columns as `wanted`, else by their names and the known `languages`, else by position."""
    rows = held(row for row in table.rows if row.problem or filled_width(row))
    names, above = table.names, rows[:0]
    if names is None:
        header = _header(rows, wanted)
        # Without a header, a title is known by having fewer cells than the rows below.
        first = next((i for i, row in enumerate(rows[:20]) if len(row.cells) > 1), 0) if header is None else header
        above, rows = rows[:first], rows[first:]
        if header is not None:
            names, rows = [cell.strip() for cell in rows[0].cells[: filled_width(rows[0])]], rows[1:]
    sample = [row for row in rows[:: max(1, len(rows) // _SAMPLE)] if not row.problem]
    if not sample:
        raise InputError(f"{table.file} has no examples below its header.")
    usual = Counter(len(row.cells) for row in sample).most_common(1)[0][0]
    width = max(usual, len(names or []))
    if names:
        names = names + [""] * (width - len(names))
    columns = [[row.cells[i].strip() if i < len(row.cells) else "" for row in sample] for i in range(width)]
    chosen = _as_wanted(wanted, names, width) if wanted else _choose(columns, names, languages)
    if chosen is None:
        raise _doubt(table.file, columns, names, wanted)
    return Layout(chosen, names, above, rows, width)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _words(name: str) -> list[str]:
    name = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name.rpartition(".")[2] or name)
    name = re.sub("原文|译文|譯文|翻译|翻譯|(?<![源标])文本|句子", r" \g<0> ", name)
    return re.findall(r"[^\W\d_]+", name.casefold())


def _language(name: str) -> str | None:
    """The language of a column named like "de", "German text", "text_de" or "Source (de-DE)"."""
    words = [word for word in _words(name) if word not in _FILLERS | _ROLES[0] | _ROLES[1]]
    if len(words) == 2 and language_named(words[1]) == language_named(words[0]):
        words.pop()
    return language_named("-".join(words)) or (
        language_named(words[0]) if len(words) == 2 and re.search("[(（]", name) else None
    )


def _role(name: str) -> int | None:
    words = [word for word in _words(name) if word not in _FILLERS]
    rest = [word for word in words if word not in _ROLES[0] | _ROLES[1]]
    if rest and (_language(name) is None or rest[-1] in _OTHER_NAMES):  # As in source_id and target_lang.
        return None
    return next((role for role, known in enumerate(_ROLES) if known.intersection(words)), None)


def _header(rows: Sequence[Row], wanted: tuple[str, ...] | None) -> int | None:
    """The first row, among the first few, whose cells are names of columns."""
    asked = {name.casefold() for name in wanted or () if not name.isdigit()}
    for index, row in enumerate(rows[:20]):
        cells = [cell.strip() for cell in row.cells if cell.strip()]
        if asked and asked <= {cell.casefold() for cell in cells}:
            return index
        # In a glossary, "it" and "es" may well follow other pairs, and "Quelle" translate as "source".
        above = [other for other in rows[:index] if _filled(other) >= len(cells)]
        if len(cells) < 2 or (above and (len(above) > 3 or rows[index - 1].line == row.line - 1)):
            continue
        meanings = [_meaning(cell) for cell in cells if _is_name(cell)]
        if len(set(meanings)) > 1 or (len(meanings) == 1 and meanings[0] in ((0, None), (1, None)) and not above):
            return index
    return None


def _meaning(name: str) -> object:
    """What a column's name says. Two that say the same are a word and its translation."""
    role, language = _role(name), _language(name)
    has_variant = language and len(_words(name)) > 1  # As zh-CN and zh-TW do.
    return name.casefold() if has_variant or (role, language) == (None, None) else (role, language)


def _is_name(cell: str) -> bool:
    words = _words(cell)
    if not words or len(cell) > 40 or cell[-1] in ".!?。！？":
        return False
    return _role(cell) is not None or _language(cell) is not None or set(words) <= _OTHER_NAMES | _FILLERS


def _as_wanted(wanted: tuple[str, ...], names: list[str] | None, width: int) -> tuple[int, int] | None:
    def find(name: str) -> int | None:
        for short in (False, True):
            found = [
                i
                for i, other in enumerate(names or [])
                if (other.rpartition(".")[2] if short else other).casefold() == name.casefold()
            ]
            if len(found) == 1:
                return found[0]
        return int(name) - 1 if re.fullmatch("[0-9]{1,6}", name) and 1 <= int(name) <= width else None

    source, target = map(find, wanted) if len(wanted) == 2 else (None, None)
    return None if source is None or target is None or source == target else (source, target)


def _choose(columns: list[list[str]], names: list[str] | None, languages: Languages) -> tuple[int, int] | None:
    filled = [i for i, cells in enumerate(columns) if any(cells)]
    texts = filled if len(filled) == len(columns) == 2 else [i for i in filled if is_text(columns[i])]
    if names:
        roles = [[i for i in filled if _role(names[i]) == role and not _is_label(columns[i])] for role in (0, 1)]
        # "ID" and "No" are Indonesian and Norwegian only where one of those is asked for.
        spoken = {i: code for i in texts if (code := _language(names[i])) and code not in {"id", "no"} - {*languages}}
        sides = [[i for i in spoken if spoken[i] == language] for language in languages]
        if languages[0] != languages[1] and all(len(side) == 1 for side in sides):
            return sides[0][0], sides[1][0]
        if len(spoken) >= 2 and not set(roles[0] + roles[1]) & set(spoken):
            texts = list(spoken)  # Beside "de" and "en", a column "source" says where the text came from.
        elif all(len(role) == 1 for role in roles):
            return roles[0][0], roles[1][0]
        elif len(texts) > 2:
            texts = [i for i in texts if i in spoken or not set(_words(names[i])) & _OTHER_NAMES]
        if len(texts) == 2:
            backwards = texts[1] in (sides[0] or roles[0]) or texts[0] in (sides[1] or roles[1])
            return (texts[1], texts[0]) if backwards else (texts[0], texts[1])
        if len(spoken) > 2:
            return None
    elif len(filled) == 2:
        texts = filled
    if len(texts) > 2 and len(columns[0]) >= 30:
        # A translation is about as long as its source; notes and credits are not.
        with np.errstate(invalid="ignore", divide="ignore"):
            likeness = np.corrcoef([[len(cell) for cell in columns[i]] for i in texts])
        alike = [pair for pair in itertools.combinations(range(len(texts)), 2) if likeness[pair] > 0.5]
        texts = [texts[i] for i in alike[0]] if len(alike) == 1 else texts
    return (texts[0], texts[1]) if len(texts) == 2 else None


def is_text(cells: list[str]) -> bool:
    """Not numbers, dates, identifiers, addresses, labels, or a column that is mostly empty."""
    filled = [cell for cell in cells if cell]
    coded = sum(re.fullmatch(r"[\W\d_]+|(?=\S*([\d_/]|\w\.\w))[!-~]+", cell) is not None for cell in filled)
    return coded < 0.8 * len(filled) and not _is_label(cells) and len(filled) > 0.2 * len(cells)


def _is_label(cells: list[str]) -> bool:
    """A few single words, over and over."""
    filled = [cell for cell in cells if cell]
    kinds = set(filled)
    few_words = len(kinds) <= min(12, len(filled) / 5) and all(re.fullmatch(r"[\w-]{1,12}", kind) for kind in kinds)
    return few_words or (len(filled) >= 3 and len(kinds) == 1)


def listed_columns(columns: list[list[str]], names: list[str] | None) -> str:
    examples = [next((cell[:30] for cell in cells if cell), "") for cells in columns[:30]]
    return "; ".join(f"{i + 1}{' ' + names[i] if names and names[i] else ''} ({e!r})" for i, e in enumerate(examples))


def _doubt(file: str, columns: list[list[str]], names: list[str] | None, wanted: tuple[str, ...] | None) -> InputError:
    listed = listed_columns(columns, names)
    if wanted and len(wanted) != 2:
        return InputError(f"For pairs, --columns takes two names or numbers, source first. {file} has: {listed}.")
    if wanted:
        return InputError(f"{file} has no two columns {wanted[0]!r} and {wanted[1]!r}. It has: {listed}.")
    if sum(map(any, columns)) < 2:
        return InputError(f"{file} has text in one column only, but a pair needs two. It has: {listed}.")
    return InputError(
        f"Which columns of {file} are source and target? It has: {listed}. Name or number them, as in --columns 1,2."
    )
