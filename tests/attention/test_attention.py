import itertools
import math
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from zhuyi import InputError
from zhuyi.attention import (
    AdditiveScore,
    Attention,
    BilinearScore,
    KeyValueCache,
    attend,
    causal_mask,
    padding_mask,
    record,
)

SCORES = ["scaled_dot", "dot", "additive", "bilinear"]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def close(found, expected):
    assert_close(found, expected, atol=1e-5, rtol=1e-5)


def by_loops(query, key, value, mask, score):
    weights = torch.zeros(len(query), len(key))
    for i in range(len(query)):
        odds = {j: math.exp(score(query[i], key[j])) for j in range(len(key)) if mask[i, j]}
        for j, part in odds.items():
            weights[i, j] = part / sum(odds.values())
    return torch.stack([sum(w * v for w, v in zip(row, value, strict=True)) for row in weights]), weights


@torch.no_grad()
@pytest.mark.parametrize("name", [*SCORES, "callable"])
def test_each_score_is_its_formula(name):
    key_width = 6 if name in ("additive", "bilinear") else 4
    query, key, value = torch.randn(3, 4), torch.randn(5, key_width), torch.randn(5, 2)
    mask = torch.tensor([[1, 1, 0, 1, 1], [0, 0, 0, 0, 0], [0, 1, 1, 1, 0]]).bool()
    add, bilinear = AdditiveScore(4, 6, 7), BilinearScore(4, 6)
    score, formula = {
        "scaled_dot": ("scaled_dot", lambda q, k: q @ k / 2),
        "dot": ("dot", lambda q, k: q @ k),
        "additive": (add, lambda q, k: add.vector @ torch.tanh(add.query.weight @ q + add.key.weight @ k)),
        "bilinear": (bilinear, lambda q, k: q @ (bilinear.weight @ k)),
        "callable": (lambda q, k: -torch.cdist(q, k), lambda q, k: -(q - k).norm()),
    }[name]
    expected = by_loops(query, key, value, mask, formula)
    close(attend(query, key, value, mask=mask, score=score, return_weights=True), expected)
    close(attend(query, key, value, mask=mask, score=score), expected[0])


@pytest.mark.parametrize("causal", [False, True])
def test_agrees_with_pytorchs_multihead_attention(causal):
    ours = Attention(12, 3, key_width=8, value_width=10)
    theirs = torch.nn.MultiheadAttention(12, 3, kdim=8, vdim=10, batch_first=True)
    theirs.load_state_dict(
        {f"{name[0]}_proj_weight": getattr(ours, name).weight for name in ("query", "key", "value")}
        | {"in_proj_bias": torch.cat([ours.query.bias, ours.key.bias, ours.value.bias])}
        | {"out_proj.weight": ours.output.weight, "out_proj.bias": ours.output.bias}
    )
    inputs, valid = [torch.randn(2, 5, width) for width in (12, 8, 10)], padding_mask([5, 3])
    hidden = ~causal_mask(5) if causal else None
    expected = theirs(*inputs, key_padding_mask=~valid, attn_mask=hidden, average_attn_weights=False)
    close(ours(*inputs, key_mask=valid, causal=causal, return_weights=True), expected)
    close(ours(*inputs, key_mask=valid, causal=causal), expected[0])


@pytest.mark.parametrize(
    "queries, causal, masked, biased", list(itertools.product([1, 3, 5, 7], *[[False, True]] * 3)), ids=str
)
def test_fused_equals_explicit_with_gradients(queries, causal, masked, biased):
    inputs = [torch.randn(2, 3, length, 4, requires_grad=True) for length in (queries, 5, 5)]
    options = {"causal": causal}
    if masked:
        options["mask"] = torch.rand(2, 1, queries, 5) > 0.4
        options["mask"][0, 0, 0] = False
    if biased:
        options["bias"] = torch.randn(3, queries, 5)
    fused, explicit = attend(*inputs, **options), attend(*inputs, **options, return_weights=True)[0]
    close(fused, explicit)
    close(*(torch.autograd.grad(output.square().sum(), inputs) for output in (fused, explicit)))


def test_leading_axes_broadcast():
    query, key, mask = torch.randn(3, 4), torch.randn(2, 1, 5, 4), torch.rand(6, 3, 5) > 0.3
    output, weights = attend(query, key, mask=mask, return_weights=True)
    assert weights.shape == (2, 6, 3, 5)
    close(attend(query, key, mask=mask), output)
    close(output[1, 4], attend(query, key[1, 0], mask=mask[4]))


def test_causal_queries_are_the_last_positions():
    _, weights = attend(torch.randn(2, 4), torch.randn(4, 4), causal=True, return_weights=True)
    assert (weights > 0).int().tolist() == [[1, 1, 1, 0], [1, 1, 1, 1]]


@pytest.mark.parametrize("weighting, top_k", [("argmax", None), ("sample", None), ("top_k", 2)])
def test_hard_weights_respect_the_mask_and_pass_the_soft_gradient(weighting, top_k):
    query, key, value = torch.randn(30, 4, requires_grad=True), torch.randn(6, 4), torch.randn(6, 3)
    mask = torch.ones(30, 6, dtype=torch.bool)
    mask[:, 2] = mask[0] = False
    output, hard = attend(query, key, value, mask=mask, weighting=weighting, top_k=top_k, return_weights=True)
    soft_output, soft = attend(query, key, value, mask=mask, return_weights=True)
    assert not hard[~mask].any() and ((hard[1:] > 0).sum(1) == (top_k or 1)).all()
    close(hard[1:].sum(1), torch.ones(29))
    close(output, hard @ value)
    if weighting != "sample":
        assert torch.equal(hard[1:].topk(top_k or 1).indices, soft[1:].topk(top_k or 1).indices)
    close(*(torch.autograd.grad(result.sum(), query) for result in (output, soft_output)))


def test_samples_follow_the_weights_in_training_and_are_arg_max_outside():
    layer, query, key = Attention(4, weighting="sample"), torch.randn(1, 4).expand(4000, 4), 3 * torch.randn(5, 4)
    drawn = layer(query, key, return_weights=True)[1][0]
    chosen = layer.eval()(query, key, return_weights=True)[1][0]
    layer.weighting = "soft"
    soft = layer(query, key, return_weights=True)[1][0, 0]
    assert_close(drawn.mean(0), soft, atol=0.03, rtol=0)
    assert chosen[:, soft.argmax()].all()


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("gradients", [False, True])
def test_cached_steps_equal_one_pass(score, gradients):
    layer, states, cache = Attention(8, 2, score=score, qk_norm=True), torch.randn(2, 20, 8), KeyValueCache()
    with torch.set_grad_enabled(gradients):
        steps = torch.cat([layer(part, causal=True, cache=cache) for part in states.split([3, 1, 1, 14, 1], 1)], 1)
        whole = layer(states, causal=True)
    close(steps, whole)
    if gradients:
        close(*(torch.autograd.grad(output.sum(), layer.key.weight) for output in (steps, whole)))


def test_a_remembered_source_serves_every_call():
    layer, query, source = Attention(8, 2, key_width=6), torch.randn(2, 3, 8), torch.randn(2, 4, 6)
    cache = layer.remember(source)
    for _ in range(2):
        close(layer(query, cache=cache), layer(query, source))
    cache.select(torch.tensor([1, 1]))
    close(layer(query, cache=cache), layer(query, source[[1, 1]]))


def test_a_mask_with_a_batch_axis_is_not_taken_for_one_of_heads():
    layer, states, mask = Attention(8, 2), torch.randn(2, 3, 8), torch.rand(2, 3, 3) > 0.4
    close(layer(states, mask=mask), torch.stack([layer(states[i], mask=mask[i]) for i in range(2)]))


def test_dropout_acts_only_in_training():
    layer, states = Attention(8, 2, dropout=0.5), torch.randn(1, 6, 8)
    assert not torch.equal(layer(states), layer(states))
    assert torch.equal(layer.eval()(states), layer(states))


@pytest.mark.parametrize(
    "options, message",
    [
        ({"mask": torch.zeros(3, 3)}, "boolean"),
        ({"mask": torch.ones(3, 2, dtype=torch.bool)}, "does not fit"),
        ({"score": "scaled-dot"}, "Did you mean 'scaled_dot'"),
        ({"score": "additive"}, "AdditiveScore"),
        ({"weighting": "top_k"}, "needs top_k"),
        ({"value": torch.zeros(2, 4)}, "3 keys but 2 values"),
    ],
)
def test_wrong_arguments_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        attend(torch.zeros(3, 4), torch.zeros(3, 4), **options)


def test_with_no_projections_the_layer_is_the_bare_function():
    query, source = torch.randn(2, 3, 8), torch.randn(2, 5, 8)
    layer = Attention(8, score="dot", projections=[])
    assert not list(layer.parameters())
    close(layer(query, source), attend(query, source, score="dot"))
    wide = Attention(8, 2, key_width=12, head_width=3, score="additive", projections=["query", "key"])
    assert wide(query, torch.randn(2, 5, 12)).shape == (2, 3, 12)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"projections": ["keys"]}, "Did you mean 'key'"),
        ({"projections": ["query"], "key_width": 6}, "a key needs 8 features"),
        ({"projections": ["query", "key"], "value_width": 7}, "7 features do not divide into 2 heads"),
    ],
)
def test_projections_that_cannot_be_left_out_are_named(options, message):
    with pytest.raises(InputError, match=message):
        Attention(8, 2, **options)


@pytest.mark.parametrize("heads", [1, 2])
def test_additive_scores_are_the_same_a_few_queries_at_a_time(monkeypatch, heads):
    score, query, key = AdditiveScore(4, heads=heads), torch.randn(3, heads, 7, 4), torch.randn(3, heads, 5, 4)
    hidden = torch.tanh(score.query(query)[..., None, :] + score.key(key)[..., None, :, :])
    monkeypatch.setattr("zhuyi.attention.scores._CPU_CHUNK", 2 * key.numel())
    close(score(query, key), torch.einsum("bhqkf,hf->bhqk", hidden, score.vector))


def test_a_remembered_source_is_recorded_once_for_all_steps():
    layer = Attention(8)
    source = layer.remember(torch.randn(1, 5, 8))
    with record() as calls:
        for batch in (1, 1, 4):
            layer(torch.randn(batch, 1, 8), cache=source)
    first, second, wider = (call.arrays["keys"] for call in calls)
    assert first is second and len(wider) == 4


@given(st.integers(2, 9), st.integers(2, 9), st.sampled_from([1, 2, 3]))
def test_causal_attention_in_blocks_is_that_of_one_mask(queries, keys, axes):
    torch.manual_seed(queries * keys)
    query, key, bias = torch.randn(2, queries, 4), torch.randn(2, keys, 4), torch.randn(2, queries, keys)
    options = {"mask": torch.rand((2, queries if axes == 2 else 1, keys)[-axes:]) < 0.7, "causal": True, "bias": bias}
    with mock.patch("zhuyi.attention.functional._LARGEST_MASK", 12):
        found = attend(query, key, **options)
    torch.testing.assert_close(found, attend(query, key, return_weights=True, **options)[0])
