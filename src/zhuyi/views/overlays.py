"""Figures of where attention falls in an image, and when in a recording."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from zhuyi.config.errors import InputError
from zhuyi.views.axis import Canvas
from zhuyi.views.canvas import content_of
from zhuyi.views.maps import Floats
from zhuyi.views.sheet import Sheet

_MOST_PANELS, _IN_A_ROW, _PANEL, _ROW = 60, 6, 1.7, 0.2  # The last two in inches.
_FOG = (0.3, 0.33, 0.38)  # Under a black veil, attention on a black thing would not show.


def draw_overlay(canvas: Canvas, weights: Floats, labels: Sequence[str], title: str) -> Figure:
    """`weights` is `[labels, positions]`. Each row has a scale of its own."""
    cells = np.nan_to_num(weights[:, canvas.cells.start : canvas.cells.stop])
    shares = cells / np.maximum(np.maximum(cells.max(1, keepdims=True), 4 / cells.shape[1]).clip(max=1), 1e-12)
    picture = imread(content_of(canvas.picture), "png" if canvas.seconds else "jpeg")
    if canvas.seconds:
        return _over_time(picture, canvas.seconds, shares, labels, title)
    if len(labels) > _MOST_PANELS:
        raise InputError(f"Over {_MOST_PANELS} pictures do not fit in a figure. The .html view shows them.")
    across, shape = min(_IN_A_ROW, len(labels) + 1), np.clip(picture.shape[0] / picture.shape[1], 0.4, 2)
    down = math.ceil((len(labels) + 1) / across)
    sheet = Sheet(across * _PANEL, down * (_PANEL * shape + 0.3) + 0.4, [*labels, title])
    sheet.figure.set_layout_engine("constrained")
    veils = [np.zeros(shares.shape[1]), *(0.8 * (1 - shares))]
    for number, (label, veil) in enumerate(zip(sheet.labels(["", *labels]), veils, strict=True), 1):
        axes = sheet.figure.add_subplot(down, across, number)
        fog = np.dstack([np.full((canvas.rows, canvas.columns, 3), _FOG), veil.reshape(canvas.rows, canvas.columns)])
        for layer, smoothing in ((picture, "auto"), (fog, "nearest")):
            axes.imshow(layer, extent=(0, 1, 0, shape), interpolation=smoothing)
        axes.set_title(label, fontsize=11, **sheet.text)
        axes.set_axis_off()
    sheet.figure.supxlabel(title, fontsize=10, **sheet.text)
    return sheet.figure


def _over_time(picture: Floats, seconds: float, shares: Floats, labels: Sequence[str], title: str) -> Figure:
    height, every = min(_ROW * len(labels), 12), math.ceil(_ROW * len(labels) / 12)
    sheet = Sheet(min(14, max(6, 1.2 * seconds)), height + 2, [*labels, title])
    sheet.figure.set_layout_engine("constrained")
    above, below = sheet.figure.subplots(2, sharex=True, height_ratios=[1.2, height])
    above.imshow(picture, extent=(0, seconds, 0, 1), aspect="auto")
    above.set_yticks([])
    above.set_title(title, fontsize=10, **sheet.text)
    below.imshow(
        shares, "Blues", vmin=0, vmax=1, extent=(0, seconds, len(labels), 0), aspect="auto", interpolation="nearest"
    )
    below.set_yticks(np.arange(len(labels))[::every] + 0.5, sheet.labels(labels)[::every], fontsize=9, **sheet.text)
    below.tick_params(axis="y", length=0)
    below.set_xlabel("s")
    return sheet.figure
