"""Guessing the type of a column from a sample of its cells: numbers, codes, categories or text."""

import re
from collections.abc import Sequence

from zhuyi.languages import WORDLESS_LETTER

NUMBER = re.compile(r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?%?")
_CODE = re.compile(
    r"(?=\S*?(?:[\d_/\\]|\w[.:]\w|[a-z][A-Z]))[!-~]+"  # 17, utt_01, menu.open, a/b.wav, saveAs
    r"|\d[\d./-]{7,9}[ T]\d\d?:\d\d.{0,16}"  # A date with a time
    r"|\S+\.(?:wav|mp3|flac|ogg|m4a|jpe?g|png)"  # A media file, in any script
)
_CATEGORY = re.compile(r"[\w-]{1,12}(?: [\w-]{1,12})?")  # One or two short words
_MAJORITY = 0.8  # A column has a type if over this fraction of its cells do. Real data has some noise.
_MIN_CELLS_PER_CATEGORY = 5
_MIN_CELLS_TO_BE_CONSTANT = 3


def are_numbers(cells: Sequence[str]) -> bool:
    """Whether most of the cells that are not empty are numbers."""
    filled = [cell for cell in cells if cell]
    numbers = sum(1 for cell in filled if NUMBER.fullmatch(cell))
    return numbers > _MAJORITY * len(filled)


def is_code(cell: str) -> bool:
    """Whether a cell is a number, a date, an identifier, a key or a path."""
    return _CODE.fullmatch(cell) is not None


def are_codes(cells: Sequence[str]) -> bool:
    """Whether most of the cells that are not empty are numbers, dates, identifiers, keys or paths."""
    filled = [cell for cell in cells if cell]
    return sum(map(is_code, filled)) > _MAJORITY * len(filled)


def are_categories(cells: Sequence[str]) -> bool:
    """Whether the cells repeat a few short values, as labels and speakers do."""
    filled = [cell for cell in cells if cell]
    values = set(filled)
    has_few_values = _are_constant(filled) or 0 < len(values) <= len(filled) / _MIN_CELLS_PER_CATEGORY
    return has_few_values and all(map(_CATEGORY.fullmatch, values))


def _are_constant(cells: Sequence[str]) -> bool:
    return len(cells) >= _MIN_CELLS_TO_BE_CONSTANT and len(set(cells)) == 1


def are_sentences(cells: Sequence[str]) -> bool:
    """Whether over half of the cells have several words, or a script that is written without spaces."""
    sentences = sum(1 for cell in cells if " " in cell or WORDLESS_LETTER.search(cell))
    return sentences > len(cells) / 2


def are_texts(cells: Sequence[str]) -> bool:
    """Whether the cells are sentences or words, in a column that is not mostly empty."""
    with_letters = sum(1 for cell in cells if any(map(str.isalpha, cell)))
    if with_letters <= (1 - _MAJORITY) * len(cells):
        return False
    return not (are_codes(cells) or are_categories(cells) or _are_constant(cells))


def are_paths(cells: Sequence[str]) -> bool:
    """Whether over half of the cells end in a file suffix."""
    paths = sum(1 for cell in cells if re.search(r"\.[A-Za-z][A-Za-z\d]{1,3}$", cell))
    return paths > len(cells) / 2
