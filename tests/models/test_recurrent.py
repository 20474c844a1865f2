"""The recurrent models against their papers' equations, and as a user meets them."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

import zhuyi
from tests.support import TINY, run_result, write_pairs
from tests.support.networks import SOURCES, TARGETS, VARIANTS, padded, random_network, small_settings
from zhuyi.cli import run
from zhuyi.config import autosize
from zhuyi.config.budget import Budget
from zhuyi.config.machine import Machine
from zhuyi.config.model import ModelConfig
from zhuyi.config.model_sizes import count_weights
from zhuyi.config.presets import TEXT_TO_TEXT
from zhuyi.layers.recurrent import RecurrentEncoderLayer
from zhuyi.models.encoder_decoder import EncoderDecoder

ATTENDING, TOM = ["bahdanau", "luong", "gnmt"], "汤姆追逐杰瑞"
SOURCE, TARGET = SOURCES[2], TARGETS[1]


@pytest.mark.parametrize("cell, kind", [("rnn", nn.RNN), ("gru", nn.GRU), ("lstm", nn.LSTM)])
def test_padding_reaches_no_state_just_as_with_packed_sequences(cell, kind):
    reader, reference = RecurrentEncoderLayer(cell, 6, 2), kind(6, 3, batch_first=True, bidirectional=True)
    for layer, weights in zip(reader.directions, reference.all_weights, strict=True):
        for ours, theirs in zip(layer.parameters(), weights, strict=True):
            ours.data = theirs.data
    states, lengths = torch.randn(3, 5, 6), torch.tensor([2, 5, 1])
    real = torch.arange(5) < lengths[:, None]
    outputs, summary = reader(states.masked_fill(~real[..., None], torch.nan), lengths)
    expected, last = reference(pack_padded_sequence(states, lengths, batch_first=True, enforce_sorted=False))
    assert_close(outputs[real], pad_packed_sequence(expected, batch_first=True)[0][real])
    assert_close(summary, torch.cat([*(last[0] if cell == "lstm" else last)], -1))


class Paper:
    """One sentence, a step at a time, with a model's weights but none of its decoder's code."""

    def __init__(self, arch, **changes):
        self.module = random_network(arch, **changes | {"cell": "gru"})
        self.decoder, memory = self.module.decoder, self.module.encoder(*padded([SOURCE]))
        self.annotations, self.summary = memory.states[0], memory.summary[0]
        self.states = list(self.decoder.bridge(self.summary).tanh().view(-1, 16))
        self.words = self.decoder.embedding.weight[TARGET] * 4

    def step(self, layer, *inputs):
        kernel = self.decoder.layers[layer].kernel
        self.states[layer] = kernel(torch.cat(inputs)[None], self.states[layer][None])[0][0]
        return self.states[layer]

    def additive(self, query):
        attention = self.decoder.attention
        hidden = torch.tanh(attention.query.weight @ query + self.annotations @ attention.key.weight.T)
        return (hidden @ attention.score.vector[0]).softmax(0) @ self.annotations

    def joined(self, *parts):
        return torch.tanh(self.decoder.join(torch.cat(parts)))

    def check(self, outputs):
        found = self.decoder(torch.tensor([TARGET]), self.module.start(padded([SOURCE]))).states[0]
        assert_close(found, self.decoder.norm(torch.stack(outputs)), atol=2e-5, rtol=1e-5)


def test_seq2seq_gets_the_source_only_through_its_first_state():
    paper = Paper("seq2seq")
    paper.check([paper.joined(paper.step(1, paper.step(0, word))) for word in paper.words])


def test_the_summary_can_be_the_context_of_every_step():
    paper = Paper("seq2seq", context_from="summary", decoder_layers=1)
    paper.check([paper.joined(paper.step(0, word, paper.summary), paper.summary) for word in paper.words])


def test_bahdanau_scores_from_the_previous_state_and_feeds_the_context_to_the_step():
    paper, outputs = Paper("bahdanau", decoder_layers=1), []
    for word in paper.words:
        context = paper.additive(paper.states[0])
        outputs.append(paper.joined(paper.step(0, word, context), context))
    paper.check(outputs)


@pytest.mark.parametrize("feeding", [False, True])
@pytest.mark.parametrize("score", ["dot", "bilinear", "additive"])
def test_luong_scores_from_the_present_state_and_joins_the_context_to_it(score, feeding):
    paper, outputs = Paper("luong", score=score, input_feeding=feeding), [torch.zeros(16)]
    for word in paper.words:
        state = paper.step(1, paper.step(0, word, *outputs[-1:] * feeding))
        query = state @ paper.decoder.attention.score.weight[0] if score == "bilinear" else state
        context = (
            paper.additive(state) if score == "additive" else (paper.annotations @ query).softmax(0) @ paper.annotations
        )
        outputs.append(paper.joined(state, context))
    paper.check(outputs[1:])


def test_gnmt_attends_from_the_bottom_layer_for_all_above_and_adds_residuals():
    paper, outputs = Paper("gnmt", decoder_layers=3, encoder_layers=3), []
    for word in paper.words:
        state = paper.step(0, word)
        context = paper.additive(state)
        for layer in (1, 2):
            state = state + paper.step(layer, state, context)
        outputs.append(paper.joined(state, context))
    paper.check(outputs)
    assert [len(layer.directions) for layer in paper.module.encoder.layers] == [2, 1, 1]


def test_a_reversed_source_is_read_backwards_and_keeps_its_order_in_memory():
    forwards, backwards = (random_network("seq2seq", directions=1, reverse_source=r).encoder for r in (False, True))
    found, expected = backwards(*padded([SOURCE[:3], SOURCE])), forwards(*padded([SOURCE[2::-1]]))
    assert_close((found.summary[0], found.states[0, :3]), (expected.summary[0], expected.states[0].flip(0)))


@pytest.mark.parametrize("arch, kernels", [("seq2seq", 2), ("luong", 2), ("gnmt", 2), ("bahdanau", 0)])
def test_only_a_step_that_needs_the_last_is_in_a_loop_and_keys_are_projected_once(arch, kernels):
    module, calls = random_network(arch, score="additive"), []
    for name, part in module.decoder.named_modules():
        part.register_forward_hook(lambda *_, name=name: calls.append(re.sub(r"layers.\d.", "", name)))
    module.loss(padded(SOURCES), padded(TARGETS), 0.1)
    assert [calls.count(name) for name in ("kernel", "attention.key", "join")] == [kernels, arch != "seq2seq", 1]


@pytest.mark.parametrize("variant", [name for name in VARIANTS if "transformer" not in name])
def test_sizing_counts_the_weights_that_a_token_meets(variant):
    module = EncoderDecoder(ModelConfig.of(small_settings(variant, heads=1)), 12, 12)
    apart = ("encoder.embedding", "bridge", "vector")  # A look-up, once a sentence, and no matrix.
    matrices = [p.numel() for name, p in module.named_parameters() if p.ndim > 1 and not any(a in name for a in apart)]
    assert count_weights(module.config, 12) == sum(matrices)


def test_gnmt_8_has_the_papers_depth_whatever_the_budget():
    fixed = TEXT_TO_TEXT["gnmt-8"] | {"source_vocabulary": 500, "target_vocabulary": 500}
    budget = Budget(unit="steps", amount=10)
    settings = autosize.plan(fixed, autosize.DataSize(10**4, 10**4, 500), budget, Machine(1, False)).settings
    assert (settings.encoder_layers, settings.decoder_layers, settings.cell, settings.residual) == (8, 8, "lstm", True)


@pytest.fixture(scope="module")
def folders(tmp_path_factory, pairs):
    folder = tmp_path_factory.mktemp("recurrent")
    files = write_pairs(folder / "train", pairs[:120])
    for arch in ["seq2seq", *ATTENDING]:
        options = ["--arch", arch, "-o", folder / arch, "--steps", 8, "--quiet", *TINY, "--set=source_vocabulary=1"]
        assert run(list(map(str, ["train", "translate", *files, *options]))) == 0
    return folder


@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
@pytest.mark.parametrize("arch", ATTENDING)
def test_show_and_align_work_on_all_that_attend(cli, folders, arch):
    model = zhuyi.load(folders / arch)
    trace = model.trace(TOM, target="Tom chases Jerry")
    rows, parts = len(trace.labels("cross")[0]), trace.arithmetic("cross")
    assert trace.kinds == ["cross"] and trace.weights("cross").shape == (1, 1, rows, 7)
    scores = parts.get("scores", parts["queries"] @ parts["keys"].swapaxes(1, 2) if parts["score"] == "dot" else None)
    assert_close(torch.from_numpy(scores).softmax(-1).numpy(), trace.weights("cross")[0])
    assert cli("show", folders / arch, TOM, "-o", "view.html").status == 0
    assert "no encoder" in cli("translate", folders / arch, TOM, "--ablate", "encoder:0:0").refusal
    assert model.align([(TOM, "Tom chases Jerry")])[0]
    assert not model.trace(TOM, ablate="cross:0:0").weights("cross").any()


def test_seq2seq_says_plainly_that_it_has_no_attention_and_translates_all_the_same(cli, folders):
    model, files = folders / "seq2seq", write_pairs("pair", [(TOM, "Tom chases Jerry")])
    options = ["--align"], ["--ablate", "cross:0:0"], ["--coverage-penalty", 0.2]
    commands = [
        ["show", model, TOM, "-o", "a.html"],
        ["align", model, *files],
        *(["translate", model, TOM, *o] for o in options),
    ]
    for command in commands:
        assert "seq2seq model has no attention" in cli(*command).refusal
    [record] = cli("translate", model, "汤姆{name}追逐杰瑞", "--json").records
    assert record["text"].count("{name}") == 1
    assert cli("info", model, "--json").records[0]["alignment"] is None


@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
def test_gnmt_searches_with_its_penalties_unless_told_otherwise(folders):
    model = zhuyi.load(folders / "gnmt")
    own = {name: TEXT_TO_TEXT["gnmt"][name] for name in ("length_penalty", "length_offset", "coverage_penalty")}
    default, told = (model.translate(TOM, details=True, max_tokens=3, **options) for options in ({}, own))
    plain = model.translate(TOM, details=True, max_tokens=3, length_penalty=0, coverage_penalty=0)
    assert default == told and default["score"] < default["log_probability"] < plain["score"] + 1e-6


@pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")
@pytest.mark.parametrize("arch", ["seq2seq", *ATTENDING])
def test_threads_can_share_a_model_and_bfloat16_is_near(folders, pairs, arch):
    model, parts = zhuyi.load(folders / arch), [[chinese for chinese, _ in pairs[start:8:2]] for start in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(model.translate, parts)) == list(map(model.translate, parts))
    halved = zhuyi.load(folders / arch, precision="bfloat16")
    np.testing.assert_allclose(halved.score(pairs[:4]), model.score(pairs[:4]), rtol=0.03)


@pytest.mark.parametrize(
    "options", [["--arch=gnmt", "--set=decoder_layers=2"], ["--arch=bahdanau", "--set=weighting=hard"]]
)
@pytest.mark.slow
def test_resumed_equals_uninterrupted_and_saved_settings_repeat_the_run(cli, train, at_step, options):
    options = [*options, "--steps", 6, "--set=dropout=0.1"]
    train(*options, out="unbroken")
    at_step(3, lambda: signal.raise_signal(signal.SIGINT))
    assert train(*options).status == 130 and cli("resume", "model", "--device", "cpu").status == 0
    cli("train", "translate", "train.zh", "train.en", "-o", "again", "--config", "model/settings.json", "--device=cpu")
    assert run_result("model") == run_result("unbroken") == run_result("again")
    assert (
        not {"feed_forward", "positions", "attention_top_k"}
        & json.loads(Path("model/settings.json").read_bytes()).keys()
    )
    assert "would change nothing" in train("--config", "model/settings.json", "--arch", "luong", out="other").refusal


@pytest.mark.parametrize(
    "arch, setting, message",
    [
        ("transformer", "cell=gru", "cell needs a recurrent model"),
        ("luong", "feed_forward=8", "needs a Transformer"),
        ("seq2seq", "score=dot", "score needs attention"),
        ("luong", "attention_top_k=3", "weighting=top_k"),
        ("luong", "cell=lsmt", "'lstm'"),
        ("bahdanau", "width=15", "multiple of 2"),
        ("gnmt", "directions=3", "less than or equal to 2"),
        ("luong:cell=gru", "dropout=0", "--arch luong --set cell=gru"),
        ("loung", "dropout=0", "'luong'"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_any_work(train, arch, setting, message):
    outcome = train("--arch", arch, "--set", setting)
    assert message in outcome.refusal and "Read " not in outcome.err


def test_a_saved_config_can_be_varied(cli, folders, pairs):
    files, config = write_pairs("train", pairs[:120]), folders / "gnmt" / "settings.json"
    changes = ["--set=layers=3", "--set=directions=1", "--set=context_from=none", "--dry-run"]
    report = cli("train", "translate", *files, "-o", "model", "--config", config, *changes).err
    assert "gnmt, 3+3 LSTM layers, 16 wide, no attention" in report


def test_a_budget_in_time_is_planned_for_the_model_as_it_is_set(cli, pairs):
    files, settings = write_pairs("train", pairs[:120]), ["--set=layers=3", "--set=cell=rnn", "--set=weighting=hard"]
    report = cli("train", "translate", *files, "-o", "model", "--arch=luong", "--time=1m", "--dry-run", *settings).err
    assert "luong, 3+3 RNN layers" in report and "sample weighting" in report
