"""The server's limits, its access control, and how it starts and ends."""

import contextlib
import json
import os
import platform
import re
import signal
import socket
import subprocess
import sys

import httpx
import pytest

import zhuyi
from tests.support import spawn
from tests.support.serving import FIXTURES, LONG, answer, connect, events, refusal, running
from zhuyi.server import middleware

pytestmark = pytest.mark.filterwarnings("ignore::zhuyi.InputWarning")


def test_uploads_that_stall_take_no_place_in_the_queue(model):
    with running({"zh-en": model}, limit={"queue": 2}) as client, contextlib.ExitStack() as stack:
        for _ in range(5):
            stack.enter_context(connect(client, "/api/translate", {}, length=50))
        assert answer(client.post("/api/translate", json={"input": "猫"}))


def test_the_upload_that_has_stalled_longest_goes_when_memory_is_short(model):
    limits, part = {"queue": 2, "body_bytes": 100}, {"input": "a" * 70}
    with running({"zh-en": model}, limit=limits) as client, contextlib.ExitStack() as stack:
        uploads = []
        for _ in range(3):
            uploads.append(stack.enter_context(connect(client, "/api/translate", part, len(json.dumps(part)) + 1)))
            assert answer(client.post("/api/translate", json={"input": "猫"}))
        uploads[1].sendall(b" ")
        uploads[2].sendall(b" ")
        assert [upload.recv(12) for upload in uploads] == [b"HTTP/1.1 408", b"HTTP/1.1 200", b"HTTP/1.1 200"]


def test_a_body_that_is_too_large_or_stalls_is_refused(models, monkeypatch):
    monkeypatch.setattr(middleware, "STALL_TIMEOUT", 0.2)
    with running({"zh-en": models["zh-en"]}, limit={"body_bytes": 100}) as client:
        for content in (b" " * 101, iter([b" " * 60] * 2)):
            assert "body_bytes=100" in refusal(client.post("/api/translate", content=content), 413)
        with connect(client, "/api/translate", {}, length=50) as stalled:
            assert stalled.recv(100).startswith(b"HTTP/1.1 408")


@pytest.mark.skipif(not hasattr(socket, "TCP_USER_TIMEOUT"), reason="Only Linux has that timeout")
def test_a_client_that_stops_reading_does_not_keep_the_server_from_ending(models, monkeypatch):
    monkeypatch.setattr(middleware, "STALL_TIMEOUT", 0.3)
    monkeypatch.setattr("zhuyi.server.routes.serialize_trace", lambda *_: bytes(30_000_000))
    with contextlib.ExitStack() as stack, running({"zh-en": models["zh-en"]}) as client:
        stalled = stack.enter_context(connect(client, "/api/trace", {"input": "猫"}))
        assert stalled.recv(12) == b"HTTP/1.1 200"


def test_other_hosts_and_origins_are_refused_unless_allowed(client, models):
    foreign, form = {"Origin": "https://example.com"}, {"q": "猫", "source": "zh", "target": "en"}
    for host in ("example.com", "localhost.example.com", "example.com@localhost", "[", ""):
        assert "--allow-host" in refusal(client.get("/api/models", headers={"Host": host}), 403)
    for host in ("localhost:1", "[::1]:8000"):
        assert answer(client.post("/translate", data=form, headers={"Host": host, "Origin": f"http://{host}"}))
    refused = client.post("/translate", data=form, headers=foreign)
    assert "--allow-origin" in refusal(refused, 403) and "access-control-allow-origin" not in refused.headers

    with running({"zh-en": models["zh-en"]}, allow_origin="https://example.com/", allow_host="example.org") as client:
        asking = foreign | {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
        for allowed in (client.options("/translate", headers=asking), client.get("/languages", headers=foreign)):
            assert allowed.status_code == 200 and allowed.headers["access-control-allow-origin"] == foreign["Origin"]
        assert answer(client.get("/languages", headers={"Host": "Example.org"}))
        assert refusal(client.get("/languages", headers={"Origin": "https://example.net"}), 403)


def test_a_key_guards_every_route_that_works(model, monkeypatch):
    monkeypatch.setenv("ZHUYI_API_KEY", "sesame")
    with running({"zh-en": model}) as client:
        paths = answer(client.get("/openapi.json"))["paths"]
        for headers in ({}, {"Authorization": "Bearer sesam"}, {"Authorization": "Bearer 芝麻".encode()}):
            statuses = {path: client.request(min(it), path, headers=headers).status_code for path, it in paths.items()}
            opened = {path: status for path, status in statuses.items() if status != 401}
            assert opened == {
                **dict.fromkeys(["/api/health", "/languages", "/frontend/settings"], 200),
                **dict.fromkeys(["/translate", "/translate_file", "/detect"], 403),
                "/download_file/{filename}": 404,
            }
        assert answer(client.get("/api/models", headers={"Authorization": "Bearer sesame"}))[0]["name"] == "zh-en"


def test_what_cannot_be_served_is_refused_at_the_start(cli, client, trained):
    assert "in use" in cli("serve", trained, "--port", client.base_url.port).refusal
    assert "Two models are called zh-en" in cli("serve", trained, trained).refusal
    assert "not empty" in cli("serve", trained, "--api-key", "").refusal
    assert "a scheme and a host" in cli("serve", trained, "--allow-origin", "example.com").refusal
    assert "Did you mean 'queue'?" in cli("serve", trained, "--limit", "queu=1").refusal
    assert "is no folder" in cli("serve", "./nothing", "--port", 0).refusal


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM that a process can catch")
@pytest.mark.slow
def test_the_command_listens_on_loopback_and_sigterm_finishes_what_was_accepted():
    with spawn("serve", f"poet={FIXTURES / 'language-model'}", "--port", 0) as process:
        address = next(filter(None, (re.search(r"http://127\.0\.0\.1:\d+", line) for line in process.stderr)))[0]
        body = LONG | {"min_tokens": 500, "max_tokens": 500, "stream": True}
        with httpx.stream("POST", f"{address}/api/generate", json=body, trust_env=False, timeout=60) as response:
            process.send_signal(signal.SIGTERM)
            response.read()
        assert events(response)[-1]["results"][0]["tokens"] == 500
        assert process.wait(30) == 0 and "Traceback" not in process.stderr.read()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="The pools are glibc's")
@pytest.mark.parametrize(("variables", "pools"), [({}, 1), ({"MALLOC_ARENA_MAX": "2"}, 2)])
def test_the_commands_threads_share_one_pool_of_memory_unless_the_user_says_otherwise(variables, pools):
    script = """
import ctypes, threading, zhuyi.api, zhuyi.cli
def serve(*models, **options):
    (thread := threading.Thread(target=bytearray, args=[10_000])).start()
    thread.join()
    ctypes.CDLL(None).malloc_stats()
zhuyi.api.serve = serve
zhuyi.cli.run(["serve", "any"])
"""
    inherited = {name: value for name, value in os.environ.items() if name != "MALLOC_ARENA_MAX"}
    done = subprocess.run([sys.executable, "-c", script], env=inherited | variables, capture_output=True, text=True)
    assert done.stderr.count("Arena ") == pools


def test_beyond_loopback_any_host_is_answered_and_a_missing_key_is_a_warning(models, monkeypatch):
    monkeypatch.setattr("ipaddress.IPv4Address.is_loopback", False)
    with pytest.warns(zhuyi.InputWarning, match="Anyone who can reach"), running({"zh-en": models["zh-en"]}) as client:
        assert answer(client.get("/languages", headers={"Host": "example.com"}))
