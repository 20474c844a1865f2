"""A task that is registered from outside the package works everywhere that a built-in task does."""

import dataclasses
import json
from unittest import mock

import pytest

import zhuyi
from tests.support import serving
from tests.support.rate_task import RATE
from zhuyi.config.options import DecodingOptions
from zhuyi.config.tasks import TASKS, register_task
from zhuyi.tasks.generative import GenerativeTask

STARS = {"awful": 1, "fine": 3, "great": 5}
THINGS = ["film", "book", "meal", "room", "song", "play", "game", "trip"]
REVIEWS = [
    {"review": f"{article} {thing} {verb} {word}", "stars": stars}
    for article in ("the", "this", "that")
    for thing in THINGS
    for verb in ("is", "was")
    for word, stars in STARS.items()
]
TEXTS = ["the film is awful", "that book was great"]
TINY = {"tokens": "words", "set": {"width": 16, "layers": 1}, "quiet": True, "device": "cpu"}


@pytest.fixture(scope="module", autouse=True)
def registered():
    with mock.patch.dict(TASKS):
        register_task(RATE)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("rate") / "reviews.jsonl"
    path.write_text("".join(f"{json.dumps(review)}\n" for review in REVIEWS))
    return path


@pytest.fixture(scope="module")
def folder(data):
    zhuyi.train("rate", data, out=data.parent / "rater", steps=150, **TINY)
    return data.parent / "rater"


@pytest.fixture(scope="module")
def model(folder):
    return zhuyi.load(folder, device="cpu")


def test_it_learns_by_its_own_loss_and_is_validated_by_its_own_metric(model):
    assert model.tasks == ["rate"]
    assert model.predict("rate", TEXTS) == pytest.approx([1, 5], abs=1)  # The mean, 3, would be off by 2.
    assert model.info()["scores"]["mae"] < 1


def test_it_has_a_command_with_its_own_options(cli, folder, model):
    outcome = cli("rate", folder, "--digits", 1, "--device", "cpu", stdin="\n".join(TEXTS))
    assert outcome.out.split() == [str(rating) for rating in model.predict("rate", TEXTS, digits=1)]


def test_it_is_evaluated_by_the_api_and_the_command(cli, folder, model):
    unseen = [{"review": "a film is great", "stars": 4}]
    scores = model.evaluate(unseen)
    assert scores["mae"] == pytest.approx(abs(model.predict("rate", "a film is great") - 4))

    file = folder.parent / "test.jsonl"
    file.write_text(json.dumps(unseen[0]))
    assert json.loads(cli("evaluate", folder, file, "--json", "--device", "cpu").out) == scores


def test_it_is_served(model):
    with serving.running({"rater": model}) as client:
        response = client.post("/api/rate", json={"input": TEXTS, "digits": 1})
    ratings = [record["rating"] for record in response.json()["results"]]
    assert ratings == model.predict("rate", TEXTS, digits=1)


def test_it_is_traced(model):
    assert model.trace(TEXTS[0]).weights("encoder").shape[-2:] == (6, 6)  # Four words and two special tokens.


def test_it_is_trained_by_the_command_and_resumed(cli, data):
    cli("train", "rate", data, "-o", "new", "--steps", 2, "--tokens", "words", "--set", "width=16", "--device", "cpu")
    resumed = zhuyi.resume("new", steps=2, quiet=True, device="cpu")
    assert resumed.info()["training"]["steps"] == 4


def test_a_pretrained_encoder_is_fine_tuned_for_it(checkpoint, data):
    tuned = zhuyi.train("rate", data, base=checkpoint("bert-fill"), out="tuned", steps=2, quiet=True, device="cpu")
    assert isinstance(tuned.predict("rate", TEXTS[0]), float)


def test_its_model_is_refused_until_the_task_is_registered(folder, monkeypatch):
    monkeypatch.delitem(TASKS, "rate")
    with pytest.raises(zhuyi.InputError, match="the task 'rate', which is not registered") as caught:
        zhuyi.load(folder)
    assert "damaged" not in str(caught.value)


def test_a_name_cannot_be_registered_twice():
    with pytest.raises(ValueError, match="already a task named translate"):
        register_task(dataclasses.replace(RATE, name="translate"))


def test_a_text_to_text_task_needs_no_constructor_and_no_records_method(trained, pairs):
    class Rewriter(GenerativeTask):
        name = "rewrite"

        def evaluate_examples(self, examples):
            raise NotImplementedError

    rewriter = Rewriter(zhuyi.load(trained, device="cpu")._loaded, DecodingOptions.parse({"beam": 1}))
    source, _ = pairs[0]
    plain, blank, long = rewriter.records([source, " ", source * 100], [1, 2, 3])
    assert plain["text"] and plain["flags"] == []
    assert blank["text"] == "" and blank["flags"] == []
    assert "in_pieces" in long["flags"]


def test_the_default_comparison_of_each_task_names_its_own_presets():
    for spec in TASKS.values():
        if spec.presets:
            assert set(spec.default_comparison) <= set(spec.presets), spec.name
