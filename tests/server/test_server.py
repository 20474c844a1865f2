"""The server's own routes."""

import re
from pathlib import Path

import pytest

import zhuyi
from tests.support import write
from tests.support.media import picture, recording
from tests.support.serving import FIXTURES, answer, encoded, events, refusal

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


@pytest.mark.parametrize(
    "name, task, text, options",
    [
        ("zh-en", "translate", "汤姆追逐杰瑞。玛丽唱歌。", {"n_best": 2, "align": True}),
        ("t5", "translate", "A dog runs.", {"target_lang": "fr", "max_tokens": 5}),
        ("t5", "summarize", "A dog runs.", {"max_tokens": 5, "min_tokens": 0}),
        ("llama", "generate", "Tom", {"max_tokens": 5, "temperature": 1, "seed": 3}),
        ("llama", "chat", "Who?", {"max_tokens": 5, "history": [{"role": "system", "content": "Tom"}]}),
        ("bert-fill", "fill", "Tom [MASK]", {"top_k": 2}),
        ("bert-classify", "classify", "Tom", {"pair": "Jerry"}),
        ("bert-tag", "tag", "Tom in New York", {}),
        ("bert-answer", "answer", "Who came?", {"context": "Tom came."}),
    ],
)
def test_a_route_gives_the_records_of_the_python_api(client, models, name, task, text, options):
    for given in (text, [text, "", text]):
        results = answer(client.post(f"/api/{task}", json={"model": name, "input": given, **options}))["results"]
        assert [it.pop("index") for it in results] == list(range(len(results)))
        assert results == getattr(models[name], task)([text] if given is text else given, details=True, **options)


def test_files_come_as_base64_and_never_by_name(client, models):
    image, sound = picture("a.png"), recording("a.wav")
    [result] = answer(client.post("/api/transcribe", json={"input": encoded(sound)}))["results"]
    assert result["text"] == models["transcriber"].transcribe(sound) and "file" not in result
    both = answer(client.post("/api/caption", json={"input": ["AAAA", f"data:image/png;base64,{encoded(image)}"]}))
    assert both["results"][1]["text"] == models["captioner"].caption(image)
    assert both["results"][0]["error"].startswith("Cannot read input 1: it is no JPEG")
    assert refusal(client.post("/api/caption", json={"input": "AAAA"})).startswith("Cannot read input 1:")
    for route in ("caption", "trace"):
        named = {"model": "captioner", "input": str(Path(image).absolute())}
        assert "not a path or a URL" in refusal(client.post(f"/api/{route}", json=named))


def test_a_playlist_opens_no_other_file(client):
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{Path(recording('a.wav')).absolute()}\n#EXT-X-ENDLIST\n"
    assert "Cannot read" in refusal(client.post("/api/transcribe", json={"input": encoded(write("a", playlist))}))


def test_a_trace_comes_in_each_format(client, model):
    body, trace = {"model": "zh-en", "input": "汤姆追逐杰瑞", "layers": [1]}, model.trace("汤姆追逐杰瑞", layers=1)
    saved = write("t.safetensors", client.post("/api/trace", json=body | {"format": "safetensors"}).content)
    assert (zhuyi.Trace.load(saved).weights("cross") == trace.weights("cross")).all()
    assert answer(client.post("/api/trace", json=body))["axes"]["target"]["text"] == trace.target
    assert client.post("/api/trace", json=body | {"format": "html", "view": "lines"}).text == trace.html(view="lines")
    assert "unfamiliar" in client.post("/api/trace", json=body | {"input": "Hallo Welt"}).headers["Zhuyi-Warnings"]


def test_the_trace_of_a_chat_holds_its_history(client):
    body = {"input": "Who?", "target": "Mary", "history": [{"role": "user", "content": "Tom"}]}
    body["history"].append({"role": "assistant", "content": "park"})
    traced = answer(client.post("/api/trace", json=body | {"task": "chat"}))
    assert re.search(r"Tom.*park.*Who\?.*Mary$", traced["axes"]["source"]["text"], re.DOTALL)
    assert "takes a history" in refusal(client.post("/api/trace", json=body | {"model": "zh-en"}))


def test_the_streamed_pieces_join_to_the_response(client):
    body = {"model": "poet", "input": ["a", "b"], "min_tokens": 12, "max_tokens": 12, "seed": 1}
    *pieces, whole = events(client.post("/api/generate", json=body | {"stream": True}))
    assert whole == answer(client.post("/api/generate", json=body)) and len(pieces) > 4
    for index, result in enumerate(whole["results"]):
        assert "".join(piece["text"] for piece in pieces if piece["index"] == index) == result["text"]


def test_languages_choose_the_model(client):
    for name, given in (("t5", {"target_lang": "fr"}), ("zh-en", {"source_lang": "Chinese"})):
        assert answer(client.post("/api/translate", json={"input": "", **given}))["model"] == name


def test_a_flag_is_a_warning_for_the_client(client):
    told = answer(client.post("/api/translate", json={"model": "zh-en", "input": ["猫", "Das ist ein Haus"]}))
    assert any(warning.startswith("Input 2 looks unlike the training text") for warning in told["warnings"])


@pytest.mark.parametrize(
    "changes, status, words",
    [
        ({"model": "zh-eng"}, 404, "Did you mean 'zh-en'?"),
        ({"model": str(FIXTURES / "tagger")}, 404, "Unknown model"),
        ({"model": "google-t5/t5-small"}, 404, "Unknown model"),
        ({"model": None}, 400, 'Choose with "model": zh-en, t5.'),
        ({"model": "bert-tag"}, 400, "bert-tag has no head for translate"),
        ({"bean": 2}, 400, "Did you mean 'beam'?"),
        ({"limit": {"beam": 999}}, 400, "Unknown parameter 'limit'"),
        ({"beam": 0}, 400, "beam is wrong"),
        ({"beam": 2, "top_k": 2}, 400, "(beam) or sampling (temperature, top_k and top_p)"),
        ({"beam": 17}, 400, "limit beam=16"),
        ({"max_tokens": 5000}, 400, "limit tokens=4,096"),
        ({"min_tokens": 10**30}, 400, "limit tokens=4,096"),
        ({"input": "猫" * 100_001}, 400, "limit request_chars=100,000"),
        ({"input": ["猫"] * 1001}, 400, "limit inputs=1,000"),
        ({"input": None}, 400, "input is required"),
        ({"input": ["猫", None]}, 400, "input.1 is wrong"),
        ({"input": ["猫"] * 100, "prompt": "a" * 1000}, 400, "limit request_chars=100,000"),
        ({"input": [[]] * 300_000}, 400, "The body is past the limit request_chars"),
        ({"ablate": ["cross:9:9"]}, 400, "names no head"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_told_what_is_wrong(client, changes, status, words):
    body = {"model": "zh-en", "input": "猫"} | changes
    assert words in refusal(client.post("/api/translate", json=body), status)


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b"\xff", b"[" * 100_000, b'{"\\ud800": 1}'], ids=len)
@pytest.mark.parametrize("path", ["/api/translate", "/translate"])
def test_a_body_that_is_no_json_object_is_refused(client, path, content):
    assert refusal(client.post(path, content=content, headers={"Content-Type": "application/json"}))


def test_extreme_options_neither_fail_nor_stall(client):
    asked = {"input": "Who?", "context": "Tom came."}
    assert answer(client.post("/api/answer", json=asked | {"max_tokens": 10**30})) == answer(
        client.post("/api/answer", json=asked)
    )
    assert "as layers" in refusal(client.post("/api/trace", json={"input": "a", "layers": "0-9999," * 300 + "0"}))
    turns = [{"role": role, "content": "Tom"} for role in ("user", "assistant")] * 500
    replies = [
        answer(client.post("/api/chat", json={"input": "Who?", "history": it, "max_tokens": 3}))
        for it in (turns, turns[:100])
    ]
    assert replies[0] == replies[1] and "start_unread" in replies[0]["results"][0]["flags"]


def test_a_forgotten_content_type_is_named(client):
    assert "Content-Type: application/json" in refusal(client.post("/api/tag", data={"input": "Tom"}))
