"""What the cells of a column hold: numbers, codes, categories or text. Each function takes a sample of a column."""

import re
from collections.abc import Sequence

from zhuyi.languages import WORDLESS_LETTER

NUMBER = re.compile(r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?%?")
_CODE = re.compile(
    r"(?=\S*?(?:[\d_/\\]|\w[.:]\w|[a-z][A-Z]))[!-~]+"  # 17, utt_01, menu.open, a/b.wav, saveAs
    r"|\d[\d./-]{7,9}[ T]\d\d?:\d\d.{0,16}"  # A date with a time
    r"|\S+\.(?:wav|mp3|flac|ogg|m4a|jpe?g|png)"
)
_CATEGORY = re.compile(r"[\w-]{1,12}(?: [\w-]{1,12})?")
_MOST = 0.8


def are_numbers(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return sum(NUMBER.fullmatch(cell) is not None for cell in filled) > _MOST * len(filled)


def is_code(cell: str) -> bool:
    return _CODE.fullmatch(cell) is not None


def are_codes(cells: Sequence[str]) -> bool:
    """Whether most cells are numbers, dates, identifiers, keys or paths."""
    filled = [cell for cell in cells if cell]
    return sum(map(is_code, filled)) > _MOST * len(filled)


def are_categories(cells: Sequence[str]) -> bool:
    """Whether the cells are a few words or names over and over, as labels and speakers are."""
    filled = [cell for cell in cells if cell]
    values = set(filled)
    are_few = _are_alike(filled) or 0 < len(values) <= len(filled) / 5
    return are_few and all(map(_CATEGORY.fullmatch, values))


def _are_alike(cells: Sequence[str]) -> bool:
    return len(cells) >= 3 and len(set(cells)) == 1


def are_sentences(cells: Sequence[str]) -> bool:
    """Whether most cells have several words."""
    return sum(" " in cell or WORDLESS_LETTER.search(cell) is not None for cell in cells) > len(cells) / 2


def are_texts(cells: Sequence[str]) -> bool:
    """Whether the cells are running text or words, in a column that is not mostly empty."""
    with_letters = sum(any(map(str.isalpha, cell)) for cell in cells)
    if with_letters <= (1 - _MOST) * len(cells):
        return False
    return not (are_codes(cells) or are_categories(cells) or _are_alike(cells))
