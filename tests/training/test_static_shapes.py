"""Steps of training and decoding as graphs: CUDA's own where there is a GPU, and recorded ones on a CPU."""

import copy
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import zhuyi
from tests.support import TINY, read_records, without_native_decoder, write_pairs
from tests.support.graphs import record
from tests.support.networks import SOURCES, VARIANTS, padded, random_network, small_settings
from tests.support.toy_data import data_for
from zhuyi.data.batching import batch_by_length, bucket_lengths, static_shape
from zhuyi.inference import static_decoder
from zhuyi.inference.model import LoadedModel
from zhuyi.runtime.graphs import GraphPool
from zhuyi.runtime.loss import masked_loss
from zhuyi.runtime.workers import Workers
from zhuyi.training.static_step import StaticStepper
from zhuyi.training.step import Loss, Stepper

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")  # Random models loop and run on.

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
STATIC = "--set=static_shapes=true"
TARGETS = [[1, 5, 4, 2], [1, 3, 4, 4, 5, 3, 2], [1, 2]]


@pytest.fixture(params=DEVICES)
def device(request):
    return torch.device(request.param)


@pytest.fixture
def replays(device, monkeypatch):
    """A list that gains an item with each replay of a graph."""
    replays, real = [], GraphPool.capture

    def capture(pool, function, generator):
        replay = real(pool, function, generator) if pool.device.type == "cuda" else record(function)
        return lambda: (replays.append(1), replay())

    monkeypatch.setattr(GraphPool, "capture", capture)
    return replays


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 300)), min_size=1, max_size=60), st.integers(10, 3000))
def test_a_static_shape_holds_its_batch_within_the_budget(pairs, tokens):
    lengths = [np.array(side, np.int32) for side in zip(*pairs, strict=True)]
    sides = [bucket_lengths(side) for side in lengths]
    for batch in batch_by_length(sides, tokens):
        rows, longest = static_shape(sides, batch, tokens)
        assert len(batch) <= rows < 2 * len(batch)
        assert rows == 1 or rows * (np.mean(longest) + 1) <= tokens
        for side, length in zip(lengths, longest, strict=True):
            assert side[batch].max() <= length <= min(side.max(), 1.25 * side[batch].max() + 7)


def test_there_are_few_buckets():
    assert len(set(bucket_lengths(np.arange(256, dtype=np.int32)))) == 16


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-5), (torch.bfloat16, 0.02)])
def test_the_masked_loss_and_its_gradients_are_those_of_cross_entropy(device, smoothing, dtype, tolerance):
    torch.manual_seed(0)
    inputs = [torch.randn(shape, device=device).to(dtype).requires_grad_() for shape in ((40, 8), (70, 8), (70,))]
    targets, counted = torch.randint(70, (40,), device=device), torch.rand(40, device=device) < 0.7
    objective, plain = masked_loss(*inputs, targets, counted, smoothing)
    logits = torch.nn.functional.linear(*(it.double() for it in inputs))[counted]
    expected = [
        torch.nn.functional.cross_entropy(logits, targets[counted], reduction="sum", label_smoothing=share)
        for share in (smoothing, 0)
    ]
    found = [objective, plain, *torch.autograd.grad(objective, inputs)]
    for ours, theirs in zip(found, [*expected, *torch.autograd.grad(expected[0], inputs)], strict=True):
        assert (ours - theirs).norm() < tolerance * theirs.norm()


class PaddedLoss:
    """Pads the rows of SOURCES and TARGETS to one shape."""

    def __init__(self, module):
        self.module, self.source, self.target = module, padded(SOURCES), padded(TARGETS)

    def pad(self, batch):
        rows = np.resize(batch, 3)
        counted = np.arange(self.target.tokens.shape[1]) < self.target.lengths.numpy()[rows, None]
        counted[len(batch) :] = False
        return [self.target.tokens.numpy()[rows], counted, *(it.numpy()[rows] for it in self.source)]

    def __call__(self, target, counted, *source):
        return self.module.masked_loss(type(self.source)(*source), target, counted, 0.1)


@pytest.mark.parametrize("variant", [name for name in VARIANTS if "sample" not in name][::2])
@pytest.mark.slow
def test_replayed_steps_train_as_ordinary_ones_do(device, replays, monkeypatch, variant):
    ordinary = random_network(variant).to(device).train()
    static = copy.deepcopy(ordinary).to(device)
    training_config = small_settings(variant, learning_rate=1e-3, muon_rate=1e-3)

    def loss(batch):
        source, target = (padded([rows[index] for index in batch]) for rows in (SOURCES, TARGETS))
        on_device = (type(side)(*(it.to(device) for it in side)) for side in (source, target))
        return Loss(*ordinary.loss(*on_device, 0.1), int((target.lengths - 1).sum()))

    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # Its LSTM has state that a recording cannot see.
    with Workers(1, 1) as workers, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        steppers = (
            Stepper(ordinary, loss, training_config, workers, 0),
            StaticStepper(static, PaddedLoss(static), training_config, 0),
        )
        for step in range(1, 6):
            batches = [np.array([step % 3]), np.array([1, (step + 1) % 3])]
            expected, found = (take_step(batches, step, 1 / step) for take_step in steppers)
            assert found == pytest.approx(expected, rel=2e-4)
    assert len(replays) == 9 + 4


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.slow
def test_a_run_resumes_to_the_same_weights_whichever_steps_were_replayed(
    cli, pairs, device, replays, at_step, precision, monkeypatch
):
    monkeypatch.setattr("zhuyi.runs.fit.has_bfloat16", lambda _: True)  # Or some processors would resume in float32.

    def train(out):
        options = [STATIC, f"--set=precision={precision}", "--set=dropout=0.2", "--set=token_dropout=0.1"]
        files = write_pairs("train", pairs[:120])
        return cli("train", "translate", *files, "-o", out, *TINY, "--device", device, "--steps", 12, *options)

    assert train("whole").status == 0 and len(replays) > 20
    at_step(7, lambda: signal.raise_signal(signal.SIGINT))
    assert train("halves").status == 130
    assert cli("resume", "halves", "--device", device).status == 0
    assert Path("whole/model.safetensors").read_bytes() == Path("halves/model.safetensors").read_bytes()


@pytest.mark.parametrize(
    "task, base, options",
    [
        ("translate", "t5", ["--set=corrections=false"]),
        ("chat", "llama", ["--lora", 2]),
        ("generate", "gpt2", []),
        ("summarize", "bart", []),
    ],
)
@pytest.mark.slow
def test_fine_tuning_has_the_same_losses_with_static_shapes(tune, device, replays, task, base, options):
    losses = []
    for static in ("false", "true"):
        settings = [f"static_shapes={static}", "dropout=0", "precision=float32", "micro_batches=1", "batch_tokens=9000"]
        more = ["--steps", 4, "--device", device, *options, *(f"--set={it}" for it in settings)]
        assert tune(task, base, *more, out=static).status == 0
        losses.append([it["loss"] for it in read_records(f"{static}/metrics.jsonl")])
    assert replays and losses[1] == pytest.approx(losses[0], abs=2e-3)


def test_out_of_memory_the_static_micro_batches_are_halved(train, replays, device, monkeypatch):
    def accumulate(stepper, target, *rest, whole=StaticStepper._accumulate):
        if len(target) > 3:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        whole(stepper, target, *rest)

    monkeypatch.setattr(StaticStepper, "_accumulate", accumulate)
    outcome = train("--steps", 3, STATIC, "--device", device)
    assert outcome.status == 0 and "each micro-batch now goes in" in outcome.err and replays


def test_static_shapes_are_refused_for_a_model_that_writes_nothing(cli):
    outcome = cli("train", "classify", data_for("classify"), "-o", "model", "--steps", 1, STATIC)
    assert "static_shapes is for" in outcome.refusal


TEXTS = ["Tom sat in New York, and a big brown fox jumps over the lazy dog.", "Who came?", "The dog runs."]


@pytest.mark.parametrize("search", [{"beam": 1}, {"beam": 3}, {"temperature": 1.0, "seed": 0, "n_best": 2}])
@pytest.mark.parametrize(
    "name, task",
    [("t5", "summarize"), ("bart", "summarize"), ("gpt2", "generate"), ("llama", "generate"), ("own", "translate")],
)
def test_replayed_decoding_gives_the_same_results(
    checkpoint, trained, pairs, device, replays, monkeypatch, name, task, search
):
    without_native_decoder(monkeypatch)
    model = zhuyi.load(trained if name == "own" else checkpoint(name), device=device.type)
    texts = [chinese for chinese, _ in pairs[:9]] if name == "own" else TEXTS

    def results(pool):
        monkeypatch.setattr(LoadedModel, "graph_pool", lambda _: pool)
        return getattr(model, task)(texts, details=True, **{"max_tokens": 24} | search)

    expected = results(None)
    # Caches fill and rows go idle early, so that every change between the two kinds of state is met.
    for name, value in {"_FEWEST_FREE": 16, "_MOST_FREE": 16, "_MOST_IDLE_ROWS": 0}.items():
        monkeypatch.setattr(static_decoder, name, value)
    assert not replays
    for found, wanted in zip(results(GraphPool(device)), expected, strict=True):
        assert found["text"] == wanted["text"] and found["score"] == pytest.approx(wanted["score"], abs=1e-3)
    assert replays


def test_an_idle_row_does_not_run_past_the_context(checkpoint, device, monkeypatch):
    without_native_decoder(monkeypatch)
    model, prompts = zhuyi.load(checkpoint("gpt2"), device=device.type), ["Who came? " * 18, "Who"]
    expected = model.generate(prompts, max_tokens=60, beam=1)
    pool = GraphPool(device)
    monkeypatch.setattr(LoadedModel, "graph_pool", lambda _: pool)
    assert model.generate(prompts, max_tokens=60, beam=1) == expected
