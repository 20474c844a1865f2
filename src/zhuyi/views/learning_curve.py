"""Draw the learning curve of a training run."""

import io

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from zhuyi.config.metric import Metric
from zhuyi.views.charts import BLUE, ORANGE, Records, style_axes


def draw_learning_curve(records: Records, metric: Metric, best_step: int) -> bytes:
    """Return a PNG of the losses and the validation `metric`, from the records of `metrics.jsonl`."""
    training = [record for record in records if record["split"] == "train"]
    validation = [record for record in records if record["split"] == "valid"]

    figure = Figure(figsize=(10, 3.8), dpi=110)
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.14, top=0.9, wspace=0.2)
    loss_axes, metric_axes = figure.subplots(1, 2, sharex=True)
    _plot_losses(loss_axes, training, validation)
    _plot_metric(metric_axes, validation, metric, best_step)
    for axes in (loss_axes, metric_axes):
        axes.set(xlabel="step", xlim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        style_axes(axes)

    png = io.BytesIO()
    FigureCanvasAgg(figure).print_png(png)
    return png.getvalue()


def _plot_losses(axes: Axes, training: Records, validation: Records) -> None:
    axes.plot(*_series(training, "loss"), color=BLUE, label="training")
    axes.plot(*_series(validation, "loss"), "o-", color=ORANGE, markersize=4, clip_on=False, label="validation")
    axes.set(title="Loss", ylabel="nats a prediction")
    axes.legend(frameon=False, loc="upper right")


def _plot_metric(axes: Axes, validation: Records, metric: Metric, best_step: int) -> None:
    best = [record for record in validation if record["step"] == best_step]
    axes.plot(*_series(validation, metric.name), "o-", color=ORANGE, markersize=4, clip_on=False)
    axes.plot(*_series(best, metric.name), "o", color="black", fillstyle="none", markersize=11)
    axes.set(title=f"Validation {metric.label} (ringed: the model kept, {metric.value(best[0])})", ylabel=metric.label)
    axes.margins(y=0.12)


def _series(records: Records, key: str) -> tuple[list[int], list[float]]:
    """Return the steps of the records, and their values of `key`."""
    return [record["step"] for record in records], [record[key] for record in records]
