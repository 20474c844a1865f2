"""Draw word vectors as a labelled scatter plot of their first two principal components."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from zhuyi.views.attention_maps import Floats
from zhuyi.views.charts import LIGHT_GREY, line_styles
from zhuyi.views.plot import Plot

# A label takes the first free one of these offsets from its marker, in typographic points.
_LABEL_OFFSETS = [(dx, dy) for dy in (0, 9, -9, 18, -18, 27, -27, 36, -36, 45, -45) for dx in (6, -6)]
_MAX_OFFSET_WITHOUT_LEADER = 9  # A label that is further up or down gets a line to its marker.
_MARKER_BOX_PIXELS = 10


class Point(NamedTuple):
    """A word in the plot. A query word and its neighbours share a `group`, and so a colour."""

    word: str
    group: int
    is_query: bool


def draw_words(points: Sequence[Point], vectors: Floats) -> Figure:
    """Plot the words at the PCA projection of their `vectors` `[points, features]`."""
    coordinates, explained_variance = _pca_2d(vectors)
    plot = Plot(9, 7, [point.word for point in points])
    axes = plot.figure.subplots()
    group_count = 1 + max(point.group for point in points)
    group_styles = dict(zip(range(group_count), line_styles(), strict=False))

    for point, (x, y) in zip(points, coordinates, strict=True):
        style = group_styles[point.group]
        axes.plot(x, y, color=style["color"], marker=style["marker"], markersize=8 if point.is_query else 4)
    axes.margins(0.15)
    axes.set(xticks=[], yticks=[])
    axes.set(xlabel=f"PC 1 ({explained_variance[0]:.0%})", ylabel=f"PC 2 ({explained_variance[1]:.0%})")
    axes.spines[:].set(color=LIGHT_GREY)
    axes.autoscale_view()

    size = _MARKER_BOX_PIXELS
    pixels = axes.transData.transform(coordinates)
    occupied = [Bbox.from_bounds(x - size / 2, y - size / 2, size, size) for x, y in pixels]
    queries_first = sorted(range(len(points)), key=lambda index: not points[index].is_query)
    for index in queries_first:
        point = points[index]
        x, y = coordinates[index].tolist()
        box = _place_label(plot, axes, point, (x, y), group_styles[point.group]["color"], occupied)
        occupied.append(box)
    return plot.figure


def _pca_2d(vectors: Floats) -> tuple[Floats, Floats]:
    """Return the coordinates `[vectors, 2]` on the first two principal components, and their shares of variance."""
    left, singular_values, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    variances = singular_values**2
    explained_variance = variances / max(1e-12, float(variances.sum()))
    # A single vector has only one component, so pad with zeros.
    coordinates = np.pad(left * singular_values, ((0, 0), (0, 2)))
    return coordinates[:, :2], np.pad(explained_variance, (0, 2))[:2]


def _place_label(
    plot: Plot, axes: Axes, point: Point, position: tuple[float, float], colour: str, occupied: Sequence[Bbox]
) -> Bbox:
    """Label a marker at the first offset that overlaps nothing `occupied`, and return the label's box."""
    label = axes.annotate(
        plot.label(point.word),
        position,
        (0, 0),
        textcoords="offset points",
        color=colour,
        fontsize=15 if point.is_query else 10.5,
        va="center",
        **plot.text_style,
    )
    for dx, dy in _LABEL_OFFSETS:
        label.set(position=(dx, dy), ha="left" if dx > 0 else "right")
        box = label.get_window_extent()
        if not box.count_overlaps(occupied):
            break
    if abs(dy) > _MAX_OFFSET_WITHOUT_LEADER:
        leader = {"arrowstyle": "-", "color": colour, "lw": 0.4}
        axes.annotate("", position, (dx, dy), textcoords="offset points", arrowprops=leader)
    return box
