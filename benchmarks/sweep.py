"""Sweep the sizes around the defaults, on validation data, to see whether the rules of `config/autosize.py` hold.

python benchmarks/sweep.py sweep.jsonl --time 1m 5m
python benchmarks/sweep.py sweep.jsonl multi30k kftt_ja_en --time 20m --variants default smaller larger

Each result is appended to the log, and a run that is there already is not repeated. The report covers the whole log.
"""

import argparse
import itertools
import json
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from common import read_lines, row, run, split_files, write_lines

from zhuyi.config.model_sizes import candidate_sizes
from zhuyi.config.settings import Architecture

CORPORA = {
    "multi30k": ("de", "en"),
    "tatoeba_zh_en": ("zh", "en"),
    "l10n_en_zh": ("en", "zh"),
    "l10n_en_de": ("en", "de"),
    "americasnlp_es_gn": ("es", "gn"),
    "kftt_ja_en": ("ja", "en"),
}
SCALED = {"vocabulary": ("source_vocabulary", "target_vocabulary"), "batch": ("batch_tokens",)}
VARIANTS = ["default", "smaller", "larger", *(f"{name}*{factor}" for name in SCALED for factor in (0.5, 2))]
HELD_OUT_PAIRS = 1000


def data_files(corpus: str, scratch: Path) -> tuple[list[Path], list[Path]]:
    """Return the training and validation files."""
    training = split_files(corpus, "train", CORPORA[corpus])
    if corpus != "americasnlp_es_gn":
        return training, split_files(corpus, "valid", CORPORA[corpus])
    # Its published scores are on the validation set, so that serves as a test set.
    sides = dict(zip(CORPORA[corpus], map(read_lines, training), strict=True))
    return (
        [write_lines(scratch / f"train.{language}", lines[:-HELD_OUT_PAIRS]) for language, lines in sides.items()],
        [write_lines(scratch / f"valid.{language}", lines[-HELD_OUT_PAIRS:]) for language, lines in sides.items()],
    )


def changed_settings(variant: str, defaults: dict[str, Any]) -> dict[str, Any]:
    """Return the settings that a variant fixes. Any of the form KEY=VALUE,KEY=VALUE is taken as it is."""
    if "=" in variant:
        return dict(assignment.split("=") for assignment in variant.split(","))
    if "*" in variant:
        name, factor = variant.split("*")
        return {key: round(defaults[key] * float(factor)) for key in SCALED[name]}
    sizes = candidate_sizes(Architecture.draft(defaults), predicts_labels=False)
    index = next(index for index, size in enumerate(sizes) if size.items() <= defaults.items())
    return sizes[max(0, index - 1) if variant == "smaller" else index + 1]


def train_and_score(corpus: str, budget: str, changes: dict[str, Any], scratch: Path) -> dict[str, Any]:
    training, validation = data_files(corpus, scratch)
    model = scratch / "model"
    options = [f"--valid={file}" for file in validation] + [f"--set={key}={value}" for key, value in changes.items()]
    run("train", "translate", *training, *options, "-o", model, "--time", budget, "--overwrite")
    scores = json.loads(run("evaluate", model, *validation, "--json").output)
    settings = json.loads((model / "settings.json").read_text(encoding="utf-8"))
    return {"bleu": scores["bleu"], "chrf": scores["chrf"], "settings": settings}


def read_log(log: Path) -> dict[tuple[str, str], dict[str, Any]]:
    """Return the results by corpus and budget, and then by variant."""
    results = defaultdict(dict)
    for result in map(json.loads, read_lines(log) if log.exists() else []):
        results[result["corpus"], result["budget"]][result["variant"]] = result
    return results


def best_elsewhere(corpus: str, budget: str, results: dict[tuple[str, str], dict[str, Any]]) -> str:
    """Choose a variant by its mean gain on the other corpora, as if this one were unknown."""
    gains = defaultdict(list)
    for (other_corpus, other_budget), runs in results.items():
        if other_corpus != corpus and other_budget == budget:
            for variant in runs.keys() & results[corpus, budget].keys():
                gains[variant].append(runs[variant]["bleu"] - runs["default"]["bleu"])
    return max(gains, key=lambda variant: statistics.mean(gains[variant]), default="default")


def report(log: Path) -> None:
    results = read_log(log)
    row("Corpus", "Budget", "Runs", "Default", "Best", "Chosen on the other corpora")
    for (corpus, budget), runs in results.items():
        best = max(runs, key=lambda variant: runs[variant]["bleu"])
        chosen = best_elsewhere(corpus, budget, results)
        cells = [f"{runs[variant]['bleu']:.1f} ({variant})" for variant in (best, chosen)]
        row(corpus, budget, len(runs), f"{runs['default']['bleu']:.1f}", *cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("log", type=Path)
    parser.add_argument("corpora", nargs="*", default=list(CORPORA))
    parser.add_argument("--time", nargs="*", default=[], help="The budgets. With none, only the report is printed.")
    parser.add_argument("--variants", nargs="+", default=VARIANTS)
    options = parser.parse_args()

    for budget, corpus, variant in itertools.product(options.time, options.corpora, ["default", *options.variants]):
        runs = read_log(options.log)[corpus, budget]
        if variant in runs:
            continue
        changes = {} if variant == "default" else changed_settings(variant, runs["default"]["settings"])
        with tempfile.TemporaryDirectory() as scratch:
            result = train_and_score(corpus, budget, changes, Path(scratch))
        with options.log.open("a", encoding="utf-8") as file:
            print(json.dumps({"corpus": corpus, "budget": budget, "variant": variant} | result), file=file)
    report(options.log)


if __name__ == "__main__":
    main()
