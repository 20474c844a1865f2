"""The time of one layer, forward and backward: self-attention against an LSTM. Run it on an idle machine."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator, ScalarFormatter
from torch import Tensor, nn

from chapters.bench import Found, Say, sheet
from zhuyi.attention import Attention
from zhuyi.views.charts import line_styles, style_axes

WIDTH, TOKENS, LENGTHS = 256, 8192, (16, 64, 256, 1024, 2048, 4096, 8192)
SENTENCE, BATCHES = 64, (1, 2, 4, 16, 64, 128)


def microseconds(layer: Callable[[Tensor], Tensor], batch: int, length: int) -> float:
    """For each token: the best of a few tries."""
    states, times = torch.randn(batch, length, WIDTH, requires_grad=True), []
    while len(times) < 3 or sum(times) < 0.5:
        began = time.perf_counter()
        layer(states).sum().backward()
        times.append(time.perf_counter() - began)
    return round(1e6 * min(times) / batch / length, 1)


def measure(work: Path) -> Found:
    attention, lstm = Attention(WIDTH, 4), nn.LSTM(WIDTH, WIDTH, batch_first=True)
    layers = {"attention": attention, "lstm": lambda states: lstm(states)[0]}
    by_batch = {name: [microseconds(layer, batch, SENTENCE) for batch in BATCHES] for name, layer in layers.items()}
    by_length = {name: [microseconds(layer, TOKENS // n, n) for n in LENGTHS] for name, layer in layers.items()}
    return {"figures": {"batches": BATCHES, "by_batch": by_batch, "lengths": LENGTHS, "by_length": by_length}}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(9, 3.2)
    panels = (
        (
            "by_batch",
            BATCHES,
            say(f"sentences in a batch, of {SENTENCE} tokens each", f"每批的句子数（每句 {SENTENCE} 个词元）"),
        ),
        ("by_length", LENGTHS, say(f"length, with {TOKENS:,} tokens in a batch", f"长度（每批共 {TOKENS} 个词元）")),
    )
    for axes, (key, places, label) in zip(figure.subplots(1, 2, sharey=True), panels, strict=True):
        names = say("self-attention", "自注意力"), "LSTM"
        for name, times, style in zip(names, found["figures"][key].values(), line_styles(), strict=False):
            axes.plot(places, times, label=name, **style)
        axes.set(xscale="log", yscale="log", xlabel=label, ylabel=say("microseconds a token", "每个词元的微秒数"))
        axes.set_xticks(places, map(str, places))
        axes.set_yticks([10, 20, 50, 100, 200])
        axes.yaxis.set_major_formatter(ScalarFormatter())
        axes.xaxis.set_minor_locator(NullLocator())
        axes.yaxis.set_minor_locator(NullLocator())
        axes.label_outer()
        style_axes(axes)
    figure.axes[0].legend(frameon=False)
    return figure
