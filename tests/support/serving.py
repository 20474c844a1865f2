"""A server on a thread of the tests' own process, at a free port of loopback."""

import base64
import contextlib
import json
import socket
import threading
import time
from pathlib import Path

import httpx

from tests.support import ROOT
from zhuyi.config.serve_options import ServeOptions
from zhuyi.server import launch

FIXTURES = ROOT / "tests" / "fixtures" / "format-1"
LONG = {"model": "poet", "input": "a", "min_tokens": 4000, "max_tokens": 4000}


@contextlib.contextmanager
def running(models, **options):
    """A client of it. `models` are loaded ones, by name."""
    loaders = {name: lambda model=model: model._loaded for name, model in models.items()}
    server, listener, _ = prepared = launch.prepare(loaders, ServeOptions.parse({"port": 0, "quiet": True} | options))
    thread = threading.Thread(target=prepared.run)
    with httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=60, trust_env=False) as client:
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = True
    thread.join(60)
    assert not thread.is_alive()


def answer(response):
    assert response.status_code == 200, response.text
    return response.json()


def refusal(response, status=400):
    assert response.status_code == status, response.text
    return response.json()["error"]


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    return [json.loads(line.removeprefix("data: ")) for line in response.text.splitlines() if line]


def load_of(client):
    health = answer(client.get("/api/health"))
    return health["waiting"], health["running"]


def connect(client, path, body, length=None):
    """A request that the test can leave unfinished, or leave."""
    content, connection = json.dumps(body).encode(), socket.create_connection(("127.0.0.1", client.base_url.port))
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    connection.sendall(f"{head}Content-Length: {length or len(content)}\r\n\r\n".encode() + content)
    return connection


def wait_until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise TimeoutError


def encoded(path):
    return base64.b64encode(Path(path).read_bytes()).decode()
