"""Labels as people and programs spell them: which are one class, and which stand for a missing value."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction

_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(?:[.,][0-9]{1,30})?(?:e[-+][0-9]{1,2})?")
# As pandas, Excel and databases write a missing value.
_MISSING = {"", "nan", "-nan", "n/a", "<na>", "null", "\\n"}
_MISSING |= {"#n/a", "#na", "#value!", "#ref!", "#div/0!", "#name?", "#num!", "#null!", "#nv"}
_MAYBE_MISSING = {"na", "none", "nil", "-", "--", "?"}
"""These may also be classes, such as North America or no offence."""


def label_key(label: str) -> str:
    """Return what all spellings of a label share: "1" for "1.0", and "very good" for "Very_Good"."""
    text = " ".join(unicodedata.normalize("NFKC", label).casefold().split())
    if _NUMBER.fullmatch(text):
        value = Fraction(text.replace(",", "."))
        return str(value) if value.denominator == 1 else text  # 1.10 may be the tenth part of section 1.
    text = text.rstrip(".。") or text
    return re.sub(r"(?<=[^\W\d_])[_-](?=[^\W\d_])", " ", text)


def spelling_of(known: Sequence[str]) -> Callable[[str], str]:
    """Return a function that spells a label as it is among the `known` ones, or leaves it as it is."""
    exact = set(known)
    by_key = {label_key(label): label for label in known}
    return lambda label: label if label in exact else by_key.get(label_key(label), label)


def is_missing(label: str) -> bool:
    return label.strip().casefold() in _MISSING


def classes_of(labels: Iterable[str]) -> dict[str, str]:
    """Map each label to its class, which is named by its commonest spelling. Missing values are left out."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        if not is_missing(label):
            spellings[label_key(label)][label] = count
    sizes = {key: counts.total() for key, counts in spellings.items() if key not in _MAYBE_MISSING}
    are_values = len(sizes) > 1 and all(_NUMBER.fullmatch(key) or key in ("true", "false") for key in sizes)
    classes: dict[str, str] = {}
    for key, counts in spellings.items():
        # Among numbers, or beside classes that are all far larger, "NA" is a gap in the data.
        if key in _MAYBE_MISSING and sizes and (are_values or counts.total() < min(sizes.values()) / 2):
            continue
        is_number = len(counts) > 1 and _NUMBER.fullmatch(key)
        classes |= dict.fromkeys(counts, key if is_number else counts.most_common(1)[0][0])
    return classes
