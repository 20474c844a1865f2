"""Receiving the bodies of requests, within limits on their size and on how long they may stall."""

import asyncio

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope

from zhuyi.config.serve_options import ServerLimits
from zhuyi.server.responses import HTTPError


class BodyReader:
    """Reads any number of bodies at once, in as much memory as those of a full queue could take."""

    def __init__(self, limits: ServerLimits, patience: float) -> None:
        """A body may stall for `patience` seconds."""
        self._limits, self._patience = limits, patience
        self._waiting: dict[asyncio.Timeout, int] = {}
        """The bytes so far of each unfinished body, by its deadline. The one that has stalled longest is first."""

    async def read(self, scope: Scope, receive: Receive) -> bytes | None:
        """Return the whole body, or None if the client leaves before its end."""
        body, announced = bytearray(), int(Headers(scope=scope).get("content-length", 0))
        self._check_size(announced)
        while True:
            message = await self._next_part(receive, len(body))
            if message["type"] != "http.request":
                return None
            body += message.get("body", b"")
            self._check_size(len(body))
            if not message.get("more_body"):
                return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise HTTPError(str(self._limits.refusal("body_bytes", "The body", size)), 413)

    async def _next_part(self, receive: Receive, size: int) -> Message:
        deadline = asyncio.timeout(self._patience)
        try:
            async with deadline:
                self._waiting[deadline] = size
                self._drop_excess()
                return await receive()
        except TimeoutError:
            raise HTTPError("The server has given up waiting for the rest of the body.", 408) from None
        finally:
            self._waiting.pop(deadline, None)

    def _drop_excess(self) -> None:
        """Time out the bodies that have stalled longest, until the others fit in memory."""
        while sum(self._waiting.values()) > self._limits.queue * self._limits.body_bytes:
            deadline = next(iter(self._waiting))
            del self._waiting[deadline]
            if not deadline.expired():
                deadline.reschedule(0)
