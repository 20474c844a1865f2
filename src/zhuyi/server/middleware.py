"""What every request passes first: who may call, how much, and how many at once. It also sees a client leave."""

import asyncio
import contextlib
import hmac
import ipaddress
import time
import traceback
from collections import Counter
from collections.abc import Container
from contextvars import ContextVar
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zhuyi.config.serve_options import ServeOptions
from zhuyi.console import notifier, say
from zhuyi.errors import InputError
from zhuyi.server.bodies import BodyReader
from zhuyi.server.responses import HTTPError, refuse

PATIENCE = 30.0
"""Seconds for which a body may stall, coming or going."""
_LEFT = 499  # As nginx logs it.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 429: {"Retry-After": "1"}}

is_over: ContextVar[asyncio.Event] = ContextVar("is_over")
"""Set once the present request has been answered, or its client has left."""


def has_key(given: object, options: ServeOptions) -> bool:
    wanted = options.api_key
    return not wanted or (isinstance(given, str) and given.isascii() and hmac.compare_digest(given, wanted))


def bearer(headers: Headers) -> str | None:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    return key.strip() if scheme.lower() == "bearer" else None


class GuardMiddleware:
    def __init__(self, app: ASGIApp, options: ServeOptions, is_loopback: bool, keyless: Container[str]) -> None:
        """The `keyless` paths need no key, or check it themselves."""
        self._app, self._options, self._keyless, self._notify = app, options, keyless, notifier(options.quiet)
        self._hosts = {name.lower() for name in ("localhost", options.host, *options.allow_host)}
        self._checks_host = is_loopback or bool(options.allow_host)
        # By whether they have shown the key, so that strangers cannot crowd out those who have.
        self._accepted = Counter[bool]()
        self._readers = {is_known: BodyReader(options.limit, PATIENCE) for is_known in (False, True)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        began, status, is_whole, path = time.monotonic(), _LEFT, False, scope["path"]

        async def noted(message: Message) -> None:
            nonlocal status, is_whole
            status = message.get("status", status)
            is_whole = message["type"] == "http.response.body" and not message.get("more_body")
            await send(message)

        try:
            self._check_caller(Headers(scope=scope), path)
            await self._admit(scope, receive, noted)
        except InputError as refusal:
            await refuse(refusal, path, _HEADERS.get(getattr(refusal, "status", 400)))(scope, receive, noted)
        except asyncio.CancelledError:  # By a second Ctrl-C.
            if status == _LEFT:
                await refuse(HTTPError("The server has been stopped.", 503), path)(scope, receive, noted)
        except Exception as error:
            # Its message may quote a user's text, so only the place is told.
            say(f"error: {type(error).__name__}, at:\n{''.join(traceback.format_tb(error.__traceback__)).rstrip()}")
            if status == _LEFT:
                await refuse(HTTPError("The server failed. Its log says where.", 500), path)(scope, receive, noted)
        if scope["method"] == "POST":
            route, status = getattr(scope.get("route"), "path", "-"), status if is_whole else _LEFT
            self._notify(f"{time.strftime('%F %T')} {route} {status} {1000 * (time.monotonic() - began):.0f} ms")

    def _check_caller(self, headers: Headers, path: str) -> None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        # A page can point its own name at this machine, and the browser then takes the server for that page's own.
        if self._checks_host and not self._is_own(host):
            raise HTTPError("The server does not answer to this Host. It would if started with --allow-host.", 403)
        # A browser sends a form to any server without asking it first.
        is_same = origin.partition("://")[2] == host or headers.get("sec-fetch-site") == "same-origin"
        if origin and not (is_same or {origin, "*"} & {*self._options.allow_origin}):
            raise HTTPError(
                "Pages of this origin may not call. They could if it were started with --allow-origin.", 403
            )
        if path not in self._keyless and not has_key(bearer(headers), self._options):
            raise HTTPError("Give the API key in a header: Authorization: Bearer KEY.", 401, code="invalid_api_key")

    def _is_own(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return "@" not in host and (name in self._hosts or ipaddress.ip_address(name).is_loopback)
        except ValueError:
            return False

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Only what is posted is work, so a full queue still lets the health route answer."""
        if scope["method"] != "POST":
            await self._app(scope, receive, send)
            return
        is_known = has_key(bearer(Headers(scope=scope)), self._options)
        self._check_queue(is_known)
        # A request takes its place only once it is whole, so uploads that stall cannot fill the queue.
        body = await self._readers[is_known].read(scope, receive)
        if body is None:
            return
        self._check_queue(is_known)
        # Parsing holds up all others, and each value would count as a character anyway.
        values = sum(map(body.count, b",[{")) // 4
        self._options.limit.check("request_chars", values, "The body")
        self._accepted[is_known] += 1
        try:
            await self._until_client_leaves(scope, body, receive, send)
        finally:
            self._accepted[is_known] -= 1

    def _check_queue(self, is_known: bool) -> None:
        if self._accepted[is_known] >= self._options.limit.queue:
            raise HTTPError("The server has too many requests waiting. Try again shortly.", 429, code="queue_full")

    async def _until_client_leaves(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        unread: asyncio.Queue[Message] = asyncio.Queue()
        unread.put_nowait({"type": "http.request", "body": body})
        is_over.set(ending := asyncio.Event())
        work, leaving = asyncio.ensure_future(self._app(scope, unread.get, send)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED)
        finally:
            ending.set()
            leaving.cancel()
            work.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await work
