"""A server with a model for each task."""

import pytest

import zhuyi
from tests.support.serving import FIXTURES, running

PRETRAINED = ["t5", "llama", "bert-fill", "bert-classify", "bert-tag", "bert-answer"]


@pytest.fixture(scope="module")
def models(model, checkpoint):
    own = {name: FIXTURES / name for name in ("captioner", "transcriber")} | {"poet": FIXTURES / "language-model"}
    folders = own | {name: checkpoint(name) for name in PRETRAINED}
    return {"zh-en": model} | {name: zhuyi.load(folder, device="cpu") for name, folder in folders.items()}


@pytest.fixture(scope="module")
def client(models):
    with running(models) as client:
        yield client
