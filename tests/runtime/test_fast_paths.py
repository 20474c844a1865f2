"""The fast CPU kernels and the batching give the same results as the plain ones."""

from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zhuyi
from tests.support import without_native_decoder
from zhuyi.runtime import linear, matmul_kernels


@pytest.fixture(autouse=True)
def all_matrices_count(monkeypatch):
    without_native_decoder(monkeypatch)
    monkeypatch.setattr(linear, "_MIN_WEIGHTS", 1)
    monkeypatch.setattr(linear, "_USES_BEFORE_PACKING", 3)


def test_packed_weights_and_a_batch_to_a_core_change_nothing_and_edits_count(trained, pairs, monkeypatch):
    plain, quick = (zhuyi.load(trained, device="cpu") for _ in range(2))
    plain._loaded.module.eval()
    plain._loaded.network.packed_weights = None
    lines = [source for source, _ in pairs[:70]]
    wanted = plain.translate(lines, details=True)
    monkeypatch.setattr("zhuyi.runtime.threads.usable_threads", lambda: 2)
    monkeypatch.setattr("zhuyi.inference.torch_backend.BATCH_TOKENS", 1000)
    found = quick.translate(lines, details=True)
    assert [it["text"] for it in found] == [it["text"] for it in wanted]
    assert [it["score"] for it in found] == pytest.approx([it["score"] for it in wanted], abs=1e-5)
    for model in (plain, quick):
        model.module.decoder.blocks[0].cross_attention.output.weight.data.zero_()
    assert quick.score(pairs[:5]) == pytest.approx(plain.score(pairs[:5]), abs=1e-4)


def test_a_slice_of_a_matrix_is_kept_from_the_kernel_that_is_slow_with_it():
    queries, states = torch.randn(64, 192).T.chunk(3)[0], torch.randn(2, 64)
    matmul_kernels.is_supported(matmul_kernels.prepare_packed)
    with torch.no_grad(), linear.PackedWeights().active(), mock.patch.object(linear, "onednn") as slow:
        torch.testing.assert_close(linear.linear(states, queries), states @ queries.T)
    slow.assert_not_called()


@pytest.mark.skipif(
    not matmul_kernels.is_supported(matmul_kernels.prepare_packed), reason="This build of PyTorch has no oneDNN."
)
@pytest.mark.parametrize(("tuned", "rows", "by_onednn"), [(True, 1, False), (True, 2, True), (False, 1, True)])
def test_one_row_is_left_to_mkl_where_that_is_quicker(monkeypatch, tuned, rows, by_onednn):
    weight, bias, states = torch.randn(32, 64), torch.randn(32), torch.randn(rows, 1, 64)
    monkeypatch.setattr(linear, "has_tuned_mkl", lambda: tuned)
    kernel = mock.Mock(wraps=matmul_kernels.onednn)
    monkeypatch.setattr(linear, "onednn", kernel)
    monkeypatch.setattr(matmul_kernels, "onednn", kernel)  # Packed copies call it from there.
    with torch.no_grad(), linear.PackedWeights().active():
        for _ in range(linear._USES_BEFORE_PACKING):
            linear.linear(torch.randn(4, 64), weight)
        kernel.reset_mock()
        torch.testing.assert_close(linear.linear(states, weight, bias), states @ weight.T + bias)
    assert kernel.called == by_onednn


@pytest.mark.parametrize("missing", [0, 1, 2])
def test_int8_is_close_and_the_same_in_any_batch(model, trained, pairs, monkeypatch, missing):
    monkeypatch.setattr(matmul_kernels, "_INT8_BACKENDS", matmul_kernels._INT8_BACKENDS[missing:])
    rough, lines = zhuyi.load(trained, precision="int8"), [source for source, _ in pairs[:20]]
    exact, scores = model.score(pairs[:20]), rough.score(pairs[:20])
    assert scores == pytest.approx(exact, rel=0.1, abs=0.05) and scores != pytest.approx(exact, abs=1e-4)
    assert rough.translate(lines) == model.translate(lines)
    layer, states = rough.module.decoder.blocks[0].feed_forward.input, torch.linspace(-9, 1, 320).view(5, 64) ** 3
    assert rough.score(pairs[:20]) == pytest.approx(scores, abs=1e-5)  # Its layers are in hand, so none are joined.
    with torch.no_grad(), rough._loaded.running():
        assert layer(states)[3:].equal(layer(states[3:]))
        torch.testing.assert_close(layer(states)[4:], layer(states[4:]))


@pytest.mark.parametrize("rows", [1, 3])
def test_int8_survives_a_feature_that_dwarfs_the_others(rows):
    torch.manual_seed(0)
    weight, states = torch.randn(100, 1024) / 32, torch.randn(rows, 1024)
    states[:, 5], weight[:, 5] = 400, 0
    errors = matmul_kernels.prepare_int8(weight)(states, None) - states @ weight.T
    assert errors.std() < 0.4


@given(st.lists(st.integers(0, 300), max_size=400), st.sampled_from([50, 6000]))
def test_every_text_is_in_one_batch_within_the_tokens(model, lengths, tokens):
    batches = model._loaded.batches(lengths := np.array(lengths, np.int32), tokens)
    assert sorted(place for batch in batches for place in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * (lengths[batch].max() + 1) <= tokens for batch in batches)
