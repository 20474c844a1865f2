"""Fine-tuning with default settings: the test score before, after, and of a trivial baseline.

python benchmarks/fine_tuning.py sst2 waimai multi30k wnut17 scitldr topical_chat xquad
python benchmarks/fine_tuning.py sst2 --time 3m --with="--lora 8"
"""

import argparse
import json
import math
import re
import shlex
import statistics
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from common import DATA, read_lines, row, run, split_files, write_lines

import zhuyi
from zhuyi.config.options import FileOptions
from zhuyi.data.conll import entities
from zhuyi.datasets import dataset_for
from zhuyi.tasks import metrics

DISTILBERT, T5 = "distilbert/distilbert-base-uncased", "google-t5/t5-small"
UNCHANGED = ["--steps", 1, "--set=learning_rate=1e-30", "--set=head_rate=1e-30", "--set=batch_tokens=16"]


class Work(NamedTuple):
    task: str
    base: str
    time: str
    score: str
    train: list[Path]
    valid: list[Path]
    test: list[Path]


def works(scratch: Path) -> dict[str, Work]:
    def files(corpus, *names):
        return [[next((DATA / corpus).glob(f"{name}.*"))] if name else [] for name in names]

    def first(corpus, name, count):
        return [write_lines(scratch / f"{corpus}.jsonl", read_lines(files(corpus, name)[0][0])[:count])]

    questions = read_lines(DATA / "xquad" / "en.jsonl.gz")
    tested = list(dict.fromkeys(json.loads(line)["title"] for line in questions))[3::4]
    asked, kept = (
        [
            write_lines(
                scratch / f"{name}.jsonl", [it for it in questions if (json.loads(it)["title"] in tested) == is_test]
            )
        ]
        for name, is_test in (("asked", False), ("kept", True))
    )
    pairs = [split_files("multi30k", split, ("en", "de")) for split in ("train", "valid", "test")]
    papers = *files("scitldr", "train", None), first("scitldr", "dev", 200)
    chats = *files("topical_chat", "train", None), first("topical_chat", "valid", 30)
    reviews = files("waimai", "train", "valid", "test")
    return {
        "sst2": Work("classify", DISTILBERT, "10m", "accuracy", *files("sst2", "train", "dev", "test")),
        "waimai": Work("classify", "google-bert/bert-base-chinese", "10m", "accuracy", *reviews),
        "multi30k": Work("translate", T5, "15m", "bleu", *pairs),
        "wnut17": Work("tag", DISTILBERT, "4m", "f1", *files("wnut17", "train", None, "dev")),
        "scitldr": Work("summarize", T5, "4m", "rougeL", *papers),
        "topical_chat": Work("chat", "HuggingFaceTB/SmolLM2-135M-Instruct", "4m", "perplexity", *chats),
        "xquad": Work("answer", DISTILBERT, "4m", "f1", asked, [], kept),
    }


def baseline(work: Work, model: Path) -> float:
    """What can be had with no model."""
    options = FileOptions.parse({})
    train, test = (dataset_for(work.task).read(it, options, lambda _: None) for it in (work.train, work.test))
    if work.task == "classify":
        [(label, _)] = Counter(it.text("label") for it in train).most_common(1)
        return statistics.mean(it.text("label") == label for it in test)
    if work.task == "translate":
        sources, targets = ([it.text(side) for it in test] for side in ("source", "target"))
        return metrics.translation_scores(sources, [targets], "de")["bleu"]
    if work.task == "summarize":
        firsts = [it.parts["document"][0] for it in test]
        return metrics.rouge_scores(firsts, [it.parts["summary"] for it in test])["rougeL"]
    if work.task == "answer":
        return metrics.answer_scores(list(map(likest_sentence, test)), [it.parts["answer"] for it in test])["f1"]
    if work.task == "tag":
        return remembered_names(train, test)
    encode = (tokenizer := zhuyi.load(model).tokenizer).encode
    seen, wanted = (
        [t for it in part for turn in it.parts["turns"][1::2] for t in [*encode(turn), -1]] for part in (train, test)
    )
    counts = Counter(seen)
    return math.exp(-statistics.mean(math.log((counts[t] + 0.1) / (len(seen) + 0.1 * len(tokenizer))) for t in wanted))


def likest_sentence(example: Any) -> str:
    """The words of it that are not the question's."""
    asked = set(re.findall(r"\w+", example.text("question").lower()))
    sentences = [re.findall(r"\w+", text) for text in example.text("context").lower().split(". ")]
    return " ".join(word for word in max(sentences, key=lambda it: len(asked & {*it})) if word not in asked)


def remembered_names(train: list[Any], test: list[Any]) -> float:
    names = {tuple(it.parts["words"][e.first : e.end]): e.label for it in train for e in entities(it.parts["tags"])}
    found = {
        (number, names[words], first, end)
        for number, it in enumerate(test)
        for first in range(len(it.parts["words"]))
        for end in range(first + 1, len(it.parts["words"]) + 1)
        if (words := tuple(it.parts["words"][first:end])) in names
    }
    return metrics.entity_scores(found, {(n, *e) for n, it in enumerate(test) for e in entities(it.parts["tags"])})[
        "f1"
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--time", help="In place of each one's own budget.")
    parser.add_argument("--with", dest="more", default="", help="Further options of zhuyi train.")
    parser.add_argument("--keep", type=Path, help="A folder for the models and what the runs print.")
    arguments = parser.parse_args()
    row("Data", "Budget", "Score", "Baseline", "Before", "After", "Epochs", "Tokens/s", "Wall s", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.corpora:
            work, out = works(Path(scratch))[name], (arguments.keep or Path(scratch)) / name
            valid, time = [f"--valid={file}" for file in work.valid], arguments.time or work.time

            def tested(*options, work=work, out=out):
                result = run("train", work.task, *work.train, "--base", work.base, "-o", out, "--overwrite", *options)
                return result, json.loads(run("evaluate", out, *work.test, "--json").output)[work.score]

            # One step that changes nothing gives the base with its fresh head, and the same settings of search.
            before = "" if arguments.more or arguments.time else f"{tested(*UNCHANGED, *valid)[1]:.4g}"
            result, after = tested("--time", time, *valid, *shlex.split(arguments.more))
            (out / "messages.txt").write_text(result.messages, encoding="utf-8")
            records = [json.loads(line) for line in read_lines(out / "metrics.jsonl")]
            speed = statistics.median(it["tokens_per_second"] for it in records if it["split"] == "train")
            scores = f"{baseline(work, out):.4g}", before, f"{after:.4g}"
            costs = f"{records[-1]['epoch']:.1f}", f"{speed:,.0f}", f"{result.seconds:.0f}", f"{result.megabytes:,.0f}"
            row(name, f"{time} {arguments.more}".strip(), work.score, *scores, *costs)


if __name__ == "__main__":
    main()
