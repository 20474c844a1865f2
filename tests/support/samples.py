"""A tiny sample of each thing that zhuyi saves. Run this, with the names of some or none, for a new format version."""

import contextlib
import json
import os
import shutil
import signal
import sys
import warnings
from pathlib import Path
from unittest import mock

import zhuyi
from tests.support import ROOT, write
from tests.support.media import picture, pictures, recording, recordings
from tests.support.toy_data import FACTS, SENTENCES, data_for
from zhuyi.data.synthetic import generate_pairs
from zhuyi.storage.manifest import FORMAT_VERSION
from zhuyi.training.step import Stepper

FIXTURES = ROOT / "tests" / "fixtures"
MADE_IN = "/tmp/zhuyi-samples"
"""A run keeps the paths of its data, so the tests have to know where that was."""
TEXT, TREE = "Tom sat in New York.", "(_ (_ Tom) (_ (_ sat) (_ park)))"
_WORDS = {"tokens": "words"}
_LAYOUTS = ("seq2seq", "bahdanau", "luong", "gnmt", "transformer-base")

SAMPLES = {
    "translator": ("translate", "汤姆追逐杰瑞", {}),
    **{arch: ("translate", TEXT, _WORDS | {"arch": arch}) for arch in _LAYOUTS},
    "summarizer": ("summarize", TEXT, _WORDS),
    "replier": ("chat", "Who came?", _WORDS),
    "language-model": ("generate", "Tom", _WORDS),
    **{arch: ("generate", "Tom", _WORDS | {"arch": arch}) for arch in ("gpt2", "lstm", "nnlm")},
    "encoder": ("fill", "Tom [MASK] in New York.", _WORDS),
    "classifier": ("classify", TEXT, _WORDS),
    **{f"pooling-{it}": ("classify", TEXT, _WORDS | {"set": {"pooling": it}}) for it in ("gate", "query")},
    "tree": ("classify", TREE, {"arch": "tree-lstm"}),
    "tagger": ("tag", TEXT, _WORDS | {"arch": "transformer"}),
    "transcriber": ("transcribe", "a.wav", _WORDS),
    "captioner": ("caption", "a.png", _WORDS),
    "vit-captioner": ("caption", "a.png", _WORDS | {"base": "vit"}),
    "tuned-classifier": ("classify", TEXT, {"base": "bert-fill", "lora": 2}),
    "tuned-chat": ("chat", "Who came?", {"base": "llama"}),
    "tuned-translator": ("translate", TEXT, {"base": "t5"}),
    "tuned-answerer": ("answer", "Who came?", {"base": "encoder"}),
}
"""By name: the task, an input, and the options of training."""
HALF_FINISHED = ("translator", "classifier", "transcriber", "tuned-classifier")
TRACED = ("tagger", "tree")
_STEPS, _STOP = 60, 40


def data_of(name):
    """Its files, in the working folder."""
    task = SAMPLES[name][0]
    if name == "translator":
        return write("pairs.tsv", "zh\ten\n" + "".join(f"{it.chinese}\t{it.english}\n" for it in generate_pairs(40)))
    if name == "tree":
        labelled = ((int("park" in place), who, verb, place.split()[-1]) for who, verb, place in FACTS)
        return write("trees.txt", "".join("({0} (0 {1}) ({0} (0 {2}) ({0} {3})))\n".format(*it) for it in labelled))
    if task == "transcribe":
        heading, *rows = recordings().read_text().splitlines(keepends=True)
        return write("sounds/some.tsv", "".join([heading, *rows[:2], *rows[4:6], rows[12]]))
    if task == "generate":
        return write("text.txt", "\n".join(SENTENCES * 2))
    return pictures() if task == "caption" else data_for(task)


def behaviour(name, folder):
    """What a model makes of its input with its own defaults, and some of its attention."""
    task, given, _ = SAMPLES[name]
    recording("a.wav"), picture("a.png")
    options = {"answer": {"context": TEXT}, "generate": {"seed": 0}}.get(task, {})
    model = zhuyi.load(folder, device="cpu")
    found = {"record": getattr(model, task)(given, details=True, **options)}
    if name not in ("seq2seq", "lstm", "nnlm"):
        trace = model.trace(given, **options)
        found["weights"] = {kind: trace.weights(kind)[-1, 0, -1, :8].tolist() for kind in trace.kinds}
    return found


def compared(out):
    options = {"arch": ["seq2seq", "luong"], "set": {"width": 8}, "steps": 4, "quiet": True, "device": "cpu"}
    return zhuyi.compare("translate", data_for("translate"), out=out, **options | _WORDS)


def _train(name, out):
    from tests.support.checkpoints import build

    task, _, options = SAMPLES[name]
    options = options | {"out": out, "steps": _STEPS, "quiet": True, "device": "cpu"}
    if base := options.get("base"):
        options["base"] = Path("samples", base) if base in SAMPLES else build(Path.cwd(), base)
        (options["base"] / "spiece.model").unlink(missing_ok=True)  # It is large, and tokenizer.json says the same.
    if not base or task == "caption":
        small = {"width": 8} | ({} if name in ("nnlm", "tree") else {"layers": 2 if name == "gnmt" else 1})
        small |= {"heads": 2, "feed_forward": 8, "warmup": 20} if name == "transformer-base" else {}
        options["set"] = small | options.get("set", {})
    zhuyi.train(task, data_of(name), **options)


def _trim(folder, keeps_checkpoint):
    for path in (*folder.rglob("*.png"), *folder.rglob("*.html"), *folder.rglob("lock")):
        path.unlink()
    if not keeps_checkpoint:
        for inner in list(folder.rglob("checkpoint")):
            shutil.rmtree(inner)


def _make(samples, names):
    def stopping(self, batches, step, factor):
        if step == _STOP:
            signal.raise_signal(signal.SIGINT)
        return take_step(self, batches, step, factor)

    take_step, expected = Stepper.__call__, {}
    for name in names:
        folder, stops = samples / name, name in HALF_FINISHED
        with (
            mock.patch.object(Stepper, "__call__", stopping if stops else take_step),
            contextlib.suppress(KeyboardInterrupt),
        ):
            _train(name, folder)
        expected[name] = behaviour(name, folder)
        if stops:
            zhuyi.resume(finished := shutil.copytree(folder, Path("finished", name)), quiet=True, device="cpu")
            expected[name]["last"] = json.loads((finished / "metrics.jsonl").read_text().splitlines()[-1])
        if name in TRACED:
            (trace := zhuyi.load(folder).trace(SAMPLES[name][1])).save(samples / f"{name}.safetensors")
            expected[name]["findings"] = trace.findings
        _trim(folder, stops)
        for extra in () if stops else ("metrics.jsonl", "settings.json"):
            (folder / extra).unlink()
    expected["comparison"] = [{key: it[key] for key in ("name", "chrf")} for it in compared(samples / "comparison")]
    _trim(samples / "comparison", False)
    with (
        mock.patch("zhuyi.runs.train.read_run_examples", side_effect=KeyboardInterrupt),
        contextlib.suppress(KeyboardInterrupt),
    ):
        _train("luong", samples / "request")
    _trim(samples / "request", True)
    write(samples / "expected.json", json.dumps(expected, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    if (target := FIXTURES / f"format-{FORMAT_VERSION}").exists():
        sys.exit(f"{target} stands for the folders that users have. A changed format takes a new FORMAT_VERSION.")
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Path(MADE_IN).mkdir()
    try:
        os.chdir(MADE_IN)
        os.environ["ZHUYI_CACHE"] = f"{MADE_IN}/cache"
        _make(Path("samples"), sys.argv[1:] or SAMPLES)
        shutil.copytree("samples", target)
    finally:
        shutil.rmtree(MADE_IN)
