"""`train` as a user meets it: its report, its budget and its folder."""

import json
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import zhuyi
from tests.support import dropped_in, read_records, write, write_pairs
from zhuyi.runtime.workers import Workers
from zhuyi.tasks.translate.job import TranslationJob
from zhuyi.training.job import Validation
from zhuyi.training.step import Stepper


def info(cli, folder="model"):
    return cli("info", folder, "--json").records[0]


def weights(folder):
    return Path(folder, "model.safetensors").read_bytes()


def test_a_model_trained_by_the_command_translates_unseen_sentences(cli, trained, pairs):
    outputs = cli("translate", trained, stdin="".join(f"{chinese}\n" for chinese, _ in pairs[:200])).lines
    assert sum(output == english for output, (_, english) in zip(outputs, pairs, strict=False)) > 150
    assert outputs[0] == "Tom chases Jerry"


@pytest.mark.draws
def test_a_clean_run_reports_without_a_warning_and_fills_its_folder(cli, train):
    outcome = train("--steps", 30)
    assert not outcome.warnings and not outcome.out
    for part in ("Read 120 pairs", "zh → en", "汤姆追逐杰瑞 → Tom chases Jerry", "6 (held out)", "1+1 layers, 16 wide"):
        assert part in outcome.err
    records, facts = read_records("model/metrics.jsonl"), info(cli)
    validations = [record for record in records if record["split"] == "valid"]
    assert records[0]["loss"] > records[-2]["loss"] and validations[-1]["step"] == facts["training"]["steps"] == 30
    assert facts["scores"]["bleu"] == max(record["bleu"] for record in validations)
    assert Path("model/learning-curve.png").read_bytes().startswith(b"\x89PNG")


def test_a_budget_in_epochs_is_met_exactly(cli, train):
    train("--epochs", 2)
    assert info(cli)["training"]["epochs"] == 2


@pytest.mark.slow
def test_a_budget_in_time_covers_the_whole_command(cli, train, monkeypatch):
    # A clock of the test's own, in which a micro-batch takes half a second and a validation three.
    now, validating, loss, validate = [1000.0], [], TranslationJob.loss, TranslationJob.validate
    monkeypatch.setattr(time, "monotonic", lambda: sum(now) + sum(validating))
    monkeypatch.setattr(TranslationJob, "loss", lambda *arguments: now.append(0.5) or loss(*arguments))
    monkeypatch.setattr(TranslationJob, "validate", lambda *arguments: validating.append(3) or validate(*arguments))
    assert train("--time", "100s", "--set=micro_batches=2").status == 0
    assert time.monotonic() - 1000 == pytest.approx(100, abs=2) and 0 < sum(validating) <= 10


_TOKENIZE_DURING_IMPORT = """
import sys, threading, types
import zhuyi
from zhuyi.runs import data, tokenize

encoded = threading.Event()
split_and_encode = data.RunExamples.split_and_encode

def encode(*arguments):
    result = split_and_encode(*arguments)
    encoded.set()
    return result

def slow_import(_):
    print("encoded:", encoded.wait(120), "torch:", "torch" in sys.modules)
    sys.exit()

data.RunExamples.split_and_encode = encode
tokenize.importlib = types.SimpleNamespace(import_module=slow_import)
zhuyi.train("translate", sys.argv[1:], out="model", steps=1, quiet=True)
"""


def test_data_is_tokenized_while_torch_is_still_being_imported(pairs):
    command = [sys.executable, "-c", _TOKENIZE_DURING_IMPORT, *write_pairs("train", pairs[:50])]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert output == "encoded: True torch: False\n"


def test_slow_preparation_is_announced_first(train):
    assert train("--time", "2s", "--dry-run").err.startswith("warning: Preparation will take about")


def test_without_a_budget_it_stops_early_after_the_decay_and_keeps_the_best_model(cli, train, monkeypatch):
    from zhuyi.config import autosize
    from zhuyi.config.budget import Budget

    scores, seen = iter([10, 30, 20, 20, 20, 25]), []

    def validate(job, _):
        seen.append(job.module.decoder.output_bias.detach().clone())
        return Validation({"loss": 1.0, "bleu": next(scores, 20)}, "")

    monkeypatch.setattr(autosize, "choose_budget", lambda _: Budget(unit="steps", amount=200, automatic=True))
    monkeypatch.setattr("zhuyi.runs.planning.Plan.validation_count", lambda *_: 20)
    monkeypatch.setattr(TranslationJob, "validate", validate)
    outcome = train()
    assert "No budget given" in outcome.err and "ending early" in outcome.err
    rates = [record["learning_rate"] for record in read_records("model/metrics.jsonl") if record["split"] == "train"]
    assert info(cli)["training"]["steps"] == 63 and rates[-1] < max(rates) / 10
    assert torch.equal(zhuyi.load("model", device="cpu").module.decoder.output_bias, seen[1])


def test_a_run_can_be_repeated_from_its_settings(cli, train):
    train("--epochs", 1.5, "--seed", 3, "--set=dropout=0.1")
    train("--steps", info(cli)["training"]["steps"], "--seed", 3, "--set=dropout=0.1", out="first")
    files = ["train.zh", "train.en"]
    cli("train", "translate", *files, "--config", "first/settings.json", "-o", "again", "--device", "cpu")
    train("--config", "first/settings.json", "--seed", 4, out="other")
    assert weights("again") == weights("first") != weights("other")


@pytest.mark.parametrize(
    "options", [["--arch", "transformer-base", "--set=feed_forward=32", "--set=warmup=2"], ["--tokens", "characters"]]
)
def test_other_architectures_and_tokens_train_and_load(cli, train, options):
    assert not train("--steps", 4, *options).warnings
    assert len(cli("translate", "model", "汤姆追逐杰瑞").lines) == 1


def test_bad_pairs_are_dropped_whole_counted_and_listed(train, pairs):
    given = [
        *pairs[:60],
        ("", "alone"),
        ("".join(random.Random(0).choices("天地玄黄宇宙洪荒", k=3000)), "long"),
        pairs[3],
        ("好", " "),
    ]
    outcome = train("--dry-run", files=write_pairs("a", given))
    assert "Dropped 3 training pairs: 2 with an empty side, 1 with a side over max_length" in outcome.err
    assert "1 duplicate" in outcome.err and "Plan:" in outcome.err
    assert [(r["line"], r["target"]) for r in dropped_in(outcome)] == [(61, "alone"), (62, "long"), (64, "")]
    assert not Path("model").exists()
    assert train("--steps", 1, files=["a.zh", "a.en"]).status == 0


def test_no_usable_pair_is_an_error_and_leaves_no_folder(train):
    assert "No usable pair" in train(files=write_pairs("a", [("好", ""), ("", "good")])).refusal
    assert not Path("model").exists()


def test_validation_pairs_that_are_in_training_are_counted(train, pairs):
    valid = [f"--valid={file}" for file in write_pairs("valid", pairs[115:130])]
    assert "5 of the 15 validation pairs" in train("--dry-run", *valid).warnings


def test_swapped_validation_files_get_a_warning(train, pairs):
    valid = [f"--valid={file}" for file in write_pairs("valid", pairs[130:140])[::-1]]
    assert "seems to be 'en', not 'zh'" in train("--dry-run", *valid).warnings


def test_misaligned_files_get_a_warning_with_the_line(train, pairs):
    chinese, english = (list(side) for side in zip(*pairs[:600], strict=True))
    del chinese[300], english[-1]
    warning = train("--dry-run", files=write_pairs("a", zip(chinese, english, strict=True))).warnings
    assert "misaligned" in warning and abs(int(warning.split("line ")[1].split(":")[0]) - 301) < 10


@pytest.mark.parametrize("count", [1, 2, 20])
def test_very_few_pairs_train(train, pairs, count):
    assert train("--steps", 2, files=write_pairs("a", pairs[:count])).status == 0


def test_a_huge_line_is_dropped_and_training_continues(train, pairs):
    book = tuple(" ".join(side) * 3 for side in zip(*pairs, strict=True))
    assert "Dropped 1 training pair" in train("--steps", 2, files=write_pairs("a", [*pairs[:30], book])).err


def test_micro_batches_are_halved_after_running_out_of_memory(train, monkeypatch):
    def loss(job, batch, whole=TranslationJob.loss):
        if len(batch) > room:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return whole(job, batch)

    monkeypatch.setattr(TranslationJob, "loss", loss)
    room = 2
    outcome = train("--steps", 3)
    assert outcome.status == 0 and "each micro-batch now goes in" in outcome.err
    room = 0
    outcome = train("--steps", 3, out="other")
    assert outcome.status == 1 and "error: There is not enough memory" in outcome.err


def test_a_step_reads_nothing_back_from_the_device(train, monkeypatch):
    """Each of these operations would make the host wait for a GPU."""
    calls = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, arguments=(), options=None):
            calls.add(operation.__name__.partition(".")[0])
            return operation(*arguments, **options or {})

    def watched(*arguments, step=Stepper.__call__):
        with Watch(), monkeypatch.context() as patch:
            patch.setattr(Workers, "map", lambda _, work, items: list(map(work, items)))
            return step(*arguments)

    monkeypatch.setattr(Stepper, "__call__", watched)
    assert train("--steps", 2, "--set=dropout=0.1").status == 0
    assert "_fused_adamw_" in calls and not calls & {"_local_scalar_dense", "nonzero", "masked_select", "equal"}


def test_a_loss_that_is_not_finite_stops_the_run_and_spares_the_model(cli, train, monkeypatch):
    train("--steps", 5)
    before, loss = weights("model"), TranslationJob.loss
    monkeypatch.setattr(
        TranslationJob, "loss", lambda *a: (sums := loss(*a))._replace(objective=sums.objective * torch.inf)
    )
    outcome = cli("resume", "model", "--steps", 5)
    assert outcome.status == 1 and "not finite at step 6" in outcome.err and weights("model") == before


@pytest.mark.parametrize(
    "options, message",
    [
        (["--tiem", "5m"], "--time"),
        (["--time", "5"], "Give a unit"),
        (["--time", "5m", "--steps", "3"], "one budget"),
        (["--steps", "many"], "--steps cannot be 'many'"),
        (["--arch", "transformr"], "Did you mean 'transformer'"),
        (["--tokens", "character"], "Did you mean 'characters'"),
        (["--set", "dropuot=0.1"], "Did you mean 'dropout'"),
        (["--set", "dropout=2"], "dropout cannot be '2'"),
        (["--set", "dropout"], "KEY=VALUE"),
        (["--set", "heads=3"], "multiple of 6"),
        (["--device", "cdua"], "Did you mean 'cuda'"),
        (["--target-lang", "englsh"], "Did you mean 'english'"),
        (["--config", "none.json"], "none.json"),
        (["--valid", "train.zh"], "has no partner"),
    ],
)
def test_a_wrong_option_gets_one_clear_message(train, options, message):
    assert message in train(*options).refusal
    assert not Path("model").exists()


def test_a_wrong_task_and_unequal_files_get_one_clear_message(cli, train):
    files = write("a.zh", "一\n二\n"), write("a.en", "one\n")
    assert "Did you mean 'translate'" in cli("train", "translat", *files, "-o", "model").refusal
    assert "a.zh has 2 lines but a.en has 1" in train(files=files).refusal


def test_the_library_trains_on_pairs_and_leaves_the_process_as_it_was(pairs, capfd):
    def process():
        seeds = torch.get_rng_state().tolist(), random.getstate(), np.random.get_state()[1].tolist()
        return seeds, torch.get_num_threads(), signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)

    before, settings = process(), {"width": 16, "dropout": 0.1}
    model = zhuyi.train("translate", iter(pairs[:50]), valid=pairs[50:55], out="m", steps=3, set=settings, quiet=True)
    assert model.evaluate(pairs[60:63], beam=2)["examples"] == 3
    assert zhuyi.resume("m", steps=2, quiet=True).info()["training"]["steps"] == 5
    assert process() == before and capfd.readouterr() == ("", "")
    assert json.loads(Path("m/zhuyi.json").read_bytes())["source_lang"] == "zh"


@pytest.mark.parametrize("data", [[("a", "b"), ("c",)], [("a", None)], [], 5, ["a.de", ("a", "b")]])
def test_data_from_python_that_is_not_pairs_is_refused(data):
    with pytest.raises(zhuyi.InputError, match=r"pair|no data|list of examples"):
        zhuyi.train("translate", data, out="m")


def test_a_script_in_the_target_language_chooses_its_column(cli, train):
    rows = [f"Open file {number},打开这个文件 {number},開啟這個檔案 {number}\n" for number in range(60)]
    parts = {"train.csv": rows[:40], "valid.csv": rows[40:50], "more.csv": rows[50:]}
    training, valid, more = (write(name, "en,zh-CN,zh-TW\n" + "".join(part)) for name, part in parts.items())
    first = train("--steps", 1, "--target-lang", "zh_TW", "--valid", valid, files=[training])
    assert first.status == 0 and first.err.count("'zh-TW' (target)") == 2
    for arguments in (["resume", "model", "--steps", 1, "--data", more], ["evaluate", "model", valid, "--beam", 1]):
        outcome = cli(*arguments)
        assert outcome.status == 0 and "'zh-TW' (target)" in outcome.err
