"""Keeping results for a later request, in memory and within limits on their size and age."""

import asyncio
import secrets
from typing import Any, NamedTuple, TypeVar

from zhuyi.config.serve_options import ServerLimits
from zhuyi.server.responses import HTTPError

Result = TypeVar("Result")
_TOKEN_BYTES = 16
_OVERHEAD_BYTES = 2000  # For an entry's name, options and timer, so that tiny results are bounded in number too.


class _Entry(NamedTuple):
    result: Any
    size: int
    expiry: asyncio.TimerHandle


class ResultStore:
    """Holds each result under a random token. Only the event loop's thread may call its methods."""

    def __init__(self, limits: ServerLimits) -> None:
        self._limits = limits
        self._entries: dict[str, _Entry] = {}
        """The oldest is first."""
        self._size = 0

    def add(self, result: object, size: int) -> str:
        """Keep a result of `size` bytes, and return its token. The oldest results go if there is no space."""
        size += _OVERHEAD_BYTES
        self._limits.check("result_bytes", size, "The result")
        while self._size + size > self._limits.result_bytes:
            self._remove(next(iter(self._entries)))
        token = secrets.token_hex(_TOKEN_BYTES)
        expiry = asyncio.get_running_loop().call_later(self._limits.result_seconds, self._remove, token)
        self._entries[token] = _Entry(result, size, expiry)
        self._size += size
        return token

    def get(self, token: str, kind: type[Result]) -> Result:
        """Return the result that has this token, if it is of this kind."""
        entry = self._entries.get(token)
        if entry is None or not isinstance(entry.result, kind):
            raise HTTPError("The server does not have this file, or no longer. Translate it again.", 404)
        return entry.result

    def _remove(self, token: str) -> None:
        entry = self._entries.pop(token)
        entry.expiry.cancel()
        self._size -= entry.size
