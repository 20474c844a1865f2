"""The report of a comparison, as one HTML page that needs no script and no network."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

from zhuyi.config.budget import Budget
from zhuyi.config.metric import Metric
from zhuyi.console import shortened
from zhuyi.views.attention_maps import Floats
from zhuyi.views.charts import Records, plot_by_length, plot_curves
from zhuyi.views.html_page import html_page
from zhuyi.views.results_table import NOTES, UNTESTED, Result, flagged, table


class Conditions(NamedTuple):
    languages: tuple[str | None, str | None]
    pairs: int
    budget: Budget
    hardware: Sequence[str]
    sentences: int
    on_test: bool
    """Or else the sentences are those of validation."""
    beam: int | None
    """None unless the task is translation, which has a fuller report."""
    metric: Metric


class Example(NamedTuple):
    source: str
    reference: str
    outputs: dict[str, tuple[str, float]]
    """By model: the text and its chrF."""


class Picture(NamedTuple):
    pair: tuple[str, str]
    source: list[str]
    target: list[str]
    weights: dict[str, Floats | None]
    """By model: `[target, source]`, or None if it has no attention."""


_WORDS = {
    "en": {
        "title": "Comparison",
        "conditions": "Training pairs: {pairs:,}. Budget for each: {budget}, on {hardware}. "
        "{scored}: {sentences:,}. Beam: {beam}.",
        "task conditions": "Training examples: {pairs:,}. Budget for each: {budget}, on {hardware}. "
        "{scored}: {sentences:,}. Another seed moves a score too.",
        "task test": "Test examples",
        "task valid": "Validation examples, which chose the models too",
        "task curves note": "Loss is in nats a prediction.",
        "test": "Test sentences",
        "valid": "Validation sentences, which chose the models too",
        "size": "layers: {layers}; width: {width}; epochs: {epochs:g}",
        "flagged": "flagged: {}",
        "curves": "Learning curves",
        "curves note": "Validation decodes greedily, so its BLEU is lower than a beam's. Loss is in nats a token.",
        "panels": "Training loss|Validation loss|Validation {}",
        "along": "seconds|epochs|steps",
        "lengths": "BLEU by source length",
        "lengths note": "Bars are 95% intervals. Long sentences may differ from short ones in more than length.",
        "tokens": "source tokens (sentences)",
        "examples": "Sample outputs",
        "examples note": "From short to long, chosen by length alone. On the right is each output's chrF.",
        "no examples": "Sample outputs and attention are left out, since they would show training data. "
        "Separate test data (--test) brings them in.",
        "source": "source",
        "reference": "reference",
        "maps": "Attention",
        "maps note": "Each model reads the same reference. A row writes a token, and darker is more weight. "
        "A Transformer shows the mean of the heads in the layer that aligns best. zhuyi show has them all.",
        "none": "No attention: one vector carries the whole source.",
    },
    "zh": {
        "title": "模型对比",
        "conditions": "训练句对：{pairs:,}。每个模型的预算：{budget}，硬件：{hardware}。"
        "{scored}：{sentences:,}。束宽：{beam}。",
        "task conditions": "训练样本：{pairs:,}。每个模型的预算：{budget}，硬件：{hardware}。"
        "{scored}：{sentences:,}。换一个随机种子，分数还会有波动。",
        "task test": "测试样本",
        "task valid": "验证样本（模型也是据此选出的）",
        "task curves note": "损失的单位是每次预测的奈特数。",
        "test": "测试句数",
        "valid": "验证句数（模型也是据此选出的）",
        "size": "{layers} 层，宽 {width}；{epochs:g} 轮",
        "flagged": "有标记的译文：{}",
        "curves": "学习曲线",
        "curves note": "验证用贪心解码，所以 BLEU 低于束搜索。损失的单位是每词元的奈特数。",
        "panels": "训练损失|验证损失|验证 {}",
        "along": "秒|轮|步",
        "lengths": "按源句长度统计的 BLEU",
        "lengths note": "竖线是 95% 置信区间。长句与短句的差别可能不止于长度。",
        "tokens": "源句词元数（句数）",
        "examples": "译文示例",
        "examples note": "从短到长，只按长度选取。右侧是每条译文的 chrF。",
        "no examples": "译文示例和注意力图会显示训练数据，因此未列出。用 --test 另给测试数据即可列出。",
        "source": "原文",
        "reference": "参考译文",
        "maps": "注意力",
        "maps note": "各模型读入同一条参考译文。每一行写出一个词元，颜色越深权重越大。"
        "Transformer 显示对齐最好的一层中各头的平均。用 zhuyi show 可查看全部。",
        "none": "没有注意力：整个源句只靠一个向量传递。",
    },
}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 1100px; margin: 2em auto;
  padding: 0 1em }
h2 { margin: 1.8em 0 0 } p { margin: .4em 0 .8em } .note, small { color: #595959 } img { max-width: 100% }
table { border-collapse: collapse } th, td { padding: .25em .7em; text-align: start; vertical-align: top }
.wide { overflow-x: auto }
.scores :is(th, td) { border-bottom: 1px solid #ddd; white-space: nowrap; font-variant-numeric: tabular-nums }
.scores tr > :not(:first-child) { text-align: end } small { display: block; font-weight: 400 }
.example { width: 100%; margin-bottom: 1em; border-top: 1px solid #ddd } .example td { overflow-wrap: anywhere }
.example th { width: 9em; font-weight: 400; color: #595959 } .example .given { background: #f5f5f5 }
.example td:last-child { width: 2.5em; text-align: end; color: #595959 }
.maps { display: flex; flex-wrap: wrap; gap: 1.5em 2em; margin-bottom: 2em }
figure { margin: 0; max-width: 100%; overflow-x: auto } figcaption { font-weight: 600 } figure p { width: 11em }
.map { font-size: 11px; line-height: 14px; white-space: pre }
.map th { padding: 0 3px; font-weight: 400; text-align: end }
.map thead th { padding: 3px 0; vertical-align: bottom } .map thead span { writing-mode: vertical-rl }
.map td { padding: 0; min-width: 14px; height: 14px; border: 1px solid #eee }
"""


def render_report(
    conditions: Conditions,
    results: Sequence[Result],
    curves: Mapping[str, Records],
    examples: Sequence[Example],
    pictures: Sequence[Picture],
    language: str,
) -> str:
    words, budget = _WORDS[language], conditions.budget
    translates = conditions.beam is not None
    if not translates:
        words = words | {key.removeprefix("task "): text for key, text in words.items() if key.startswith("task ")}
    direction = " → ".join(code or "?" for code in conditions.languages)
    title = words["title"] + f" · {direction}" * any(conditions.languages)
    facts = conditions._asdict() | {"scored": words["test" if conditions.on_test else "valid"]}
    facts["hardware"] = escape(" / ".join(conditions.hardware) or "?")
    facts["budget"] = str(budget) if language == "en" else re.sub("epochs?", "轮", re.sub("steps?", "步", str(budget)))
    scored = [result for result in results if "error" not in result]
    sections = {
        "curves": scored and _chart(_curves(curves, budget, conditions.metric, words), words["curves"]),
        "lengths": translates and scored and _chart(_lengths(scored, words), words["lengths"]),
        "examples": scored and "".join(_example(example, words) for example in examples),
        "maps": scored and "".join(_picture(picture, words) for picture in pictures),
    }
    body = "".join(
        f'<h2>{words[name]}</h2><p class="note">{words[f"{name} note"]}</p>\n{content}\n'
        for name, content in sections.items()
        if content
    )
    if translates and scored and not examples:
        body += f'<p class="note">{words["no examples"]}</p>\n'
    signature = escape(scored[0]["signature"].replace("|", " | ")) if scored and translates else ""
    note = f'<p class="note">{(NOTES if translates else UNTESTED)[language]}<small>{signature}</small></p>'
    head = f"""<h1>{escape(title)}</h1>
<p>{words["conditions"].format(**facts)}</p>
{_scores(results, language)}
{note}
"""
    return html_page(title, _STYLE, head + body, language=language)


def _cells(tag: str, contents: Iterable[str]) -> str:
    return "".join(f"<{tag}>{content}</{tag}>" for content in contents)


def _scores(results: Sequence[Result], language: str) -> str:
    headings, *rows = ([escape(cell) for cell in row] for row in table(results, language))
    lines = [_cells("th", headings)]
    for result, (name, *cells) in zip(results, rows, strict=True):
        layers = "+".join(str(count) for key, count in result.get("size", {}).items() if key != "width") or "1"
        size = "" if "error" in result else _WORDS[language]["size"].format(**result, **result["size"], layers=layers)
        flags = _WORDS[language]["flagged"].format(flagged(result["flags"])) if result.get("flags") else ""
        lines.append(f"<th>{name}<small>{size}</small><small>{flags}</small></th>{_cells('td', cells)}")
    return f'<div class="wide"><table class="scores">{_cells("tr", lines)}</table></div>'


def _curves(curves: Mapping[str, Records], budget: Budget, metric: Metric, words: Mapping[str, str]) -> Figure:
    figure = Figure(figsize=(11, 3.6), layout="constrained")
    place = ("seconds", "epochs", "steps").index(budget.unit)
    panels = zip(figure.subplots(1, 3), ("train", "valid", "valid"), ("loss", "loss", metric.name), strict=True)
    for (axes, split, key), title in zip(panels, words["panels"].format(metric.label).split("|"), strict=True):
        plot_curves(axes, curves, split, key, ("seconds", "epoch", "step")[place])
        axes.set(title=title, xlabel=words["along"].split("|")[place])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    return figure


def _lengths(results: Sequence[Result], words: Mapping[str, str]) -> Figure:
    figure = Figure(figsize=(8.5, 3.8), layout="constrained")
    axes = figure.subplots()
    plot_by_length(axes, {result["name"]: result["by_length"] for result in results})
    axes.set(xlabel=words["tokens"], ylabel="BLEU")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def _chart(figure: Figure, description: str) -> str:
    content = io.BytesIO()
    # Its text stays text, for the browser's fonts to draw, so this machine needs none for Chinese.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format="svg", metadata={"Date": None})
    return f'<img alt="{description}" src="data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}">'


def _example(example: Example, words: Mapping[str, str]) -> str:
    def row(label: str, text: str, score: str = "") -> str:
        cells = f'<th>{escape(label)}</th><td dir="auto">{escape(shortened(text, 2000))}</td><td>{score}</td>'
        return f"<tr>{cells}</tr>" if score else f'<tr class="given">{cells}</tr>'

    rows = [row(words["source"], example.source), row(words["reference"], example.reference)]
    rows += [row(name, text, f"{score:.0f}") for name, (text, score) in example.outputs.items()]
    return f'<table class="example">{"".join(rows)}</table>\n'


def _picture(picture: Picture, words: Mapping[str, str]) -> str:
    def grid(weights: Floats) -> str:
        above = _cells("th", ["", *(f"<span>{escape(token)}</span>" for token in picture.source)])
        rows = (
            f"<th>{escape(token)}</th>"
            + "".join(f'<td title="{w:.2f}" style="background:rgb(0 80 160/{w:.2f})"></td>' for w in row)
            for token, row in zip(picture.target, weights.tolist(), strict=True)
        )
        return f'<table class="map"><thead><tr>{above}</tr></thead>{_cells("tr", rows)}</table>'

    figures = (
        f"<figcaption>{escape(name)}</figcaption>"
        + (f'<p class="note">{words["none"]}</p>' if weights is None else grid(weights))
        for name, weights in picture.weights.items()
    )
    return f'<div class="maps">{_cells("figure", figures)}</div>\n'
