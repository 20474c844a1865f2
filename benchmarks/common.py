"""What the benchmarks share: the data, and running the command with a stopwatch."""

import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

DATA = Path(os.environ.get("ZHUYI_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))
ZHUYI = [sys.executable, "-m", "zhuyi"]


class Result(NamedTuple):
    status: int
    output: str
    messages: str
    seconds: float
    megabytes: float
    """The peak of resident memory."""


def run(*arguments: object, check: bool = True, **options: Any) -> Result:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        began = time.monotonic()
        process = subprocess.Popen([*ZHUYI, *map(str, arguments)], stdout=output, stderr=messages, **options)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(ending)
        output.seek(0)
        messages.seek(0)
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
        result = Result(process.returncode, output.read(), messages.read(), seconds, peak)
    if check and result.status:
        sys.exit(f"zhuyi {arguments[0]} ended with status {result.status}:\n{result.messages}")
    return result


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
