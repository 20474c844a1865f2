"""Draw attention and word alignments with matplotlib: a heat map, a grid of all heads, or lines between words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, QuadMesh
from matplotlib.colorbar import Colorbar
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from zhuyi.config.options import ViewOptions
from zhuyi.console import shortened
from zhuyi.errors import InputError
from zhuyi.views.attention_maps import Floats, MapLayout, merge_token_groups
from zhuyi.views.charts import BLUE, GREY, LIGHT_GREY, ORANGE
from zhuyi.views.fonts import is_right_to_left
from zhuyi.views.overlays import draw_overlay
from zhuyi.views.plot import Plot, capped_dpi
from zhuyi.views.trace_file import Selection, TraceData
from zhuyi.views.tree import draw_tree
from zhuyi.views.word_alignment import GoldAlignment, Link

# Lengths are in inches.
_MAX_CELL_SIZE = 0.3
_MAX_HEAT_MAP_SIZE = 12
_MIN_TICK_SPACING = 0.1
_THUMBNAIL_SIZE = 1.3
_LINES_HEIGHT = 1.9
_MIN_WORD_GAP = 0.14

_MAX_WORDS_IN_A_ROW = 150
_MAX_LINES_PIXELS = 12_000
_MIN_LINE_WEIGHT = 0.03
_MAX_VECTOR_CELLS = 20_000  # More cells than this are rasterized, even in SVG and PDF.
_FAINT_WEIGHT = 0.3  # If all weights are below this, the colour scale ends at the largest instead of at 1.
_MAX_HEADS_LISTED = 4

_CAPTIONS = {
    "en": {
        "encoder": "Encoder self-attention",
        "decoder": "Decoder self-attention",
        "cross": "Cross-attention",
        "layer": "layer {}",
        "head": "head {}",
        "mean": "mean of {} heads",
        "weight": "weight",
        "comma": ", ",
        "ablated": " switched off",
        "input_rows": "rows by the token read",
        "tick_stride": "1 token in {} labelled",
    },
    "zh": {
        "encoder": "编码器自注意力",
        "decoder": "解码器自注意力",
        "cross": "交叉注意力",
        "layer": "第 {} 层",
        "head": "第 {} 头",
        "mean": "{} 个头的平均",
        "weight": "权重",
        "comma": "，",
        "ablated": " 已关闭",
        "input_rows": "各行标为读入的词元",
        "tick_stride": "每 {} 个词元标出一个",
    },
}
Captions = Mapping[str, str]


class _LineStyle(NamedTuple):
    colour: str
    opacity: float = 1.0
    dashes: Any = "-"


_LINK_STYLES = {
    "right": _LineStyle(BLUE),
    "wrong": _LineStyle(ORANGE, dashes="--"),
    "missed": _LineStyle(GREY, dashes=":"),
}


def draw_trace(contents: TraceData, options: ViewOptions) -> Figure:
    """Draw the view of a trace that the options ask for, by default the one that suits its input."""
    if contents.shows_tree(options):
        return draw_tree(contents)
    selection = contents.select(options)
    if options.view in ("reading", "arithmetic"):
        raise InputError(f"The {options.view} view is saved from the .html page. Figures: heatmap, lines, overview.")
    captions = _CAPTIONS[options.label_lang or "en"]
    maps = contents.maps[selection.kind]
    layout = maps.layout
    key_axis = contents.axes[layout.keys]
    query_axis = contents.axes[layout.row_axis(selection.step)]
    rows = query_axis.token_groups(options.words)
    columns = key_axis.token_groups(options.words)

    if options.view == "overview":
        layers = [maps.head_weights(layer, selection.heads) for layer in layout.layers]
        merged = [merge_token_groups(weights, rows, columns) for weights in layers]
        return _draw_overview(merged, layout, selection, captions)

    # An ablated head is all zeros, and would only dim the mean.
    active_heads = [head for head in selection.heads if (selection.layer, head) not in layout.ablated]
    heads = active_heads or selection.heads
    weights = merge_token_groups(_mean_over_heads(maps.head_weights(selection.layer, heads)), rows, columns)
    title = _title(contents, selection, heads, captions)
    row_labels = [group.label for group in rows]
    column_labels = [group.label for group in columns]

    canvas = key_axis.canvas
    if canvas and options.view is None:
        if layout.queries != layout.keys:
            return draw_overlay(canvas, weights, row_labels, title)
        if canvas.first:  # Of the self-attention among patches, only the [CLS] row is worth an overlay.
            return draw_overlay(canvas, weights[: canvas.first], row_labels[: canvas.first], title)
    if options.view == "lines":
        return _draw_lines(column_labels, row_labels, _weight_lines(weights), title)
    return _draw_heat_map(weights, row_labels, column_labels, title, captions)


def draw_links(
    source: Sequence[str], target: Sequence[str], links: Sequence[Link], gold: GoldAlignment | None
) -> Figure:
    """Draw a word alignment. Given a gold alignment, mark each link as right, wrong or missed."""
    if gold is None:
        return _draw_lines(source, target, dict.fromkeys(links, _LineStyle(BLUE)), title="")
    lines = dict.fromkeys(gold.sure, _LINK_STYLES["missed"])
    for link in links:
        lines[link] = _LINK_STYLES["right" if link in gold.possible else "wrong"]
    figure = _draw_lines(source, target, lines, title="")
    handles = [Line2D([], [], color=style.colour, linestyle=style.dashes) for style in _LINK_STYLES.values()]
    [axes] = figure.axes
    axes.legend(handles, list(_LINK_STYLES), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False)
    return figure


def _mean_over_heads(weights: Floats) -> Floats:
    """Average `[heads, queries, keys]` over heads. A cell stays NaN only if it is masked in every head."""
    masked = np.isnan(weights).all(0)
    return np.where(masked, np.float32("nan"), np.nan_to_num(weights).mean(0))


def _title(contents: TraceData, selection: Selection, averaged_heads: Sequence[int], captions: Captions) -> str:
    """Describe a figure, as in "Cross-attention, layer 2, head 0 + 3"."""
    kind, layer = selection.kind, selection.layer
    layout = contents.maps[kind].layout
    parts = [captions[kind], captions["layer"].format(layer)]

    count = len(averaged_heads)
    if count == 1 or (count <= _MAX_HEADS_LISTED and count < len(layout.heads)):
        parts.append(captions["head"].format(" + ".join(map(str, averaged_heads))))
    else:
        parts.append(captions["mean"].format(count))

    # A trace of a user's own model knows only of the ablated heads that were recorded.
    ablated_here = [f"{kind}:{layer}:{head}" for head in selection.heads if (layer, head) in layout.ablated]
    ablated = contents.ablated or ablated_here
    if ablated:
        parts.append(shortened(" ".join(ablated), 50) + captions["ablated"])
    if layout.row_axis(selection.step) == layout.reading:
        parts.append(captions["input_rows"])
    return captions["comma"].join(parts)


def _draw_cells(axes: Axes, weights: Floats, rasterized: bool) -> QuadMesh:
    """Draw `[queries, keys]` as coloured cells. Masked (NaN) cells are transparent over a hatched background."""
    if np.isnan(weights).any():
        background = Rectangle(
            (0, 0), 1, 1, transform=axes.transAxes, hatch="////", fc="#f0f0f0", ec=LIGHT_GREY, lw=0, zorder=0
        )
        axes.add_patch(background)
    mesh = axes.pcolormesh(np.ma.masked_invalid(weights), cmap="Blues", vmin=0, vmax=1, rasterized=rasterized)
    axes.set(xticks=[], yticks=[], ylim=(len(weights), 0))
    axes.spines[:].set(color=LIGHT_GREY, linewidth=0.6)
    return mesh


def _label_colour_bar(plot: Plot, bar: Colorbar, label: str) -> None:
    bar.set_label(label, fontsize=9, **plot.text_style)
    bar.ax.tick_params(labelsize=8)


def _draw_heat_map(weights: Floats, rows: list[str], columns: list[str], title: str, captions: Captions) -> Figure:
    cell_size = min(_MAX_CELL_SIZE, _MAX_HEAT_MAP_SIZE / max(weights.shape))
    width = cell_size * len(columns)
    height = cell_size * len(rows)
    tick_stride = math.ceil(_MIN_TICK_SPACING / cell_size)
    if tick_stride > 1:
        title += captions["comma"] + captions["tick_stride"].format(tick_stride)
    plot = Plot(width + 3, height + 2.2, [*rows, *columns, title, captions["weight"]])
    top = 0.6 + height

    axes = _add_axes(plot.figure, left=1.8, top=top, width=width, height=height)
    mesh = _draw_cells(axes, weights, rasterized=weights.size > _MAX_VECTOR_CELLS)
    largest = np.nanmax(weights, initial=0)
    if 0 < largest < _FAINT_WEIGHT:
        mesh.set_clim(0, float(largest))
    _label_cells(plot, axes, rows, columns, tick_stride, font_size=min(10, 60 * cell_size * tick_stride))
    axes.set_xlabel(title, fontsize=10, labelpad=10, **plot.text_style)

    bar_axes = _add_axes(plot.figure, left=1.95 + width, top=top, width=0.12, height=min(height, 2.5))
    _label_colour_bar(plot, plot.figure.colorbar(mesh, cax=bar_axes), captions["weight"])
    return plot.figure


def _add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Add axes whose position is given in inches from the figure's bottom left corner."""
    figure_width, figure_height = figure.get_size_inches()
    bottom = top - height
    return figure.add_axes((left / figure_width, bottom / figure_height, width / figure_width, height / figure_height))


def _label_cells(plot: Plot, axes: Axes, rows: list[str], columns: list[str], stride: int, font_size: float) -> None:
    """Label every `stride`-th row and column of a heat map. Column labels are slanted unless all are short."""
    row_style: dict[str, Any] = {"fontsize": font_size, **plot.text_style}
    column_style = dict(row_style)
    if not all(len(label) <= 2 or label in ("<s>", "</s>") for label in columns):
        column_style.update(rotation=50, ha="left", rotation_mode="anchor")
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_xticks(np.arange(0, len(columns), stride) + 0.5, plot.labels(columns[::stride]), **column_style)
    axes.set_yticks(np.arange(0, len(rows), stride) + 0.5, plot.labels(rows[::stride]), **row_style)


def _draw_overview(weights: list[Floats], layout: MapLayout, selection: Selection, captions: Captions) -> Figure:
    """Draw a grid of small heat maps, with a row for each layer and a column for each selected head."""
    layers, heads = layout.layers, selection.heads
    plot = Plot(_THUMBNAIL_SIZE * len(heads) + 1.2, _THUMBNAIL_SIZE * len(layers) + 0.7, list(captions.values()))
    plot.figure.set_layout_engine("constrained")
    grid = plot.figure.subplots(len(layers), len(heads), squeeze=False)
    small_text: dict[str, Any] = {"fontsize": 9, **plot.text_style}
    for (row, column), axes in np.ndenumerate(grid):
        head_weights = weights[row][column]
        mesh = _draw_cells(axes, head_weights, rasterized=grid.size * head_weights.size > _MAX_VECTOR_CELLS)
        if (layers[row], heads[column]) in layout.ablated:
            axes.text(0.5, 0.5, captions["ablated"].strip(), transform=axes.transAxes, ha="center", **small_text)
        if row == 0:
            axes.set_title(captions["head"].format(heads[column]), **small_text)
        if column == 0:
            axes.set_ylabel(captions["layer"].format(layers[row]), **small_text)
    plot.figure.suptitle(captions[selection.kind], fontsize=11, **plot.text_style)
    bar = plot.figure.colorbar(mesh, ax=grid, shrink=min(0.9, 2 / len(layers)))
    _label_colour_bar(plot, bar, captions["weight"])
    return plot.figure


def _weight_lines(weights: Floats) -> dict[Link, _LineStyle]:
    """Return a line from key to query for each weight that is large enough to see, as opaque as the weight."""
    lines = {}
    for query, key in np.argwhere(weights > _MIN_LINE_WEIGHT).tolist():
        lines[key, query] = _LineStyle(BLUE, opacity=min(1.0, float(weights[query, key])))
    return lines


def _draw_lines(top: Sequence[str], bottom: Sequence[str], lines: Mapping[Link, _LineStyle], title: str) -> Figure:
    """Draw two rows of words, and a line for each pair of indices `(top, bottom)` in `lines`."""
    if max(len(top), len(bottom)) > _MAX_WORDS_IN_A_ROW:
        raise InputError(
            f"Over {_MAX_WORDS_IN_A_ROW} words do not fit in a row. A heat map or the .html view shows them."
        )
    plot = Plot(1, _LINES_HEIGHT, [*top, *bottom, title])  # The width is set once the words are measured.
    axes = plot.figure.add_axes((0, 0.1, 1, 0.8))
    top_row = _WordRow(plot, axes, top, baseline=1.08)
    bottom_row = _WordRow(plot, axes, bottom, baseline=-0.17)
    width = max(1.0, top_row.min_width, bottom_row.min_width)
    top_x = top_row.justify(width)
    bottom_x = bottom_row.justify(width)

    for (top_index, bottom_index), style in lines.items():
        ends = [(top_x[top_index], 1), (bottom_x[bottom_index], 0)]
        line = LineCollection([ends], colors=style.colour, alpha=style.opacity, linestyles=style.dashes, linewidths=1.5)
        axes.add_collection(line)
    plot.figure.set(size_inches=(width, _LINES_HEIGHT), dpi=capped_dpi(width, _MAX_LINES_PIXELS))
    axes.set(xlim=(0, width), ylim=(-0.25, 1.25))
    axes.set_title(title, fontsize=10, **plot.text_style)
    axes.set_axis_off()
    return plot.figure


class _WordRow:
    """A row of words that is drawn and measured first, and spaced out once the figure's width is known."""

    def __init__(self, plot: Plot, axes: Axes, words: Sequence[str], baseline: float) -> None:
        self._right_to_left = is_right_to_left(words)
        self._texts = [
            axes.text(0, baseline, label, ha="center", va="baseline", fontsize=11, **plot.text_style)
            for label in plot.labels(words)
        ]
        self._widths = np.array([plot.text_width(text) + _MIN_WORD_GAP for text in self._texts])
        self.min_width: float = self._widths.sum()

    def justify(self, width: float) -> NDArray[np.float64]:
        """Spread the words evenly over `width`, and return the x of each word's centre."""
        extra_gap = (width - self.min_width) / max(1, len(self._texts))
        slots = self._widths + extra_gap
        centres = slots.cumsum() - slots / 2
        if self._right_to_left:
            centres = width - centres
        for text, centre in zip(self._texts, centres, strict=True):
            text.set_x(centre)
        return centres
