"""A library look-up with keys and values apart or as one; and a Transformer's three kinds of attention."""

import statistics
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

import zhuyi
from chapters.bench import (
    EIGHT_HEADS,
    SEEDS,
    SENTENCE,
    Found,
    Say,
    attention_map,
    draw_map,
    fit,
    multi30k,
    sheet,
    transformers,
)
from zhuyi.attention import Attention
from zhuyi.views.charts import line_styles, style_axes

TITLES, SHELF, WIDTH = 64, 16, 64
HEAD_WIDTHS = (2, 3, 4, 6, 8, 16)


class Library(nn.Module):
    """Each book is one vector that holds its title and its content. A reader names a title, and wants the content."""

    def __init__(self, head_width: int, apart: bool) -> None:
        super().__init__()
        self.titles, self.contents = nn.Embedding(TITLES, WIDTH), nn.Embedding(TITLES, WIDTH)
        self.attention, self.answer = Attention(WIDTH, head_width=head_width), nn.Linear(WIDTH, TITLES)
        if not apart:
            self.attention.value = self.attention.key

    def forward(self, readers: int) -> tuple[Tensor, Tensor]:
        """Logits for each title of some random shelves, and the right contents."""
        titles, contents = torch.rand(readers, TITLES).argsort()[:, :SHELF], torch.randint(TITLES, (readers, SHELF))
        found = self.attention(self.titles(titles), self.titles(titles) + self.contents(contents))
        return self.answer(found).flatten(0, 1), contents.flatten()


def accuracy(head_width: int, apart: bool, seed: int) -> float:
    torch.manual_seed(seed)
    library = Library(head_width, apart)
    fit(library, lambda: nn.functional.cross_entropy(*library(16)), 800, 0.02)
    logits, contents = library(500)
    return float((logits.argmax(-1) == contents).float().mean())


def measure(work: Path) -> Found:
    found = {
        name: [
            round(statistics.mean(accuracy(width, apart, seed) for seed in range(SEEDS)), 2) for width in HEAD_WIDTHS
        ]
        for name, apart in (("apart", True), ("as one", False))
    }
    model, test = zhuyi.load(transformers(work, EIGHT_HEADS)[EIGHT_HEADS]["model"]), multi30k("test")
    trace = model.trace(SENTENCE)
    off = {kind: [(kind, n, head) for n in trace.layers(kind) for head in trace.heads(kind)] for kind in trace.kinds}
    bleu = {kind: round(model.evaluate(test, ablate=heads)["bleu"], 1) for kind, heads in ({"none": []} | off).items()}
    maps = {kind: attention_map(trace, kind) for kind in trace.kinds}
    return {"maps": maps, "figures": {"head_widths": HEAD_WIDTHS, "accuracy": found, "bleu_without": bleu}}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(9, 6)
    above, below = figure.subfigures(2, height_ratios=[1, 1.15])
    axes, labels = (
        above.subplots(),
        (say("keys and values apart", "键与值分开"), say("one vector as both", "键与值是同一个向量")),
    )
    for label, values, style in zip(labels, found["figures"]["accuracy"].values(), line_styles(), strict=False):
        axes.plot(list(map(str, HEAD_WIDTHS)), values, label=label, **style)
    axes.set(xlabel=say("features of a key or a value", "键或值的维数"), ylim=(0, 1.05))
    axes.set(ylabel=say("books found", "找对的比例"))
    axes.legend(frameon=False, loc="lower right")
    style_axes(axes)
    titles = say("Encoder: self|Decoder: self|Cross", "编码器自注意力|解码器自注意力|交叉注意力").split("|")
    for axes, each, title in zip(below.subplots(1, 3), found["maps"].values(), titles, strict=True):
        draw_map(axes, each, title)
    return figure
