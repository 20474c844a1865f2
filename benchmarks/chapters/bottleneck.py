"""One fixed vector against attention, on the same sentences joined into ever longer ones."""

import random
from pathlib import Path

from matplotlib.figure import Figure

import zhuyi
from chapters.bench import Found, Pairs, Say, compare, multi30k, sheet
from zhuyi.views.charts import line_styles, style_axes

PASSES, LONGEST_TRAINED, TESTED = 4, 4, (1, 2, 3, 4, 6, 8)
MODELS = ("seq2seq", "bahdanau:context_from=summary", "bahdanau")


def joined(pairs: Pairs, sizes: list[int], seed: int) -> Pairs:
    rng, result = random.Random(seed), []
    pairs = rng.sample(pairs, len(pairs))
    while len(pairs) >= (size := rng.choice(sizes)):
        sources, targets = zip(*(pairs.pop() for _ in range(size)), strict=True)
        result.append((" ".join(sources), " ".join(targets)))
    return result


def measure(work: Path) -> Found:
    sizes, (training, valid, test) = list(range(1, LONGEST_TRAINED + 1)), map(multi30k, ("train", "valid", "test"))
    training = [pair for seed in range(PASSES) for pair in joined(training, sizes, seed)]
    settings = {"width": 192, "layers": 1, "source_vocabulary": 6000, "target_vocabulary": 3300}
    data = training, joined(valid, sizes, 0), joined(test, sizes, 0)
    models = {
        n: zhuyi.load(r["model"]) for n, r in compare(work / "joined", data, MODELS, epochs=1, set=settings).items()
    }
    bleu = {
        name: [round(model.evaluate(joined(test, [n], 0))["bleu"], 1) for n in TESTED] for name, model in models.items()
    }
    source, reference = joined(test, [3], 0)[0]
    sample = {"reference": reference} | {name: model.translate(source, split=False) for name, model in models.items()}
    return {"figures": {"sentences": TESTED, "bleu": bleu, "sample": sample}}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(7.5, 3.6)
    axes = figure.subplots()
    labels = (
        say("one vector, at the start", "一个向量，只在开头给出"),
        say("one vector, at every step", "一个向量，每一步都给出"),
        say("attention", "注意力"),
    )
    for label, name, style in zip(labels, MODELS, line_styles(), strict=False):
        axes.plot(TESTED, found["figures"]["bleu"][name], label=f"{label} ({name})", **style)
    axes.axvspan(LONGEST_TRAINED + 0.15, TESTED[-1] + 0.3, color="#000000", alpha=0.05, linewidth=0)
    axes.text(LONGEST_TRAINED + 0.25, 43.5, say("longer than in training", "比训练时更长"), color="#595959")
    axes.set(xlabel=say("sentences joined into one input", "拼成一条输入的句子数"), ylabel="BLEU", xticks=TESTED)
    axes.set(ylim=(0, 48), xlim=(0.7, TESTED[-1] + 0.3))
    figure.legend(loc="outside upper center", frameon=False, reverse=True)
    style_axes(axes)
    return figure
