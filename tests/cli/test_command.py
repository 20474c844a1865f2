"""The command as a whole: its start, its demo, and its installation."""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support import ROOT, ZHUYI, need_downloads, reference, write_pairs


@pytest.mark.parametrize("arguments", [["--help"], ["train", "--help"]])
def test_help_needs_no_torch(arguments):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "zhuyi", *arguments], capture_output=True, text=True
    )
    assert result.returncode == 0 and "train" in result.stdout
    assert " typer" in result.stderr and " torch" not in result.stderr


def test_the_public_names_match_their_list():
    public, listed = reference.public_names(), reference.listed_names()
    assert listed - public == set(), "programs rely on these"
    assert public - listed == set(), "if these are to last, run python -m tests.support.reference"


@pytest.mark.parametrize("error, message", [(MemoryError(), "not enough memory"), (MemoryError("For x."), "For x.")])
def test_a_lack_of_memory_is_one_line(cli, monkeypatch, error, message):
    monkeypatch.setattr("zhuyi.inference.loading.load", mock.Mock(side_effect=error))
    outcome = cli("translate", "model", "猫")
    assert outcome.status == 1 and outcome.err.startswith("error: ") and message in outcome.err


@pytest.mark.slow
def test_the_demo_says_what_it_is_and_can_be_run_again(cli, monkeypatch):
    monkeypatch.setattr("zhuyi.demo._TRAIN_SIZE", 500)
    monkeypatch.setattr("zhuyi.demo._TEST_SIZE", 10)
    for _ in range(2):
        outcome = cli("demo", "--steps", 3)
        assert "synthetic" in outcome.err and "汤姆追逐杰瑞" in outcome.out
        assert outcome.lines[-1].strip().startswith("zhuyi train translate")
    [suggested] = [line.partition("zhuyi ")[2] for line in outcome.lines if "zhuyi translate" in line]
    assert len(cli(*shlex.split(suggested)).lines) == 1


def test_the_demo_never_replaces_the_users_model(cli, train):
    train("--steps", 1, out="zhuyi-demo")
    assert "holds a model" in cli("demo").refusal
    Path("zhuyi-demo/demo.tsv").write_text("mine")
    assert "holds a model" in cli("demo").refusal


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pseudo-terminals of this kind")
@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(pairs):
    code = "import zhuyi.training.progress as d; d._REDRAW_SECONDS = 0; from zhuyi.cli import main; main()"
    arguments = ["train", "translate", *write_pairs("a", pairs[:60]), "-o", "m", "--steps", "8"]
    screen, terminal = os.openpty()
    environment, shown = os.environ | {"TERM": "xterm", "COLUMNS": "100"}, b""
    with subprocess.Popen([sys.executable, "-c", code, *arguments], stderr=terminal, env=environment):
        os.close(terminal)
        while b"Done:" not in shown:
            shown += os.read(screen, 4096)
    os.close(screen)
    assert all(part in shown.decode(errors="replace") for part in ("━", " left", "tokens/s", "BLEU", "→"))


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_installs_outside_the_checkout_and_runs_the_demo(way):
    need_downloads()  # Of the build tools.
    pip, source = [sys.executable, "-m", "pip", "--quiet"], f"git+{ROOT.as_uri()}"
    if way == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", ROOT], check=True)
        [source] = Path().glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--target", "site", source], check=True)
    options = {"env": os.environ | {"PYTHONPATH": "site"}, "capture_output": True, "encoding": "utf-8", "check": True}
    found = subprocess.run([sys.executable, "-c", "import zhuyi; print(zhuyi.__file__)"], **options).stdout
    assert Path(found.strip()).is_relative_to(Path("site").absolute())
    assert "unseen sentences" in subprocess.run([*ZHUYI, "demo", "--steps", "3"], **options).stdout
