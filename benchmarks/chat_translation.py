"""A chat model as a translator: its scores on the start of a test set, as published, in int8, and after LoRA."""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

from common import read_lines, row, split_files

import zhuyi


def pairs(options: argparse.Namespace, split: str) -> list[tuple[str, str]]:
    files = split_files(options.corpus, split, (options.source_lang, options.target_lang))
    return list(zip(*map(read_lines, files), strict=True))


def report(name: str, model: zhuyi.Model, options: argparse.Namespace, work: Path) -> None:
    languages = {"source_lang": options.source_lang, "target_lang": options.target_lang}
    test = pairs(options, "test")[: options.sentences]
    model.translate(test[0][0], **languages)  # The first call packs the weights.
    started = time.perf_counter()
    scores = model.evaluate(test, **languages, out=work / f"{name}.txt", overwrite=True)
    row(name, f"{scores['bleu']:.1f}", f"{scores['chrf']:.1f}", f"{time.perf_counter() - started:.0f}", scores["flags"])


def fine_tune(options: argparse.Namespace, work: Path) -> zhuyi.Model:
    return zhuyi.train(
        "translate",
        pairs(options, "train")[: options.pairs],
        valid=pairs(options, "valid")[:8],
        out=work / "tuned",
        base=options.model,
        lora=8,
        epochs=1,
        source_lang=options.source_lang,
        target_lang=options.target_lang,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--corpus", default="multi30k")
    parser.add_argument("--source-lang", default="de")
    parser.add_argument("--target-lang", default="en")
    parser.add_argument("--sentences", type=int, default=100)
    parser.add_argument("--pairs", type=int, default=400, help="The training pairs, which are seen once. 0 skips LoRA.")
    parser.add_argument("--keep", type=Path, help="A folder for the model and the translations.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    with tempfile.TemporaryDirectory() as scratch:
        work = options.keep or Path(scratch)
        row("Model", "BLEU", "chrF", "Seconds", "Flags")
        for precision in ("float32", "int8"):
            report(precision, zhuyi.load(options.model, precision=precision), options, work)
        if options.pairs:
            started = time.process_time()
            tuned = fine_tune(options, work)
            print(f"Training took {time.process_time() - started:.0f} CPU seconds.")
            report("fine-tuned", tuned, options, work)


if __name__ == "__main__":
    main()
