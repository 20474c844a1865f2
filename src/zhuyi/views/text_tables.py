"""Plain-text tables, such as a classifier's per-class scores and confusion matrix."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.cells import cell_len

from zhuyi.console import shortened

_METRICS = ("precision", "recall", "f1")
_MAX_CONFUSION_COLUMNS = 20
_MAX_HEADER_LENGTH = 12
_MAX_LABEL_LENGTH = 30


def classification_report(scores: Mapping[str, Any]) -> list[str]:
    """Format each class's precision, recall, F1 and count, with the confusion matrix if the classes are few."""
    classes = scores["classes"]
    shows_confusion = scores.get("confusion") and len(classes) <= _MAX_CONFUSION_COLUMNS
    predicted_labels = list(classes) if shows_confusion else []

    header = ["", *_METRICS, "count"]
    header += [f"as {shortened(label, _MAX_HEADER_LENGTH)}" for label in predicted_labels]
    rows = [header]
    for label, class_scores in classes.items():
        metrics = [f"{class_scores[name]:.3f}" for name in _METRICS]
        confusion = [str(scores["confusion"][label].get(predicted, 0)) for predicted in predicted_labels]
        rows.append([shortened(label, _MAX_LABEL_LENGTH), *metrics, str(class_scores["count"]), *confusion])
    return format_table(rows)


def format_table(rows: Sequence[Sequence[str]]) -> list[str]:
    """Format rows as lines of a table, with the first column left-aligned and the others right-aligned.

    Widths are counted in terminal cells, of which a Chinese character takes two.
    """
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        cells = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - cell_len(cell))
            cells.append(cell + padding if column == 0 else padding + cell)
        lines.append("  ".join(cells).rstrip())
    return lines
