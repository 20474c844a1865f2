"""Which of BERT's heads lead from a pronoun to its noun, and whether they follow the meaning."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import zhuyi
from chapters.bench import BLUE, ORANGE, Found, Say, sheet
from zhuyi.views.charts import style_axes

FRAME, ENDINGS = "The animal didn't cross the street because {} was too {}.", ("tired", "wide")
CHINESE = "他是学校足球队的主力所以没有去上英语课"
NOUNS = ("animal", "street")


def rows_of(model: zhuyi.Model, text: str, word: str) -> tuple[np.ndarray, list[str]]:
    """What the word attends to, `[layers, heads, tokens]`, and those tokens."""
    trace = model.trace(text)
    labels = trace.labels("encoder")[0]
    return trace.weights("encoder")[:, :, labels.index(word)].astype(float), labels


def best(weights: np.ndarray, count: int = 3) -> list[tuple[int, int]]:
    """The layers and heads with the largest of `[layers, heads]`."""
    return [divmod(int(place), weights.shape[1]) for place in np.argsort(-weights, axis=None)[:count]]


def measure(work: Path) -> Found:
    bert, to = zhuyi.load("google-bert/bert-base-uncased"), {}
    for ending in ENDINGS:
        weights, labels = rows_of(bert, FRAME.format("it", ending), "it")
        to |= {f"{ending} {noun}": weights[..., labels.index(noun)] for noun in NOUNS}
    shift = to["tired animal"] - to["wide animal"] + to["wide street"] - to["tired street"]
    heads = {
        f"{layer}:{head}": {name: round(each[layer, head], 2) for name, each in to.items()}
        for layer, head in best(to["tired animal"], 4) + best(shift)
    }

    def guesses(off: list[str]) -> Found:
        """The probability of each noun where it stands in place of the pronoun."""
        found = {ending: bert.fill(FRAME.format("the [MASK]", ending), top_k=1000, ablate=off)[0] for ending in ENDINGS}
        return {
            ending: {it["text"]: round(it["probability"], 3) for it in each if it["text"] in NOUNS or it is each[0]}
            for ending, each in found.items()
        }

    off = [f"encoder:{layer}:{head}" for layer, head in best(to["tired animal"])]
    figures = {"heads": heads, "fill": guesses([]), "fill without three": guesses(off)}
    figures["over 0.3"] = {name: int((each > 0.3).sum()) for name, each in to.items()}
    figures["mean"] = {name: round(each.mean(), 3) for name, each in to.items()}

    weights, labels = rows_of(zhuyi.load("google-bert/bert-base-chinese"), CHINESE, "他")
    figures["他"] = dict(zip(labels, weights.mean((0, 1)).round(3).tolist(), strict=True))
    figures["他, by head"] = {
        word: {f"{layer}:{head}": round(share[layer, head], 2) for layer, head in best(share)}
        for word in ("主力", "足球队", "英语课")
        for share in [weights[..., [labels.index(character) for character in word]].sum(-1)]
    }
    return {"to": {name: each.tolist() for name, each in to.items()}, "figures": figures}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(9.5, 5.2)
    places = figure.subplot_mosaic("abcd;eeee", height_ratios=[1.2, 1])
    *maps, bars = places.values()
    for axes, (name, weights) in zip(maps, found["to"].items(), strict=True):
        ending, noun = name.split()
        image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=1)
        axes.set_title(f"too {ending}: it → {noun}", fontsize=9.5)
        axes.set(xlabel=say("head", "头"), xticks=range(0, 12, 2), yticks=range(0, 12, 2))
    maps[0].set_ylabel(say("layer", "层"))
    figure.colorbar(image, ax=maps, shrink=0.75, pad=0.01)
    shares = found["figures"]["他"]
    bars.bar(list(shares), list(shares.values()), color=[ORANGE if name[0] == "[" else BLUE for name in shares])
    bars.set_title(
        say("What 他 attends to, as a mean of all 144 heads", "“他”注意到的字，144 个头的平均"), fontsize=9.5
    )
    bars.tick_params("x", labelsize=8.5)
    style_axes(bars)
    return figure
