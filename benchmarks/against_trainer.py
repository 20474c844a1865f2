"""Fine-tuning beside transformers, on real checkpoints: one step's loss and gradients, and the speed of its Trainer.

python benchmarks/against_trainer.py gradients speed
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import transformers
from common import read_lines, row, run, write_lines
from fine_tuning import DISTILBERT, UNCHANGED, works

import zhuyi
from zhuyi.runtime.devices import has_bfloat16
from zhuyi.storage.run_data import RunData

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.support.gradients import features, gaps

transformers.logging.set_verbosity_error()
STEPS_TO_WARM_UP = 2


def sample(files: list[Path], count: int, scratch: Path) -> list[Path]:
    """Their first lines, under their own names. Corpora share those, so each sample has a folder."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    return [write_lines(folder / file.name.removesuffix(".gz"), read_lines(file)[:count]) for file in files]


def compare_gradients(scratch: Path) -> None:
    row("Task", "Base", "Loss", "Gradients")
    chosen = works(scratch)
    text = [write_lines(scratch / "text.txt", read_lines(chosen["multi30k"].train[0])[:40])]
    runs = [(work.task, work.base, sample(work.train, 100, scratch)) for name, work in chosen.items() if name != "sst2"]
    for task, base, files in [*runs, ("generate", "distilbert/distilgpt2", text), ("fill", DISTILBERT, text)]:
        valid = [f"--valid={file}" for file in sample(files, 4, scratch)]
        run("train", task, *files, *valid, "--base", base, "-o", scratch / "model", "--overwrite", *UNCHANGED)
        row(task, base, *(f"{gap:.0e}" for gap in gaps(scratch / "model", scratch / "exported", 3)))


def ours(work, files: list[Path], precision: str, out: Path) -> float:
    """Tokens a second over one epoch, with every weight trained."""
    valid = [f"--valid={file}" for file in sample(files, 3, out.parent)]
    settings = [f"--set=precision={precision}", "--set=freeze_embeddings=false", "--set=batch_tokens=512"]
    run("train", work.task, *files, *valid, "--base", work.base, "-o", out, "--overwrite", "--epochs", 1, *settings)
    records = [it for it in map(json.loads, read_lines(out / "metrics.jsonl")) if it["split"] == "train"]
    shares = np.diff([it["epoch"] for it in records[STEPS_TO_WARM_UP - 1 :]])
    return shares.sum() / (shares / [it["tokens_per_second"] for it in records[STEPS_TO_WARM_UP:]]).sum()


def theirs(folder: Path, precision: str, by_length: bool) -> float:
    """The same, on that run's rows and with as many steps."""
    model = zhuyi.load(folder, device="cpu")
    exported, loaded = model.export(folder.parent / "exported", overwrite=True), model._loaded
    rows, steps = RunData.read(loaded.folder.data).training, loaded.manifest.training["steps"]
    examples = [features(loaded, (rows.source[index], rows.target[index])) for index in range(len(rows))]
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(exported).architectures[0])
    reference, tokenizer = kind.from_pretrained(exported), transformers.AutoTokenizer.from_pretrained(exported)
    writes, tokens, times = bool(loaded.generations), [], []
    collate = (transformers.DataCollatorForSeq2Seq if writes else transformers.DataCollatorWithPadding)(tokenizer)

    def counting(batch):
        tokens.append(sum(len(it["labels" if writes else "input_ids"]) for it in batch))
        return collate(batch)

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            times.append(time.perf_counter())

    arguments = transformers.TrainingArguments(
        folder.parent / "trainer",
        num_train_epochs=1,
        per_device_train_batch_size=round(len(rows) / steps),
        train_sampling_strategy="group_by_length" if by_length else "random",
        **{"bf16": precision == "bfloat16", "use_cpu": True, "save_strategy": "no", "disable_tqdm": True},
    )
    trainer = transformers.Trainer(reference, arguments, counting, examples, callbacks=[Clock()])
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    return sum(tokens[STEPS_TO_WARM_UP:]) / (times[-1] - times[STEPS_TO_WARM_UP - 1])


def compare_speed(scratch: Path) -> None:
    row("Work", "Precision", "zhuyi", "Trainer", "Ratio", "Trainer, grouped by length", "Ratio")
    for name, count in (("sst2", 400), ("multi30k", 300)):
        work = works(scratch)[name]
        for precision in ["float32", "bfloat16"][: 1 + has_bfloat16(torch.device("cpu"))]:
            own = ours(work, sample(work.train, count, scratch), precision, scratch / "model")
            others = [theirs(scratch / "model", precision, by_length) for by_length in (False, True)]
            row(
                name,
                precision,
                f"{own:.0f}",
                *(it for speed in others for it in (f"{speed:.0f}", f"{own / speed:.2f}")),
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for part in sys.argv[1:] or sys.exit(__doc__):
            {"gradients": compare_gradients, "speed": compare_speed}[part](Path(folder))
