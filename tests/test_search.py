import itertools
from collections import Counter

import pytest
import torch
from networks import SOURCES, VARIANTS, padded, random_network

from zhuyi.data.tokenizer import END, START
from zhuyi.search import rules
from zhuyi.search.beam import beam_search
from zhuyi.search.hypothesis import Search
from zhuyi.search.sampling import Sampler, decode

LIMITS = [7, 4, 9]


@pytest.fixture(params=VARIANTS)
def module(request):
    with torch.inference_mode():
        yield random_network(request.param, vocabulary=6)


def find(method, module, sources, limits, *arguments, **options):
    search, prompt = Search(module.decoder, END, **options), torch.full((len(sources), 1), START)
    return method(search, module.start(padded(sources)), prompt, limits, *arguments)


def tokens(found):
    return [[hypothesis.tokens for hypothesis in hypotheses] for hypotheses in found]


def forced(module, source, outputs):
    return module(padded([source] * len(outputs)), padded([[START, *ids] for ids in outputs])).sum(1).tolist()


@pytest.mark.parametrize("length_penalty", [0, 1])
def test_a_beam_of_one_is_greedy(module, length_penalty):
    for least in (0, 3):
        options = {"rules": [rules.min_length(least, END)], "length_penalty": length_penalty}
        greedy = find(decode, module, SOURCES, LIMITS, **options)
        assert tokens(find(beam_search, module, SOURCES, LIMITS, 1, **options)) == tokens(greedy)


@pytest.mark.parametrize("length_penalty", [0, 0.6, 1])
def test_a_wide_beam_is_exhaustive_search(module, length_penalty):
    words = [0, 1, 3, 4, 5]
    outputs = [[*ids, END] for length in range(4) for ids in itertools.product(words, repeat=length)]
    found = find(beam_search, module, SOURCES, [4] * 3, 6 * 5**3, length_penalty=length_penalty)
    for source, hypotheses in zip(SOURCES, found, strict=True):
        totals = zip(forced(module, source, outputs), outputs, strict=True)
        ranked = sorted(((total / len(ids) ** length_penalty, ids[:-1]) for total, ids in totals), reverse=True)
        ended = [hypothesis for hypothesis in hypotheses if hypothesis.ended][:10]
        assert [hypothesis.tokens for hypothesis in ended] == [ids for _, ids in ranked[:10]]
        assert [h.score for h in ended] == pytest.approx([score for score, _ in ranked[:10]], abs=1e-5)


def test_a_hypothesis_scores_what_it_would_when_forced(module):
    sampled = find(decode, module, SOURCES, LIMITS, Sampler([1, 2, 3], 2.0, 4), 3)
    for found in (find(beam_search, module, SOURCES, LIMITS, 4, rules=[rules.no_repeat(2)]), sampled):
        for source, hypotheses in zip(SOURCES, found, strict=True):
            expected = forced(module, source, [h.tokens + [END] * h.ended for h in hypotheses])
            assert [h.log_probability for h in hypotheses] == pytest.approx(expected, abs=1e-5)
            assert [h.score for h in hypotheses] == sorted((h.score for h in hypotheses), reverse=True)


def test_in_a_batch_equals_alone(module):
    searched = tokens(find(beam_search, module, SOURCES, LIMITS, 3))
    sampled = tokens(find(decode, module, SOURCES, LIMITS, Sampler(range(3)), 2))
    for index, (source, limit) in enumerate(zip(SOURCES, LIMITS, strict=True)):
        assert tokens(find(beam_search, module, [source], [limit], 3)) == [searched[index]]
        assert tokens(find(decode, module, [source], [limit], Sampler([index]), 2)) == [sampled[index]]


@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_run_of_tokens_is_repeated(module, size):
    wanted = [rules.no_repeat(size), rules.min_length(4 * size, END)]
    for hypothesis in find(beam_search, module, SOURCES[:1], [14], 3, rules=wanted)[0]:
        runs = list(zip(*(hypothesis.tokens[start:] for start in range(size)), strict=False))
        assert len(set(runs)) == len(runs) >= 4


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, [0.1, 0.4, 0.3, 0.2]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 9 / 30, 4 / 30]),
        ({"temperature": 0}, [0, 1, 0, 0]),
        ({"top_k": 2}, [0, 4 / 7, 3 / 7, 0]),
        ({"top_p": 0.75}, [0, 4 / 9, 3 / 9, 2 / 9]),
        ({"top_p": 0.01}, [0, 1, 0, 0]),
    ],
)
def test_samples_follow_the_distribution(options, expected):
    scores = torch.tensor([0.1, 0.4, 0.3, 0.2]).log().expand(20_000, 4)
    counts = Counter(Sampler([0], **options)(scores, [0]).tolist())
    assert [counts[token] / 20_000 for token in range(4)] == pytest.approx(expected, abs=0.012)
    assert set(counts) == {token for token in range(4) if expected[token]}
