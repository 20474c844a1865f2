"""`train --base`: what is learned, what stays frozen, and what is reported."""

import json
import shutil
import signal
from pathlib import Path

import pytest
import torch

import zhuyi
from tests.support import TINY, read_records, run_result, write, write_pairs
from tests.support.toy_data import SENTENCES, data_for, jsonl
from zhuyi.config import finetune
from zhuyi.config.budget import Budget
from zhuyi.config.machine import Machine
from zhuyi.config.model import ModelConfig

QUICK = ["--set=learning_rate=0.005", "--set=head_rate=0.02", "--set=dropout=0", "--set=freeze_embeddings=false"]


def weights(name):
    return dict(zhuyi.load(name, device="cpu").module.named_parameters())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "task, base, steps, given, wanted",
    [
        ("classify", "distilbert-fill", 40, "Tom sat in New York.", "城里\t"),
        ("tag", "distilbert-fill", 40, "Mary sat in New York.", "PER 0-4 Mary\tLOC 12-20 New York"),
        ("answer", "bert-classify", 40, "Who came?", "Jerry"),
    ],
)
def test_a_fresh_head_learns_its_task(cli, tune, task, base, steps, given, wanted):
    outcome = tune(task, base, "--steps", steps, *QUICK)
    assert "with a fresh head" in outcome.err and "before fine-tuning, and 1.000 after" in outcome.err
    assert "were in the training data" in cli("evaluate", "model", data_for(task)).warnings
    context = ["--context", "A dog runs. Jerry sat in the park."] * (task == "answer")
    assert cli(task, "model", given, *context).lines[0].startswith(wanted)


@pytest.mark.parametrize(
    "task, base, score",
    [
        ("generate", "gpt2", "perplexity"),
        ("chat", "gpt2", "perplexity"),
        ("chat", "t5", "perplexity"),
        ("fill", "bert-fill", "loss"),
    ],
)
def test_the_scores_before_and_after_are_those_that_evaluate_gives(cli, tune, task, base, score):
    file = data_for(task)
    assert "are in the training data too" in tune(task, base, "--steps", 8, "--valid", file, *QUICK).warnings
    [facts], [scores] = cli("info", "model", "--json").records, cli("evaluate", "model", file, "--json").records
    assert facts["scores"][score] == pytest.approx(scores[score], rel=1e-3) and scores[score] < facts["base"][score]
    assert read_records("model/metrics.jsonl")[0][score] == facts["base"][score]


def test_a_better_base_gets_a_warning_and_is_never_changed(cli, tune, trained, pairs):
    base = shutil.copytree(trained, "base")
    before, files = contents(base), write_pairs("new", pairs[:100])
    outcome = tune("translate", base, "--set=learning_rate=0.3", "--set=corrections=false", files=files)
    assert "The base was better: validation BLEU" in outcome.warnings
    for out in ("base", "base/inside"):
        assert "would change the base" in tune("translate", base, "--overwrite", files=files, out=out).refusal
    assert contents(base) == before


def test_a_model_trained_from_scratch_can_be_fine_tuned(cli, tune, trained, pairs):
    renamed = [(chinese, english.replace("Tom", "Jerry")) for chinese, english in pairs if "Tom" in english]
    files = write_pairs("new", renamed[1:200])
    outcome = tune("translate", trained, "--steps", 20, "--lora", 4, "--set=corrections=false", files=files)
    assert "Validation BLEU" in outcome.err
    assert cli("translate", "model", renamed[0][0]).lines == [renamed[0][1]]
    assert "no class for zhuyi's own transformer" in cli("export", "model", "-o", "out").refusal
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "options, changed",
    [
        ([], {"blocks.0", "blocks.1", "blocks.2", "norms", "head"}),
        (["--set=freeze_embeddings=false"], {"embeddings", "blocks.0", "blocks.1", "blocks.2", "norms", "head"}),
        (["--freeze-layers", 2], {"blocks.2", "norms", "head"}),
        (["--freeze-layers", 3], {"head"}),
        (["--lora", 2, "--freeze-layers", 1], {"blocks.1", "blocks.2", "head"}),
    ],
)
def test_frozen_parameters_do_not_change(tune, checkpoint, options, changed):
    assert tune("tag", "bert-tag", *options).status == 0
    old, new = weights(checkpoint("bert-tag")), weights("model")

    def part(name):
        if "head" in name:
            return "head"
        if "blocks" not in name:
            return "embeddings"
        if "norm" in name:
            return "norms"
        return ".".join(name.split(".")[1:3])

    assert {part(name) for name in old if not torch.equal(old[name], new[name])} == changed
    if "--lora" in options:
        name = "encoder.blocks.2.feed_forward.input.weight"
        assert torch.linalg.matrix_rank((new[name] - old[name]).detach(), atol=1e-6) == 2


@pytest.mark.parametrize(
    "task, base, options",
    [
        ("fill", "bert-fill", ["--set=precision=bfloat16"]),
        ("summarize", "bart", ["--lora", 2]),
        ("chat", "llama", ["--freeze-layers", 1]),
    ],
)
@pytest.mark.slow
def test_a_run_resumes_bit_for_bit_with_the_base_gone(cli, tune, checkpoint, at_step, monkeypatch, task, base, options):
    monkeypatch.setattr("zhuyi.runs.fit.has_bfloat16", lambda _: True)
    monkeypatch.setattr("zhuyi.training.step._SPARSE_EMBEDDING_WEIGHTS", 0)
    base, options = shutil.copytree(checkpoint(base), "base"), ["--steps", 5, "--set=dropout=0.1", *options]
    tune(task, base, *options, out="unbroken")
    at_step(2, lambda: signal.raise_signal(signal.SIGINT))
    assert tune(task, base, *options).status == 130
    shutil.rmtree(base)
    assert "before fine-tuning, and" in cli("resume", "model", "--device", "cpu").err
    assert run_result("model") == run_result("unbroken")


def test_mixed_precision_and_sparse_tables_take_the_same_steps(tune, monkeypatch):
    losses = []
    for out, precision in (("plain", "float32"), ("sparse", "float32"), ("mixed", "bfloat16")):
        tune("generate", "gpt2", "--steps", 6, *QUICK, f"--set=precision={precision}", out=out)
        losses.append([record["loss"] for record in read_records(f"{out}/metrics.jsonl")])
        monkeypatch.setattr("zhuyi.training.step._SPARSE_EMBEDDING_WEIGHTS", 0)
    assert losses[1] == pytest.approx(losses[0], abs=1e-3) and losses[0][-1] < losses[0][0] - 0.5
    assert losses[2] == pytest.approx(losses[0], rel=0.03) and losses[2] != losses[1]


def test_a_fine_tuned_model_is_a_base_and_its_settings_repeat_the_run(cli, tune):
    tune("classify", "bert", "--lora", 2)
    assert (
        cli("train", "classify", "data.jsonl", "--config", "model/settings.json", "-o", "again", "--device=cpu").status
        == 0
    )
    assert run_result("again") == run_result("model")
    assert "fresh head" not in tune("classify", "model", out="next").err
    [first], [second] = (cli("info", name, "--json").records for name in ("model", "next"))
    assert second["base"]["loss"] == pytest.approx(first["scores"]["loss"], abs=1e-3)

    jsonl("more.jsonl", [{"text": text, "label": "new"} for text in SENTENCES])
    assert "no label 'new'" in cli("resume", "model", "--steps", 1, "--data", "more.jsonl").refusal
    assert "that the run began with" in cli("resume", "model", "--steps", 1, "--data", "data.jsonl").err
    write("model/base-files/vocab.txt", "changed")
    assert "vocab.txt is damaged" in cli("classify", "model", "Tom").refusal
    assert tune("generate", "gpt2", "--overwrite").status == 0 and not Path("model/base-files/vocab.txt").exists()


def test_labels_that_the_base_knows_keep_their_rows(tune, checkpoint):
    files = [jsonl("a.jsonl", [{"text": text, "label": ["POS", "angry"][n % 2]} for n, text in enumerate(SENTENCES)])]
    tune("classify", "bert-classify", "--set=head_rate=1e-20", files=files)
    old, new = (weights(name)["head.output.weight"] for name in (checkpoint("bert-classify"), "model"))
    assert zhuyi.load("model").info()["labels"] == ["POS", "angry"] and torch.equal(new[0], old[2])


@pytest.mark.parametrize(
    "base, options, prompt",
    [
        ("t5", [], "to de: "),
        ("t5", ["--source-lang=de", "--target-lang=en"], "translate German to English: "),
        ("t5", ["--prompt", "say: "], "say: "),
        ("marian", [], ">>deu<< "),
        ("marian", ["--target-lang=fra"], ">>fra<< "),
    ],
)
@pytest.mark.slow
def test_a_translator_keeps_the_prompt_that_it_was_trained_with(tune, base, options, prompt):
    assert f"Prompt: {prompt!r}" in tune("translate", base, "--steps", 1, *options).err
    assert json.loads(Path("model/base-files/config.json").read_bytes())["prefix"] == prompt
    with pytest.warns(zhuyi.InputWarning):
        zhuyi.load("model").translate("Tom", max_tokens=1)
    assert zhuyi.load("model").trace("Tom", target="Tom").source == f"{prompt}Tom"


def test_a_prompt_is_found_from_one_language_and_is_kept_when_the_run_is_repeated(cli, tune):
    files = [write("a.tsv", "".join(f"{text}\tDer Hund {n}\n" for n, text in enumerate(SENTENCES)))]
    assert "gets none of its prompts" in tune("translate", "t5", "--dry-run", files=files).warnings
    assert "Prompt: 'to fr: '" in tune("translate", "t5", "--target-lang=fr", "--steps", 1, files=files).err
    assert "Prompt: 'to fr: '" in tune("translate", "model", "--dry-run", files=files, out="b").err
    again = cli("train", "translate", *files, "--config=model/settings.json", "--lora=2", "-o", "b", "--dry-run")
    assert "Prompt: 'to fr: '" in again.err and again.status == 0


@pytest.mark.parametrize(
    "task, base, options, message",
    [
        ("classify", "gpt2", [], "It can be a base for: chat, generate, translate."),
        ("generate", "t5", [], "It can be a base for: chat, summarize, translate."),
        ("classify", "bert", ["--arch", "luong"], "--arch is for training from scratch"),
        ("classify", "bert", ["--set=width=8"], "width is for training from scratch"),
        ("classify", "bert", ["--set=lora_rank=8"], "Did you mean"),
        ("classify", "bert", ["--freeze-layers", 4], "the base has 3"),
        ("generate", "gpt2", ["--freeze-layers", 2], "something must learn"),
        ("generate", "gpt2", ["--set=max_length=97"], "more than the 96"),
        ("classify", "bert", ["--lora", 2, "--set=freeze_embeddings=false"], "freeze the embeddings"),
        ("classify", "bert", ["--set=history=1"], "no effect"),
        ("classify", "bert", ["--prompt", "a"], "--prompt is for"),
    ],
)
def test_wrong_options_are_refused_and_leave_no_folder(tune, task, base, options, message):
    assert message in tune(task, base, *options).refusal
    assert not Path("model").exists()


def test_options_of_fine_tuning_need_a_base(train):
    assert "needs --base" in train("--lora", 4).refusal
    assert "needs --base" in train("--set=freeze_layers=1").refusal


@pytest.mark.parametrize("arch", ["transformer", "luong"])
@pytest.mark.parametrize("task", ["summarize", "chat"])
@pytest.mark.slow
def test_a_summarizer_and_a_chat_model_are_trained_from_scratch(cli, task, arch):
    rows = [(f"{text} {n}", text.split()[0]) for text in SENTENCES for n in range(3)]
    options = ["--arch", arch, "--steps", 60, *TINY, "--set=dropout=0", "--set=token_dropout=0", "--set=width=32"]
    files = write_pairs("data", rows, ("in", "out"))
    assert cli("train", task, *files, "-o", "model", *options).status == 0
    assert cli(task, "model", "Mary sat in the park. 1", "Tom came in New York. 2").lines == ["Mary", "Tom"]
    [scores] = cli("evaluate", "model", *files, "--json").records
    assert scores["rouge1"] == 100 if task == "summarize" else scores["perplexity"] < 1.5
    assert cli("show", "model", "Mary sat in the park. 1", "-o", "trace.json").status == 0


def test_the_learning_rate_follows_the_base_and_the_batch_size_follows_the_budget():
    def first(spread, width, **fixed):
        body = finetune.BaseModelInfo(
            ModelConfig.parse({"width": width, "dropout": 0.1, "encoder_layers": 6}), 510, spread, False
        )
        return finetune.initial_config(fixed, "classify", body, has_bfloat16=False)

    assert 2e-5 < first(0.04, 768).learning_rate < 6e-5  # As BERT's authors advise.
    assert 3e-4 < first(0.4, 512).learning_rate < 1e-3  # And T5's.
    assert first(0.04, 768, lora=8).learning_rate > 5 * first(0.04, 768).learning_rate

    def plan(budget, rows=10_000, token_bytes=7e5):
        epoch = finetune.EpochSize(rows, 100 * rows, 5e10 * rows, token_bytes)
        return finetune.plan(first(0.04, 768), {}, epoch, budget, Machine(2, False), 1e11)

    short, long = (plan(Budget(unit="seconds", amount=seconds)) for seconds in (600, 36_000))
    assert short.settings.batch_tokens < long.settings.batch_tokens and short.settings.warmup < short.steps / 10
    assert [plan(long.budget, token_bytes=size).settings.micro_batches for size in (7e5, 3e6, 1e8)] == [6, 10, 18]
    assert [str(plan(None, rows).budget) for rows in (100, 5000, 10**6)] == ["20 epochs", "3 epochs", "4h"]
