"""The sampled softmax, the lexicon and subword dropout."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import zhuyi
from tests.support import write_pairs
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.data.subword_dropout import SubwordDropout
from zhuyi.data.translation_table import estimate_translations
from zhuyi.layers.sampled_softmax import CandidateSampler
from zhuyi.runs.fit import restore_model
from zhuyi.runtime.rng import seeded
from zhuyi.storage.folder import ModelFolder
from zhuyi.tokenization.sentencepiece import SentencePieceTokenizer
from zhuyi.training.checkpoint import read_checkpoint

ALL_THREE = ["--set=softmax_samples=20", "--set=lexicon_pairs=100", "--set=subword_dropout=0.2"]


def test_a_sampled_softmax_has_its_targets_and_on_average_the_whole_denominator():
    generator = torch.Generator().manual_seed(0)
    weight, bias, states = (torch.randn(shape, generator=generator) / 2 for shape in [(400, 4), (400,), (3, 4)])
    targets = torch.tensor([7, 399, 7])
    exact = states @ weight.T + bias
    sampler = CandidateSampler(1000 // torch.arange(1, 401), samples=60)

    denominators = []
    for seed in range(200):
        with seeded(weight.device, seed):
            some_weight, some_bias, indices = sampler.restrict(weight, bias, targets)
        logits = states @ some_weight.T + some_bias
        assert 30 < len(some_weight) < 100
        assert_close(logits[range(3), indices], exact[range(3), targets])
        denominators.append(logits.exp().sum(1))
    assert_close(torch.stack(denominators).mean(0), exact.exp().sum(1), rtol=0.05, atol=0)


def test_the_last_steps_use_the_exact_softmax(train, monkeypatch):
    calls = []
    restrict = CandidateSampler.restrict
    monkeypatch.setattr(CandidateSampler, "restrict", lambda *arguments: calls.append(1) or restrict(*arguments))
    assert train("--steps=25", "--set=softmax_samples=20", "--set=micro_batches=1").status == 0
    assert len(calls) == 23


def test_the_lexicon_finds_translations_in_any_word_order():
    rng = np.random.default_rng(0)
    translation = rng.permutation(60)
    sources = [rng.choice(50, rng.integers(1, 9)) for _ in range(1500)]
    pairs = EncodedPairs.of([([], [1]), *((source, rng.permutation(translation[source])) for source in sources)])
    table = estimate_translations(pairs, 1000, (60, 60))
    assert table.tokens[:50, 0].tolist() == translation[:50].tolist()
    assert table.probabilities[:50, 0].min() > 0.8
    assert not table.probabilities[50:].any()


def test_pairs_that_are_all_too_long_give_an_empty_lexicon():
    assert not estimate_translations(EncodedPairs.of([([1] * 200, [2] * 200)]), 10, (3, 3)).probabilities.any()


def test_the_saved_model_has_the_lexicon_merged_in(train):
    assert train("--steps=3", *ALL_THREE).status == 0
    folder = ModelFolder(Path("model"))
    in_training = restore_model(folder, folder.read_manifest(), read_checkpoint(folder)[1]).module.encoder.embedding
    saved = zhuyi.load("model", device="cpu").module.encoder.embedding.weight
    assert_close(in_training(torch.arange(len(saved))), saved)
    assert not torch.allclose(in_training.weight, saved, atol=0.01)


def test_subword_dropout_keeps_the_text_and_the_length_limit(pairs):
    texts = ["", *(f"{english} <s> ☃ <0x41>" for _, english in pairs[:300]), ""]
    tokenizer = SentencePieceTokenizer.learn(texts[:150], 500)
    sequences = Sequences.encode(tokenizer, texts)
    limit = int(sequences.lengths.max())
    dropout = SubwordDropout(sequences, np.array(tokenizer.splits()), 0.5, limit)
    first, second = (dropout.sample(np.random.default_rng(seed)) for seed in (0, 1))
    assert [tokenizer.decode(first[index]) for index in range(len(first))] == texts
    assert len(first.tokens) > len(sequences.tokens) and first.lengths.max() == limit
    assert first.tokens.tolist() != second.tokens.tolist()


def test_a_run_with_all_three_resumes_to_the_same_weights(train, cli, at_step):
    assert train("--epochs=3", *ALL_THREE, out="whole").status == 0
    at_step(25, lambda: signal.raise_signal(signal.SIGINT))
    assert train("--epochs=3", *ALL_THREE, out="halves").status == 130
    assert cli("resume", "halves", "--device=cpu").status == 0
    assert Path("whole/model.safetensors").read_bytes() == Path("halves/model.safetensors").read_bytes()


def test_sparse_gradients_take_the_same_steps(train, monkeypatch):
    options = ["--steps=3", "--set=micro_batches=12", "--set=optimizer=adam", "--set=learning_rate=1e-3", *ALL_THREE]
    assert train(*options, out="dense").status == 0
    monkeypatch.setattr("zhuyi.training.step._SPARSE_EMBEDDING_WEIGHTS", 0)
    assert train(*options, out="sparse").status == 0
    dense, sparse = (zhuyi.load(name, device="cpu").module.state_dict() for name in ("dense", "sparse"))
    assert_close(sparse, dense, atol=1e-4, rtol=0)


def test_new_data_does_not_change_the_lexicon(train, cli, pairs):
    assert train("--steps=2", *ALL_THREE).status == 0
    before = ModelFolder(Path("model")).frozen.read_bytes()
    new_data = [f"--data={file}" for file in write_pairs("more", pairs[500:600])]
    assert cli("resume", "model", *new_data, "--steps=2", "--device=cpu").status == 0
    assert ModelFolder(Path("model")).frozen.read_bytes() == before


@pytest.mark.parametrize(
    "task, settings, need",
    [
        ("translate", {"lexicon_pairs": 10, "shared_vocabulary": True}, "shared_vocabulary=false"),
        ("generate", {"softmax_samples": 10}, "the task translate"),
    ],
)
def test_a_setting_that_would_have_no_effect_is_refused(task, settings, need, pairs):
    with pytest.raises(zhuyi.InputError, match=need):
        zhuyi.train(task, pairs[:20], out="model", set=settings)
