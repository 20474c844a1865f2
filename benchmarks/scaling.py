"""How time and memory grow: start-up with up to five million pairs, and `translate` with ten times the lines."""

import json
import os
import tempfile
from pathlib import Path

from common import read_lines, row, run, split_files, write_lines


def main(folder: Path) -> None:
    files = split_files("multi30k", "train", ("de", "en"))
    sides = list(map(read_lines, files))
    row("Training pairs", "Seconds to the first step", "Peak MB")
    environment = os.environ | {"ZHUYI_CACHE": str(folder / "cache")}
    for times in (1, 10, 173, 173):  # The last run finds the tokens of the one before.
        # Each copy gets a number of its own, so that no pair is a duplicate.
        for path, side in zip(larger := [folder / "a.de", folder / "a.en"], sides, strict=True):
            with path.open("w", encoding="utf-8") as file:
                file.writelines(f"{line} {copy}\n" for copy in range(times) for line in side)
        training = run(
            "train", "translate", *larger, "-o", folder / f"x{times}", "--steps", 20, "--overwrite", env=environment
        )
        first = json.loads(read_lines(folder / f"x{times}" / "metrics.jsonl")[0])
        row(f"{times * len(sides[0]):,}", first["seconds"], f"{training.megabytes:.0f}")

    run("train", "translate", *files, "-o", folder / "model", "--time", "30s")
    row("Lines translated", "Seconds", "Peak MB")
    for count in (1, 10_000, 100_000):
        source = write_lines(folder / "input", (sides[0][:10_000] * 10)[:count])
        result = run("translate", folder / "model", "-i", source, "-o", folder / "output", "--beam", 1)
        assert len(read_lines(folder / "output")) == count
        row(f"{count:,}", f"{result.seconds:.1f}", f"{result.megabytes:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
