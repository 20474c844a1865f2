"""Language models and classifiers from scratch, with default settings but for the budget and the kind of token.

python benchmarks/from_scratch.py tiny_shakespeare ptb sst2 waimai sst_trees tang_poems
python benchmarks/from_scratch.py ptb --with="--arch gpt" --validation
"""

import argparse
import json
import re
import shlex
import tempfile
from pathlib import Path
from typing import NamedTuple

from common import DATA, read_lines, row, run, write_lines


class Work(NamedTuple):
    task: str
    options: str
    score: str
    splits: tuple[Path, Path | None, Path | None]


def works(scratch: Path) -> dict[str, Work]:
    def files(corpus, *names):
        return tuple(next((DATA / corpus).glob(f"{name}.*")) for name in names)

    plays, poems = read_lines(DATA / "tiny_shakespeare" / "input.txt.gz"), DATA / "tang_poems" / "quatrains.tsv.gz"
    cut = len(plays) * 9 // 10
    earlier, last = write_lines(scratch / "plays.txt", plays[:cut]), write_lines(scratch / "last.txt", plays[cut:])
    return {
        "tiny_shakespeare": Work("generate", "--time 3m --tokens characters", "loss", (earlier, None, last)),
        "ptb": Work(
            "generate", "--time 15m --tokens words --arch lstm", "perplexity", files("ptb", "train", "valid", "test")
        ),
        "sst2": Work("classify", "--time 2m", "accuracy", files("sst2", "train", "dev", "test")),
        "waimai": Work("classify", "--time 2m", "accuracy", files("waimai", "train", "valid", "test")),
        "sst_trees": Work(
            "classify", "--time 10m --arch tree-lstm", "accuracy", files("sst_trees", "train", "dev", "test")
        ),
        "tang_poems": Work("generate", "--time 5m --tokens characters", "form", (poems, None, None)),
    }


def share_in_form(model: Path, poems: Path) -> float:
    """Of 200 samples: four lines of five or of seven, no two of which stand together in a poem of the data."""
    samples = [
        json.loads(it)["text"]
        for it in run("generate", model, "", "--samples=200", "--seed=0", "--json").output.splitlines()
    ]
    couplets = {couplet for line in read_lines(poems) for couplet in re.findall(r"\w+\W\w+", line.split("\t")[-1])}
    kept = (text for text in samples if re.fullmatch(r"(\w{5}[，。？！]){4}|(\w{7}[，。？！]){4}", text))
    return sum(couplets.isdisjoint(re.findall(r"\w+\W\w+", text)) for text in kept) / len(samples)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--with", dest="more", default="", help="Further options of zhuyi train.")
    parser.add_argument("--validation", action="store_true", help="Give the validation score, as for tuning.")
    parser.add_argument("--keep", type=Path, help="A folder for the models.")
    arguments = parser.parse_args()
    row("Data", "Options", "Score", "", "Model", "Epochs", "Wall s", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.corpora:
            work, out = works(Path(scratch))[name], (arguments.keep or Path(scratch)) / name
            (train, valid, test), options = work.splits, f"{work.options} {arguments.more}".strip()
            result = run(
                "train",
                work.task,
                train,
                *[f"--valid={valid}"] * bool(valid),
                "-o",
                out,
                "--overwrite",
                *shlex.split(options),
            )
            facts = json.loads(run("info", out, "--json").output)
            if test is None:
                score = share_in_form(out, train)
            else:
                score = (
                    facts["scores"] if arguments.validation else json.loads(run("evaluate", out, test, "--json").output)
                )[work.score]
            model, costs = (
                re.search("Model: (.*)\\.", result.messages)[1],
                (f"{result.seconds:.0f}", f"{result.megabytes:.0f}"),
            )
            row(name, options, work.score, f"{score:.4g}", model, facts["training"]["epochs"], *costs)


if __name__ == "__main__":
    main()
