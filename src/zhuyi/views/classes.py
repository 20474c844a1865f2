"""The scores of each class, and what is taken for what, as lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from zhuyi.config.messages import shortened

_MOST_COLUMNS = 20


def class_table(scores: Mapping[str, Any]) -> list[str]:
    classes, confusion = scores["classes"], scores.get("confusion")
    given = list(classes) if confusion and len(classes) <= _MOST_COLUMNS else []
    rows = [["", "precision", "recall", "f1", "count", *(f"as {shortened(label, 12)}" for label in given)]]
    for label, each in classes.items():
        shares = (f"{each[name]:.3f}" for name in ("precision", "recall", "f1"))
        taken = (str(scores["confusion"][label].get(other, 0)) for other in given)
        rows.append([shortened(label, 30), *shares, str(each["count"]), *taken])
    return aligned(rows)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The first column to the left, and the others to the right. A Chinese character is two wide."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    gaps = ([" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in rows)
    return [
        "  ".join([row[0] + gap[0], *map(str.__add__, gap[1:], row[1:])]).rstrip()
        for row, gap in zip(rows, gaps, strict=True)
    ]
