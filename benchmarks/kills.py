"""Kill a run at random moments, and fill its disk. It must always resume, to the weights of an unbroken run."""

import argparse
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from common import ZHUYI, read_lines, run, split_files, write_lines
from safetensors.numpy import load_file


def result(folder: Path) -> list[dict[str, bytes]]:
    files = folder / "model.safetensors", folder / "checkpoint" / "state.safetensors"
    return [{name: array.tobytes() for name, array in load_file(file).items()} for file in files]


def kill_once(command: list[object], folder: Path, rng: random.Random) -> str | None:
    """Where the kill fell; None if the run ended first."""
    with subprocess.Popen([*ZHUYI, *map(str, command)], stderr=subprocess.PIPE, text=True) as process:
        # A fifth of the kills fall in the start-up, and the others after it.
        early = rng.random() < 0.2 or not folder.exists()
        for line in process.stderr:
            if line.startswith("Read" if early else ("Plan", "Resuming")) or line.startswith("Resuming"):
                break
        time.sleep(rng.uniform(0, 3 if early and command[0] == "train" else 0.8))
        if process.poll() is not None:
            assert process.returncode == 0, process.stderr.read()
            return None
        process.kill()
    if list(folder.rglob("*.partial")):
        return "while a file was being written"
    return "before the first checkpoint" if (folder / "checkpoint" / "request.json").exists() else "between writes"


def main(scratch: Path, kills: int) -> None:
    sides = zip(("de", "en"), split_files("multi30k", "train", ("de", "en")), strict=True)
    files = [write_lines(scratch / f"a.{code}", read_lines(file)[:2000]) for code, file in sides]

    def train(name: str) -> list[object]:
        return ["train", "translate", *files, "-o", scratch / name, "--steps", 120, "--save-every", "0.01s"]

    run(*train("unbroken"))
    expected, rng, places, runs = result(scratch / "unbroken"), random.Random(0), Counter(), 0
    while places.total() < kills:
        runs += 1
        folder, command = scratch / f"killed{runs}", train(f"killed{runs}")
        while places.total() < kills and (place := kill_once(command, folder, rng)):
            places[place] += 1
            command = ["resume", folder]
        run("resume", folder)
        if result(folder) != expected:
            sys.exit(f"Run {runs} differs from the unbroken one.")
    print(f"{kills} kills in {runs} runs, {dict(places)}: all equal the unbroken run, bit for bit.")

    # A cap on the size of files makes a write fail part of the way, as a full disk does.
    for cap in (2000, 100_000, 1_000_000, 2_000_000):
        limit = (resource.RLIMIT_FSIZE, (cap, cap))
        full = run(*train(f"full{cap}"), check=False, preexec_fn=lambda limit=limit: resource.setrlimit(*limit))
        assert full.status == 1 and "Traceback" not in full.messages, full.messages
        run("resume", scratch / f"full{cap}")
        assert result(scratch / f"full{cap}") == expected
        print(f"Files of {cap:,} bytes at most: {full.messages.splitlines()[-1]} Resumed, bit for bit.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), parser.parse_args().kills)
