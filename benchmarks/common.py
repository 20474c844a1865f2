"""What the benchmarks share: the data, and running the command with a stopwatch."""

import gzip
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

DATA = Path(os.environ.get("ZHUYI_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
ZHUYI = [sys.executable, "-m", "zhuyi"]
PLAIN_TRAINING = {"softmax_samples": 0, "lexicon_pairs": 0, "subword_dropout": 0}
"""The settings that train a translator as a textbook would."""
# A process's peak of memory starts at that of its parent, so a small one starts the command.
_WATCHER = """
import os, sys, time
began = time.monotonic()
_, ending, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(os.waitstatus_to_exitcode(ending), time.monotonic() - began, usage.ru_maxrss, file=file)
"""


class Result(NamedTuple):
    status: int
    output: str
    messages: str
    seconds: float
    megabytes: float
    """The peak of resident memory."""


def run(*arguments: object, **options: Any) -> Result:
    return timed([*ZHUYI, *arguments], **options)


def timed(command: list[object], check: bool = True, **options: Any) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "usage")
        watched = [sys.executable, "-S", "-c", _WATCHER, report, *command]
        done = subprocess.run(list(map(str, watched)), capture_output=True, text=True, **options)
        status, seconds, peak = report.read_text(encoding="utf-8").split()
    if check and int(status):
        sys.exit(f"{' '.join(map(str, command[:4]))} ended with status {status}:\n{done.stderr}")
    megabytes = int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Result(int(status), done.stdout, done.stderr, float(seconds), megabytes)


def split_files(corpus: str, split: str, languages: tuple[str, str]) -> list[Path]:
    return [next((DATA / corpus).glob(f"{split}.{language}*")) for language in languages]


def read_lines(path: Path) -> list[str]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return content.decode().split("\n")[:-1]


def write_lines(path: Path, lines: list[str]) -> Path:
    path.write_bytes("".join(f"{line}\n" for line in lines).encode())
    return path


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
