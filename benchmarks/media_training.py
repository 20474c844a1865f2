"""Transcribers and captioners, trained with default settings but for the budget.

python benchmarks/media_training.py fsdd strings scenes coco
python benchmarks/media_training.py scenes --with="--arch luong" --validation
"""

import argparse
import itertools
import json
import re
import shlex
import tempfile
from pathlib import Path

import made
import numpy as np
from common import DATA, read_lines, row, run

import zhuyi
from zhuyi.tasks.metrics import bleu_metric

WORKS = {
    "fsdd": ("transcribe", "--time 5m", made.single_digits),
    "strings": (
        "transcribe",
        "--time 10m",
        lambda it: made.digit_strings(it, {"train": 6000, "valid": 200, "test": 500}),
    ),
    "scenes": ("caption", "--time 3m", lambda it: made.scenes(it, {"test": 500, "valid": 200, "train": 8000})[::-1]),
    "coco": (
        "caption",
        "--time 5m --base google/vit-base-patch16-224",
        lambda _: [DATA / "coco_captions" / f"{split}.jsonl" for split in ("train", "valid", "test")],
    ),
}


def examples(table: Path) -> list[dict]:
    return list(map(json.loads, read_lines(table)))


def by_word(trace: zhuyi.Trace) -> list[tuple[str, np.ndarray]]:
    """Each word with the cross-attention of the step that begins it: in the last layer, as a mean over the heads."""
    weights, (offsets, _) = trace.weights("cross")[-1].mean(0), trace.offsets("cross")
    words = re.finditer(r"\S+", trace.target)
    return [(it[0], weights[next(n for n, (_, end) in enumerate(offsets) if end > it.start())]) for it in words]


def of_strings(model: zhuyi.Model, table: Path) -> dict:
    own, onward, chance = [], [], []
    for example in examples(table)[:100]:
        rows = [row for _, row in by_word(model.trace(table.parent / example["audio"], target=example["transcript"]))]
        times = (np.arange(len(rows[0])) + 0.5) * 0.04
        inside = [(start <= times) & (times < end) for start, end in example["spans"]]
        own += [row[mask].sum() for row, mask in zip(rows, inside, strict=True)]
        chance += [mask.mean() for mask in inside]
        onward += [first @ times < second @ times for first, second in itertools.pairwise(rows)]
    return {"weight on the digit": np.mean(own), "if even": np.mean(chance), "steps that move on": np.mean(onward)}


def of_scenes(model: zhuyi.Model, table: Path) -> dict:
    records, own, chance = examples(table), [], []
    captions = model.caption([table.parent / it["image"] for it in records])
    exact = np.mean([text == it["caption"] for text, it in zip(captions, records, strict=True)])
    for example in records[:100] if model.module.attentions().get("cross") else ():
        words = by_word(model.trace(table.parent / example["image"], target=example["caption"]))
        for weights, box in zip((it for word, it in words if word in made.SHAPES), example["boxes"], strict=True):
            side = round(len(weights) ** 0.5)
            left, top, right, bottom = np.array(box) * side / made.SIDE
            cells = weights.reshape(side, side)[int(top) : int(np.ceil(bottom)), int(left) : int(np.ceil(right))]
            own.append(cells.sum())
            chance.append(cells.size / len(weights))
    return {"exact": exact} | ({"weight on the shape": np.mean(own), "if even": np.mean(chance)} if own else {})


def of_coco(model: zhuyi.Model, table: Path) -> dict:
    """The constant is the caption of the training split that scores best on these very images."""
    records = examples(table)
    bleu = bleu_metric("en", list(itertools.zip_longest(*(it["captions"] for it in records))))
    written = model.caption([table.parent / it["image"] for it in records])
    known = {text for it in examples(table.with_name("train.jsonl")) for text in it["captions"]}
    shifted = [bleu.corpus_score(written[shift:] + written[:shift], None).score for shift in range(1, len(written))]
    constant = max(bleu.corpus_score([text] * len(records), None).score for text in known)
    return {"best constant": constant, "wrong images": np.mean(shifted), "the best of those": max(shifted)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="+", choices=WORKS)
    parser.add_argument("--with", dest="more", default="", help="Further options of zhuyi train.")
    parser.add_argument("--validation", action="store_true", help="Score on the validation split, as for tuning.")
    parser.add_argument("--keep", type=Path, help="A folder for the data and the models.")
    arguments = parser.parse_args()
    row("Data", "Options", "Scores", "Model", "Epochs", "Wall s", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.works:
            (task, options, make), folder = WORKS[name], (arguments.keep or Path(scratch)) / name
            folder.mkdir(parents=True, exist_ok=True)
            (train, valid, test), out = make(folder), folder / "model"
            options = f"{options} {arguments.more}".strip()
            result = run("train", task, train, "--valid", valid, "-o", out, "--overwrite", *shlex.split(options))
            model, table = zhuyi.load(out), valid if arguments.validation else test
            key = "wer" if task == "transcribe" else "bleu"
            more = {"strings": of_strings, "scenes": of_scenes, "coco": of_coco}.get(name, lambda *_: {})
            scores = {key: model.evaluate(table)[key]} | more(model, table)
            shown = "; ".join(f"{label} {value:.3f}" for label, value in scores.items())
            costs = model.info()["training"]["epochs"], f"{result.seconds:.0f}", f"{result.megabytes:.0f}"
            row(name, options, shown, re.search("Model: (.*)\\.", result.messages)[1], *costs)


if __name__ == "__main__":
    main()
