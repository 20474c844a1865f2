"""`resume`: however a run is stopped, it continues to the same weights as an uninterrupted one."""

import errno
import itertools
import os
import signal
import sys
from pathlib import Path

import pytest

import zhuyi
from tests.support import TINY, read_records, run_result, spawn, write_pairs

NOISY = ["--set=dropout=0.1", "--set=token_dropout=0.1"]


@pytest.fixture
def stopped(train, at_step):
    at_step(4, lambda: signal.raise_signal(signal.SIGINT))
    assert train("--steps", 10).status == 130


@pytest.mark.parametrize("budget, number", [(["--steps", 25], signal.SIGINT), (["--epochs", 2.5], signal.SIGTERM)])
def test_an_interrupted_run_saves_and_resumes_bit_for_bit(cli, train, at_step, budget, number):
    train(*budget, *NOISY, out="unbroken")
    at_step(13, lambda: signal.raise_signal(number))
    outcome = train(*budget, *NOISY)
    assert outcome.status == 130 and "step 13. To go on: zhuyi resume model" in outcome.err
    assert "Resuming at step 13" in cli("resume", "model", "--device", "cpu").err
    assert run_result("model") == run_result("unbroken")


@pytest.mark.slow
def test_a_full_disk_at_any_write_loses_nothing(cli, train, monkeypatch):
    train("--steps", 4, *NOISY, out="unbroken")
    sync = os.fsync
    for failing in itertools.count(2):  # The first write is the request. Without that there is no run.
        writes = itertools.count(1)

        def fill(descriptor, writes=writes, failing=failing):
            if next(writes) >= failing:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "fsync", fill)
        outcome = train("--steps", 4, *NOISY, out=f"run{failing}")
        if outcome.status == 0:
            break
        assert outcome.status == 1 and "No space left" in outcome.err and f"run{failing}" in outcome.err
        monkeypatch.setattr(os, "fsync", sync)
        assert cli("resume", f"run{failing}").status == 0
        assert run_result(f"run{failing}") == run_result("unbroken")
        assert not list(Path(f"run{failing}").rglob("*.partial"))
    assert failing > 15


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGKILL")
@pytest.mark.slow
def test_a_running_folder_is_locked_but_loads_and_a_kill_frees_it(cli, train, pairs):
    files = write_pairs("train", pairs[:120])
    with spawn("train", "translate", *files, "-o", "model", "--steps", 10**6, *TINY) as process:
        try:
            assert any(line.startswith("Plan:") for line in process.stderr)
            while Path("model/checkpoint/request.json").exists():
                assert process.poll() is None
            assert "Another run" in train("--overwrite").refusal
            assert "Another run" in cli("resume", "model").refusal
            with pytest.warns(zhuyi.InputWarning, match="not finished"):
                zhuyi.load("model")
        finally:
            process.kill()
    assert cli("resume", "model", "--steps", 2).status == 0


def test_resume_does_not_carry_out_an_overwrite_that_was_stopped_in_time(cli, train, monkeypatch):
    train("--steps", 5)
    monkeypatch.setattr("zhuyi.runs.train.read_run_examples", lambda *_: signal.raise_signal(signal.SIGINT))
    assert train("--steps", 1, "--overwrite").status == 130
    assert "Resuming at step 5" in cli("resume", "model", "--steps", 2).err


def test_a_finished_run_trains_further_only_with_a_new_budget(cli, train):
    train("--steps", 5)
    assert "give a budget" in cli("resume", "model").err
    cli("resume", "model", "--steps", 7)
    assert read_records("model/metrics.jsonl")[-1]["step"] == 12


def test_a_further_budget_that_gains_nothing_says_so(cli, train, monkeypatch):
    train("--steps", 5)
    before = Path("model/model.safetensors").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr("zhuyi.training.schedule.Schedule.rate_factor", lambda *_: 0.0)
        assert "No step after 5 did better" in cli("resume", "model", "--steps", 2).warnings
    assert Path("model/model.safetensors").read_bytes() == before
    assert not cli("resume", "model", "--steps", 30).warnings
    assert Path("model/model.safetensors").read_bytes() != before


@pytest.mark.parametrize("way", [["--saved-data"], ["--data", "moved.zh", "--data", "train.en"]])
def test_moved_data_is_named_and_the_run_can_still_resume(cli, train, stopped, way):
    train("--steps", 10, out="unbroken")
    Path("train.zh").rename("moved.zh")
    message = cli("resume", "model").refusal
    assert "train.zh is no longer there" in message and "--saved-data" in message and "--data" in message
    assert cli("resume", "model", "--device", "cpu", *way).status == 0
    assert run_result("model") == run_result("unbroken")


def test_changed_data_is_named_and_can_be_trained_on(cli, stopped, pairs):
    files = write_pairs("train", pairs[:200])
    assert "train.zh has changed" in cli("resume", "model").refusal
    assert "Training on 194 pairs" in cli("resume", "model", *(f"--data={file}" for file in files)).err
    assert cli("resume", "model", "--steps", 1).status == 0


def test_new_data_extends_the_source_profile_and_has_its_own_epochs_and_dropped_pairs(cli, train):
    train("--epochs", 1)
    pairs = [(f"龙龟凤{number}", f"Dragon {number}") for number in range(10)]
    data = [f"--data={file}" for file in write_pairs("other", [*pairs, ("龙", "")])]
    assert "unfamiliar" in cli("translate", "model", "龙龟凤").warnings
    cli("resume", "model", "--epochs", 2, *data)
    assert "unfamiliar" not in cli("translate", "model", "龙龟凤").warnings
    assert cli("info", "model", "--json").records[0]["training"]["epochs"] == 3
    assert [record["line"] for record in cli("dropped", "model").records] == [11]


def test_an_interrupt_in_the_last_step_is_not_lost(train, at_step):
    at_step(2, lambda: signal.raise_signal(signal.SIGINT))
    outcome = train("--steps", 2)
    assert outcome.status == 130 and "Done: 2 steps" in outcome.err
