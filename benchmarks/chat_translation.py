"""A chat model as a translator: its scores on the first sentences of Multi30k's test set, before and after LoRA."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

from common import read_lines, row, split_files

import zhuyi

LANGUAGES = {"source_lang": "de", "target_lang": "en"}


def pairs(split: str) -> list[tuple[str, str]]:
    return list(zip(*map(read_lines, split_files("multi30k", split, ("de", "en"))), strict=True))


def report(name: str, model: zhuyi.Model, sentences: int, work: Path) -> None:
    scores = model.evaluate(pairs("test")[:sentences], **LANGUAGES, out=work / f"{name}.txt", overwrite=True)
    row(name, f"{scores['bleu']:.1f}", f"{scores['chrf']:.1f}", scores["flags"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--sentences", type=int, default=100)
    parser.add_argument("--pairs", type=int, default=400, help="The training pairs, which are seen once.")
    parser.add_argument("--keep", type=Path, help="A folder for the model and the translations.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    with tempfile.TemporaryDirectory() as scratch:
        work = options.keep or Path(scratch)
        row("Model", "BLEU", "chrF", "Flags")
        report("before", zhuyi.load(options.model), options.sentences, work)
        started = time.process_time()
        training, valid = pairs("train")[: options.pairs], pairs("valid")[:8]
        settings = {"base": options.model, "lora": 8, "epochs": 1, **LANGUAGES}
        tuned = zhuyi.train("translate", training, valid=valid, out=work / "tuned", **settings)
        print(f"Training took {time.process_time() - started:.0f} CPU seconds.")
        report("after", tuned, options.sentences, work)


if __name__ == "__main__":
    main()
