"""Draw the binary tree of a Tree-LSTM, with the predicted label on each node."""

from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from zhuyi.errors import InputError
from zhuyi.views.charts import GREY
from zhuyi.views.plot import Plot, capped_dpi
from zhuyi.views.predictions import Prediction
from zhuyi.views.trace_file import TraceData

_MAX_WORDS = 150
_MAX_PIXELS_PER_SIDE = 8000
_LEVEL_HEIGHT = 0.42  # Inches.
_WORD_GAP = 0.15  # Inches.
_MAX_FILL_STRENGTH = 0.55  # Of a node's colour, at a probability of 1.


class _Node(NamedTuple):
    x: float
    level: int
    """0 for a leaf."""
    words: slice
    children: tuple["_Node", ...] = ()


def draw_tree(contents: TraceData) -> Figure:
    """Draw the tree whose nodes are the findings of a trace.

    A thicker branch carries more of its parent's weight. A label is paler where the model is less confident.
    """
    source = contents.axes["source"]
    if len(source.labels) > _MAX_WORDS:
        raise InputError(f"Over {_MAX_WORDS} words do not fit in a drawn tree. A .json file holds any.")
    classes = sorted({finding.label for finding in contents.findings})
    plot = Plot(1, 1, [*source.labels, *classes])  # The size is set once the tree is laid out.
    axes = plot.figure.add_axes((0, 0, 1, 1))
    min_word_width = 0.3 + 0.1 * max(map(len, plot.labels(classes)))  # Room for the label above a word.
    word_centres, width = _draw_words(plot, axes, source.labels, min_word_width)
    nodes = _lay_out(contents.findings, source.offsets, word_centres)

    branches = []
    thicknesses = []
    node_weights = contents.maps["cross"].weights[0, 0]
    for node, finding, word_weights in zip(nodes, contents.findings, node_weights, strict=True):
        _draw_node(plot, axes, node, finding, classes.index(finding.label))
        for child in node.children:
            branches.append([(node.x, node.level), (child.x, child.level)])
            thicknesses.append(0.4 + 4 * float(word_weights[child.words].sum()))
    axes.add_collection(LineCollection(branches, colors=GREY, linewidths=thicknesses))

    root = nodes[-1]
    height = _LEVEL_HEIGHT * (root.level + 1.6)
    plot.figure.set(size_inches=(width, height), dpi=capped_dpi(max(width, height), _MAX_PIXELS_PER_SIDE))
    axes.set(xlim=(0, width), ylim=(-1, root.level + 0.6))
    axes.set_axis_off()
    return plot.figure


def _draw_words(plot: Plot, axes: Axes, words: Sequence[str], min_width: float) -> tuple[list[float], float]:
    """Draw the words in a row below the leaves, and return their centres and the row's width, in inches."""
    centres = []
    widths: list[float] = []
    for label in plot.labels(words):
        text = axes.text(0, -0.75, label, ha="center", va="baseline", fontsize=11, **plot.text_style)
        width = max(min_width, plot.text_width(text) + _WORD_GAP)
        centre = sum(widths) + width / 2
        text.set_x(centre)
        centres.append(centre)
        widths.append(width)
    return centres, sum(widths)


def _lay_out(
    findings: Sequence[Prediction], word_offsets: Sequence[tuple[int, int]], word_centres: Sequence[float]
) -> list[_Node]:
    """Rebuild the tree by shift-reduce from findings in post-order, and return a positioned node for each."""
    nodes = []
    stack: list[_Node] = []
    next_word = 0
    for finding in findings:
        # A parent ends where its right child does, whereas a leaf reaches one word further.
        if stack and finding.end == word_offsets[next_word - 1][1]:
            right = stack.pop()
            left = stack.pop()
            level = 1 + max(left.level, right.level)
            node = _Node((left.x + right.x) / 2, level, slice(left.words.start, right.words.stop), (left, right))
        else:
            node = _Node(word_centres[next_word], 0, slice(next_word, next_word + 1))
            next_word += 1
        stack.append(node)
        nodes.append(node)
    return nodes


def _draw_node(plot: Plot, axes: Axes, node: _Node, finding: Prediction, class_index: int) -> None:
    palette = matplotlib.colormaps["tab10"]
    colour = palette(class_index % palette.N)[:3]
    fill = [1 - (1 - channel) * _MAX_FILL_STRENGTH * finding.probability for channel in colour]
    box = {"boxstyle": "round,pad=0.3", "fc": fill, "ec": colour}
    label = plot.label(finding.label)
    axes.text(node.x, node.level, label, ha="center", va="center", fontsize=10, bbox=box, **plot.text_style)
