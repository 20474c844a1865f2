"""Just past each limit there is a refusal that names it, and the option that it names does raise it."""

import gzip
import re

import pytest

from tests.support import write, write_pairs

TOM = "汤姆追逐杰瑞"


def check(command, name):
    message = command().refusal
    assert f"limit {name}=" in message
    assert command(*re.search(r"(--limit) (\w+=\d+)", message).groups()).status == 0


@pytest.mark.parametrize(
    "name, options",
    [
        ("beam", ["--beam", 257]),
        ("beam", ["--n-best", 257]),
        ("tokens", ["--max-tokens", 4097]),
        ("line_chars", ["--limit", "line_chars=5"]),
    ],
)
def test_limits_of_translation(cli, trained, name, options):
    check(lambda *more: cli("translate", trained, *options, *more, stdin=TOM), name)


@pytest.mark.parametrize(
    "name, options",
    [
        ("tokens", ["--set=max_length=4097"]),
        ("parameters", ["--set=width=11000", "--set=heads=1"]),
        ("file_bytes", ["--limit=file_bytes=5000"]),
    ],
)
def test_limits_of_training(train, name, options):
    check(lambda *more: train("--dry-run", *options, *more), name)


def test_an_archive_is_judged_by_what_it_unpacks_to(train):
    files = [write(f"a.{code}.gz", gzip.compress(b"a line\n" * 100_000)) for code in ("de", "en")]
    assert "The content of a.de.gz is past the limit" in train("--limit=file_bytes=600000", files=files).refusal


def test_a_pair_too_long_to_score_keeps_its_place(cli, trained):
    outcome = cli("score", trained, *write_pairs("a", [(TOM * 700, "Tom"), (TOM, "Tom")]))
    assert "line 1 is past the limit tokens" in outcome.warnings
    assert [bool(line) for line in outcome.lines] == [False, True]
