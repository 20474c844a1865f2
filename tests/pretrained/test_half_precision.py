"""Checkpoints that are stored in 16 bits: their matrices stay so, with the results of float32."""

import copy
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import zhuyi
from tests.support import without_native_decoder
from tests.support.checkpoints import TEXTS
from tests.support.media import picture, recording
from zhuyi.runtime import linear, upcast
from zhuyi.training.checkpoint import Checkpointer

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


@pytest.fixture(autouse=True)
def several_blocks(monkeypatch):
    without_native_decoder(monkeypatch)
    monkeypatch.setattr(upcast, "_SMALL_BLOCK", 100)
    monkeypatch.setattr(upcast, "_LARGE_BLOCK", 200)
    monkeypatch.setattr(linear, "_MIN_WEIGHTS", 1)
    monkeypatch.setattr(linear, "_INT8_BLOCK_WEIGHTS", 1000)


def rounded(folder, dtype=torch.bfloat16):
    """Two copies of a checkpoint with the same values: one stored in 16 bits, and one in float32."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name, stored in (("half", dtype), ("full", torch.float32)):
        shutil.copytree(folder, name)
        converted = {key: tensor.to(dtype).to(stored) for key, tensor in tensors.items()}
        safetensors.torch.save_file(converted, f"{name}/model.safetensors")
    return "half", "full"


def float32_share(model):
    parameters = list(model._loaded.module.parameters())
    return sum(it.numel() for it in parameters if it.dtype == torch.float32) / sum(map(torch.numel, parameters))


def test_the_upcast_product_and_its_gradient_are_those_of_float32():
    torch.manual_seed(0)
    states, weight, bias = torch.randn(2, 3, 16, requires_grad=True), torch.randn(37, 16).bfloat16(), torch.randn(37)
    found, wanted = upcast.upcast_linear(states, weight, bias), states @ weight.float().T + bias
    assert_close(found, wanted)
    assert_close(*(torch.autograd.grad(outputs.square().sum(), states) for outputs in (found, wanted)))
    assert upcast.bfloat16_if_exact(weight.float()).dtype == torch.bfloat16
    assert upcast.bfloat16_if_exact(torch.cat([weight.float(), torch.randn(1, 16)])).dtype == torch.float32


@pytest.mark.parametrize(
    "name, dtype",
    [
        ("llama", torch.bfloat16),
        *(pytest.param(name, torch.float16, marks=pytest.mark.slow) for name in ("gpt2", "t5", "deepseek", "gemma3")),
    ],
)
def test_scores_text_and_attributions_are_those_of_float32(checkpoint, name, dtype):
    half, full = (zhuyi.load(folder, device="cpu") for folder in rounded(checkpoint(name), dtype))
    data, task = (list(zip(TEXTS, TEXTS[::-1], strict=True)), {"task": "generate"}) if name == "t5" else (TEXTS, {})
    assert half.score(data, **task) == pytest.approx(full.score(data, **task), abs=1e-3)
    assert half.generate(TEXTS, max_tokens=20) == full.generate(TEXTS, max_tokens=20)
    found, wanted = (
        model.trace("Tom is", max_tokens=2, method=["gradient", "norms"], lens=True) for model in (half, full)
    )
    assert_allclose(found.weights("decoder"), wanted.weights("decoder"), atol=1e-4)
    for method in found.methods:
        assert_allclose(found.attribution(method), wanted.attribution(method), atol=1e-3)
    assert float32_share(half) < 0.2 and float32_share(full) == 1
    assert {parameter.dtype for parameter in half.module.parameters()} == {torch.float32}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["modernbert-fill", "whisper", "vit"])
def test_other_kinds_of_model_run_from_16_bits(checkpoint, name):
    half, full = (zhuyi.load(folder, device="cpu") for folder in rounded(checkpoint(name), torch.float16))
    item = {"modernbert-fill": "Tom [MASK] here", "whisper": recording("a.wav"), "vit": picture("a.png")}[name]
    found, wanted = half.trace(item), full.trace(item)
    assert_allclose(found.weights(found.kinds[-1]), wanted.weights(wanted.kinds[-1]), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
def test_no_float32_copy_stays_and_edits_count(checkpoint, precision):
    half, full = rounded(checkpoint("deepseek"))
    model = zhuyi.load(half, precision=precision)
    first = model.trace("Tom", target=" is").weights("decoder")
    assert not model._loaded.network.packed_weights._copies
    scores = model.score(TEXTS)
    assert_allclose(model.trace("Tom", target=" is").weights("decoder"), first, atol=1e-5)
    assert scores == pytest.approx(zhuyi.load(full).score(TEXTS), rel=0.05) and model.generate("Tom", max_tokens=3)
    assert float32_share(model) < 0.05 and copy.deepcopy(model).score(TEXTS) == scores

    edited = zhuyi.load(full, precision=precision)  # Its parameters are pages of its file.
    edited.score(TEXTS)
    edited.module.decoder.output.weight.data.zero_()
    for _ in range(2):
        by_token = edited.score(TEXTS[0], by_token=True)["by_token"]
        assert len({round(token["log_probability"], 3) for token in by_token}) == 1


@pytest.mark.slow
def test_lora_keeps_the_frozen_matrices_in_bfloat16_and_resumes(checkpoint, monkeypatch):
    dtypes = []
    save = Checkpointer.save

    def noting_save(self, state):
        dtypes.append(self._module.decoder.blocks[0].feed_forward.input.weight.dtype)
        save(self, state)

    monkeypatch.setattr(Checkpointer, "save", noting_save)
    half, full = rounded(checkpoint("llama"))
    Path("text.txt").write_text("".join(f"{text} {number}\n\n" for number in range(20) for text in TEXTS), "utf-8")
    options = {"lora": 2, "steps": 4, "quiet": True, "set": {"precision": "float32"}}
    tuned = zhuyi.train("generate", "text.txt", base=half, out="a", **options)
    zhuyi.resume("a", steps=2, quiet=True)
    assert set(dtypes) == {torch.bfloat16}

    monkeypatch.setattr("zhuyi.training.freezing.bfloat16_if_exact", torch.Tensor.float)
    wanted = zhuyi.train("generate", "text.txt", base=full, out="b", **options)
    assert tuned.score(TEXTS) == pytest.approx(wanted.score(TEXTS), abs=1e-2)
    assert tuned.score(TEXTS) != pytest.approx(zhuyi.load(full).score(TEXTS), abs=0.1)
    assert zhuyi.load("a", precision="int8").score(TEXTS) == pytest.approx(zhuyi.load("a").score(TEXTS), rel=0.05)
