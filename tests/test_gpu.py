"""Every task on a CUDA GPU, where there is one. Other tests use it too, unless they name the CPU."""

from pathlib import Path

import pytest
import torch

import zhuyi
from tests.support import read_records
from tests.support.checkpoints import build
from tests.support.media import picture, recording
from tests.support.samples import FIXTURES, SAMPLES, TEXT, data_of

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs a CUDA GPU"),
    pytest.mark.filterwarnings("ignore::zhuyi.InputWarning"),
]


def answer(folder, name, device):
    task, given, _ = SAMPLES[name]
    recording("a.wav"), picture("a.png")
    options = {"answer": {"context": TEXT}, "generate": {"seed": 0}}.get(task, {})
    model = zhuyi.load(folder, device=device)
    if name not in ("seq2seq", "lstm", "nnlm"):
        assert model.trace(given, **options).kinds
    return getattr(model, task)(given, **options)


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(rounded, value))
    return pytest.approx(value, abs=0.01) if isinstance(value, float) else value


@pytest.mark.parametrize("graphs", ["0", "1"])
@pytest.mark.parametrize("name", SAMPLES)
def test_a_model_trains_resumes_and_answers_as_on_the_cpu(name, graphs, monkeypatch):
    monkeypatch.setenv("ZHUYI_CUDA_GRAPHS", graphs)
    task, _, options = SAMPLES[name]
    options = options | {"out": "model", "steps": 30, "quiet": True, "device": "cuda"}
    if base := options.get("base"):
        options["base"] = FIXTURES / "format-1" / base if base in SAMPLES else build(Path.cwd(), base)
    zhuyi.train(task, data_of(name), **options)
    zhuyi.resume("model", steps=10, quiet=True, device="cuda")
    assert read_records("model/metrics.jsonl")[-1]["step"] == 40
    assert answer("model", name, "cuda") == rounded(answer("model", name, "cpu"))
