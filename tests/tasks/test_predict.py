"""The predict call that the Python API, the command and the server share."""

import dataclasses

import pytest

import zhuyi
from tests.support import ROOT, write
from tests.support.serving import answer, running
from zhuyi.config.options import TaskOptions
from zhuyi.config.tasks import TASKS

FIXTURES = ROOT / "tests" / "fixtures" / "format-1"
pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


@pytest.fixture(scope="module")
def tagger():
    return zhuyi.load(FIXTURES / "tagger", device="cpu")


@pytest.fixture(scope="module")
def chat_model():
    return zhuyi.load(FIXTURES / "tuned-chat", device="cpu")


def test_a_task_runs_by_its_name(tagger, chat_model):
    texts = ["Tom sat in New York.", ""]
    assert tagger.predict("tag", texts, details=True) == tagger.tag(texts, details=True)
    options = {"history": [("Who?", "Tom")], "max_tokens": 5, "seed": 1}
    assert "".join(chat_model.predict("chat", "Tom", stream=True, **options)) == chat_model.chat("Tom", **options)


@pytest.mark.parametrize(
    "task, options, message",
    [
        ("tags", {}, "Did you mean 'tag'"),
        ("tag", {"stream": True}, "cannot stream"),
        ("tag", {"history": ["a"]}, "no history"),
    ],
)
def test_predict_rejects_what_the_task_cannot_do(tagger, task, options, message):
    with pytest.raises(zhuyi.InputError, match=message):
        tagger.predict(task, "Tom", **options)


def test_chat_takes_files_and_their_names_as_the_other_tasks_do(chat_model):
    options = {"details": True, "max_tokens": 5, "seed": 1}
    with write("messages.txt", "Tom sat.\nJerry ran.\n").open() as file:
        assert list(chat_model.chat(file, **options)) == chat_model.chat(["Tom sat.", "Jerry ran."], **options)
    with pytest.warns(zhuyi.InputWarning, match="is a file's name"):
        chat_model.chat("messages.txt", **options)


def test_a_task_that_is_registered_later_gets_a_command_and_a_route(cli, tagger, monkeypatch):
    class MarkOptions(TaskOptions):
        colour: str = "red"

    assert "No such command" in cli("mark").err
    spec = dataclasses.replace(TASKS["tag"], name="mark", summary="Mark the names.", example="", options=MarkOptions)
    monkeypatch.setitem(TASKS, "mark", spec)
    help_text = cli("mark", "--help").out
    assert "Mark the names." in help_text and "--colour" in help_text
    with running({"tagger": tagger}) as client:
        schemas = answer(client.get("/openapi.json"))["components"]["schemas"]
    assert "colour" in schemas["MarkRequest"]["properties"]
