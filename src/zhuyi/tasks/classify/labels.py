"""Matching the labels of test data to those of a model."""

import re
from collections.abc import Iterable, Sequence

from zhuyi.console import say
from zhuyi.data.labels import label_key


def match_labels(given: Iterable[str], known: Sequence[str]) -> dict[str, str]:
    """The model's label for each that has one: by name, as a short or long form of it, or by its number from 0."""
    labels = sorted(set(given))
    matched = {label: match for label in labels if (match := _by_name(label, known))}
    for label in sorted(matched, key=len, reverse=True):  # PERSON is PER, so PERCENT is not.
        if len(label) > len(matched[label]) and list(matched.values()).count(matched[label]) > 1:
            del matched[label]
    # Where the model's own are such as "1 star", a 1 might be that or the next.
    unnumbered = not any(re.search(r"\d", re.sub(r"^LABEL_\d+$", "", label)) for label in known)
    keys = {label: label_key(label) for label in labels}
    if unnumbered and all(re.fullmatch("[0-9]{1,6}", key) and int(key) < len(known) for key in keys.values()):
        matched = {label: known[int(key)] for label, key in keys.items()}
    if guessed := [f"{label} as {other}" for label, other in matched.items() if label != other]:
        say(f"Taking the label {', '.join(guessed[:20])}.")
    return matched


def _by_name(label: str, known: Sequence[str]) -> str | None:
    def is_alike(other: str) -> bool:
        short, long = sorted((label.casefold(), other.casefold()), key=len)
        return long.startswith(short) and (long[len(short) :].isalpha() if len(short) >= 3 else long[len(short)] == " ")

    equal = [other for other in known if other == label] or [o for o in known if label_key(o) == label_key(label)]
    found = equal or list(filter(is_alike, known))
    return found[0] if len(found) == 1 else None
