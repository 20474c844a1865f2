"""Figures for papers: a heat map, an overview of all heads, and the lines between two rows of words."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, QuadMesh
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from zhuyi.config.errors import InputError
from zhuyi.config.messages import shortened
from zhuyi.config.options import PictureOptions
from zhuyi.views.fonts import runs_leftward
from zhuyi.views.links import Gold, Link
from zhuyi.views.maps import Floats, Layout, merged
from zhuyi.views.overlays import draw_overlay
from zhuyi.views.sheet import Sheet
from zhuyi.views.trace_file import Contents
from zhuyi.views.tree import draw_tree

_BLUE, _ORANGE, _GREY = "#0072b2", "#d55e00", "#8c8c8c"
_CELL, _LARGEST_MAP, _THUMBNAIL = 0.3, 12, 1.3  # Inches.
_MOST_WORDS_IN_A_ROW, _MOST_SHAPES = 150, 20_000
_WORDS = {
    "en": {"encoder": "Encoder self-attention", "decoder": "Decoder self-attention", "cross": "Cross-attention"}
    | {"layer": "layer {}", "head": "head {}", "mean": "mean of {} heads", "weight": "weight", "comma": ", "}
    | {"off": " switched off", "reads": "rows by the token read", "every": "1 token in {} labelled"},
    "zh": {"encoder": "编码器自注意力", "decoder": "解码器自注意力", "cross": "交叉注意力"}
    | {"layer": "第 {} 层", "head": "第 {} 头", "mean": "{} 个头的平均", "weight": "权重", "comma": "，"}
    | {"off": " 已关闭", "reads": "各行标为读入的词元", "every": "每 {} 个词元标出一个"},
}


def draw_trace(contents: Contents, options: PictureOptions) -> Figure:
    if contents.shows_tree(options):
        return draw_tree(contents)
    kind, layer, heads, step = contents.opening(options)
    maps, words = contents.maps[kind], _WORDS[options.label_lang or "en"]
    layout = maps.layout
    queries = (layout.reading if step == "reads" else None) or layout.queries
    rows, columns = (contents.axes[name].units(options.words) for name in (queries, layout.keys))
    chosen = [layout.heads.index(head) for head in heads]
    if options.view == "overview":
        layers = [merged(maps.with_gaps(index)[chosen], rows, columns) for index in range(len(layout.layers))]
        return _overview(layers, layout.model_copy(update={"heads": heads}), kind, words)
    if options.view in ("reading", "arithmetic"):
        raise InputError(f"The {options.view} view is saved from the .html page. Figures: heatmap, lines, overview.")
    off = [head for head in heads if (layer, head) in layout.ablated]
    live = [head for head in heads if head not in off] or heads
    each = maps.with_gaps(layout.layers.index(layer))[[layout.heads.index(head) for head in live]]
    weights = merged(np.where(np.isnan(each).all(0), np.float32("nan"), np.nan_to_num(each).mean(0)), rows, columns)
    named = words["head"].format(" + ".join(map(str, live)))
    which = named if len(live) < min(5, max(2, len(layout.heads))) else words["mean"].format(len(live))
    ablated = contents.ablated or [f"{kind}:{layer}:{head}" for head in off]
    notes = [shortened(" ".join(ablated), 50) + words["off"]] * bool(ablated)
    notes += [words["reads"]] * (queries == layout.reading)
    title = words["comma"].join([words[kind], words["layer"].format(layer), which, *notes])
    above, below = [unit.label for unit in columns], [unit.label for unit in rows]
    if (canvas := contents.axes[layout.keys].canvas) and options.view is None:
        # Among the cells of an image, only a token that stands for the whole has a row that all want to see.
        shown = slice(canvas.first or None) if layout.queries == layout.keys else slice(None)
        if layout.queries != layout.keys or canvas.first:
            return draw_overlay(canvas, weights[shown], below[shown], title)
    if options.view == "lines":
        lines = {(i, j): (_BLUE, min(1.0, float(weights[j, i])), "-") for j, i in np.argwhere(weights > 0.03).tolist()}
        return _lines(above, below, lines, title)
    return _heat_map(weights, below, above, title, words)


def draw_links(source: Sequence[str], target: Sequence[str], links: Sequence[Link], gold: Gold | None) -> Figure:
    if gold is None:
        return _lines(source, target, dict.fromkeys(links, (_BLUE, 1.0, "-")), "")
    styles: dict[str, Any] = {"right": (_BLUE, 1.0, "-"), "wrong": (_ORANGE, 1.0, "--"), "missed": (_GREY, 1.0, ":")}
    lines = dict.fromkeys(gold.sure, styles["missed"])
    lines |= {link: styles["right" if link in gold.possible else "wrong"] for link in links}
    figure = _lines(source, target, lines, "")
    samples = [Line2D([], [], color=colour, linestyle=dashes) for colour, _, dashes in styles.values()]
    figure.axes[0].legend(samples, list(styles), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=3, frameon=False)
    return figure


def _cells(axes: Axes, weights: Floats, as_pixels: bool) -> QuadMesh:
    if np.isnan(weights).any():  # Masked cells are left open, and show this.
        under = Rectangle(
            (0, 0), 1, 1, transform=axes.transAxes, hatch="////", fc="#f0f0f0", ec="#b0b0b0", lw=0, zorder=0
        )
        axes.add_patch(under)
    mesh = axes.pcolormesh(np.ma.masked_invalid(weights), cmap="Blues", vmin=0, vmax=1, rasterized=as_pixels)
    axes.set(xticks=[], yticks=[], ylim=(len(weights), 0))
    axes.spines[:].set(color="#b0b0b0", linewidth=0.6)
    return mesh


def _heat_map(weights: Floats, rows: list[str], columns: list[str], title: str, words: Mapping[str, str]) -> Figure:
    cell = min(_CELL, _LARGEST_MAP / max(weights.shape))
    width, height = cell * len(columns), cell * len(rows)
    every, legend = math.ceil(0.1 / cell), words["weight"]
    title += (words["comma"] + words["every"].format(every)) * (every > 1)
    sheet = Sheet(width + 3, height + 2.2, [*rows, *columns, title, legend])

    def place(left: float, across: float, down: float) -> Axes:
        whole = sheet.figure.get_size_inches()
        return sheet.figure.add_axes(
            (left / whole[0], (0.6 + height - down) / whole[1], across / whole[0], down / whole[1])
        )

    axes = place(1.8, width, height)
    mesh = _cells(axes, weights, weights.size > _MOST_SHAPES)
    if 0 < np.nanmax(weights, initial=0) < 0.3:
        mesh.set_clim(0, float(np.nanmax(weights)))
    size: dict[str, Any] = {"fontsize": min(10, 60 * cell * every), **sheet.text}
    upright = all(len(label) <= 2 or label in ("<s>", "</s>") for label in columns)
    slant: dict[str, Any] = {} if upright else {"rotation": 50, "ha": "left", "rotation_mode": "anchor"}
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_xticks(np.arange(len(columns))[::every] + 0.5, sheet.labels(columns)[::every], **(size | slant))
    axes.set_yticks(np.arange(len(rows))[::every] + 0.5, sheet.labels(rows)[::every], **size)
    axes.set_xlabel(title, fontsize=10, labelpad=10, **sheet.text)
    bar = sheet.figure.colorbar(mesh, cax=place(1.95 + width, 0.12, min(height, 2.5)))
    bar.set_label(legend, fontsize=9, **sheet.text)
    bar.ax.tick_params(labelsize=8)
    return sheet.figure


def _overview(weights: list[Floats], layout: Layout, kind: str, words: Mapping[str, str]) -> Figure:
    layers, heads = layout.layers, layout.heads
    sheet = Sheet(_THUMBNAIL * len(heads) + 1.2, _THUMBNAIL * len(layers) + 0.7, list(words.values()))
    sheet.figure.set_layout_engine("constrained")
    grid = sheet.figure.subplots(len(layers), len(heads), squeeze=False)
    for (row, column), axes in np.ndenumerate(grid):
        mesh = _cells(axes, weights[row][column], grid.size * weights[row][column].size > _MOST_SHAPES)
        if (layers[row], heads[column]) in layout.ablated:
            axes.text(0.5, 0.5, words["off"].strip(), transform=axes.transAxes, ha="center", fontsize=9, **sheet.text)
        if row == 0:
            axes.set_title(words["head"].format(heads[column]), fontsize=9, **sheet.text)
        if column == 0:
            axes.set_ylabel(words["layer"].format(layers[row]), fontsize=9, **sheet.text)
    sheet.figure.suptitle(words[kind], fontsize=11, **sheet.text)
    bar = sheet.figure.colorbar(mesh, ax=grid, shrink=min(0.9, 2 / len(layers)))
    bar.set_label(words["weight"], fontsize=9, **sheet.text)
    bar.ax.tick_params(labelsize=8)
    return sheet.figure


def _lines(
    above: Sequence[str], below: Sequence[str], lines: Mapping[Link, tuple[str, float, str]], title: str
) -> Figure:
    """Each line has a colour, an opacity and a pattern."""
    if max(len(above), len(below)) > _MOST_WORDS_IN_A_ROW:
        raise InputError(
            f"Over {_MOST_WORDS_IN_A_ROW} words do not fit in a row. A heat map or the .html view shows them."
        )
    sheet = Sheet(1, 1.9, [*above, *below, title])
    axes, renderer = sheet.figure.add_axes((0, 0.1, 1, 0.8)), sheet.canvas.get_renderer()
    rows = [
        [
            axes.text(0, level, label, ha="center", va="baseline", fontsize=11, **sheet.text)
            for label in sheet.labels(side)
        ]
        for side, level in ((above, 1.08), (below, -0.17))
    ]
    widths = [
        np.array([text.get_window_extent(renderer).width / sheet.figure.dpi + 0.14 for text in row]) for row in rows
    ]
    whole = max(1.0, *(row.sum() for row in widths))
    spread = [row + (whole - row.sum()) / max(1, len(row)) for row in widths]
    places = [row.cumsum() - row / 2 for row in spread]
    places = [whole - row if runs_leftward(side) else row for row, side in zip(places, (above, below), strict=True)]
    for row, centres in zip(rows, places, strict=True):
        for text, centre in zip(row, centres, strict=True):
            text.set_x(centre)
    for (source, target), (colour, opacity, dashes) in lines.items():
        ends = [(places[0][source], 1), (places[1][target], 0)]
        axes.add_collection(LineCollection([ends], colors=colour, alpha=opacity, linestyles=dashes, linewidths=1.5))
    sheet.figure.set(size_inches=(whole, 1.9), dpi=min(200, 12_000 / whole))
    axes.set(xlim=(0, whole), ylim=(-0.25, 1.25))
    axes.set_title(title, fontsize=10, **sheet.text)
    axes.set_axis_off()
    return sheet.figure
