"""Training and decoding on a CUDA GPU.

ZHUYI_CUDA_GRAPHS=1 python benchmarks/gpu.py kftt decoding steps tasks --keep gpu
"""

import argparse
import json
import statistics
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import made
from common import DATA, PLAIN_TRAINING, read_lines, row, run, split_files, write_lines
from peer import plain_loop

import zhuyi
from zhuyi.storage.folder import ModelFolder

KFTT = {split: split_files("kftt_ja_en", split, ("ja", "en")) for split in ("train", "valid", "test")}
SIZE = ("width", "encoder_layers", "decoder_layers", "batch_tokens", "dropout", "token_dropout")


def training_speed(model: Path) -> float:
    """The median of the tokens a second that a run recorded over its second half."""
    records = [it for it in map(json.loads, read_lines(model / "metrics.jsonl")) if it["split"] == "train"]
    return statistics.median(it["tokens_per_second"] for it in records[len(records) // 2 :])


def settings_of(model: Path) -> dict:
    return json.loads((model / "settings.json").read_text(encoding="utf-8"))


def kftt(folder: Path, arguments: argparse.Namespace) -> None:
    """Five minutes with default settings, the whole command counted."""
    valid = [f"--valid={file}" for file in KFTT["valid"]]
    options = ["-o", folder / "kftt", "--overwrite", "--time", arguments.kftt_time, "--device", arguments.device]
    result = run("train", "translate", *KFTT["train"], *valid, *options)
    print(result.messages)
    model = zhuyi.load(folder / "kftt", device=arguments.device)
    row("Seconds", "Target tokens a second", "Validation BLEU", "Test BLEU")
    scores = [f"{model.evaluate(*KFTT[split])['bleu']:.1f}" for split in ("valid", "test")]
    row(f"{result.seconds:.0f}", f"{training_speed(folder / 'kftt'):,.0f}", *scores)


def decoding(folder: Path, arguments: argparse.Namespace) -> None:
    """The model of `kftt`, from text to text."""
    lines = read_lines(KFTT["valid"][0])
    row("Decoding steps", "Sentences a second, in batches", "One at a time", "Same text")
    first = None
    for name in ("As graphs", "In Python"):
        model = zhuyi.load(folder / "kftt", device=arguments.device)
        if name == "In Python":
            model.module.eval()  # A model whose module has been handed out may have hooks, and so gets no graphs.
        model.translate(lines[-200:])
        began = time.perf_counter()
        outputs = model.translate(lines)
        halfway = time.perf_counter()
        singly = [model.translate(line) for line in lines[:40]]
        speeds = len(lines) / (halfway - began), len(singly) / (time.perf_counter() - halfway)
        first = first or outputs
        same = statistics.mean(ours == theirs for ours, theirs in zip(first, outputs, strict=True))
        row(name, f"{speeds[0]:.0f}", f"{speeds[1]:.1f}", f"{same:.1%}")


def steps(folder: Path, arguments: argparse.Namespace) -> None:
    """Against a plain loop of the same sizes, on every twelfth pair of KFTT. The default sizes are those of `kftt`."""
    sides = [read_lines(file)[::12] for file in KFTT["train"]]
    files = [write_lines(folder / f"some.{name}", side) for name, side in zip(("ja", "en"), sides, strict=True)]
    chosen = settings_of(folder / "kftt")
    default = {name: chosen[name] for name in (*SIZE, "source_vocabulary", "target_vocabulary")}
    models = {"transformer": default, "transformer-base": {"vocabulary": 32_000, "batch_tokens": 25_000}}
    row("Model", "zhuyi, target tokens a second", "Plain loop", "Ratio")
    for arch, settings in models.items():
        out, count = folder / arch, arguments.steps
        options = {"arch": arch, "set": settings | PLAIN_TRAINING, "steps": count, "device": arguments.device}
        zhuyi.train("translate", files, out=out, overwrite=True, quiet=True, **options)
        tokenizers = ModelFolder(out).read_tokenizers(ModelFolder(out).read_manifest())
        encoded = (tokenizer.encode_all(side) for tokenizer, side in zip(tokenizers, sides, strict=True))
        pairs = [pair for pair in zip(*encoded, strict=True) if max(map(len, pair)) <= chosen["max_length"]]
        vocabularies = len(tokenizers.source), len(tokenizers.target)
        plain = plain_loop.tokens_a_second(settings_of(out), vocabularies, pairs, count, arguments.device)
        row(arch, f"{training_speed(out):,.0f}", f"{plain:,.0f}", f"{training_speed(out) / plain:.2f}")


def tasks(folder: Path, arguments: argparse.Namespace) -> None:
    """Every task from scratch, for a few seconds, and then its evaluation on the validation set."""

    def files(corpus: str, *splits: str) -> list[list[Path]]:
        return [sorted((DATA / corpus).glob(f"{split}.*")) for split in splits]

    def each(paths: list[Path]) -> list[list[Path]]:
        return [[path] for path in paths[:2]]

    works = [
        ("translate", {}, "bleu", files("multi30k", "train", "valid")),
        ("translate", {"arch": "luong"}, "bleu", files("multi30k", "train", "valid")),
        ("summarize", {}, "rougeL", files("scitldr", "train", "dev")),
        ("chat", {}, "perplexity", files("topical_chat", "train", "valid")),
        ("generate", {"tokens": "words"}, "perplexity", files("ptb", "train", "valid")),
        ("fill", {}, "loss", files("ptb", "train", "valid")),
        ("answer", {"base": folder / "fill"}, "f1", [files("xquad", "en")[0]] * 2),
        ("classify", {}, "accuracy", files("sst2", "train", "dev")),
        ("tag", {}, "f1", files("wnut17", "train", "dev")),
        ("transcribe", {}, "wer", each(made.single_digits(folder))),
        ("caption", {}, "bleu", each(made.scenes(folder, {"train": 3000, "valid": 200}))),
    ]
    row("Task", "Model", "Steps", "Tokens a second", "Score", "Seconds to evaluate")
    for task, options, score, (train, valid) in works:
        out = folder / task
        common = {"time": arguments.time, "device": arguments.device, "overwrite": True, "quiet": True}
        try:
            model = zhuyi.train(task, train, valid=valid, out=out, **options, **common)
            began = time.perf_counter()
            value = model.evaluate(*valid)[score]
        except Exception:  # The other tasks are still worth their time.
            traceback.print_exc()
            continue
        seconds, facts = time.perf_counter() - began, model.info()
        size = f"{facts['arch']}, {facts['parameters'] / 1e6:.1f}M"
        speed = f"{training_speed(out):,.0f}"
        row(task, size, facts["training"]["steps"], speed, f"{score} {value:.3g}", f"{seconds:.1f}")


def main() -> None:
    parts = {part.__name__: part for part in (kftt, decoding, steps, tasks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--keep", type=Path, help="A folder for the models. decoding and steps need that of kftt.")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--steps", type=int, default=240, help="Of each model in steps.")
    parser.add_argument("--time", default="15s", help="For each task in tasks.")
    parser.add_argument("--kftt-time", default="5m")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        for name in arguments.parts:
            parts[name](folder, arguments)


if __name__ == "__main__":
    main()
