"""Alignment error rates of every layer and step. The demo's model meets the grammar's own links, on unseen pairs."""

import argparse
import tempfile
from pathlib import Path

from common import DATA, row, run, write_lines

import zhuyi
from zhuyi.data.synthetic import generate_pairs
from zhuyi.views.word_alignment import to_pharaoh


def table(model: zhuyi.Model, name: str, files: list[Path], **gold: object) -> None:
    facts = model.info()
    for layer in range(facts["settings"]["decoder_layers"]):
        for step in ("writes", "reads"):
            scores = model.align(*files, layer=layer, step=step, **gold)
            default = " (default)" * (facts["alignment"] == {"layer": layer, "step": step})
            row(name, f"{layer}, {step}{default}", *(f"{scores[key]:.3f}" for key in ("precision", "recall", "aer")))


def main(folder: Path, chinese: Path | None) -> None:
    run("demo", "-o", folder / "demo")
    model, pairs = zhuyi.load(folder / "demo"), generate_pairs(300)  # The demo's test pairs.
    english = write_lines(folder / "test.en", [" ".join(pair.english_words) for pair in pairs])
    row("Gold links", "Layer, step", "Precision", "Recall", "AER")
    for name, cut in (("words", lambda word: [word]), ("characters", list)):
        owners = [[i for i, word in enumerate(pair.chinese_words) for _ in cut(word)] for pair in pairs]
        links = [
            to_pharaoh((unit, j) for unit, owner in enumerate(units) for i, j in pair.links if i == owner)
            for pair, units in zip(pairs, owners, strict=True)
        ]
        source = write_lines(folder / "test.zh", [(" " * (name == "words")).join(p.chinese_words) for p in pairs])
        table(model, f"The grammar's, by {name}", [source, english], gold=write_lines(folder / "gold", links))
    if chinese:
        *files, gold = (DATA / "word_alignment" / f"zh-en.{suffix}" for suffix in ("zh", "en", "gold"))
        table(zhuyi.load(chinese), "word_alignment", files, gold=gold, one_based=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--zh-en", type=Path, help="A Chinese-English model, to try on the gold links of word_alignment."
    )
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().zh_en)
