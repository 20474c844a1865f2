"""BLEU for a budget in time, with default settings. One run of each takes about 80 minutes in all."""

import argparse
import json
import random
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from common import read_lines, row, run, split_files, timed, write_lines

_MATMUL_RATE = "from zhuyi.runs.planning import hardware\nwith hardware('cpu') as cpu: print(cpu.flops() / 1e9)"


class Work(NamedTuple):
    corpus: str
    languages: tuple[str, str]
    budget: str
    pairs: int | None = None
    """The size of a sample to train on."""
    is_scored_on_valid: bool = False
    """Whether published scores are on the validation set. Training then holds out pairs of its own."""


RUNS = {
    "de-en-1m": Work("multi30k", ("de", "en"), "1m"),
    "de-en-5m": Work("multi30k", ("de", "en"), "5m"),
    "de-en-20m": Work("multi30k", ("de", "en"), "20m"),
    "de-en-2000": Work("multi30k", ("de", "en"), "1m", pairs=2000),
    "zh-en-5m": Work("tatoeba_zh_en", ("zh", "en"), "5m"),
    "en-zh-5m": Work("tatoeba_zh_en", ("en", "zh"), "5m"),
    "messages-zh-5m": Work("l10n_en_zh", ("en", "zh"), "5m"),
    "messages-de-5m": Work("l10n_en_de", ("en", "de"), "5m"),
    "es-gn-5m": Work("americasnlp_es_gn", ("es", "gn"), "5m", is_scored_on_valid=True),
    "ja-en-20m": Work("kftt_ja_en", ("ja", "en"), "20m"),
}


def measure(name: str, split: str, folder: Path) -> None:
    work, model = RUNS[name], folder / name
    files = split_files(work.corpus, "train", work.languages)
    if work.pairs:
        samples = [random.Random(0).sample(read_lines(file), work.pairs) for file in files]
        files = [write_lines(folder / f"sample.{code}", it) for code, it in zip(work.languages, samples, strict=True)]
    if work.is_scored_on_valid:
        valid, split = [], "valid"
    else:
        valid = [f"--valid={file}" for file in split_files(work.corpus, "valid", work.languages)]

    matmul_rate = float(timed([sys.executable, "-c", _MATMUL_RATE]).output)
    training = run("train", "translate", *files, *valid, "-o", model, "--time", work.budget, "--overwrite")
    scores = json.loads(run("evaluate", model, *split_files(work.corpus, split, work.languages), "--json").output)
    facts = json.loads(run("info", model, "--json").output)
    records = map(json.loads, read_lines(model / "metrics.jsonl"))
    speed = statistics.mean(record["tokens_per_second"] for record in records if record["split"] == "train")
    shape = "{encoder_layers}+{decoder_layers}, {width}".format(**facts["settings"])
    row(
        *(name, f"{scores['bleu']:.1f}", f"{scores['chrf']:.1f}", f"{shape}, {facts['parameters'] / 1e6:.1f}M"),
        *(f"{facts['training']['steps']:,}", f"{speed:,.0f}", f"{training.seconds:.1f}", f"{training.megabytes:.0f}"),
        f"{matmul_rate:.0f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="Tune on valid alone.")
    parser.add_argument("--keep", type=Path, help="A folder to leave the models in.")
    options = parser.parse_args()
    row("Run", "BLEU", "chrF", "Model", "Steps", "Tokens/s", "Seconds", "Peak MB", "GFLOP/s")
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.runs:
            measure(name, options.split, options.keep or Path(scratch))
