"""One head against eight, and what each of the eight does."""

from pathlib import Path

from matplotlib.figure import Figure

import zhuyi
from chapters.bench import (
    EIGHT_HEADS,
    ONE_HEAD,
    SEEDS,
    SENTENCE,
    Found,
    Say,
    attention_map,
    draw_map,
    multi30k,
    over_seeds,
    sheet,
    transformers,
)


def measure(work: Path) -> Found:
    results, test = transformers(work, EIGHT_HEADS, ONE_HEAD, seeds=SEEDS, baseline=ONE_HEAD), multi30k("test")
    model = zhuyi.load(results[EIGHT_HEADS]["model"])
    whole = results[EIGHT_HEADS]["runs"][0]["bleu"]
    losses = [round(model.evaluate(test, ablate=f"encoder:0:{head}")["bleu"] - whole, 1) for head in range(8)]
    maps = [attention_map(model.trace(SENTENCE), "encoder", 0, head) for head in range(8)]
    return {"maps": maps, "figures": {"bleu": over_seeds(results, 2), "without": losses}}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(9.5, 5.6)
    for head, axes in enumerate(figure.subplots(2, 4).flat):
        change = f"{found['figures']['without'][head]:+.1f}".replace("-", "−")
        title = say(f"Head {head}; ablated: {change} BLEU", f"第 {head} 头；消融后 BLEU {change}")
        draw_map(axes, found["maps"][head], title)
        axes.label_outer()
    return figure
