"""Dot products with and without the scale: on random vectors, and in a model that is trained."""

from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from chapters.bench import ONE_HEAD, Found, Say, scores, sheet, transformers
from zhuyi.attention import attend
from zhuyi.views.charts import line_styles, style_axes

WIDTHS, KEYS, QUERIES = (4, 16, 64, 256, 1024, 4096), 32, 2000


def statistics(width: int, score: str) -> list[float]:
    """The scores' standard deviation; and as medians over queries, the largest weight and the gradient's length."""
    torch.manual_seed(0)
    queries, keys, values = torch.randn(QUERIES, width), torch.randn(KEYS, width), torch.randn(KEYS, 1)
    nudge = torch.zeros(QUERIES, KEYS, requires_grad=True)  # Its gradient is that of the scores.
    output, weights = attend(queries, keys, values, score=score, bias=nudge, return_weights=True)
    output.sum().backward()
    spread = (queries @ keys.T).std() * (width**-0.5 if score == "scaled_dot" else 1)
    found = spread, weights.detach().amax(1).median(), nudge.grad.norm(dim=1).median()
    return [float(f"{value:.3g}") for value in found]


def measure(work: Path) -> Found:
    random = {score: [statistics(width, score) for width in WIDTHS] for score in ("scaled_dot", "dot")}
    trained = scores(transformers(work, ONE_HEAD, f"{ONE_HEAD},score=dot"))
    return {"figures": {"widths": WIDTHS, "random": random, "trained": trained}}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(9, 3)
    titles = say("Spread of the scores|Largest weight|Gradient of the scores", "分数的标准差|最大的权重|分数的梯度")
    labels = say("scaled dot|dot", "缩放点积|点积").split("|")
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 3), titles.split("|"), strict=True)):
        for label, rows, style in zip(labels, found["figures"]["random"].values(), line_styles(), strict=False):
            axes.plot(WIDTHS, [row[column] for row in rows], label=label, **style)
        axes.set(title=title, xscale="log", yscale="log" if column == 2 else "linear", xlabel=say("width", "维数"))
        axes.set_xticks(WIDTHS, map(str, WIDTHS))
        axes.xaxis.set_minor_locator(NullLocator())
        style_axes(axes)
    figure.axes[0].legend(frameon=False)
    return figure
