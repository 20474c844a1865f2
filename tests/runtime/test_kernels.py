"""The fallbacks for PyTorch's private functions."""

import pytest
import torch

from tests.support import read_records
from zhuyi.runtime import kernels


def with_other_arguments(only):
    raise AssertionError("no call fits this signature")


@pytest.mark.parametrize("static_shapes, replacement", [("false", None), ("true", with_other_arguments)])
def test_training_is_the_same_if_a_release_drops_or_changes_them(train, monkeypatch, static_shapes, replacement):
    options = "--steps", 6, f"--set=static_shapes={static_shapes}", "--set=micro_batches=4"
    train(*options, out="fused")
    for name in [name for name in dir(torch) if name.startswith(("_foreach_", "_fused_adam"))]:
        if replacement:
            monkeypatch.setattr(torch, name, replacement)
        else:
            monkeypatch.delattr(torch, name)
    assert train(*options, out="plain").status == 0
    fused, plain = ([record["loss"] for record in read_records(f"{it}/metrics.jsonl")] for it in ("fused", "plain"))
    assert plain == pytest.approx(fused, abs=1e-3) and plain[-2] < plain[0]


def test_an_instruction_set_that_pytorch_cannot_tell_of_is_absent(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: True)
    assert kernels.cpu_supports("vnni")
    monkeypatch.delattr(torch.cpu, "_is_vnni_supported")
    assert not kernels.cpu_supports("vnni")
