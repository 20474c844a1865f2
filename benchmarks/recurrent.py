"""The recurrent models on Multi30k, and how much of the machine Luong's uses. It takes about 45 minutes."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import torch
from common import PLAIN_TRAINING, row, run, split_files

from zhuyi.config.model_sizes import count_weights
from zhuyi.runs.planning import hardware
from zhuyi.storage.folder import ModelFolder
from zhuyi.training.checkpoint import read_records

TRAINING, VALID, TEST = (split_files("multi30k", split, ("de", "en")) for split in ("train", "valid", "test"))
DATA = ["translate", *TRAINING, *(f"--valid={file}" for file in VALID)]
MODELS = ["seq2seq", "bahdanau", "luong", "gnmt"]
SIZES = [(1, 256), (2, 512)]  # Layers and width: what ten minutes choose, and a model as large as other toolkits'.


def quality(folder: Path, models: list[str], budget: str) -> None:
    options = [*(f"--arch={name}" for name in models), *(f"--test={file}" for file in TEST), "--time", budget]
    print(run("compare", *DATA, *options, "-o", folder / "line").output, flush=True)


def matmul_rate() -> float:
    """Operations a second in large float32 products, on all of training's threads at once, for three seconds."""

    def work(_: int) -> float:
        matrix, count, began = torch.randn(1024, 1024), 0, time.perf_counter()
        product = torch.empty_like(matrix)
        while time.perf_counter() - began < 3:
            torch.mm(matrix, matrix, out=product)
            count += 1
        return 2 * 1024**3 * count / (time.perf_counter() - began)

    with hardware("cpu") as at:
        return sum(at.workers.map(work, range(at.workers.count)))


def speed(model: ModelFolder) -> None:
    """Counts six operations for each weight and target token: no padding, optimiser, attention or activation."""
    row("Layers, width", "Parameters", "Target tokens/s", "GFLOP/s", "Matrix products before and after", "Share")
    for layers, width in SIZES:
        values = {"layers": layers, "width": width, "dropout": 0.2, "token_dropout": 0.06} | PLAIN_TRAINING
        settings = [f"--set={name}={value}" for name, value in values.items()]
        before = matmul_rate()
        run("train", *DATA, "--arch=luong", "--steps=150", *settings, "-o", model, "--overwrite")
        after, facts = matmul_rate(), json.loads(run("info", model, "--json").output)
        speeds = [record["tokens_per_second"] for record in read_records(model) if record["split"] == "train"]
        tokens = statistics.harmonic_mean(speeds)
        rate = 6 * count_weights(model.read_manifest().settings, facts["vocabulary"]["target"]) * tokens
        row(
            *(
                f"{layers}+{layers}, {width}",
                f"{facts['parameters'] / 1e6:.1f}M",
                f"{tokens:,.0f}",
                f"{rate / 1e9:.0f}",
            ),
            *(f"{before / 1e9:.0f}, {after / 1e9:.0f}", f"{2 * rate / (before + after):.0%}"),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["quality", "speed"], help="quality, speed")
    parser.add_argument("--arch", action="append", help=f"By default {', '.join(MODELS)}.")
    parser.add_argument("--time", default="10m")
    parser.add_argument("--keep", type=Path, help="A folder to leave the models and the report in.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "quality" in options.parts:
            quality(options.keep or Path(scratch), options.arch or MODELS, options.time)
        if "speed" in options.parts:
            speed(ModelFolder(Path(scratch, "speed")))
