"""A small language model, trained with the causal mask and without."""

import random
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn

from chapters.bench import BLUE, ORANGE, Found, Say, draw_map, fit, multi30k, sheet
from zhuyi.attention import Attention
from zhuyi.views.charts import style_axes

WIDTH, LENGTH, STEPS = 64, 32, 800
SHOWN, PROMPT = "A man is riding", "A man is "


class LanguageModel(nn.Module):
    """Of characters, with one layer of attention."""

    def __init__(self, causal: bool) -> None:
        super().__init__()
        self.causal, self.tokens, self.places = causal, nn.Embedding(128, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.attention = Attention(WIDTH, 4)
        self.output = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 256), nn.GELU(), nn.Linear(256, 128))

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """`[batch, length]` to the logits of each next character, and the weights."""
        states = self.tokens(tokens) + self.places.weight[: tokens.shape[1]]
        change, weights = self.attention(states, causal=self.causal, return_weights=True)
        return self.output(states + change), weights


def encoded(texts: list[str]) -> Tensor:
    return torch.tensor([list(text.encode("ascii", "replace")) for text in texts])


def beginnings(split: str) -> Tensor:
    return encoded([text[: LENGTH + 1] for _, text in multi30k(split) if len(text) > LENGTH])


def trial(causal: bool) -> Found:
    torch.manual_seed(0)
    model, training, test, rng = LanguageModel(causal), beginnings("train"), beginnings("test"), random.Random(0)

    def loss(rows: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(rows[:, :-1])[0].mT, rows[:, 1:])

    losses = fit(model, lambda: loss(training[rng.sample(range(len(training)), 32)]), STEPS, 0.01)
    with torch.no_grad():
        # In use, what follows is not there yet.
        logits = torch.stack([model(test[:, :end])[0][:, -1] for end in range(1, LENGTH + 1)], -1)
        text = PROMPT
        while len(text) < LENGTH:
            text += chr(int(model(encoded([text]))[0][0, -1].argmax()))
        labels = list(SHOWN.replace(" ", "␣"))
        shown = {"weights": model(encoded([SHOWN]))[1][0].mean(0).tolist(), "rows": labels, "columns": labels}
        scores = {"whole": float(loss(test)), "in use": float(nn.functional.cross_entropy(logits, test[:, 1:]))}
    return {"losses": losses, "map": shown, "figures": {k: round(v, 2) for k, v in scores.items()} | {"text": text}}


def measure(work: Path) -> Found:
    trials = {"masked": trial(True), "unmasked": trial(False)}
    return trials | {"figures": {name: found["figures"] for name, found in trials.items()}}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(9.5, 3.2)
    *maps, curves = figure.subplots(1, 3, width_ratios=[1, 1, 1.25])
    titles = say("With the mask|Without", "有掩码|无掩码").split("|")
    for axes, name, title, colour in zip(maps, ("masked", "unmasked"), titles, (BLUE, ORANGE), strict=True):
        draw_map(axes, found[name]["map"], title)
        curves.plot(np.arange(0, STEPS, 10), np.reshape(found[name]["losses"], (-1, 10)).mean(1), c=colour, label=title)
        curves.plot(STEPS, found["figures"][name]["in use"], "*", color=colour, markersize=11)
    curves.set_title(say("Loss in training, and in use (★)", "训练时的损失，与使用时的损失（★）"), fontsize=9.5)
    curves.set(xlabel=say("step", "步"), ylim=(0, None))
    curves.legend(frameon=False, loc="upper center")
    style_axes(curves)
    return figure
