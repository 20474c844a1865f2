"""Tests of tracing zhuyi's models, users' own models and bare weights, and of saving and loading traces."""

import json
import re
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import zhuyi
from tests.support import ROOT, write, write_pairs
from zhuyi import InputError, Trace
from zhuyi.attention import AdditiveScore, Attention, KeyValueCache, ablate, attend, padding_mask, record
from zhuyi.storage.tensors import read_tensors, write_tensors
from zhuyi.views.axis import Axis
from zhuyi.views.trace_file import TRACE_VERSION

SOURCE = "汤姆追逐杰瑞"
TARGET = "Tom chases Jerry"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def trace(model):
    return model.trace(SOURCE)


def softmax(scores):
    return torch.tensor(scores).softmax(-1).numpy()


def test_a_trace_has_every_kind_with_labels_and_offsets(trace):
    assert (trace.source, trace.target, trace.kinds) == (SOURCE, TARGET, ["encoder", "decoder", "cross"])
    assert [trace.weights(kind).shape for kind in trace.kinds] == [(2, 2, 7, 7), (2, 2, 4, 4), (2, 2, 4, 7)]
    assert trace.labels("cross") == (["▁Tom", "▁chases", "▁Jerry", "</s>"], [*SOURCE, "</s>"])
    assert trace.labels("decoder")[0][0] == "<s>"
    assert [TARGET[start:end] for start, end in trace.offsets("cross")[0]] == ["Tom", "chases", "Jerry", ""]
    assert_array_equal(trace.mask("decoder")[1, 0], np.tri(4))
    for kind in trace.kinds:
        assert_allclose(trace.weights(kind).sum(-1), 1, atol=1e-5)


@pytest.mark.parametrize("kind", ["encoder", "decoder", "cross"])
def test_the_recorded_queries_and_keys_reproduce_the_weights(model, kind):
    trace = model.trace(SOURCE, arithmetic="0-1")
    for layer in (0, 1):
        parts = trace.arithmetic(kind, layer)
        scores = parts["queries"] @ parts["keys"].swapaxes(1, 2) * parts["scale"]
        assert_allclose(
            softmax(np.where(trace.mask(kind)[layer], scores, -np.inf)), trace.weights(kind)[layer], atol=1e-5
        )
        assert parts["states"].shape == (len(scores[0]), 64)


def test_target_layers_and_heads_choose_what_is_traced(model, trace):
    assert_array_equal(model.trace(SOURCE, target=TARGET).weights("cross"), trace.weights("cross"))
    assert model.trace(SOURCE, target="Mary sings").target == "Mary sings"
    narrow = model.trace(SOURCE, layers=1, heads=[1])
    assert (narrow.layers("cross"), narrow.heads("cross")) == ([1], [1])
    assert_allclose(narrow.weights("cross"), trace.weights("cross")[1:, 1:], atol=1e-5)


@pytest.mark.parametrize(
    "options, message",
    [
        (["-o", "a.gif"], "must end in one of .html"),
        (["--layers", "2"], "has layers 0 to 1"),
        (["--heads", "one"], "write 1, or 0,2-4"),
        (["--layers", "0", "--arithmetic", "1"], "not among those traced"),
        (["--layer", "5"], "no cross layer 5"),
        (["--kind", "decodr"], "Did you mean 'decoder'"),
        (["--ablate", "cross:1"], "KIND:LAYER:HEAD"),
        (["--ablate", "cross:2:0"], "layers 0 to 1 and heads 0 to 1"),
        (["-o", "a.png", "--view", "reading"], "saved from the .html page"),
        (["--limit", "trace_weights=300"], "--layers and --heads"),
    ],
)
def test_wrong_options_of_show_get_one_clear_message(cli, trained, tmp_path, options, message):
    assert message in cli("show", trained, SOURCE, "-o", "a.html", *options).refusal
    assert not list(tmp_path.iterdir())


def test_a_paragraph_is_traced_as_it_is_translated(model):
    sentences = [f"{SOURCE}。", "杰瑞帮助玛丽。"]
    text = f"- {sentences[0]}\n- {sentences[1]}"
    whole = model.trace(text)
    first, second = map(model.trace, sentences)
    assert (whole.source, whole.target) == (text, model.translate(text))
    for kind in whole.kinds:
        rows, columns = first.weights(kind).shape[2:]
        assert_allclose(whole.weights(kind)[..., :rows, :columns], first.weights(kind), atol=1e-5)
        assert_allclose(whole.weights(kind)[..., rows:, columns:], second.weights(kind), atol=1e-5)
        assert not whole.mask(kind)[..., :rows, columns:].any() and not whole.mask(kind)[..., rows:, :columns].any()
    assert "".join(text[start:end] for start, end in whole.offsets("cross")[1]).endswith(sentences[1])
    whole.save("whole.safetensors")
    assert Trace.load("whole.safetensors").html() == whole.html()


def test_a_text_past_the_limit_is_refused_before_any_decoding(model, monkeypatch):
    monkeypatch.setattr("zhuyi.inference.generator.SequenceGenerator.generate", None)
    with pytest.raises(InputError, match="--layers and --heads"):
        model.trace(SOURCE * 1500, limit={"tokens": 10_000})
    with pytest.raises(InputError, match="empty"):
        model.trace(" ")


def test_a_trace_survives_saving_and_loading(cli, trained, trace):
    cli("show", trained, SOURCE, "-o", "a.safetensors", "--device", "cpu")
    assert Trace.load("a.safetensors").html() == trace.html()
    assert cli("show", "a.safetensors", "-o", "a.json").status == 0
    with open("a.json", encoding="utf-8") as file:  # noqa: PTH123
        plain = json.load(file)
    assert plain["format_version"] == TRACE_VERSION and plain["axes"]["source"]["text"] == SOURCE
    assert_allclose(plain["maps"]["cross"]["weights"], trace.weights("cross"), atol=1e-7)


@pytest.mark.parametrize("version", range(1, TRACE_VERSION + 1))
def test_a_trace_of_every_format_version_opens(version):
    trace = Trace.load(ROOT / "tests" / "fixtures" / f"trace-{version}.safetensors")
    parts = trace.arithmetic("cross")
    assert (trace.source, trace.target) == (SOURCE, TARGET) and "Jerry" in trace.html()
    assert_allclose(
        softmax(parts["queries"] @ parts["keys"].swapaxes(1, 2) * parts["scale"]), trace.weights("cross")[0], atol=1e-5
    )


def test_loading_rejects_a_damaged_newer_or_unrelated_file(trace, trained, tmp_path):
    path = tmp_path / "a.safetensors"
    trace.save(path)
    arrays, values = read_tensors(path)
    write_tensors(tmp_path / "newer.safetensors", arrays, values | {"format_version": 9})
    write(path, path.read_bytes()[:-4])
    for file, message in [
        (path, "damaged"),
        ("newer.safetensors", "version 9"),
        (trained / "model.safetensors", "not a trace"),
    ]:
        with pytest.raises(InputError, match=message):
            Trace.load(file)


@pytest.mark.parametrize(("mask", "message"), [(None, "have no mask"), (np.ones((1, 1, 99, 99), bool), "does not fit")])
def test_loading_names_a_file_whose_mask_is_missing_or_misshapen(tmp_path, mask, message):
    arrays, values = read_tensors(ROOT / "tests" / "fixtures" / f"trace-{TRACE_VERSION}.safetensors")
    del arrays["cross/mask"]
    if mask is not None:
        arrays["cross/mask"] = mask
    write_tensors(tmp_path / "broken.safetensors", arrays, values)
    with pytest.raises(InputError, match=rf"broken\.safetensors.*damaged.*{message}"):
        Trace.load(tmp_path / "broken.safetensors")


@pytest.mark.parametrize("missing", ["queries", "keys", "values"])
def test_loading_names_a_file_that_lacks_an_array_of_its_arithmetic(tmp_path, missing):
    arrays, values = read_tensors(ROOT / "tests" / "fixtures" / f"trace-{TRACE_VERSION}.safetensors")
    remaining = {name: array for name, array in arrays.items() if not name.endswith(f"/{missing}")}
    write_tensors(tmp_path / "broken.safetensors", remaining, values)
    with pytest.raises(InputError, match=rf"broken\.safetensors.*damaged.*has no {missing}"):
        Trace.load(tmp_path / "broken.safetensors")


def test_an_ablated_head_equals_one_whose_output_weights_are_zero():
    layer = Attention(8, 2)
    states = torch.randn(1, 3, 8)
    whole = layer(states)
    elsewhere = []
    with ablate({layer: [1]}):
        ablated = layer(states)
        thread = threading.Thread(target=lambda: elsewhere.append(layer(states)))
        thread.start()
        thread.join()
    assert torch.equal(layer(states), whole) and torch.equal(elsewhere[0], whole)
    layer.output.weight.data[:, 4:] = 0
    torch.testing.assert_close(layer(states), ablated)


def test_ablation_applies_to_one_call_of_trace_translate_or_evaluate(cli, trained, model, pairs):
    heads = [f"cross:{layer}:{head}" for layer in (0, 1) for head in (0, 1)]
    off = [f"--ablate={head}" for head in heads]
    files = write_pairs("a", pairs[:20])
    blind = cli("translate", trained, SOURCE, "杰瑞帮助玛丽", "--max-tokens", 9, *off).lines
    assert blind[0] == blind[1]  # With no cross-attention left, the source cannot matter.
    assert cli("evaluate", trained, *files, "--json", *off).records[0]["bleu"] < 20
    weights = model.trace(SOURCE, ablate="cross:1:0").weights("cross")
    assert not weights[1, 0].any() and weights[1, 1].any() and model.translate(SOURCE) == TARGET


def test_a_users_own_model_is_traced_without_its_padding():
    encoder, decoder, cross = (Attention(8, 2, score=score) for score in ("scaled_dot", "bilinear", "additive"))
    source, target = torch.randn(2, 5, 8), torch.randn(2, 4, 8)
    valid = padding_mask([5, 3])
    with record() as calls:
        memory = encoder(encoder(source, key_mask=valid), key_mask=valid)
        _, weights = cross(decoder(target, causal=True), memory, key_mask=valid, return_weights=True)
    trace = Trace.from_recording(calls, "a b c", "x y z", example=1)
    assert [trace.weights(kind).shape[0] for kind in ("encoder", "decoder", "cross")] == [2, 1, 1]
    assert_array_equal(trace.weights("cross")[0], weights[1, :, :3, :3].detach())
    assert_allclose(softmax(trace.arithmetic("cross")["scores"]), trace.weights("cross")[0], atol=1e-6)
    with pytest.raises(InputError, match="5 keys, but the labels say 3"):
        Trace.from_recording(calls, "a b c", "x y z", example=0)


def test_calls_of_incremental_decoding_are_joined():
    layer = Attention(8, 2)
    score = AdditiveScore(8)
    states, source = torch.randn(1, 3, 8), torch.randn(1, 4, 8)
    traces = []
    for parts in ([states], states.split(1, 1)):
        with record() as calls:
            cache = KeyValueCache()
            for part in parts:
                attend(layer(part, causal=True, cache=cache), source, score=score)
        traces.append(Trace.from_recording(calls, "a b c d", "x y z"))
    for kind in ("decoder", "cross"):
        assert_allclose(*(trace.weights(kind) for trace in traces), atol=1e-6)
        assert_array_equal(*(trace.mask(kind) for trace in traces))


def test_kinds_are_inferred_with_pre_norm_additive_masks_and_uncached_decoding():
    encoder, decoder, cross = (Attention(8, 2) for _ in range(3))
    norm = torch.nn.LayerNorm(8)
    source, target = torch.randn(2, 1, 3, 8)
    with record() as calls:
        encoder(norm(source), norm(source))
        decoder(norm(target), norm(target), bias=torch.full((3, 3), -torch.inf).triu(1))
        for length in (1, 2, 3):
            _, weights = cross(target[:, :length], source, return_weights=True)
    trace = Trace.from_recording(calls, "a b c", "x y z")
    assert [trace.weights(kind).shape for kind in ("encoder", "decoder", "cross")] == [(1, 2, 3, 3)] * 3
    assert_array_equal(trace.weights("cross"), weights.detach())
    assert Trace.from_recording(calls[:1], "a b c", "x y z", kinds={encoder: "decoder"}).kinds == ["decoder"]
    with pytest.raises(InputError, match="start and end tokens"):
        Trace.from_recording(calls[1:2], "y z")


def test_two_attend_calls_per_step_become_two_layers():
    queries, sources = torch.randn(3, 8), torch.randn(2, 4, 8)
    with record() as calls:
        for query in queries.split(1):
            for source in sources:
                attend(query, source)
    expected = attend(queries, sources, return_weights=True)[1]
    assert_allclose(Trace.from_recording(calls, "a b c d", "x y z").weights("cross")[:, 0], expected, atol=1e-6)


@pytest.mark.parametrize("heads", [{0: [0]}, {Attention(8, 2): [2]}])
def test_ablation_that_would_do_nothing_is_refused(heads):
    with pytest.raises(InputError, match=r"Attention modules|heads 0 to 1"), ablate(heads):
        pass


def test_from_weights_takes_tensors_lists_and_arrays():
    layers = tuple(torch.rand(1, 3, 2, 2, requires_grad=True).softmax(-1) for _ in range(4))
    assert Trace.from_weights(layers, ["a", "b"]).weights("encoder").shape == (4, 3, 2, 2)
    assert Trace.from_weights([[1, 0], [0.5, 0.5]], ["a", "b"]).kinds == ["decoder"]
    assert Trace.from_weights(np.eye(2, 3), "a b c", "x y").labels("cross") == (["x", "y"], ["a", "b", "c"])
    for weights, message in [
        (np.eye(3), "must be"),
        ([[2, -1], [0, 1]], "between 0 and 1"),
        ([[1], []], "not an array"),
    ]:
        with pytest.raises(InputError, match=message):
            Trace.from_weights(weights, ["a", "b"])


@pytest.mark.parametrize(
    "labels, words",
    [
        ("[CLS] un ##believ ##able , 注 意 [SEP]", "[CLS] unbelievable , 注 意 [SEP]"),
        ("▁Ein ▁T - Shirt . </s>", "Ein T-Shirt . </s>"),
        ("▁a <0xE4> <0xBD> <0xA0>", "a 你"),
        ("Hello Ġcaf Ã ©", "Hello café"),
        ("It Ġisn 't Ġso", "It isn't so"),
    ],
)
def test_subwords_merge_into_words(labels, words):
    assert [group.label for group in Axis.from_labels(labels).token_groups(words=True)] == words.split()


@given(
    st.lists(st.text(max_size=3) | st.sampled_from([" ", "Tom", " chases", "🙂", "猫", "é"]), min_size=1).map("".join)
)
def test_token_groups_cover_the_text_and_never_split_a_character(model, text):
    for tokenizer in (model.tokenizer, model.target_tokenizer):
        ids = [*tokenizer.encode(text), 2]
        axis = Axis(text=text, labels=tokenizer.pieces(ids), offsets=tokenizer.decode_with_offsets(ids).offsets)
        for groups in (axis.token_groups(), axis.token_groups(words=True)):
            assert [token for group in groups for token in range(group.first, group.end)] == list(range(len(ids)))
            shown = "".join(tokenizer.spell(ids[group.first : group.end]).decode() for group in groups)
            labelled = "".join(group.label for group in groups[:-1])
            assert re.sub(r"[\s␣↵]", "", shown) == re.sub(r"[\s␣↵]", "", labelled)


def test_a_loaded_trace_is_read_only_and_lists_all_ablated_heads(model):
    model.trace(SOURCE, layers=1, ablate="encoder:0:0-1").save("t.safetensors")
    trace = Trace.load("t.safetensors")
    assert trace.ablated == ["encoder:0:0", "encoder:0:1"]
    assert "encoder:0:1 switched off" in trace.figure().axes[0].get_xlabel()
    assert_allclose(trace.habits("cross")["first"], trace.weights("cross")[..., 0].mean(-1), atol=1e-3)
    with pytest.raises(ValueError, match="read-only"):
        trace.weights("cross")[..., 0] = 0


@pytest.mark.parametrize("name", ["bert", "bert-fill"])
def test_an_encoder_with_no_classifier_traces_a_pair(checkpoint, name):
    labels, _ = zhuyi.load(checkpoint(name)).trace("Tom", pair="Jerry").labels("encoder")
    assert labels.count("[SEP]") == 2
