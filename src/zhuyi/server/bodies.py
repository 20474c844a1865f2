"""Reading request bodies, within limits on their size and on how long they may stall."""

import asyncio

from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope

from zhuyi.config.serve_options import ServerLimits
from zhuyi.server.responses import HTTPError


class BodyReader:
    """Reads any number of request bodies at once, in no more memory than those of a full queue could take."""

    def __init__(self, limits: ServerLimits, stall_timeout: float) -> None:
        self._limits = limits
        self._stall_timeout = stall_timeout
        self._unfinished: dict[asyncio.Timeout, int] = {}
        """The bytes so far of each unfinished body, by its deadline. The one that has stalled longest is first."""

    async def read(self, scope: Scope, receive: Receive) -> bytes | None:
        """Return the whole body, or None if the client disconnects before its end."""
        self._check_size(int(Headers(scope=scope).get("content-length", 0)))
        body = bytearray()
        while True:
            message = await self._receive_chunk(receive, len(body))
            if message["type"] != "http.request":
                return None
            body += message.get("body", b"")
            self._check_size(len(body))
            if not message.get("more_body"):
                return bytes(body)

    def _check_size(self, size: int) -> None:
        if size > self._limits.body_bytes:
            raise HTTPError(str(self._limits.exceeded_error("body_bytes", "The body", size)), 413)

    async def _receive_chunk(self, receive: Receive, bytes_so_far: int) -> Message:
        deadline = asyncio.timeout(self._stall_timeout)
        try:
            async with deadline:
                self._unfinished[deadline] = bytes_so_far
                self._evict_stalled()
                return await receive()
        except TimeoutError:
            raise HTTPError("The server timed out waiting for the rest of the body.", 408) from None
        finally:
            self._unfinished.pop(deadline, None)

    def _evict_stalled(self) -> None:
        """Time out the bodies that have stalled longest, until the others fit in memory."""
        while sum(self._unfinished.values()) > self._limits.queue * self._limits.body_bytes:
            deadline = next(iter(self._unfinished))
            del self._unfinished[deadline]
            if not deadline.expired():
                deadline.reschedule(0)
