import math

import pytest
import torch
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

from tests.support.networks import ATTENDING, SOURCES, TARGETS, VARIANTS, padded, random_network, small_settings
from zhuyi.attention import record
from zhuyi.config import autosize
from zhuyi.config.budget import Budget
from zhuyi.config.machine import Machine
from zhuyi.config.model import ModelConfig
from zhuyi.config.presets import TEXT_TO_TEXT
from zhuyi.layers.positions import RotaryEmbedding, sinusoids
from zhuyi.models.base import BaseNetwork
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.runtime.loss import smoothed_loss
from zhuyi.runtime.rng import dropout, seeded
from zhuyi.runtime.workers import Workers
from zhuyi.training.optim import Adam, build_groups, orthogonalise
from zhuyi.training.step import Loss, Stepper

every_variant = pytest.mark.parametrize("variant", VARIANTS)


def close(found, expected):
    assert_close(found, expected, atol=1e-5, rtol=1e-5)


@every_variant
def test_in_a_batch_equals_alone(variant):
    module = random_network(variant)
    together = module(padded(SOURCES), padded(TARGETS))
    for row, source, target in zip(together, SOURCES, TARGETS, strict=True):
        close(row[: len(target) - 1], module(padded([source]), padded([target]))[0])
        assert not row[len(target) - 1 :].any()


@every_variant
@torch.no_grad()
def test_cached_steps_equal_one_pass_and_asking_for_attention_changes_nothing(variant):
    module, tokens = random_network(variant), padded(TARGETS).tokens
    whole = module.decoder(tokens, module.start(padded(SOURCES)))
    seen = module.decoder(tokens, module.start(padded(SOURCES)), attention=True)
    state = module.start(padded(SOURCES))
    steps = [module.decoder(part, state, attention=True) for part in tokens.split([2, 1, 3, 1], 1)]
    close(seen.states, whole.states)
    close(torch.cat([step.states for step in steps], 1), whole.states)
    if variant in ATTENDING:
        close(torch.cat([step.attention for step in steps], -2), seen.attention)
        close(seen.attention.sum(-1), torch.ones(seen.attention.shape[:-1]))
    else:
        assert seen.attention is None


@every_variant
def test_fused_equals_explicit_and_traced_equals_untraced_with_gradients(variant):
    module = random_network(variant)

    def run():
        total = module(padded(SOURCES), padded(TARGETS)).sum()
        return total, torch.autograd.grad(total, list(module.parameters()))

    fused = run()
    with record() as calls:  # Recorded attention takes the explicit path.
        close(run(), fused)
    assert {call.layer for call in calls} == {layer for stack in module.attentions().values() for layer in stack}


@every_variant
def test_word_order_matters(variant):
    scores = random_network(variant)(padded([[4, 5, 6], [6, 5, 4]]), padded(TARGETS[:1] * 2))
    assert (scores[0] - scores[1]).abs().max() > 1e-3


@every_variant
def test_accumulated_batches_equal_one_big_batch(variant):
    def gradients(batches, count, room=3):
        module, found = random_network(variant), {}

        def loss(rows):
            if len(rows) > room:
                raise RuntimeError("MPS backend out of memory")
            source, target = (padded([side[row] for row in rows]) for side in (SOURCES, TARGETS))
            return Loss(*module.loss(source, target, 0.1), int((target.lengths - 1).sum()))

        with Workers(count, 1) as pool:
            step = Stepper(module, loss, small_settings(variant, clip=0.25), pool, 0)
            for group in step.groups:
                group.update = lambda values, *_, g=group: found.update(zip(g.parameters, values, strict=True))
            total, items = step(batches, 1, 1.0)
        return found, total, items

    whole = gradients([[0, 1, 2]], 1)
    close(gradients([[0], [1], [2]], 2), whole)
    close(gradients([[0, 1, 2]], 1, room=1), whole)
    clipped = torch.cat([gradient.flatten() for gradient in whole[0].values()])
    assert float(clipped.norm()) == pytest.approx(0.25, rel=1e-5)


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("spread", [1, 40])
@pytest.mark.parametrize("trained", [1, 3], ids=["frozen layer", "trained layer"])
def test_the_chunked_loss_is_cross_entropy(smoothing, spread, trained):
    torch.manual_seed(0)
    states, weight, bias = (torch.randn(shape).double() for shape in [(300, 8), (5000, 8), 5000])
    inputs = [tensor.requires_grad_() for tensor in (states, weight, bias)[:trained]]
    targets = torch.randint(5000, (300,))
    smoothed, plain = smoothed_loss(spread * states, weight, bias, targets, smoothing)
    logits = spread * states @ weight.T + bias
    expected = cross_entropy(logits, targets, label_smoothing=smoothing, reduction="sum")
    assert_close((smoothed, plain), (expected, cross_entropy(logits, targets, reduction="sum")))
    assert_close(*(torch.autograd.grad(3 * loss, inputs) for loss in (smoothed, expected)))


def test_adam_is_adamw():
    weight, gradients = torch.ones(5, 3), torch.randn(4, 3, 5, generator=torch.Generator().manual_seed(0)).mT
    ours, mean, square, expected = Adam({"w": weight}, 0.1, 0.2), 0, 0, weight.clone()
    for step, gradient in enumerate(gradients, 1):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.98 * square + 0.02 * gradient**2
        expected -= 0.05 * (0.2 * expected + mean / (1 - 0.9**step) / (square / (1 - 0.98**step)).sqrt())
        ours.update([gradient.clone()], 0.5, step)
    close(weight, expected)


@pytest.mark.parametrize("shape", [(2, 16, 48), (2, 48, 16)])
def test_muons_updates_are_nearly_orthogonal(shape):
    matrices = 100 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    values = torch.linalg.svdvals(orthogonalise(matrices))
    assert values.min() > 0.6 and values.max() < 1.3


@pytest.mark.parametrize("convolution", [torch.nn.Conv1d, torch.nn.Conv2d])
def test_muon_moves_a_kernel_as_it_does_the_same_linear_layer(convolution):
    kernel = convolution(6, 16, 3, bias=False)
    layers = kernel, torch.nn.Linear(kernel.weight[0].numel(), 16, bias=False)
    gradient = torch.randn(kernel.weight.shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        for layer in layers:
            layer.weight.zero_()
            (group,) = build_groups(layer, small_settings("transformer"), 1)
            group.update([gradient.view_as(layer.weight).clone()], 1, 1)
    assert kernel.weight.any()
    close(kernel.weight.flatten(1), layers[1].weight)


def test_positions_follow_their_papers():
    narrow, wide = (ModelConfig.of(small_settings("transformer", width=width, heads=1)) for width in (4, 8))
    close(
        sinusoids(torch.tensor([3]), narrow)[0],
        torch.tensor([math.sin(3), math.cos(3), math.sin(0.03), math.cos(0.03)]),
    )
    turned = RotaryEmbedding(torch.arange(6), wide)(torch.arange(8.0).expand(1, 6, 1, 8).contiguous() / 8)[0, :, 0]
    close(turned[0] @ turned[2], turned[3] @ turned[5])
    assert turned[0] @ turned[2] < turned[0] @ turned[0] - 0.01


def test_dropout_keeps_the_mean_and_follows_its_seed():
    def draw(*seed):
        with seeded(torch.device("cpu"), *seed):
            return dropout(torch.ones(50_001), 0.3)

    assert float((draw(1) == 0).float().mean()) == pytest.approx(0.3, abs=0.01)
    assert float(draw(1).mean()) == pytest.approx(1, abs=0.02)
    assert torch.equal(draw(1, 2), draw(1, 2)) and not torch.equal(draw(1, 2), draw(1, 3))


@pytest.mark.parametrize("arch, width, heads, millions", [("base", 512, 8, 63), ("big", 1024, 16, 214)])
def test_the_papers_models_have_its_sizes_and_schedule(arch, width, heads, millions):
    fixed = TEXT_TO_TEXT[f"transformer-{arch}"] | {"source_vocabulary": 37_000, "target_vocabulary": 37_000}
    data, budget = autosize.DataSize(10**8, 10**8, 37_000), Budget(unit="steps", amount=100_000)
    settings = autosize.plan(fixed, data, budget, Machine(1, True)).settings
    module = EncoderDecoder(ModelConfig.of(settings), 37_000, 37_000)
    assert round(sum(parameter.numel() for parameter in module.parameters()) / 1e6) == millions
    assert (settings.width, settings.heads, settings.batch_tokens, settings.norm_first) == (width, heads, 25_000, False)
    assert settings.learning_rate == pytest.approx(width**-0.5 * 4000**-0.5)


def test_a_scalar_parameter_is_initialised_to_one():
    network = BaseNetwork(ModelConfig.parse({"width": 8, "dropout": 0.0, "encoder_layers": 1}))
    network.temperature = torch.nn.Parameter(torch.empty(()))
    network.initialise(seed=0)
    assert_close(network.temperature.data, torch.tensor(1.0))
