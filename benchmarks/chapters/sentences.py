"""Language models that see ever more of a sentence, on the English side of Multi30k."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from common import write_lines
from matplotlib.figure import Figure

import zhuyi
from chapters.bench import BLUE, ORANGE, SEEDS, Found, Say, multi30k, over_seeds, sheet
from zhuyi.views.charts import style_axes

MODELS = ("nnlm:window=1", "nnlm:window=2", "nnlm:window=5", "rnn", "lstm", "gpt:layers=2")
SHOWN = "A man in a red shirt is riding his bike down the street."


def language_models(work: Path, *arch: str, **options: Any) -> dict[str, Found]:
    training, valid, test = (
        write_lines(work / f"{split}.en", [text for _, text in multi30k(split)]) for split in ("train", "valid", "test")
    )
    options |= {"tokens": "words", "epochs": 2, "set": {"width": 128, "vocabulary": 3000}, "quiet": True}
    results = zhuyi.compare("generate", training, valid=valid, test=test, arch=arch, out=work / "english", **options)
    return {result["name"]: result for result in results}


def measure(work: Path) -> Found:
    results = language_models(work, *MODELS, seeds=SEEDS, baseline="nnlm:window=5")
    models = {name: zhuyi.load(results[name]["model"]) for name in (MODELS[0], MODELS[-1])}
    encode = models[MODELS[0]].tokenizer.encode
    seen, test = (encode((work / f"{split}.en").read_text(encoding="utf-8")) for split in ("train", "test"))
    counts = Counter(seen)
    unigram = math.exp(-np.mean([math.log(counts[token] / len(seen)) for token in test]))
    tokens = {name: model.score(SHOWN, by_token=True)["by_token"] for name, model in models.items()}
    written = {name: model.generate(samples=3, seed=0) for name, model in models.items()}
    figures = {"unigram": round(unigram, 1), "perplexity": over_seeds(results, 2), "written": written}
    return {"tokens": tokens, "figures": figures}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(8.5, 3.2)
    axes, labels = figure.subplots(), (say("sees one word", "只看前一个词"), say("GPT: sees all", "GPT：看全部上文"))
    for tokens, label, colour, shift in zip(found["tokens"].values(), labels, (ORANGE, BLUE), (-0.2, 0.2), strict=True):
        shares = np.exp([token["log_probability"] for token in tokens])
        axes.bar(np.arange(len(tokens)) + shift, shares, 0.4, label=label, color=colour)
    axes.set_xticks(range(len(tokens)), [token["text"].strip() or "↵" for token in tokens])
    axes.set(ylabel=say("probability given to the word", "给这个词的概率"), ylim=(0, 1))
    style_axes(axes)
    axes.xaxis.grid(False)
    figure.legend(loc="outside upper center", frameon=False, ncols=2)
    return figure
