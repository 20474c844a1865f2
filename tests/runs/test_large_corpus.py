"""A corpus that is too large for memory gives the same run as one that is not. Here 50 pairs count as that."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import run_result, write, write_pairs
from zhuyi.data.spool import Spool, spooled


@pytest.fixture
def shrink(monkeypatch):
    for name in ("datasets.translate.BLOCK_SIZE", "runs.large_corpus.BLOCK_SIZE"):
        monkeypatch.setattr(f"zhuyi.{name}", 16)

    def shrink():
        monkeypatch.setenv("ZHUYI_CACHE", "cache")
        for name in ("data.spool.MAX_ITEMS_IN_MEMORY", "storage.run_data._MAX_BYTES_IN_MEMORY"):
            monkeypatch.setattr(f"zhuyi.{name}", 50)
        monkeypatch.setattr("zhuyi.data.spool._BLOCK_ITEMS", 16)

    return shrink


def test_a_spool_is_like_a_list(shrink):
    shrink()
    spool, plain = spooled(map(str, range(99))), list(map(str, range(99)))
    assert isinstance(spool, Spool) and list(spool) == plain and spool[-1] == "98"
    assert all(list(spool[part]) == plain[part] for part in (slice(3, None), slice(None, None, 7), slice(200, 300)))


@pytest.mark.slow
def test_every_format_trains_the_same_from_disk_as_from_memory(cli, train, pairs, shrink):
    pairs = [*pairs[:70], ("猫" * 300, "Too long."), ("", "Empty."), *pairs[70:120]]
    plain = write_pairs("train", pairs)
    train("--steps", 3, files=plain, out="small")
    dropped = cli("dropped", "small").records
    shrink()
    with Path("a.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("zh", "en"), *pairs])
    tables = [write("a.tsv", "".join(f"{zh}\t{en}\n" for zh, en in pairs)), "a.csv"]
    tables += [write("a.jsonl", "".join(json.dumps({"zh": zh, "en": en}) + "\n" for zh, en in pairs))]
    for number, files in enumerate([plain, *([table] for table in tables)]):
        outcome = train("--steps", 3, "--target-lang=en", files=files, out=f"large{number}")
        assert ("Reusing the tokens" if number else "Tokenizing") in outcome.err
        assert run_result(f"large{number}") == run_result("small")
    assert cli("dropped", "large0").records == dropped != []
    for folder in ("small", "large0"):
        assert cli("resume", folder, "--steps", 2).status == 0
    assert run_result("large0") == run_result("small")


def test_a_changed_corpus_or_a_damaged_file_is_noticed_and_old_files_are_removed(train, pairs, shrink, monkeypatch):
    shrink()
    monkeypatch.setattr("zhuyi.runs.large_corpus._process_pool", ThreadPoolExecutor)  # It starts far sooner.

    def is_tokenized(last):
        files = write_pairs("train", [*pairs[:100], ("猫", last)])
        return "Tokenizing" in train("--dry-run", "--steps", 1, files=files).err

    assert is_tokenized("a") and not is_tokenized("a")
    [file] = Path("cache/corpora").glob("*.safetensors")
    write(file, file.read_bytes()[:-1] + b"\xff")
    assert all(map(is_tokenized, "abcd")) and len(list(Path("cache/corpora").glob("*.safetensors"))) == 3
