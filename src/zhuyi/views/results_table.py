"""The table of a comparison."""

from collections.abc import Mapping, Sequence
from typing import Any

from zhuyi.config.schema import format_duration
from zhuyi.views.text_tables import format_table

Result = Mapping[str, Any]
_HEADINGS = {
    "en": (
        "Model",
        "BLEU",
        "Against the best",
        "Significant",
        "chrF",
        "Parameters",
        "Trained",
        "Tokens/s",
        "Sentences/s",
    ),
    "zh": ("模型", "BLEU", "与最优之差", "差异显著", "chrF", "参数量", "训练用时", "训练（词元/秒）", "解码（句/秒）"),
}
NOTES = {
    "en": "In brackets: 95% intervals, from 1,000 bootstrap samples of the sentences; another seed moves a score too. "
    "A difference from the best is significant (p < 0.05, paired bootstrap) if its interval leaves out zero. "
    "Tokens/s is of training, and sentences/s of decoding.",
    "zh": "括号内是 95% 置信区间，由对句子做 1000 次自助重采样得到；换一个随机种子，分数还会另有波动。"
    "与最优之差的区间不含零，即为差异显著（配对自助法，p < 0.05）。",
}
UNTESTED = {
    "en": "The differences between these scores are not tested for significance.",
    "zh": "各分数之差未做显著性检验。",
}
_ANSWERS = {"en": {True: "yes", False: "no"}, "zh": {True: "是", False: "否"}}
_MOST_DECIMALS = 4
_SCORES = "accuracy macro_f1 node_accuracy precision recall f1 bleu chrf rouge1 rouge2 rougeL wer cer loss perplexity"
_SCORES += " bits_per_char"
_FAILED = {"en": "failed", "zh": "训练失败"}


def table(results: Sequence[Result], language: str) -> list[list[str]]:
    """Rows of cells, the headings first."""
    headings: Sequence[str] = _HEADINGS[language]
    best = max(results, key=lambda result: result.get("bleu", -1))
    if scores := [key for key in _SCORES.split() if any(key in it and "bleu_interval" not in it for it in results)]:
        headings = [headings[0], *scores, *headings[5:8]]

    def cells(result: Result) -> list[str]:
        if "error" in result:
            return [_FAILED[language], *[""] * (len(headings) - 2)]
        if not scores:
            return _cells(result, result is best, language)
        return [
            *(f"{result[key]:.{2 if key.startswith(('rouge', 'perp', 'bleu', 'chrf')) else 4}f}" for key in scores),
            *_costs(result),
        ]

    rows = map(cells, results)
    return [list(headings), *([result["name"], *row] for result, row in zip(results, rows, strict=True))]


def _cells(result: Result, is_best: bool, language: str) -> list[str]:
    def with_interval(key: str, style: str = ".1f") -> str:
        value, low, high = (format(number, style) for number in (result[key], *result[f"{key}_interval"]))
        return f"{value} [{low}, {high}]"

    gap = with_interval("bleu_gap", f"+.{_decimals(result['bleu_gap_interval'])}f")
    return [
        with_interval("bleu"),
        "" if is_best else gap,
        "" if is_best else _ANSWERS[language][result["bleu_gap_significant"]],
        with_interval("chrf"),
        *_costs(result),
        f"{result['sentences_per_second']:,.0f}",
    ]


def _decimals(interval: Sequence[float]) -> int:
    """Find how many decimals show on which side of zero each end of an interval lies."""
    for decimals in range(1, _MOST_DECIMALS):
        if all(end == 0 or round(end, decimals) != 0 for end in interval):
            return decimals
    return _MOST_DECIMALS


def _costs(result: Result) -> list[str]:
    return [
        f"{result['parameters'] / 1e6:.2f}M",
        format_duration(result["seconds"]),
        f"{result['tokens_per_second']:,}",
    ]


def flagged(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {flag}" for flag, count in counts.items())


def text_table(results: Sequence[Result]) -> list[str]:
    lines = format_table(table(results, "en"))
    if any("bleu_interval" in result for result in results):
        return [*lines, "", *NOTES["en"].replace(". ", ".\n").split("\n")]
    return lines
