"""The table of results of `zhuyi compare`, with a row for each model, for the terminal and for the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from zhuyi.config.schema import format_duration
from zhuyi.views.text_tables import format_table

Result = Mapping[str, Any]
"""One model's scores and training costs, or its "error" if its training failed."""

# All texts are by language.
BOOTSTRAP_NOTE = {
    "en": "In brackets: 95% intervals, from 1,000 bootstrap samples of the sentences; another seed moves a score too. "
    "A difference from the best is significant (p < 0.05, paired bootstrap) if its interval leaves out zero. "
    "Tokens/s is of training, and sentences/s of decoding.",
    "zh": "括号内是 95% 置信区间，由对句子做 1000 次自助重采样得到；换一个随机种子，分数还会另有波动。"
    "与最优之差的区间不含零，即为差异显著（配对自助法，p < 0.05）。",
}
"""The note under a table of translation models."""
NO_SIGNIFICANCE_NOTE = {
    "en": "The differences between these scores are not tested for significance.",
    "zh": "各分数之差未做显著性检验。",
}
"""The note under the table of any other task."""

_MODEL_HEADING = {"en": "Model", "zh": "模型"}
_TRANSLATION_HEADINGS = {
    "en": ("BLEU", "Against the best", "Significant", "chrF"),
    "zh": ("BLEU", "与最优之差", "差异显著", "chrF"),
}
_COST_HEADINGS = {"en": ("Parameters", "Trained", "Tokens/s"), "zh": ("参数量", "训练用时", "训练（词元/秒）")}
_DECODING_SPEED_HEADING = {"en": "Sentences/s", "zh": "解码（句/秒）"}
_YES_OR_NO = {"en": {True: "yes", False: "no"}, "zh": {True: "是", False: "否"}}
_FAILED = {"en": "failed", "zh": "训练失败"}

# The metrics of tasks other than translation, in the order of their columns.
_DECIMALS_BY_METRIC = {
    "accuracy": 4,
    "macro_f1": 4,
    "node_accuracy": 4,
    "precision": 4,
    "recall": 4,
    "f1": 4,
    "bleu": 2,
    "chrf": 2,
    "rouge1": 2,
    "rouge2": 2,
    "rougeL": 2,
    "wer": 4,
    "cer": 4,
    "loss": 4,
    "perplexity": 2,
    "bits_per_char": 4,
}
_MAX_GAP_DECIMALS = 4


def table(results: Sequence[Result], language: str) -> list[list[str]]:
    """Return the table as rows of cells: the headings, and then a row for each result."""
    plain_results = [result for result in results if not _has_intervals(result)]
    metrics = [metric for metric in _DECIMALS_BY_METRIC if any(metric in result for result in plain_results)]
    if metrics:
        headings = [*metrics, *_COST_HEADINGS[language]]
    else:
        headings = [*_TRANSLATION_HEADINGS[language], *_COST_HEADINGS[language], _DECODING_SPEED_HEADING[language]]
    best = max(results, key=lambda result: result.get("bleu", -1))

    rows = [[_MODEL_HEADING[language], *headings]]
    for result in results:
        if "error" in result:
            cells = [_FAILED[language]] + [""] * (len(headings) - 1)
        elif metrics:
            cells = _metric_cells(result, metrics)
        else:
            cells = _translation_cells(result, result is best, language)
        rows.append([result["name"], *cells])
    return rows


def text_table(results: Sequence[Result]) -> list[str]:
    """Return the table as lines for a terminal. For translation, its note follows with a sentence on each line."""
    lines = format_table(table(results, "en"))
    if any(_has_intervals(result) for result in results):
        lines.append("")
        lines += BOOTSTRAP_NOTE["en"].replace(". ", ".\n").splitlines()
    return lines


def format_flag_counts(counts: Mapping[str, int]) -> str:
    """Format how many lines got each flag, as in "3 loop, 1 empty"."""
    return ", ".join(f"{count:,} {flag}" for flag, count in counts.items())


def _has_intervals(result: Result) -> bool:
    """Return whether a result has confidence intervals, as only that of a translation model does."""
    return "bleu_interval" in result


def _metric_cells(result: Result, metrics: Sequence[str]) -> list[str]:
    scores = [f"{result[metric]:.{_DECIMALS_BY_METRIC[metric]}f}" for metric in metrics]
    return [*scores, *_cost_cells(result)]


def _translation_cells(result: Result, is_best: bool, language: str) -> list[str]:
    gap = ""
    is_significant = ""
    if not is_best:
        gap = _with_interval(result, "bleu_gap", f"+.{_gap_decimals(result['bleu_gap_interval'])}f")
        is_significant = _YES_OR_NO[language][result["bleu_gap_significant"]]
    return [
        _with_interval(result, "bleu"),
        gap,
        is_significant,
        _with_interval(result, "chrf"),
        *_cost_cells(result),
        f"{result['sentences_per_second']:,.0f}",
    ]


def _cost_cells(result: Result) -> list[str]:
    return [
        f"{result['parameters'] / 1e6:.2f}M",
        format_duration(result["seconds"]),
        f"{result['tokens_per_second']:,}",
    ]


def _with_interval(result: Result, key: str, format_spec: str = ".1f") -> str:
    """Format a score with its confidence interval, as in "27.3 [26.1, 28.4]"."""
    low, high = result[f"{key}_interval"]
    return f"{result[key]:{format_spec}} [{low:{format_spec}}, {high:{format_spec}}]"


def _gap_decimals(interval: Sequence[float]) -> int:
    """Return how many decimals show on which side of zero each end of an interval lies."""
    for decimals in range(1, _MAX_GAP_DECIMALS):
        if all(end == 0 or round(end, decimals) != 0 for end in interval):
            return decimals
    return _MAX_GAP_DECIMALS
