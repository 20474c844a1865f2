"""A tree with a label on each node, drawn from the spans of a trace's findings."""

import matplotlib
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from zhuyi.config.errors import InputError
from zhuyi.views.sheet import Sheet
from zhuyi.views.trace_file import Contents

_MOST_WORDS, _LEVEL = 150, 0.42  # Inches.


def draw_tree(contents: Contents) -> Figure:
    """A thicker branch carries more of its parent's weight. A label is paler where the model is less sure."""
    words, weights = contents.axes["source"].labels, contents.maps["cross"].weights[0, 0]
    if len(words) > _MOST_WORDS:
        raise InputError(f"Over {_MOST_WORDS} words do not fit in a drawn tree. A .json file holds any.")
    labels = sorted({finding.label for finding in contents.findings})
    sheet = Sheet(1, 1, [*words, *labels])
    axes, renderer = sheet.figure.add_axes((0, 0, 1, 1)), sheet.canvas.get_renderer()
    texts = [
        axes.text(0, -0.75, word, ha="center", va="baseline", fontsize=11, **sheet.text) for word in sheet.labels(words)
    ]
    least = 0.3 + 0.1 * max(map(len, sheet.labels(labels)))
    widths = [max(least, text.get_window_extent(renderer).width / sheet.figure.dpi + 0.15) for text in texts]

    waiting: list[tuple[float, int, range]] = []
    branches, thicknesses = [], []
    for finding, row in zip(contents.findings, weights, strict=True):
        if waiting and contents.axes["source"].offsets[waiting[-1][2].stop - 1][1] == finding.end:
            right, left = waiting.pop(), waiting.pop()
            x, height, span = (left[0] + right[0]) / 2, 1 + max(left[1], right[1]), range(left[2].start, right[2].stop)
            branches += [[(x, height), (child[0], child[1])] for child in (left, right)]
            thicknesses += [0.4 + 4 * float(row[child[2].start : child[2].stop].sum()) for child in (left, right)]
        else:
            first = waiting[-1][2].stop if waiting else 0
            x, height, span = sum(widths[:first]) + widths[first] / 2, 0, range(first, first + 1)
            texts[first].set_x(x)
        waiting.append((x, height, span))
        hue = matplotlib.colormaps["tab10"](labels.index(finding.label) % 10)[:3]
        box = {
            "boxstyle": "round,pad=0.3",
            "fc": [1 - (1 - part) * 0.55 * finding.probability for part in hue],
            "ec": hue,
        }
        axes.text(
            x, height, sheet.labels([finding.label])[0], ha="center", va="center", fontsize=10, bbox=box, **sheet.text
        )
    axes.add_collection(LineCollection(branches, colors="#8c8c8c", linewidths=thicknesses))
    size = sum(widths), _LEVEL * (waiting[0][1] + 1.6)
    sheet.figure.set(size_inches=size, dpi=min(200, 8000 / max(size)))
    axes.set(xlim=(0, size[0]), ylim=(-1, waiting[0][1] + 0.6))
    axes.set_axis_off()
    return sheet.figure
