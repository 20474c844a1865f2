"""Word vectors in a plane."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from zhuyi.views.charts import styles
from zhuyi.views.maps import Floats
from zhuyi.views.sheet import Sheet

# Points from its dot. A label takes the first of these places that is free.
_PLACES = [(side * 6, rise) for rise in (0, 9, -9, 18, -18, 27, -27, 36, -36, 45, -45) for side in (1, -1)]


class Point(NamedTuple):
    word: str
    group: int
    is_asked: bool


def draw_words(points: Sequence[Point], vectors: Floats) -> Figure:
    """Along the first two principal components of `vectors` `[points, width]`."""
    left, sizes, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    places = np.pad(left * sizes, ((0, 0), (0, 2)))[:, :2]
    shares = np.pad(sizes**2 / max(1e-12, float((sizes**2).sum())), (0, 2))
    sheet = Sheet(9, 7, [point.word for point in points])
    axes, renderer = sheet.figure.subplots(), sheet.canvas.get_renderer()
    looks = dict(zip(range(1 + max(point.group for point in points)), styles(), strict=False))
    for point, place in zip(points, places, strict=True):
        look = looks[point.group]
        axes.plot(*place, color=look["color"], marker=look["marker"], markersize=8 if point.is_asked else 4)
    axes.margins(0.15)
    axes.set(xticks=[], yticks=[], xlabel=f"PC 1 ({shares[0]:.0%})", ylabel=f"PC 2 ({shares[1]:.0%})")
    axes.spines[:].set(color="#b0b0b0")
    axes.autoscale_view()

    taken = [Bbox.from_bounds(x - 5, y - 5, 10, 10) for x, y in axes.transData.transform(places)]
    for point, place in sorted(zip(points, places.tolist(), strict=True), key=lambda it: not it[0].is_asked):
        colour, size = looks[point.group]["color"], 15 if point.is_asked else 10.5
        label = axes.annotate(
            sheet.labels([point.word])[0],
            place,
            (0, 0),
            textcoords="offset points",
            color=colour,
            fontsize=size,
            va="center",
            **sheet.text,
        )
        for across, rise in _PLACES:
            label.set(position=(across, rise), ha="left" if across > 0 else "right")
            if not (box := label.get_window_extent(renderer)).count_overlaps(taken):
                break
        if abs(rise) > 9:
            line = {"arrowstyle": "-", "color": colour, "lw": 0.4}
            axes.annotate("", place, (across, rise), textcoords="offset points", arrowprops=line)
        taken.append(box)
    return sheet.figure
