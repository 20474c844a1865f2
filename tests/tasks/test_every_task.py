"""The rules on input, across all tasks at once."""

import bz2
import gzip
from pathlib import Path

import pytest

from tests.support import write
from tests.support.samples import FIXTURES, SAMPLES, data_of
from zhuyi.config.tasks import TASKS

MODELS = {task: name for name, (task, *_) in reversed(SAMPLES.items())}
READERS = [name for task, name in sorted(MODELS.items()) if task not in ("caption", "transcribe")]
READERS += ["tuned-classifier", "tuned-chat", "tuned-translator", "tree"]
NEEDS = {"answer": ["--context", "Tom sat."], "chat": ["--no-history"], "generate": ["--seed=0"]}


@pytest.mark.parametrize("name", READERS)
def test_each_line_keeps_its_place_and_a_bad_one_is_flagged(cli, name):
    task, good, _ = SAMPLES[name]
    long = f"{good}，" if name == "translator" else "Tom sat in the park, "  # A script that it never saw is copied.
    odd = [b"", b"Tom \xff\xfe sat", "Tom\u2028sat\x0c</s>\r<pad> 🦩".encode(), long.encode() * 150]
    content = b"\r\n".join([good.encode()] * 5 + odd + [good.encode()])
    command = [task, FIXTURES / "format-1" / name, *NEEDS.get(task, ())]
    command += ["--max-tokens=3"] * ("max_tokens" in TASKS[task].options.model_fields)
    lines, outcome = cli(*command, stdin=content).out.splitlines(), cli(*command, "--json", stdin=content)
    flags = [{*record["flags"]} for record in outcome.records]
    assert len(lines) == len(flags) == 10 and not lines[5] and (lines[0] == lines[-1] or task == "generate")
    assert "undecodable" in flags[6] and "Line 7 is not valid text" in outcome.warnings
    assert flags[8] & {"in_pieces", "start_unread", "no_tree"}


@pytest.mark.parametrize("task", TASKS)
def test_data_is_the_same_however_it_is_saved_and_a_broken_file_is_named(cli, task):
    model, data = FIXTURES / "format-1" / MODELS[task], data_of(MODELS[task])
    whole, options = data.read_bytes(), ["--json", *["--max-tokens=3"] * (task in ("translate", "summarize"))]
    windows = whole.decode().rstrip("\n").replace("\n", "\r\n").encode("utf-16")
    other = write(data.with_name(f"我的 {data.name}.bz2"), bz2.compress(windows))
    assert cli("evaluate", model, other, *options).records == cli("evaluate", model, data, *options).records

    Path(f"folder{data.suffix}").mkdir()
    broken = {"empty": b"", "binary": bytes(range(256)) * 9, "cut": gzip.compress(whole)[:-20]}
    for file in [
        f"missing{data.suffix}",
        f"folder{data.suffix}",
        "long" * 100 + data.suffix,
        *(write(it + data.suffix, broken[it]) for it in broken),
    ]:
        base = ["--base", FIXTURES / "format-1" / "encoder"] * (task == "answer")
        for command in (["evaluate", model, file], ["train", task, file, "-o", "model", *base]):
            assert str(file) in cli(*command).refusal
