"""Models by name, from a mock of the Hub on the loopback interface."""

import hashlib
import http.server
import json
import os
import shutil
import threading
import time
import urllib.parse
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest

import zhuyi
from tests.support import spawn, write
from tests.support.checkpoints import changed

NAME, COMMIT = "someone/tiny-gpt", "1" * 40
COMMAND = ("generate", NAME, "Tom", "--max-tokens", 3)


class Mirror(http.server.ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.address = folder, f"http://127.0.0.1:{self.server_port}"
        self.asked, self.sent, self.status, self.waits = [], [], {}, []
        self.failures = {}
        """By method and file, the statuses and headers of the next answers."""
        self.revisions = {"main": (COMMIT, folder), COMMIT: (COMMIT, folder)}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        name, _, file = self.path[1:].partition("/resolve/")
        revision, _, file = file.partition("/")
        commit, folder = self.server.revisions.get(urllib.parse.unquote(revision), (COMMIT, Path("nowhere")))
        path = folder / file
        self.server.asked.append(path.name)
        found = name == NAME and path.is_file()
        status = self.server.status.get((self.command, path.name), self.server.status.get("all", 200 if found else 404))
        status, headers = (self.server.failures.get((self.command, path.name)) or [(status, {})]).pop(0)
        content = path.read_bytes() if status == 200 else b""
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.send_header("X-Repo-Commit", commit)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET" and content:
            self.server.sent.append(path.name)
            self.wfile.write(content)

    do_GET = do_HEAD

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(checkpoint, monkeypatch, tmp_path):
    with Mirror(changed(checkpoint("gpt2")).absolute()) as server:
        (server.folder / "pytorch_model.bin").write_bytes(b"not needed")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        values = {"ENDPOINT": server.address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        values |= {name: str(tmp_path / "home" / name) for name in ("HF_HUB_CACHE", "HF_ASSETS_CACHE", "HF_TOKEN_PATH")}
        for name, value in values.items():
            monkeypatch.setattr(huggingface_hub.constants, name, value)
        monkeypatch.delenv("HF_TOKEN", raising=False)
        clock = SimpleNamespace(sleep=server.waits.append, time=time.time)
        monkeypatch.setattr("zhuyi.pretrained.retries.time", clock)
        yield server
        server.shutdown()


def test_the_command_follows_hf_endpoint_shows_progress_and_fetches_only_what_it_needs(cli, mirror):
    plain = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
    own = {"HF_ENDPOINT": mirror.address, "HF_HOME": str(Path("home").absolute()), "TQDM_POSITION": "-1"}
    out, err = spawn(*COMMAND, env=plain | own).communicate()
    assert out == cli("generate", "copy", *COMMAND[2:]).out and out.strip()
    assert f"Downloading {NAME} from {mirror.address}." in err and "model.safetensors: 100%" in err
    needed = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
    assert sorted(mirror.sent) == needed


def test_a_cached_model_loads_without_a_request(cli, mirror):
    first = cli(*COMMAND)
    mirror.asked.clear()
    assert cli(*COMMAND) == (0, first.out, "") and mirror.asked == []


def test_a_failed_download_is_reported_and_resumed_next_time(cli, mirror):
    mirror.status["GET", "model.safetensors"] = 403
    assert "The download of model.safetensors" in cli(*COMMAND).refusal
    mirror.status = {"all": 503}
    assert "cannot be reached" in cli(*COMMAND).refusal
    mirror.status, mirror.sent = {}, []
    assert cli(*COMMAND).lines and mirror.sent == ["model.safetensors"]


def test_a_refused_request_is_not_cached_as_a_missing_file(cli, mirror):
    mirror.status["HEAD", "model.safetensors"] = mirror.status["HEAD", "pytorch_model.bin"] = 403
    assert "is incomplete" in cli(*COMMAND).refusal
    mirror.status = {"all": 401}
    assert "HF_TOKEN" in cli(*COMMAND).refusal
    mirror.status = {}
    assert cli(*COMMAND).lines


def test_an_unknown_name_and_a_server_that_is_down_are_told_apart(cli, mirror):
    assert "gives no model of that name" in cli("info", "someone/else").refusal
    mirror.status = {"all": 503}
    assert "HF_ENDPOINT names a mirror" in cli("info", NAME).refusal


def test_another_family_is_refused_before_its_weights_are_fetched(cli, mirror):
    changed(mirror.folder, model_type="mamba")
    assert "zhuyi runs" in cli(*COMMAND).refusal and mirror.sent == ["config.json"]


def test_only_a_valid_hub_name_causes_a_request(cli, mirror):
    Path("models/de-en").mkdir(parents=True)
    assert "models/de-en" in cli("info", "models/de-em").refusal
    for name in ("de-en", "./a/b", "a/b/c", "a/b@", "a/b@../c", "模型/b"):
        assert cli("info", name).refusal
    assert mirror.asked == []


def test_a_rate_limited_request_is_retried_after_the_requested_wait(cli, mirror):
    mirror.failures = {
        ("HEAD", "config.json"): [(429, {"Retry-After": "7"}), (502, {})],
        ("HEAD", "generation_config.json"): [(429, {"RateLimit": '"resolvers";r=0;t=12'})],
        ("GET", "model.safetensors"): [(500, {})],
    }
    outcome = cli(*COMMAND)
    assert outcome.lines and not outcome.warnings and "generation_config.json" in mirror.sent
    assert mirror.waits == [7, 1, 12, 0.5]


def test_a_long_retry_wait_is_reported_instead_of_waited_for(cli, mirror):
    mirror.failures = {("HEAD", "config.json"): [(429, {"Retry-After": "300"})]}
    assert "asks for a wait of 300 s" in cli(*COMMAND).refusal and mirror.waits == []


@pytest.mark.parametrize("revision", ["v1.0", "refs/pr/3", "2" * 40])
def test_a_name_may_pin_a_revision(cli, mirror, revision):
    older = shutil.copytree(mirror.folder, Path("older").absolute())
    write(older / "generation_config.json", '{"max_new_tokens": 2}')
    mirror.revisions |= dict.fromkeys([revision, "2" * 40], ("2" * 40, older))
    pinned, wanted = f"{NAME}@{revision}", cli("generate", "older", "Tom").lines
    assert cli("generate", NAME, "Tom").lines != wanted == cli("generate", pinned, "Tom").lines
    mirror.asked.clear()
    assert [zhuyi.load(pinned).generate("Tom")] == wanted and mirror.asked == []


def test_a_base_keeps_its_revision_and_a_wrong_one_is_refused(cli, mirror):
    text = write("a.txt", "".join(f"Tom chases {'a ' * number}cat.\n" for number in range(20)))
    assert cli("train", "generate", text, "--base", f"{NAME}@{COMMIT}", "--steps=1", "-o", "tuned").status == 0
    assert json.loads(Path("tuned/zhuyi.json").read_text())["base"]["name"] == f"{NAME}@{COMMIT}"
    assert "no model of that name and revision" in cli("info", f"{NAME}@v2").refusal
    mirror.revisions["3" * 40] = mirror.revisions["main"]  # As a mirror that has only the newest commit.
    assert "in the place of" in cli("info", f"{NAME}@{'3' * 40}").refusal
