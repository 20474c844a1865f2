"""The learning curve."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from zhuyi.config.metric import Metric
from zhuyi.views.charts import tidy

_TRAINING, _VALIDATION = "#0072b2", "#d55e00"


def draw_curve(records: Sequence[Mapping[str, Any]], metric: Metric, kept_step: int) -> bytes:
    """A PNG of the losses and of the validation `metric`, from the records of `metrics.jsonl`."""
    training, validation = ([r for r in records if r["split"] == split] for split in ("train", "valid"))
    figure = Figure(figsize=(10, 3.8), dpi=110)
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.14, top=0.9, wspace=0.2)
    losses, scores = figure.subplots(1, 2, sharex=True)

    def series(rows: Sequence[Mapping[str, Any]], key: str) -> tuple[list[int], list[float]]:
        return [row["step"] for row in rows], [row[key] for row in rows]

    losses.plot(*series(training, "loss"), color=_TRAINING, label="training")
    losses.plot(*series(validation, "loss"), "o-", color=_VALIDATION, markersize=4, clip_on=False, label="validation")
    losses.set(title="Loss", ylabel="nats a prediction")
    scores.plot(*series(validation, metric.name), "o-", color=_VALIDATION, markersize=4, clip_on=False)
    kept = [row for row in validation if row["step"] == kept_step]
    scores.plot(*series(kept, metric.name), "o", color="black", fillstyle="none", markersize=11)
    scores.set(
        title=f"Validation {metric.label} (ringed: the model kept, {metric.value(kept[0])})", ylabel=metric.label
    )
    scores.margins(y=0.12)
    losses.legend(frameon=False, loc="upper right")
    for axes in (losses, scores):
        axes.set(xlabel="step", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        tidy(axes)
    picture = io.BytesIO()
    FigureCanvasAgg(figure).print_png(picture)
    return picture.getvalue()
