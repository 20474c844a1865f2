"""BLEU for a budget in time, with default settings. All runs together take about 40 minutes."""

import argparse
import json
import random
import statistics
import tempfile
from pathlib import Path

from common import read_lines, row, run, split_files, write_lines

RUNS = {
    "de-en-1m": ("multi30k", ("de", "en"), "1m", None),
    "de-en-5m": ("multi30k", ("de", "en"), "5m", None),
    "de-en-20m": ("multi30k", ("de", "en"), "20m", None),
    "zh-en-5m": ("tatoeba_zh_en", ("zh", "en"), "5m", None),
    "en-zh-5m": ("tatoeba_zh_en", ("en", "zh"), "5m", None),
    "de-en-2000": ("multi30k", ("de", "en"), "1m", 2000),
}


def measure(name: str, split: str, folder: Path) -> None:
    corpus, languages, budget, pairs = RUNS[name]
    files, model = split_files(corpus, "train", languages), folder / name
    if pairs:
        samples = (random.Random(0).sample(read_lines(file), pairs) for file in files)
        files = [write_lines(folder / f"sample.{code}", s) for code, s in zip(languages, samples, strict=True)]
    valid = [f"--valid={file}" for file in split_files(corpus, "valid", languages)]
    training = run("train", "translate", *files, *valid, "-o", model, "--time", budget, "--overwrite")
    scores = json.loads(run("evaluate", model, *split_files(corpus, split, languages), "--json").output)
    facts = json.loads(run("info", model, "--json").output)
    records = map(json.loads, read_lines(model / "metrics.jsonl"))
    speed = statistics.mean(record["tokens_per_second"] for record in records if record["split"] == "train")
    shape = "{encoder_layers}+{decoder_layers}, {width} wide".format(**facts["settings"])
    row(
        *(name, f"{scores['bleu']:.1f}", f"{scores['chrf']:.1f}", f"{shape}, {facts['parameters'] / 1e6:.1f}M"),
        *(f"{facts['training']['steps']:,}", f"{speed:,.0f}", f"{training.seconds:.1f}", f"{training.megabytes:.0f}"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="Tune on valid alone.")
    parser.add_argument("--keep", type=Path, help="A folder to leave the models in.")
    options = parser.parse_args()
    row("Run", "BLEU", "chrF", "Model", "Steps", "Tokens/s", "Seconds", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.runs:
            measure(name, options.split, options.keep or Path(scratch))
