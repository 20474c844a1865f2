"""Building responses: JSON, downloads, server-sent events, and errors in the format of each protocol."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

import pydantic_core
from fastapi.responses import JSONResponse, StreamingResponse

from zhuyi.console import on_one_line, shortened
from zhuyi.errors import InputError

_BINARY = "application/octet-stream"
DOWNLOAD_RESPONSE: dict[str, Any] = {"content": {_BINARY: {}}}
"""Describes a download for OpenAPI."""

_DOWNLOAD_CHUNK_BYTES = 2**16
_MAX_MESSAGE_LENGTH = 1000
_OPENAI_ERROR_TYPES = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}


class HTTPError(InputError):
    """An error with an HTTP status. Only OpenAI's protocol reports its `code` and `param`."""

    def __init__(self, message: str, status: int = 400, *, code: str | None = None, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param


def to_json(content: Any) -> bytes:
    """Serialize to JSON, with null for infinity and NaN, and "?" for a lone surrogate, which UTF-8 cannot hold."""
    try:
        return pydantic_core.to_json(content, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:
        without_surrogates = json.dumps(content, ensure_ascii=False).encode(errors="replace")
        return to_json(json.loads(without_surrogates))


class SafeJSONResponse(JSONResponse):
    """A JSON response that never fails on the numbers or text in it."""

    def render(self, content: Any) -> bytes:
        return to_json(content)


def download_response(name: str, content: bytes) -> StreamingResponse:
    """Send a file that a browser saves and never shows, so an uploaded page cannot run in the server's origin."""

    async def chunks() -> AsyncIterator[bytes]:  # Sent whole, it would be copied for each client that is slow.
        for start in range(0, len(content), _DOWNLOAD_CHUNK_BYTES):
            yield content[start : start + _DOWNLOAD_CHUNK_BYTES]

    ascii_name = re.sub(r"[^\w .()+-]", "_", name, flags=re.ASCII)  # For clients that do not know RFC 6266.
    headers = {
        "Content-Disposition": f"attachment; filename=\"{ascii_name}\"; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Length": str(len(content)),
        "Cache-Control": "no-store",
        "X-Content-Type-Options": "nosniff",
    }
    return StreamingResponse(chunks(), media_type=_BINARY, headers=headers)


def flags_to_keys(message: str) -> str:
    """Rewrite the command-line flags in a message as the keys of a request, so that `--top-k` becomes `top_k`.

    `--limit` and `--allow-...` stay, since they are flags of the server itself.
    """
    message = message.replace("Raise it with --limit", "The server takes more if it is started with --limit")
    return re.sub(r"(?<![^ (])--(?!limit|allow)([a-z][a-z-]+)", lambda flag: flag[1].replace("-", "_"), message)


def error_response(error: InputError, path: str, headers: Mapping[str, str] | None = None) -> SafeJSONResponse:
    """Build the response for an error, in the format of the protocol that `path` belongs to."""
    return SafeJSONResponse(_error_body(error, path), _as_http_error(error).status, headers)


def _as_http_error(error: InputError) -> HTTPError:
    return error if isinstance(error, HTTPError) else HTTPError(str(error))


def _error_body(error: InputError, path: str) -> dict[str, Any]:
    message = shortened(flags_to_keys(str(error)), _MAX_MESSAGE_LENGTH)
    if not path.startswith("/v1/"):
        return {"error": message}
    error = _as_http_error(error)
    error_type = _OPENAI_ERROR_TYPES.get(error.status, "invalid_request_error")
    return {"error": {"message": message, "type": error_type, "param": error.param, "code": error.code}}


async def event_stream(events: AsyncGenerator[Any, None], path: str) -> StreamingResponse:
    """Send the events as server-sent events. The first is awaited here, so that a bad request still gets its status."""
    first = await anext(events)

    async def frames() -> AsyncIterator[bytes]:
        try:
            yield _event_frame(first)
            async for event in events:
                yield _event_frame(event)
                await asyncio.sleep(0)  # Many events may be ready at once, so let other requests run between them.
        except InputError as error:
            yield _event_frame(_error_body(error, path))
        finally:
            await events.aclose()

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # The second is for nginx.
    return StreamingResponse(frames(), media_type="text/event-stream", headers=headers)


def _event_frame(event: Any) -> bytes:
    data = event if isinstance(event, str) else on_one_line(to_json(event).decode())
    return f"data: {data}\n\n".encode()
