"""Starting the server. What can be wrong with its options fails before any model is loaded."""

import contextlib
import ipaddress
import os
import re
import signal
import socket
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple

from zhuyi.config.serve_options import KEY_VARIABLE, ServeOptions
from zhuyi.console import notifier
from zhuyi.data.media.log_mel import LogMelExtractor
from zhuyi.errors import InputError, require, warn

if TYPE_CHECKING:
    from uvicorn import Server

    from zhuyi.inference.model import LoadedModel
    from zhuyi.server.batcher import Batcher

Loaders = Mapping[str, Callable[[], "LoadedModel"]]
"""By the name that requests give."""


class Prepared(NamedTuple):
    server: "Server"
    listener: socket.socket
    batcher: "Batcher"

    def run(self) -> None:
        """Until a signal, and all that it has accepted is answered."""
        with self.listener, contextlib.closing(self.batcher), contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                # uvicorn raises a signal again once it has stopped, which would end the caller too.
                for number in (signal.SIGINT, signal.SIGTERM):
                    stack.callback(signal.signal, number, signal.signal(number, self._stop))
            self.server.run([self.listener])
        if self.server.force_exit:
            raise KeyboardInterrupt

    def _stop(self, *_: object) -> None:
        self.server.should_exit = True


def prepare(loaders: Loaders, options: ServeOptions) -> Prepared:
    uvicorn, *_ = [require(module, "serve", "The server") for module in ("uvicorn", "fastapi", "python_multipart")]
    options = _checked(options)
    listener, notify = _listen(options.host, options.port), notifier(options.quiet)
    thread = ThreadPoolExecutor(1, thread_name_prefix="zhuyi-batch")  # `batcher` says why it loads them too.
    try:
        models = {name: thread.submit(load).result() for name, load in loaders.items()}
        for name, model in models.items():
            for module in (
                ("soundfile", "soxr")
                if isinstance(model.feature_extractor, LogMelExtractor)
                else ("PIL",) * bool(model.feature_extractor)
            ):
                require(module, "image" if module == "PIL" else "audio", name)
    except BaseException:
        thread.shutdown(wait=False)
        listener.close()
        raise
    from zhuyi.server.app import build_app
    from zhuyi.server.batcher import Batcher
    from zhuyi.server.scheduler import Scheduler
    from zhuyi.server.service import Service

    address, port, *_ = listener.getsockname()
    is_loopback = ipaddress.ip_address(address).is_loopback
    if not (is_loopback or options.api_key):
        warn(f"Whoever can reach this machine can use the server. Set {KEY_VARIABLE}, or give --api-key.")
    uses_gpu = any(model.module.device.type != "cpu" for model in models.values())
    service = Service(models, options, Batcher(thread, Scheduler(exclusive=uses_gpu)))
    for name, model in service.models.items():
        notify(f"{name}: {', '.join(model.tasks) or 'traces only'}")
    notify(f"Listening on http://{f'[{address}]' if ':' in address else address}:{port}, with a playground there.")
    # uvicorn's own log has each query string, and so perhaps a user's text.
    settings = {"access_log": False, "log_level": "error", "log_config": None, "server_header": False, "ws": "none"}
    config = uvicorn.Config(build_app(service, is_loopback), lifespan="off", **settings)
    return Prepared(uvicorn.Server(config), listener, service.batcher)


def _checked(options: ServeOptions) -> ServeOptions:
    key = os.environ.get(KEY_VARIABLE) if options.api_key is None else options.api_key
    if key is not None and not re.fullmatch("[!-~]+", key):  # An empty one is most likely a variable that was not set.
        raise InputError(f"The API key (--api-key or {KEY_VARIABLE}) must be ASCII with no spaces, and not empty.")
    origins = [origin.lower().removesuffix("/") for origin in options.allow_origin]
    for origin in origins:
        if not re.fullmatch(r"\*|[a-z][a-z+.-]*://[^/*\s]+", origin):
            raise InputError(f"--allow-origin takes a scheme and a host, as in https://example.com; not {origin!r}.")
    for host in options.allow_host:
        if not re.fullmatch(r"[\w.-]+", host):
            raise InputError(f"--allow-host takes a name with no scheme or port, as in example.com; not {host!r}.")
    return options.model_copy(update={"api_key": key, "allow_origin": origins})


def _listen(host: str, port: int) -> socket.socket:
    try:
        # "localhost" has both kinds of address, and more clients try IPv4.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}. See --host and --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Else an answer's body waits 40 ms for an ACK.
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Else a client that stops reading would keep the server from ending.
        from zhuyi.server.middleware import PATIENCE

        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(1000 * PATIENCE))
    return listener
