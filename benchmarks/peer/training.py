"""Training on Multi30k, German to English, beside Eole."""

import functools
import json
import re
import statistics
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import sacrebleu
from common import PLAIN_TRAINING, read_lines, row, run, split_files, timed, write_lines
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from peer.bench import Bench, spread

LANGUAGES, GOAL, VOCABULARY = ("de", "en"), 35, 4000
TRAIN, VALID, TEST = (split_files("multi30k", split, LANGUAGES) for split in ("train", "valid", "test"))


class Shape(NamedTuple):
    width: int
    encoder_layers: int
    decoder_layers: int
    heads: int
    feed_forward: int
    gated: bool
    batch_tokens: int


SMALL, LARGE = Shape(128, 3, 2, 2, 256, True, 2000), Shape(256, 3, 3, 4, 1024, False, 2000)
RACER = Shape(128, 2, 1, 2, 256, True, 1500)


def training(bench: Bench) -> None:
    """The same layers, vocabulary size, batch, dropout and AdamW. The first quarter of the steps is not counted."""
    _cut_for_eole(bench.folder)
    row("Parameters", "Trainer", "Target tokens a second", "Share of the rate", "Peak MB")
    for shape, steps in ((SMALL, 80), (LARGE, 24)):
        steps *= 1 if bench.device == "cpu" else 20
        readers = {"zhuyi": _speed_of_zhuyi, "Eole": _speed_of_eole}
        found = bench.in_turn({name: functools.partial(it, bench, shape, steps) for name, it in readers.items()})
        for name, readings in found.items():
            speeds, peaks, (parameters, *_) = zip(*readings, strict=True)
            share = 6 * (parameters - VOCABULARY * shape.width) * statistics.median(speeds) / bench.rate
            row(f"{parameters / 1e6:.2f}M", name, spread(speeds, ",.0f"), f"{share:.0%}", f"{max(peaks):.0f}")


def _speed_of_zhuyi(bench: Bench, shape: Shape, steps: int) -> tuple[float, float, int]:
    settings = shape._asdict() | {"activation": "silu" if shape.gated else "relu", "vocabulary": VOCABULARY}
    settings |= {"optimizer": "adam", "dropout": 0.1, "token_dropout": 0, "precision": "float32"} | PLAIN_TRAINING
    valid = [write_lines(bench.folder / f"few.{it.suffix}", read_lines(it)[:4]) for it in VALID]
    more = [f"--steps={steps}", *(f"--set={key}={str(value).lower()}" for key, value in settings.items())]
    result, out = _train_zhuyi(bench, valid, *more), bench.folder / "ours"
    records = [it for it in map(json.loads, read_lines(out / "metrics.jsonl")) if it["split"] == "train"]
    speed = statistics.harmonic_mean([it["tokens_per_second"] for it in records if it["step"] > steps / 4])
    return speed, result.megabytes, json.loads(run("info", out, "--json").output)["parameters"]


def _speed_of_eole(bench: Bench, shape: Shape, steps: int) -> tuple[float, float, int]:
    result = _train_eole(bench, shape, steps, dropout=0.1, rate=0.001)
    speeds = list(map(int, re.findall(r"/ *(\d+) tok/s", result.messages)))
    parameters = int(re.search(r"number of parameters: (\d+)", result.messages)[1])
    return statistics.harmonic_mean(speeds[1:]), result.megabytes, parameters


def race(bench: Bench) -> None:
    """Each gets longer budgets, with the rate brought to zero in each, until validation reaches the goal."""

    def ours(seconds: int) -> float:
        plain = [f"--set={name}={value}" for name, value in PLAIN_TRAINING.items()]
        return _train_zhuyi(bench, VALID, f"--time={seconds}s", *plain).seconds

    def theirs(steps: int) -> float:
        return _cut_for_eole(bench.folder) + _train_eole(bench, RACER, steps, dropout=0.0, rate=0.005).seconds

    def our_score(files: list[Path]) -> float:
        return json.loads(run("evaluate", bench.folder / "ours", *files, "--json").output)["bleu"]

    row("Trainer", "Budget", "Seconds", "Validation BLEU", "Test BLEU")
    for name, train, score, budgets in (
        ("zhuyi", ours, our_score, (30, 36, 44, 52, 60, 80, 120)),
        ("Eole", theirs, functools.partial(_score_of_eole, bench), (1000, 1300, 1700, 2200, 3000)),
    ):
        for budget in budgets:
            seconds, bleu = train(budget), score(VALID)
            row(name, budget, f"{seconds:.0f}", f"{bleu:.1f}", f"{score(TEST):.1f}" if bleu >= GOAL else "")
            if bleu >= GOAL:
                break


def _train_zhuyi(bench: Bench, valid: list[Path], *more: str):
    options = [*(f"--valid={it}" for it in valid), "-o", bench.folder / "ours", "--overwrite", "--device", bench.device]
    return run("train", "translate", *TRAIN, *options, *more, env=bench.environment)


def _cut_for_eole(folder: Path) -> float:
    """Its text is cut into subwords beforehand, which is quickest for it. Gives the seconds."""
    began = time.monotonic()
    for language, file in zip(LANGUAGES, TRAIN, strict=True):
        lines, options = read_lines(file), {"vocab_size": VOCABULARY, "model_type": "bpe", "character_coverage": 1.0}
        SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_prefix=folder / language, minloglevel=2, **options
        )
        pieces = SentencePieceProcessor(f"{folder / language}.model").encode(lines, out_type=str)
        write_lines(folder / f"train.{language}", list(map(" ".join, pieces)))
        counts = Counter(piece for line in pieces for piece in line)
        write_lines(folder / f"counts.{language}", [f"{piece}\t{count}" for piece, count in counts.most_common()])
    return time.monotonic() - began


def _eole(bench: Bench, command: str, config: dict):
    (bench.folder / "eole.yaml").write_text(json.dumps(config), encoding="utf-8")
    program = bench.python("eole").with_name("eole")
    return timed([program, command, "-config", "eole.yaml"], cwd=bench.folder, env=bench.environment)


def _train_eole(bench: Bench, shape: Shape, steps: int, dropout: float, rate: float):
    model = {
        **{"architecture": "transformer", "hidden_size": shape.width, "heads": shape.heads},
        **{"transformer_ff": shape.feed_forward, "mlp_activation_fn": "gated-silu" if shape.gated else "relu"},
        **{"encoder": {"layers": shape.encoder_layers}, "decoder": {"layers": shape.decoder_layers}},
        "embeddings": {"word_vec_size": shape.width, "position_encoding_type": "Rotary", "normalize": True},
        **{"share_decoder_embeddings": True, "rope_config": {"rotary_interleave": False}},
    }
    training_config = {
        **{"model_path": "theirs", "train_steps": steps, "save_checkpoint_steps": steps, "compute_dtype": "fp32"},
        **{"batch_type": "tokens", "batch_size": shape.batch_tokens, "normalization": "tokens", "bucket_size": 29_000},
        **{"optim": "adamw", "adam_beta2": 0.98, "learning_rate": rate, "weight_decay": 0.05, "max_grad_norm": 1},
        **{"decay_method": "cosine", "warmup_steps": steps // 10, "param_init_method": "xavier_uniform"},
        **{"dropout": [dropout], "attention_dropout": [0.0], "label_smoothing": 0.1, "self_attn_backend": "pytorch"},
        **{
            "num_workers": 0 if bench.device == "cpu" else 2,
            "log_attention_entropy": False,
            "gpu_ranks": [0] * (bench.device != "cpu"),
        },
    }
    data = {"src_vocab": "counts.de", "tgt_vocab": "counts.en", "report_every": steps // 4, "seed": 1}
    data |= {"data": {"corpus": {"path_src": "train.de", "path_tgt": "train.en"}}}
    return _eole(bench, "train", data | {"model": model, "training": training_config})


def _score_of_eole(bench: Bench, files: list[Path]) -> float:
    source, target = (SentencePieceProcessor(f"{bench.folder / language}.model") for language in LANGUAGES)
    write_lines(bench.folder / "input", list(map(" ".join, source.encode(read_lines(files[0]), out_type=str))))
    options = {"beam_size": 5, "batch_size": 64, "max_length": 80, "self_attn_backend": "pytorch"}
    _eole(bench, "predict", {"model_path": "theirs", "src": "input", "output": "output"} | options)
    written = [target.decode(line.split(" ")) for line in read_lines(bench.folder / "output")]
    return sacrebleu.corpus_bleu(written, [read_lines(files[1])]).score
