"""Score functions and weightings in one model: BLEU on real text, and alignment where the right links are known."""

from pathlib import Path

from common import write_lines
from matplotlib.figure import Figure

import zhuyi
from chapters.bench import SEEDS, Found, Say, attention_map, compare, draw_map, on_multi30k, over_seeds, sheet
from zhuyi.data.synthetic import generate_pairs
from zhuyi.views.charts import plot_seeds
from zhuyi.views.word_alignment import to_pharaoh

SCORES = ("additive", "dot", "scaled_dot", "bilinear")
MODELS = [*(f"luong:score={score}" for score in SCORES), "luong:score=dot,weighting=hard"]
SOFT, HARD = MODELS[1], MODELS[-1]
SHORT, LONG = "汤姆追逐杰瑞", "汤姆明天会在公园追逐杰瑞"


def measure(work: Path) -> Found:
    grammar = generate_pairs(10_500)
    pairs = [(pair.chinese, pair.english) for pair in grammar]
    settings = {"width": 64, "layers": 1, "source_vocabulary": 1}
    splits = (pairs[500:], pairs[300:500], pairs[:300])
    trained = compare(work / "grammar", splits, MODELS, steps=500, set=settings, seeds=SEEDS)
    words = [(" ".join(pair.chinese_words), " ".join(pair.english_words)) for pair in grammar[:300]]
    gold = write_lines(work / "gold.txt", [to_pharaoh(pair.links) for pair in grammar[:300]])

    def error_rate(run: Found) -> float:
        return round(zhuyi.load(run["model"]).align(words, gold=gold, method="attention")["aer"], 2)

    shown = ((SOFT, SHORT), (SOFT, LONG), (HARD, LONG))
    maps = [attention_map(zhuyi.load(trained[name]["model"]).trace(text), "cross") for name, text in shown]
    real = on_multi30k(work / "scores", MODELS, {"width": 160, "layers": 1}, seeds=SEEDS, baseline=SOFT)
    figures = {
        "multi30k": over_seeds(real, 2),
        "grammar_bleu": {name: [round(run["bleu"], 1) for run in result["runs"]] for name, result in trained.items()},
        "grammar_aer": {name: list(map(error_rate, result["runs"])) for name, result in trained.items()},
    }
    return {"maps": maps, "figures": figures}


def draw(found: Found, say: Say) -> Figure:
    figure = sheet(9, 5.2)
    above, below = figure.subfigures(2, height_ratios=[1.25, 1])
    soft, hard = say("Soft", "软注意力"), say("Hard", "硬注意力")
    for axes, each, title in zip(
        above.subplots(1, 3, width_ratios=[7, 13, 13]), found["maps"], (soft, soft, hard), strict=True
    ):
        draw_map(axes, each, title)
    labels = say("additive|dot|scaled dot|bilinear|dot, hard", "加性|点积|缩放点积|双线性|点积，硬注意力").split("|")
    results, axes = found["figures"]["multi30k"], below.subplots()
    plot_seeds(axes, {label: results[name]["seeds"] for label, name in zip(labels, MODELS, strict=True)})
    axes.set_title(say("BLEU on Multi30k: three seeds", "Multi30k 上的 BLEU：三个随机种子"), fontsize=9.5)
    return figure
