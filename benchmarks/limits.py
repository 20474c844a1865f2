"""Each limit at its default, just past it, with 3 GB of memory and 60 seconds of processor time."""

import gzip
import resource
import tempfile
import zipfile
from pathlib import Path

from common import row, run, write_lines

from zhuyi.config.limits import Limits

MODEL = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "format-1" / "translator"


def cap() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (3 * 10**9,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))


def main(folder: Path) -> None:
    limits, megabyte = Limits(), (b"a" * 49 + b"\t" + b"b" * 49 + b"\n") * 10_000
    megabytes = limits.file_bytes // len(megabyte) + 1
    small = [write_lines(folder / f"small.{code}", ["a b", "c d", "e f"]) for code in ("de", "en")]
    long_line = write_lines(folder / "long.txt", ["a" * (limits.line_chars + 1)])
    with (folder / "large.tsv").open("wb") as file:
        file.truncate(limits.file_bytes + 1)
    (folder / "large.tsv.gz").write_bytes(gzip.compress(megabyte) * megabytes)
    with (
        zipfile.ZipFile(folder / "large.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/worksheets/sheet1.xml", "w", force_zip64=True) as sheet,
    ):
        for _ in range(megabytes):
            sheet.write(megabyte)

    train = ["train", "translate", "-o", folder / "model", "--steps", 1]
    trials = [
        ("line_chars", "a line to translate", ["translate", MODEL, "-i", long_line]),
        ("line_chars", "a line to train on", [*train, long_line, long_line]),
        *(("file_bytes", name, [*train, folder / name]) for name in ("large.tsv", "large.tsv.gz", "large.xlsx")),
        ("beam", "--beam", ["translate", MODEL, "a", "--beam", limits.beam + 1]),
        ("tokens", "--max-tokens", ["translate", MODEL, "a", "--max-tokens", limits.tokens + 1]),
        ("tokens", "max_length", [*train, *small, "--set", f"max_length={limits.tokens + 1}"]),
        ("parameters", "width", [*train, *small, "--set", "width=8192"]),
    ]
    row("Limit", "Passed by", "Seconds to the refusal", "Peak MB")
    for name, what, command in trials:
        result = run(*command, check=False, preexec_fn=cap)
        assert result.status == 2 and f"--limit {name}=" in result.messages, (what, result)
        row(f"`{name}`", what, f"{result.seconds:.1f}", f"{result.megabytes:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
