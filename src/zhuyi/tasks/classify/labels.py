"""Matching the labels of test data to those of a model."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from zhuyi.console import say
from zhuyi.data.labels import label_key

_MAX_LISTED_LABELS = 30
_MIN_ABBREVIATION_LENGTH = 3
_UNNAMED_LABEL = re.compile(r"LABEL_\d+")  # What transformers calls the classes of a config that names none.
_CLASS_INDEX = re.compile("[0-9]{1,6}")


def list_labels(labels: Sequence[str]) -> str:
    """Join labels for a message, leaving out the end of a long list."""
    return ", ".join(labels[:_MAX_LISTED_LABELS])


def match_labels(data_labels: Iterable[str], model_labels: Sequence[str]) -> dict[str, str]:
    """Map each label of the data to the model's, where there is one, and print the matches that are not literal.

    Labels match by class index, if all are indices; else by name, or as a short and a long form of one name.
    """
    labels = sorted(set(data_labels))
    matched = _match_by_index(labels, model_labels) or _match_by_name(labels, model_labels)
    if renamed := [f"{label} as {model_label}" for label, model_label in matched.items() if label != model_label]:
        say(f"Taking the label {list_labels(renamed)}.")
    return matched


def _match_by_index(labels: Sequence[str], model_labels: Sequence[str]) -> dict[str, str]:
    """Read the labels as class indices from 0. Return no matches unless all of them can be read so."""
    # If the model's labels are such as "1 star", a 1 could mean that class or the next.
    if any(re.search(r"\d", label) and not _UNNAMED_LABEL.fullmatch(label) for label in model_labels):
        return {}
    matched = {}
    for label in labels:
        key = label_key(label)
        if not _CLASS_INDEX.fullmatch(key) or int(key) >= len(model_labels):
            return {}
        matched[label] = model_labels[int(key)]
    return matched


def _match_by_name(labels: Sequence[str], model_labels: Sequence[str]) -> dict[str, str]:
    matched = {}
    for label in labels:
        if model_label := _find_by_name(label, model_labels):
            matched[label] = model_label
    # Of several long forms of one label, only the shortest matches: PERSON is PER, so PERCENT is not.
    match_counts = Counter(matched.values())
    for label in sorted(matched, key=len, reverse=True):
        model_label = matched[label]
        if len(label) > len(model_label) and match_counts[model_label] > 1:
            del matched[label]
            match_counts[model_label] -= 1
    return matched


def _find_by_name(label: str, model_labels: Sequence[str]) -> str | None:
    """Return the model's label that is most like this one, or None if there is none or there are several."""
    candidates = [other for other in model_labels if other == label]
    if not candidates:
        candidates = [other for other in model_labels if label_key(other) == label_key(label)]
    if not candidates:
        candidates = [other for other in model_labels if _one_abbreviates_other(label, other)]
    return candidates[0] if len(candidates) == 1 else None


def _one_abbreviates_other(first: str, second: str) -> bool:
    """Return whether two labels are a short and a long form, as "neg" and "negative" are, or "1" and "1 star"."""
    short, long = sorted((first.casefold(), second.casefold()), key=len)
    if not long.startswith(short):
        return False
    remainder = long.removeprefix(short)
    if len(short) < _MIN_ABBREVIATION_LENGTH:
        return remainder.startswith(" ")
    return remainder.isalpha()
