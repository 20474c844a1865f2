"""What the chapters share: data, models and ways to draw."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from common import PLAIN_TRAINING, read_lines, split_files
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import zhuyi

Found = dict[str, Any]
"""A chapter's results. Those under "figures" are the ones that its text gives."""
Say = Callable[[str, str], str]
"""Picks the English or the Chinese."""
Pairs = list[tuple[str, str]]
BLUE, ORANGE = "#0072b2", "#d55e00"
SENTENCE = "Ein kleiner Hund läuft über die grüne Wiese."
SEEDS = 3
EIGHT_HEADS, ONE_HEAD = "transformer:heads=8", "transformer:heads=1"


def multi30k(split: str) -> Pairs:
    return list(zip(*map(read_lines, split_files("multi30k", split, ("de", "en"))), strict=True))


def compare(out: Path, data: Sequence[Pairs], arch: Sequence[str], **options: Any) -> dict[str, Found]:
    """On training, validation and test pairs. Models that `out` holds already are not trained again."""
    training, valid, test = data
    options["set"] = PLAIN_TRAINING | options.get("set", {})
    results = zhuyi.compare("translate", training, valid=valid, test=test, arch=arch, out=out, quiet=True, **options)
    return {result["name"]: result for result in results}


def on_multi30k(out: Path, arch: Sequence[str], settings: dict[str, int], **options: Any) -> dict[str, Found]:
    return compare(out, list(map(multi30k, ("train", "valid", "test"))), arch, epochs=2, set=settings, **options)


def transformers(work: Path, *arch: str, **options: Any) -> dict[str, Found]:
    settings = {"width": 128, "encoder_layers": 2, "decoder_layers": 1}
    return on_multi30k(work / "transformers", arch, settings, **options)


def scores(results: dict[str, Found]) -> Found:
    keys = ("bleu", "bleu_interval", "bleu_gap_interval")
    return {name: {key: np.round(result[key], 1).tolist() for key in keys} for name, result in results.items()}


def over_seeds(results: dict[str, Found], decimals: int) -> Found:
    """Each model's main metric by seed, its mean and spread, and the test of its difference from the baseline."""
    figures = {}
    for name, result in results.items():
        metric = result["metric"]
        values = {suffix or "mean": result[metric + suffix] for suffix in ("", "_sd", "_gap", "_gap_interval")}
        values["seeds"] = [run[metric] for run in result["runs"]]
        figures[name] = {key.strip("_"): np.round(value, decimals).tolist() for key, value in values.items()}
        figures[name]["p"] = round(result[f"{metric}_gap_p"], 4)
    return figures


def fit(module: torch.nn.Module, loss: Callable[[], torch.Tensor], steps: int, rate: float) -> list[float]:
    """A plain training loop, with a rate that falls to zero. It gives each step's loss."""
    optimizer, losses = torch.optim.Adam(module.parameters(), rate), []
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        value = loss()
        value.backward()
        optimizer.step()
        schedule.step()
        losses.append(value.item())
    return losses


def attention_map(trace: zhuyi.Trace, kind: str, layer: int = -1, head: int | None = None) -> Found:
    """One head's weights, or the mean of all."""
    weights = trace.weights(kind)[layer]
    rows, columns = ([label.strip("▁Ġ") for label in side] for side in trace.labels(kind))
    return {"weights": (weights.mean(0) if head is None else weights[head]).tolist(), "rows": rows, "columns": columns}


def sheet(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), dpi=100, layout="constrained")


def draw_map(axes: Axes, found: Found, title: str) -> None:
    axes.imshow(found["weights"], cmap="Blues", vmin=0, vmax=1, aspect="auto")
    upright = all(len(label) == 1 or label == "</s>" for label in found["columns"])
    axes.set_xticks(range(len(found["columns"])), found["columns"], rotation=0 if upright else 90, fontsize=8)
    axes.set_yticks(range(len(found["rows"])), found["rows"], fontsize=8)
    axes.tick_params(length=0)
    axes.spines[:].set_color("#b0b0b0")
    axes.set_title(title, fontsize=9.5)
