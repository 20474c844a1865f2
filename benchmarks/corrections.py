"""Learning corrections: how many come out as corrected, and what that costs on other text.

The corrections are pairs of the validation split that the base gets wrong. To tune, score on the rest of that split.

python benchmarks/corrections.py en-de l10n_en_de --split test
python benchmarks/corrections.py en-de l10n_en_de --split test --replay
python benchmarks/corrections.py en-zh l10n_en_zh --with="--steps 300 --set anchor_weight=4"
"""

import argparse
import json
import random
import shlex
import tempfile
from pathlib import Path

from common import read_lines, row, run, split_files, write_lines

import zhuyi
from zhuyi.tasks.metrics import translation_scores


def read_pairs(corpus: str, split: str, languages: tuple[str, str]) -> list[tuple[str, str]]:
    return list(zip(*map(read_lines, split_files(corpus, split, languages)), strict=True))


def translate(model, pairs: list[tuple[str, str]]) -> list[str]:
    return model.translate([source for source, _ in pairs])


def mistakes(model, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [pair for pair, output in zip(pairs, translate(model, pairs), strict=True) if output != pair[1]]


def bleu(model, pairs: list[tuple[str, str]], language: str) -> float:
    return translation_scores(translate(model, pairs), [[target for _, target in pairs]], language)["bleu"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base", help="a model that translates the corpus's languages")
    parser.add_argument("corpus", help="a data set whose name ends with its languages, such as l10n_en_de")
    parser.add_argument("--corrections", type=int, default=200)
    parser.add_argument("--split", choices=["valid", "test"], default="valid", help="the other text to score on")
    parser.add_argument("--replay", action="store_true", help="replay the training split")
    parser.add_argument("--with", dest="options", default="--time 1m", help="the budget, and other options of train")
    arguments = parser.parse_args()
    languages = tuple(arguments.corpus.split("_")[-2:])

    base = zhuyi.load(arguments.base)
    validation = read_pairs(arguments.corpus, "valid", languages)
    corrections = random.Random(0).sample(mistakes(base, validation), arguments.corrections)
    corrected_sources = {source for source, _ in corrections}
    others = read_pairs(arguments.corpus, arguments.split, languages)
    others = [pair for pair in others if pair[0] not in corrected_sources]

    options = shlex.split(arguments.options)
    if arguments.replay:
        options += [f"--replay={path}" for path in split_files(arguments.corpus, "train", languages)]
    with tempfile.TemporaryDirectory() as scratch:
        lines = [json.dumps(dict(zip(languages, pair, strict=True))) for pair in corrections]
        file = write_lines(Path(scratch, "corrections.jsonl"), lines)
        folder = Path(scratch, "model")
        result = run("train", "translate", file, "--base", arguments.base, "-o", folder, *options)
        print(result.messages)
        model = zhuyi.load(folder)
        right = len(corrections) - len(mistakes(model, corrections))
        before, after = (bleu(each, others, languages[1]) for each in (base, model))

    row("Corpus", "Seconds", "As corrected", f"BLEU before ({arguments.split})", "After")
    row(arguments.corpus, f"{result.seconds:.0f}", f"{right} of {len(corrections)}", f"{before:.1f}", f"{after:.1f}")


if __name__ == "__main__":
    main()
