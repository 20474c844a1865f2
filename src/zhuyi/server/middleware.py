"""The middleware that every request passes first: access control, size and queue limits, disconnects and logging."""

import asyncio
import contextlib
import hmac
import ipaddress
import re
import time
import traceback
from collections import Counter
from contextvars import ContextVar
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zhuyi.config.serve_options import ServeOptions
from zhuyi.console import notifier, say
from zhuyi.errors import InputError
from zhuyi.server.bodies import BodyReader
from zhuyi.server.responses import HTTPError, error_response

MULTIPART = "multipart/form-data"
STALL_TIMEOUT = 30.0
"""Seconds for which the body of a request or of a response may stall."""
_CLIENT_CLOSED_REQUEST = 499  # The status that nginx logs for this.
_ERROR_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 429: {"Retry-After": "1"}}
_JSON_MARKS_PER_CHARACTER = 4  # So many commas and opening brackets count as one character against `request_chars`.

request_finished: ContextVar[asyncio.Event] = ContextVar("request_finished")
"""Set once the current request has been answered, or its client has disconnected."""


def is_authorized(key: object, options: ServeOptions) -> bool:
    """Tell whether `key` is the server's API key, or the server needs none."""
    if not options.api_key:
        return True
    return isinstance(key, str) and key.isascii() and hmac.compare_digest(key, options.api_key)


def bearer_token(headers: Headers) -> str | None:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def media_type(headers: Headers) -> str:
    """Return the type of a request's body, without parameters such as its charset."""
    return headers.get("content-type", "").partition(";")[0].strip().lower()


class _ResponseTracker:
    """Wraps ASGI's `send`, and notes how much of the response has been sent."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self.status: int | None = None
        self.is_complete = False

    async def __call__(self, message: Message) -> None:
        self.status = message.get("status", self.status)
        self.is_complete = message["type"] == "http.response.body" and not message.get("more_body")
        await self._send(message)


class GuardMiddleware:
    """Rejects requests that are not allowed or do not fit, and cancels those whose client disconnects."""

    def __init__(self, app: ASGIApp, options: ServeOptions, is_loopback: bool, public_paths: re.Pattern[str]) -> None:
        """The `public_paths` need no API key, or check it themselves."""
        self._app = app
        self._options = options
        self._public_paths = public_paths
        self._notify = notifier(options.quiet)
        self._allowed_hosts = {name.lower() for name in ("localhost", options.host, *options.allow_host)}
        self._checks_host = is_loopback or bool(options.allow_host)
        # Requests with and without the key are counted apart, so that strangers cannot crowd out those who have it.
        self._in_progress = Counter[bool]()
        self._body_readers = {authorized: BodyReader(options.limit, STALL_TIMEOUT) for authorized in (False, True)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start_time = time.monotonic()
        path = scope["path"]
        response = _ResponseTracker(send)

        async def send_error(error: InputError) -> None:
            headers = _ERROR_HEADERS.get(error.status) if isinstance(error, HTTPError) else None
            await error_response(error, path, headers)(scope, receive, response)

        try:
            self._check_access(Headers(scope=scope), path)
            await self._admit(scope, receive, response)
        except InputError as error:
            await send_error(error)
        except asyncio.CancelledError:  # By a second Ctrl-C.
            if response.status is None:
                await send_error(HTTPError("The server has been stopped.", 503))
        except Exception as error:
            # The error's message may quote a user's text, so only its type and traceback are logged.
            say(f"error: {type(error).__name__}, at:\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}")
            if response.status is None:
                await send_error(HTTPError("The server failed. Its log says where.", 500))
        if scope["method"] == "POST":
            self._log(scope, response, time.monotonic() - start_time)

    def _log(self, scope: Scope, response: _ResponseTracker, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "-")
        status = response.status if response.is_complete else _CLIENT_CLOSED_REQUEST
        self._notify(f"{time.strftime('%F %T')} {route} {status} {1000 * seconds:.0f} ms")

    def _check_access(self, headers: Headers, path: str) -> None:
        """Check the Host, Origin and Authorization headers."""
        host = headers.get("host", "").lower()
        # DNS rebinding: a page can point its own name at this machine, and the browser then lets it call the server.
        if self._checks_host and not self._is_allowed_host(host):
            raise HTTPError("This Host is not allowed. To allow it, start the server with --allow-host.", 403)
        # Cross-site request forgery: a browser sends a form to any server without asking it first.
        origin = headers.get("origin", "").lower()
        is_same_origin = origin.partition("://")[2] == host or headers.get("sec-fetch-site") == "same-origin"
        is_allowed_origin = origin in self._options.allow_origin or "*" in self._options.allow_origin
        if origin and not (is_same_origin or is_allowed_origin):
            raise HTTPError("This Origin is not allowed. To allow it, start the server with --allow-origin.", 403)
        if not self._public_paths.fullmatch(path) and not is_authorized(bearer_token(headers), self._options):
            raise HTTPError("Give the API key in a header: Authorization: Bearer KEY.", 401, code="invalid_api_key")

    def _is_allowed_host(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return "@" not in host and (name in self._allowed_hosts or ipaddress.ip_address(name).is_loopback)
        except ValueError:
            return False

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Read the body, and run the request if the queue has space for it."""
        if scope["method"] != "POST":  # Only these are work, so the health route answers while the queue is full.
            await self._app(scope, receive, send)
            return
        authorized = is_authorized(bearer_token(Headers(scope=scope)), self._options)
        self._check_queue(authorized)
        # A request enters the queue only once it is complete, so uploads that stall cannot fill it.
        body = await self._body_readers[authorized].read(scope, receive)
        if body is None:
            return
        self._check_queue(authorized)
        # Parsing JSON blocks the event loop, so a body with very many values is rejected unparsed. Each value would
        # count as a character anyway. The commas of an uploaded file say nothing.
        if media_type(Headers(scope=scope)) != MULTIPART:
            json_marks = body.count(b",") + body.count(b"[") + body.count(b"{")
            self._options.limit.check("request_chars", json_marks // _JSON_MARKS_PER_CHARACTER, "The body")
        self._in_progress[authorized] += 1
        try:
            await self._run_until_disconnect(scope, body, receive, send)
        finally:
            self._in_progress[authorized] -= 1

    def _check_queue(self, authorized: bool) -> None:
        if self._in_progress[authorized] >= self._options.limit.queue:
            raise HTTPError("The server has too many requests waiting. Try again shortly.", 429, code="queue_full")

    async def _run_until_disconnect(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Run the application on a body that has already been read, and cancel it if the client disconnects."""
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        finished = asyncio.Event()
        request_finished.set(finished)
        handler = asyncio.ensure_future(self._app(scope, messages.get, send))
        disconnect = asyncio.ensure_future(receive())
        try:
            await asyncio.wait([handler, disconnect], return_when=asyncio.FIRST_COMPLETED)
        finally:
            finished.set()
            disconnect.cancel()
            handler.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await handler
