"""On random models, the native decoder gives the tokens of PyTorch's search, and its scores to 1e-4."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest

from tests.native import cases
from tests.native.cases import (
    END,
    SourcePlan,
    both_backends,
    random_generation,
    random_model,
    random_plans,
    random_sources,
)
from zhuyi.config.options import DecodingOptions
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.native.config import is_implemented
from zhuyi.native.library import NativeError
from zhuyi.native.model import NativeModel, StoredWeights
from zhuyi.search.constraints import Constraints, Phrase

VOCABULARY = 37


class Comparison:
    """Counts the sources whose hypotheses differ, which a near-tie can cause."""

    def __init__(self, library):
        self.library = library
        self.instruction_sets = itertools.cycle(range(library.zhuyi_count_instruction_sets()))
        self.same = self.different = 0

    def run(self, model, generation, sources, plans, should_stop=None, samples=1):
        instruction_set = next(self.instruction_sets)
        backends = both_backends(self.library, model, generation, samples, instruction_set=instruction_set)
        found, wanted = (backend.generate(sources, plans, should_stop) for backend in backends)
        for native, reference in zip(found, wanted, strict=True):
            if [(it.tokens, it.ended) for it in native] != [(it.tokens, it.ended) for it in reference]:
                self.different += 1
                continue
            self.same += 1
            for name in ("log_probability", "score"):
                assert [getattr(it, name) for it in native] == pytest.approx(
                    [getattr(it, name) for it in reference], abs=1e-4
                )


@pytest.fixture
def comparison(library):
    comparison = Comparison(library)
    yield comparison
    assert comparison.same >= 20 and comparison.different <= 1, vars(comparison)


@pytest.mark.parametrize("count", [8, pytest.param(120, marks=pytest.mark.slow)])
def test_beam_and_greedy_search_under_all_rules(comparison, count):
    for rng in cases.seeded_cases(count):
        plans = random_plans(rng, 4, threshold=rng.choice([0, 0, 1.5]))
        model, generation = random_model(rng, VOCABULARY), random_generation(rng)
        comparison.run(model, generation, random_sources(rng, VOCABULARY, 4), plans)


def test_a_forced_last_token(comparison):
    for rng in cases.seeded_cases(5):
        model = random_model(rng, VOCABULARY, encoder_layers=1)
        generation = random_generation(rng, last=END, max_tokens=5)
        comparison.run(model, generation, random_sources(rng, VOCABULARY, 4), [SourcePlan(5)] * 4)


@pytest.mark.parametrize("count", [6, pytest.param(60, marks=pytest.mark.slow)])
def test_constraints_and_rewards(comparison, count):
    for rng in cases.seeded_cases(count):
        plans = [
            SourcePlan(
                rng.randint(8, 14),
                constraints=cases.random_constraints(rng, VOCABULARY),
                rewards=rng.choice([None, cases.random_rewards(rng, VOCABULARY)]),
            )
            for _ in range(4)
        ]
        generation = random_generation(rng, first=None, no_repeat=0, banned_first=[])
        comparison.run(
            random_model(rng, VOCABULARY, encoder_layers=1), generation, random_sources(rng, VOCABULARY, 4), plans
        )


@pytest.mark.parametrize("count", [6, pytest.param(40, marks=pytest.mark.slow)])
def test_samples_with_the_same_seeds_and_a_stop_condition(comparison, count):
    for rng in cases.seeded_cases(count):
        sampling = {
            "temperature": rng.choice([0, 0.7, 2]),
            "top_k": rng.choice([None, 5]),
            "top_p": rng.choice([None, 0.8]),
        }
        generation = random_generation(rng, sampling=True, **sampling)
        plans = [SourcePlan(10, seed=rng.getrandbits(32)) for _ in range(4)]

        def should_stop(source, tokens):
            return tokens[-1] % 8 == source

        model, sources = random_model(rng, VOCABULARY), random_sources(rng, VOCABULARY, 4)
        comparison.run(model, generation, sources, plans, should_stop, samples=3)


def test_a_language_model_past_its_context(comparison):
    for rng in cases.seeded_cases(5):
        model, generation = random_model(rng, VOCABULARY, context=9, encoder_layers=0), random_generation(rng)
        comparison.run(model, generation, random_sources(rng, VOCABULARY, 4), [SourcePlan(14)] * 4)


def test_prompts_that_begin_alike(comparison):
    for rng in cases.seeded_cases(8):
        model = random_model(rng, VOCABULARY, context=rng.choice([9, 64]), encoder_layers=0)
        start = rng.choices(range(cases.FIRST_WORD, VOCABULARY), k=12)
        prompts = [[*start, 5, 6], [*start, 5], [*start[:6], *start], [7, *start], start, start]
        comparison.run(model, random_generation(rng), Sequences.of(prompts), random_plans(rng, 6))


def test_cross_attention_under_teacher_forcing(library):
    for rng in cases.seeded_cases(4):
        model, generation = random_model(rng, VOCABULARY, encoder_layers=1), random_generation(rng)
        pairs = EncodedPairs(random_sources(rng, VOCABULARY, 3), random_sources(rng, VOCABULARY, 3))
        wanted = SequenceGenerator(model, generation, DecodingOptions.parse({})).attention(pairs, np.arange(3))
        backend, _ = both_backends(library, model, generation)
        for layer, batch in enumerate(wanted):
            rows = [(pairs.source[index], pairs.target[index]) for index in range(3)]
            for found, padded, (source, target) in zip(backend.attention(rows, layer), batch, rows, strict=True):
                np.testing.assert_allclose(found, padded[: len(target) + 1, : len(source) + 1], atol=1e-5)


def test_a_stream_yields_what_it_ends_with(library):
    rng = random.Random(0)
    generation = random_generation(rng, beam=1, min_tokens=9)
    for backend in both_backends(library, random_model(rng, VOCABULARY), generation):
        steps = list(backend.stream([5, 6, 7], SourcePlan(6), None))
        [[whole]] = backend.generate(Sequences.of([[5, 6, 7]]), [SourcePlan(6)], None)
        assert steps == [whole.tokens[:length] for length in range(1, 6)]


@pytest.mark.parametrize(("precision", "encoder_layers"), [("float32", 2), ("int8", 2), ("int8", 0)])
def test_neither_the_batch_nor_the_threads_change_a_bit(library, monkeypatch, precision, encoder_layers):
    monkeypatch.setattr("zhuyi.native.model._MIN_INT8_WEIGHTS", 1)
    rng = random.Random(1)
    model = random_model(rng, 500, encoder_layers=encoder_layers, width=128, feed_forward=200, head_width=64)
    backend, _ = both_backends(library, model, random_generation(rng, beam=4), precision=precision)
    sources, plans = random_sources(rng, 500, 70), random_plans(rng, 70)  # So many that some wait for a place.
    sources = Sequences.of([[8, 9, 10, *sources[index]] for index in range(70)])
    monkeypatch.setattr("zhuyi.inference.native_backend.available_cores", lambda: 3)
    together = backend.generate(sources, plans, None)
    monkeypatch.setattr("zhuyi.inference.native_backend.available_cores", lambda: 1)
    alone = [backend.generate(Sequences.of([sources[index]]), [plans[index]], None)[0] for index in range(0, 70, 5)]
    assert together[::5] == alone


def first_token_scores(backend, sources):
    [hypotheses] = backend.generate(sources, [SourcePlan(1)], None)
    return {tuple(it.tokens): it.log_probability for it in hypotheses}


@pytest.mark.parametrize(("precision", "tolerance"), [("bfloat16", 0.03), ("int8", 0.2)])
def test_lower_precision_is_close(library, monkeypatch, precision, tolerance):
    monkeypatch.setattr("zhuyi.native.model._MIN_INT8_WEIGHTS", 1)
    rng = random.Random(2)
    model = random_model(rng, VOCABULARY, width=50, encoder_layers=1, score="scaled_dot", output_scale=False)
    generation = random_generation(rng, beam=VOCABULARY, first=None, ended_first=False)
    sources = random_sources(rng, VOCABULARY, 1)
    for instruction_set in range(library.zhuyi_count_instruction_sets()):
        backends = both_backends(library, model, generation, precision=precision, instruction_set=instruction_set)
        found, wanted = (first_token_scores(backend, sources) for backend in backends)
        assert len(wanted) > 30 and found == pytest.approx(wanted, abs=tolerance)
        assert found != pytest.approx(wanted, abs=1e-4)


def test_int8_survives_a_feature_that_dwarfs_the_others(library, monkeypatch):
    monkeypatch.setattr("zhuyi.native.model._MIN_INT8_WEIGHTS", 1)
    rng = random.Random(3)
    settings = {"encoder_layers": 0, "norm": "layer", "norm_first": True, "tied": False, "output_scale": False}
    model = random_model(rng, VOCABULARY, width=1024 + 48 + 3, **settings)  # Blocks of several sizes, and a rest.
    model.module.decoder.norm.bias.data[5] = 400
    model.module.decoder.output.weight.data[:, 5] = 0
    generation = random_generation(rng, beam=VOCABULARY, first=None, ended_first=False)
    for instruction_set in range(library.zhuyi_count_instruction_sets()):
        backends = both_backends(library, model, generation, precision="int8", instruction_set=instruction_set)
        found, wanted = (first_token_scores(backend, Sequences.of([[5, 6]])) for backend in backends)
        errors = [found[token] - wanted[token] for token in wanted]
        assert len(errors) > 30 and np.std(errors) < 0.4


def test_weights_that_do_not_fit_are_refused(library):
    model = random_model(random.Random(0), VOCABULARY)
    tensors = cases.stored_weights(model).tensors
    for name, tensor in tensors.items():
        without = {other: value for other, value in tensors.items() if other != name}
        for each in (without, tensors | {name: tensor[..., :-1]}, tensors | {f"{name}2": tensor}):
            with pytest.raises(NativeError):
                NativeModel(library, model.config, StoredWeights(each))


@pytest.mark.parametrize(
    ("tokens", "fields"),
    [
        ([VOCABULARY], {}),
        ([-1], {}),
        ([5] * 70, {}),
        ([5], {"rewards": {(VOCABULARY,): 1.0}}),
        ([5], {"constraints": Constraints(banned=(VOCABULARY,))}),
        ([5], {"constraints": Constraints((Phrase(((5,),), after=1),))}),
    ],
)
def test_what_would_reach_outside_a_table_is_refused(library, tokens, fields):
    rng = random.Random(0)
    backend, _ = both_backends(
        library, random_model(rng, VOCABULARY, positions="learnt", attention_window=None), random_generation(rng)
    )
    with pytest.raises(NativeError):
        backend.generate(Sequences.of([tokens]), [replace(SourcePlan(3), **fields)], None)


@pytest.mark.parametrize("beam", [1, 3])
def test_weights_that_are_not_finite_end_the_search(library, beam):
    rng = random.Random(0)
    model = random_model(rng, VOCABULARY, norm_first=True)
    model.module.decoder.norm.weight.data[0] = np.nan
    backend, _ = both_backends(library, model, random_generation(rng, beam=beam, first=None))
    assert backend.generate(Sequences.of([[5]]), [SourcePlan(3)], None) == [[]]


@pytest.mark.parametrize(
    "change", [{"score": "additive"}, {"latent_rank": 4}, {"decoder": "recurrent"}, {"front": "sound"}]
)
def test_other_architectures_are_left_to_pytorch(change):
    assert not is_implemented(cases.random_config(random.Random(0)).model_copy(update=change))
