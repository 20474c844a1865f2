"""`train translate --base` on a few pairs, or with `--replay`: they are learnt, and the rest is not forgotten."""

import json
import shutil
import signal
from pathlib import Path

import pytest

import zhuyi
from tests.storage.test_private_data import leaks
from tests.support import run_result, write_pairs
from tests.support.toy_data import data_for
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.run_data import RunData

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


@pytest.fixture(autouse=True)
def few_anchors(monkeypatch):
    monkeypatch.setattr("zhuyi.config.finetune._MIN_ANCHOR_BATCH_TOKENS", 100)


@pytest.fixture
def corrections(pairs):
    return [(chinese, english.replace("Tom", "Jerry")) for chinese, english in pairs[:200] if "Tom" in english][:4]


def settings():
    return json.loads(Path("model/settings.json").read_bytes())


def data():
    return RunData.read(ModelFolder(Path("model")).data)


def test_every_correction_is_learnt_and_other_translations_stay(tune, trained, model, pairs, corrections):
    outcome = tune("translate", trained, "--steps", 70, files=write_pairs("fixed", corrections))
    assert "0 of 4 before, and 4 after" in outcome.err and "held-out anchors" in outcome.err
    corrected = zhuyi.load("model", device="cpu")
    assert corrected.translate([source for source, _ in corrections]) == [target for _, target in corrections]
    others = [chinese for chinese, english in pairs[:60] if "Tom" not in english]
    same = sum(map(str.__eq__, corrected.translate(others), model.translate(others)))
    assert same >= 0.9 * len(others)
    assert corrected.info()["alignment"] == model.info()["alignment"]


@pytest.mark.slow
def test_a_correction_is_learnt_as_the_pipeline_will_split_and_mask_it(tune, trained, pairs):
    (first, _), (second, _), (third, _) = pairs[:3]
    fixed = [(first + second, "Tom runs. Mary runs."), (f"%s{third}", "Jerry sees %s."), ("猫(_C)", "The _cat")]
    tune(
        "translate",
        trained,
        "--steps",
        50,
        "--set=anchor_weight=0.1",
        "--set=learning_rate=0.003",
        files=write_pairs("fixed", fixed),
    )
    assert zhuyi.load("model").translate([source for source, _ in fixed]) == [target for _, target in fixed]


def test_a_correction_that_is_not_learnt_is_named(tune, trained, corrections):
    outcome = tune("translate", trained, "--steps", 1, "--set=learning_rate=1e-9", files=write_pairs("a", corrections))
    assert "differs from 4 corrections, such as a.zh + a.en, line 1;" in outcome.warnings


def test_old_and_validation_pairs_never_contradict_a_correction(tune, trained, pairs, corrections):
    old = [f"--replay={file}" for file in write_pairs("old", pairs[:200])]
    valid = [f"--valid={file}" for file in write_pairs("valid", [corrections[0], *pairs[200:205]])]
    outcome = tune("translate", trained, *old, *valid, files=write_pairs("fixed", corrections))
    assert "leaves out 1 pair" in outcome.warnings and "On 5 other pairs: BLEU" in outcome.err
    replayed = {example.text("source") for example in data().replay}
    assert len(replayed) > 150 and not replayed & dict(corrections).keys()


@pytest.mark.parametrize("options", [[], ["--lora", 2], ["--set=corrections=false"]], ids=str)
@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_with_no_base_and_no_cache(
    cli, tune, trained, pairs, corrections, at_step, monkeypatch, options
):
    monkeypatch.setenv("ZHUYI_CACHE", "cache")
    monkeypatch.setattr("zhuyi.runs.corrections._MIN_REPLAY_TO_HOLD_OUT", 100)
    fixed = [*corrections, ("龘猫", "A rare cat")]
    base, files = shutil.copytree(trained, "base"), write_pairs("fixed", fixed)
    options = ["--steps", 4, *options, *(f"--replay={file}" for file in write_pairs("old", pairs[200:320]))]
    tune("translate", base, *options, files=files, out="unbroken")
    at_step(2, lambda: signal.raise_signal(signal.SIGINT))
    assert tune("translate", base, *options, files=files).status == 130
    assert leaks("model", [*fixed, *pairs[200:320]], "model") == []
    shutil.rmtree(base), shutil.rmtree("cache")

    Path("old.en").rename("away.en")
    assert "old.en is no longer there" in cli("resume", "model").refusal
    Path("away.en").rename("old.en")
    assert "BLEU" in cli("resume", "model", "--device=cpu").err
    assert run_result("model") == run_result("unbroken")


def test_resume_takes_moved_corrections_but_no_others(cli, tune, trained, corrections):
    tune("translate", trained, files=write_pairs("fixed", corrections))
    moved, other = (
        [f"--data={file}" for file in write_pairs(name, some)]
        for name, some in (("moved", corrections), ("other", corrections[1:]))
    )
    assert "--base model" in cli("resume", "model", "--steps", 1, *other).refusal
    assert "that the run began with" in cli("resume", "model", "--steps", 1, *moved).err


@pytest.mark.parametrize(
    "base, options, is_correction",
    [
        ("t5", [], True),
        ("marian", ["--target-lang=fra"], True),
        ("t5", ["--set=corrections=false"], False),
        ("t5", ["--source-lang=de", "--target-lang=en"], False),
        ("t5", ["--prompt", "say: "], False),
        ("bart", [], False),
    ],
)
def test_a_few_pairs_are_corrections_if_the_base_translates_that_way(tune, base, options, is_correction):
    outcome = tune("translate", base, "--dry-run", *options)
    assert outcome.status == 0 and ("Learning 24 corrections" in outcome.err) == is_correction


def test_a_large_corpus_is_fine_tuned_as_usual(tune, trained, pairs, monkeypatch):
    monkeypatch.setattr("zhuyi.runs.corrections._MAX_CORRECTIONS", 30)
    assert "validating on 2 (held out)" in tune("translate", trained, files=write_pairs("new", pairs[:40])).err
    assert not settings().keys() & {"corrections", "anchor_weight"}


def test_replay_needs_a_base_that_translates_that_way(tune, train):
    replay = f"--replay={data_for('translate')}"
    assert "needs --base" in train(replay).refusal
    assert "already translates" in tune("translate", "bart", replay).refusal
    assert "is for translation" in tune("summarize", "bart", replay).refusal
