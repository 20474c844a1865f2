"""`train classify` and `train tag` from scratch: the poolings, trees, and `compare` on them."""

import itertools
import json
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zhuyi
from tests.support import run_result, write
from tests.support.toy_data import FACTS, data_for
from zhuyi.data.trees import MalformedTreeError, balanced_tree, leaves, node_spans, parse_tree
from zhuyi.training.char_ngrams import CharNgramEmbedding
from zhuyi.training.freezing import merged_arrays

SMALL = {"width": 16, "batch_tokens": 100, "dropout": 0, "token_dropout": 0, "learning_rate": 0.02}


def learn(task, data, steps=25, **settings):
    options = {name: settings.pop(name, None) for name in ("arch", "tokens")}
    return zhuyi.train(task, data, out="model", steps=steps, set=SMALL | settings, quiet=True, device="cpu", **options)


@pytest.mark.parametrize("arch, pooling", [("lstm", "query"), ("gru", "max"), ("transformer", "gate"), ("rnn", "mean")])
def test_each_pooling_learns_and_shows_what_it_weighed(arch, pooling):
    model, texts = (
        learn("classify", data_for("classify"), arch=arch, pooling=pooling, phrases=False, tokens="words"),
        ["Tom sat in New York.", "the park"],
    )
    assert model.classify(texts) == ["城里", "out of town"]
    together, alone = model.classify(texts, details=True)[1], model.classify(texts[1], details=True)
    assert together["probability"] == pytest.approx(alone["probability"], abs=1e-5)
    trace = model.trace(texts[0])
    [[[weights]]] = trace.weights("cross")
    assert trace.labels("cross")[0] == ["城里"] and weights.sum() == pytest.approx(1, abs=1e-5) and trace.html()
    assert (np.ptp(weights[1:-1]) < 1e-6) == (pooling == "mean")
    if pooling == "max":
        assert weights * 16 == pytest.approx((weights * 16).round(), abs=1e-4)


def test_phrases_learn_by_themselves_and_in_any_batch(cli, tune):
    model, texts = learn("classify", data_for("classify"), tokens="words"), ["Tom sat in New York.", "the park"]
    model.module.head.output.weight.data.zero_()
    model.module.head.output_bias.data.zero_()
    together, alone = model.classify(texts, details=True), model.classify(texts[1], details=True)
    assert [record["label"] for record in together] == ["城里", "out of town"]
    assert together[1]["probability"] == pytest.approx(alone["probability"], abs=1e-5)
    other = write("other.csv", "text,label\n" + "Tom,a\nthe park,b\nNew York,c\nin,a\n" * 3)
    assert tune("classify", "model", files=[other], out="other").status == 0
    assert tune("tag", "model", out="tagger").status == 0


def test_naive_bayes_is_right_before_any_training_and_is_saved_as_validated(cli):
    rows = [f"{word} {number},{word[0]}" for number in range(40) for word in ("apple", "apples", "apply", "berry")]
    options = ["--steps=1", "--tokens=words", "--set=width=8", "--set=learning_rate=1e-9", "--set=muon_rate=1e-9"]
    valid = write("valid.csv", "text,label\napple 99,a\nberry 99,b\n")
    table = write("train.csv", "\n".join(["text,label", *rows]))
    assert cli("train", "classify", table, "--valid", valid, "-o", "model", *options).status == 0
    [scores] = cli("evaluate", "model", valid, "--json").records
    assert scores["loss"] < 0.2
    assert scores["loss"] == pytest.approx(zhuyi.load("model").info()["scores"]["loss"], abs=1e-3)


def test_evaluate_gives_each_class_and_the_confusions(cli):
    learn("classify", data_for("classify"), tokens="words")
    write("test.csv", "text,label\nin New York,城里\nNew York.,out of town\nthe park,out of town\n")
    [scores] = cli("evaluate", "model", "test.csv", "--json").records
    assert scores["confusion"] == {"out of town": {"out of town": 1, "城里": 1}, "城里": {"城里": 1}}
    assert scores["classes"]["城里"] == {"precision": 0.5, "recall": 1, "f1": pytest.approx(2 / 3), "count": 1}
    assert cli("evaluate", "model", "test.csv").lines[-1].split() == ["城里", "0.500", "1.000", "0.667", "1", "0", "1"]


@pytest.mark.parametrize("arch", ["lstm", "transformer"])
def test_a_tagger_learns(arch):
    found = learn("tag", data_for("tag"), 50, arch=arch, muon_rate=0.02).tag("Mary sat in New York .")
    assert [(it["text"], it["label"]) for it in found] == [("Mary", "PER"), ("New York", "LOC")]


def trees():
    """A phrase is `yes` if it holds York."""
    for name, verb, place in FACTS:
        first, last = place.split()
        label = "yes" if last == "York" else "no"
        yield f"({label} (no {name}) ({label} (no {verb}) ({label} (no {first}) ({label} {last}))))\n"


def test_a_tree_lstm_labels_each_node_and_draws_them(cli):
    model = learn("classify", write("trees.txt", "".join(trees())), arch="tree-lstm")
    scores, tree = (
        model.evaluate(write("test.txt", "(yes (yes York) (no (no Tom) (no sat)))")),
        "(_ (_ Tom) (_ (_ New) (_ York)))",
    )
    assert scores["node_accuracy"] >= 0.8 and model.classify([tree, "(_ (_ the) (_ park))", ""]) == ["yes", "no", None]
    trace = model.trace(tree)
    found = [(trace.source[it["start"] : it["end"]], it["label"]) for it in trace.findings]
    assert found == [("Tom", "no"), ("New", "no"), ("York", "yes"), ("New York", "yes"), ("Tom New York", "yes")]
    trace.save("trace.safetensors")
    assert cli("show", "trace.safetensors", "-o", "tree.html").status == 0 and "<img" in Path("tree.html").read_text()
    assert "[no_tree]" in cli("classify", "model", "Tom sat in New York").warnings


def test_what_a_tree_lstm_cannot_read_is_flagged_and_it_is_a_base(tune):
    table = "tree\tlabel\n" + "".join(f"{line.strip().replace('(no', '(_')}\t{line[1:4]}\n" for line in trees())
    model = learn("classify", write("trees.tsv", table), 2, arch="tree-lstm")
    texts = ["(S (NP Tom) (VP sat))", "(_ (_ Tom) (_ sat)", "(sat (New York))", "(_ (_ tar) (_ mat))"]
    with pytest.warns(zhuyi.InputWarning):
        flags = [record["flags"] for record in model.classify(texts, details=True)]
    assert flags == [[], ["broken_tree"], ["word_as_label"], ["unknown_words"]]
    assert model.info()["labels"] == ["no", "yes"]
    assert tune("classify", "model", files=["trees.tsv"], out="more").status == 0
    assert "Transformer" in tune("classify", "model", "--lora", 2, files=["trees.tsv"], out="lora").refusal


def test_other_models_read_a_tree_as_its_words_and_learn_its_root_alone():
    model = learn("classify", write("trees.txt", "".join(trees()).replace("(no sat)", "(verb sat)")), 2)
    as_tree, as_text = model.classify(["(no (no Tom) (yes York))", "Tom York"], details=True)
    assert as_tree["probabilities"] == pytest.approx(as_text["probabilities"]) and len(as_text["probabilities"]) == 2


def test_tokens_that_are_spelt_alike_learn_from_each_other_and_merge():
    table = torch.nn.Embedding.from_pretrained(torch.zeros(5, 2), freeze=False)
    holder = torch.nn.Sequential(spelt := CharNgramEmbedding(table, ["boring", "Bored", "fun", "好吃", "好"], 0))
    spelt(torch.tensor([[0, 3]])).sum().backward()
    spelt.runs.weight.data -= spelt.runs.weight.grad
    [(name, array)] = merged_arrays(holder).items()
    merged = torch.from_numpy(array.compute())
    assert name == "0.weight" and (merged[:, 0] < 0).tolist() == [True, True, False, True, True]
    assert torch.equal(merged[[4, 1]], spelt(torch.tensor([4, 1])))


def test_a_classifier_resumes_bit_for_bit(cli, at_step):
    arguments = ["train", "classify", data_for("classify"), "--steps", 6, "--set=width=16", "--device=cpu", "-o"]
    assert cli(*arguments, "whole").status == 0
    at_step(3, lambda: signal.raise_signal(signal.SIGINT))
    assert cli(*arguments, "broken").status == 130 and cli("resume", "broken").status == 0
    assert run_result("broken") == run_result("whole")


def test_levels_give_what_recursion_gives_and_any_depth_works():
    deep = "(a x) ".join(["(b "] * 1000) + "(a x) (a y)" + ")" * 1000
    model = learn("classify", write("trees.txt", "".join(trees()) + deep), 2, arch="tree-lstm", batch_tokens=5000)
    assert model.classify(deep) in model.info()["labels"]

    encoder, rows = model.module.encoder, [[5, 6, 2, 7, 8, 2, 2], [5, 6, 7, 2, 2, 0, 0]]

    def recursive(row):
        token = row.pop()
        if token != 2:
            cell, shown = encoder.leaf(encoder.embedding.weight[token] * 4).chunk(2)
        else:
            (right, second), (left, first) = recursive(row), recursive(row)
            new, taken, keeps_first, keeps_second, shown = encoder.node(torch.cat([left, right])).chunk(5)
            cell = taken.sigmoid() * new.tanh() + keeps_first.sigmoid() * first + keeps_second.sigmoid() * second
        return shown.sigmoid() * cell.tanh(), cell

    ours = encoder(torch.tensor(rows), torch.tensor([7, 5])).summary
    wanted = torch.stack([recursive(rows[0])[0], recursive(rows[1][:5])[0]])
    gradients = [torch.autograd.grad(it.square().sum(), encoder.leaf.weight)[0] for it in (ours, wanted)]
    assert torch.allclose(ours, wanted, atol=1e-6) and torch.allclose(*gradients, atol=1e-5)


@pytest.mark.parametrize(
    "line, fault",
    [
        ("(1 (1 a) (1 b)", "never closed"),
        ("(1 (1 a) (1 b)))", "closes nothing"),
        ("(1 (1) (1 b))", "no word"),
        ("(1 (1 a)) b", "outside"),
    ],
)
def test_a_broken_tree_is_named(cli, line, fault):
    file = write("trees.txt", "".join(itertools.islice(trees(), 4)) + line)
    refusal = cli("train", "classify", file, "--arch", "tree-lstm", "-o", "model").refusal
    assert "trees.txt, line 5" in refusal and fault in refusal


@given(
    st.lists(st.sampled_from(["(", "(1 ", "a ", "b\u00a0c ", ")", ")"]), max_size=14).map("".join), st.integers(1, 20)
)
def test_whatever_parses_is_one_binary_tree(text, count):
    assert list(node_spans(balanced_tree(["a"] * count)))[-1] == range(count)
    try:
        nodes = parse_tree(text)
    except MalformedTreeError:
        return
    assert len(nodes) == 2 * len(leaves(nodes)) - 1 and list(node_spans(nodes))[-1] == range(len(leaves(nodes)))


@pytest.mark.parametrize(
    "task, names, score",
    [("classify", ["lstm:pooling=max", "transformer"], "accuracy"), ("generate", ["nnlm", "gpt"], "perplexity")],
)
def test_compare_works_on_these_tasks(cli, task, names, score):
    options = [*(f"--arch={name}" for name in names), "--set=width=16", "--set=max_length=16", "--test", data_for(task)]
    headings, *rows = cli("compare", task, data_for(task), "-o", "study", "--steps", 2, *options).lines
    results = json.loads(Path("study/results.json").read_bytes())["results"]
    assert score in headings and [row.split()[0] for row in rows[: len(names)]] == names
    assert Path("study/report.html").exists()
    [alone] = cli("evaluate", Path("study", results[1]["model"]), data_for(task), "--json").records
    assert results[1][score] == pytest.approx(alone[score], rel=0.05 if task == "generate" else 0)


def test_a_batch_of_trees_with_no_join_trains(cli):
    words = write("words.txt", "".join(f"({number % 2} word{number})\n" for number in range(40)))
    assert cli("train", "classify", words, "--arch=tree-lstm", "--set=width=8", "--steps=2", "-o", "m").status == 0


def test_a_column_that_only_tells_of_an_example_is_not_taken_for_its_label(cli):
    table = write("a.tsv", "text\tspeaker\n" + "".join(f"Tom sat {n} times\t{'ab'[n % 2]}\n" for n in range(40)))
    assert "Which columns" in cli("train", "classify", table, "-o", "m", "--dry-run").refusal
    assert cli("train", "classify", table, "-o", "m", "--dry-run", "--columns", "text,speaker").status == 0
