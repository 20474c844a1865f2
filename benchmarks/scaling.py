"""How time and memory grow: with the pairs to train on, the lines to translate, and the length that attention spans.

python benchmarks/scaling.py pairs lines lengths
"""

import json
import os
import sys
import tempfile
from pathlib import Path

from common import read_lines, row, run, split_files, timed, write_lines

FILES = split_files("multi30k", "train", ("de", "en"))
ATTENTION = """
import resource, sys, torch
from zhuyi.attention import Attention
length, causal, padded = map(int, sys.argv[1:])
layer, states, valid = Attention(512, 8), torch.ones(1, length, 512), torch.arange(length)[None] > 0
with torch.inference_mode():
    layer(states[:, :8])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    layer(states, causal=bool(causal), key_mask=valid if padded else None)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1000)
"""


def pairs(folder: Path) -> None:
    sides = list(map(read_lines, FILES))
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


def lines(folder: Path) -> None:
    run("train", "translate", *FILES, "-o", folder / "model", "--time", "30s")
    row("Lines translated", "Seconds", "Peak MB")
    for count in (1, 10_000, 100_000):
        source = write_lines(folder / "input", (read_lines(FILES[0])[:10_000] * 10)[:count])
        result = run("translate", folder / "model", "-i", source, "-o", folder / "output", "--beam", 1)
        assert len(read_lines(folder / "output")) == count
        row(f"{count:,}", f"{result.seconds:.1f}", f"{result.megabytes:.0f}")


def lengths(_: Path) -> None:
    """Megabytes that one layer of attention adds to the peak."""
    row("Causal", "Padded", *(sizes := (1000, 10_000, 20_000)))
    for kind in ((0, 1), (1, 0), (1, 1)):
        row(*kind, *(timed([sys.executable, "-c", ATTENTION, size, *kind]).output.strip() for size in sizes))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pairs, lines, lengths)}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
