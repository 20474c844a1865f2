"""Normalising class labels: merging the spellings of one class, and recognising missing values."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction

_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(?:[.,][0-9]{1,30})?(?:e[-+][0-9]{1,2})?")
_SEPARATOR_BETWEEN_LETTERS = re.compile(r"(?<=[^\W\d_])[_-](?=[^\W\d_])")
_EXCEL_ERRORS = {"#n/a", "#na", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!", "#nv"}
_MISSING = {"", "nan", "-nan", "n/a", "<na>", "null", "\\n"} | _EXCEL_ERRORS
"""How pandas, databases and Excel write a missing value."""
_MAYBE_MISSING = {"na", "none", "nil", "-", "--", "?"}
"""Missing values that may also be classes, such as "NA" for North America."""


def label_key(label: str) -> str:
    """Return what all spellings of a label share: "1" for "1.0", and "very good" for "Very_Good"."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if _NUMBER.fullmatch(text):
        value = Fraction(text.replace(",", "."))
        return str(value) if value.denominator == 1 else text  # 1.10 may be section 1.10, and so differ from 1.1.
    text = text.rstrip(".。") or text
    return _SEPARATOR_BETWEEN_LETTERS.sub(" ", text)


def label_normalizer(known: Sequence[str]) -> Callable[[str], str]:
    """Return a function that respells a label as one of the `known` labels. It leaves an unknown one unchanged."""
    known_labels = set(known)
    label_by_key = {label_key(label): label for label in known}

    def respell(label: str) -> str:
        if label in known_labels:
            return label
        return label_by_key.get(label_key(label), label)

    return respell


def is_missing(label: str) -> bool:
    """Whether a label certainly stands for a missing value, as "NaN" does."""
    return label.strip().casefold() in _MISSING


def classes_of(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to its class, which is named by its most frequent spelling. Missing values are left out."""
    spellings_by_key: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        if not is_missing(label):
            spellings_by_key[label_key(label)][label] = count
    class_sizes = {key: spellings.total() for key, spellings in spellings_by_key.items() if key not in _MAYBE_MISSING}
    are_numeric = len(class_sizes) > 1 and all(map(_is_number_or_boolean, class_sizes))
    smallest_class = min(class_sizes.values(), default=0)

    class_by_label: dict[str, str] = {}
    for key, spellings in spellings_by_key.items():
        # Among numbers, or beside classes that are all far larger, "NA" is a missing value.
        if key in _MAYBE_MISSING and (are_numeric or spellings.total() < smallest_class / 2):
            continue
        if len(spellings) > 1 and _NUMBER.fullmatch(key):
            class_name = key
        else:
            [(class_name, _)] = spellings.most_common(1)
        class_by_label |= dict.fromkeys(spellings, class_name)
    return class_by_label


def _is_number_or_boolean(key: str) -> bool:
    return _NUMBER.fullmatch(key) is not None or key in ("true", "false")
