"""What is sent back: JSON, events, and refusals in the shape that each protocol has for them."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from typing import Any

import pydantic_core
from fastapi.responses import JSONResponse, StreamingResponse

from zhuyi.console import on_one_line, shortened
from zhuyi.errors import InputError


class HTTPError(InputError):
    def __init__(self, message: str, status: int = 400, *, code: str | None = None, param: str | None = None) -> None:
        """`code` and `param` are for OpenAI's protocol."""
        super().__init__(message)
        self.status, self.code, self.param = status, code, param


def to_json(content: Any) -> bytes:
    """JSON has no infinity, and UTF-8 no lone surrogate."""
    try:
        return pydantic_core.to_json(content, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:
        return to_json(json.loads(json.dumps(content, ensure_ascii=False).encode(errors="replace")))


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return to_json(content)


def in_terms_of_json(message: str) -> str:
    """The library's messages name flags, where a request has keys. Only `--limit` is the server's own."""
    message = message.replace("Raise it with --limit", "The server takes more if it is started with --limit")
    return re.sub(r"(?<![^ (])--(?!limit|allow)([a-z][a-z-]+)", lambda flag: flag[1].replace("-", "_"), message)


def error_body(error: InputError, path: str) -> dict[str, Any]:
    refusal = error if isinstance(error, HTTPError) else HTTPError(str(error))
    message = shortened(in_terms_of_json(str(refusal)), 1000)
    if not path.startswith("/v1/"):
        return {"error": message}
    kind = {429: "rate_limit_error", 500: "server_error", 503: "server_error"}.get(
        refusal.status, "invalid_request_error"
    )
    return {"error": {"message": message, "type": kind, "param": refusal.param, "code": refusal.code}}


def refuse(error: InputError, path: str, headers: Mapping[str, str] | None = None) -> Json:
    return Json(error_body(error, path), getattr(error, "status", 400), headers)


async def event_stream(events: AsyncGenerator[Any, None], path: str) -> StreamingResponse:
    """Server-sent events. The first is awaited here, so that a bad request still gets its status."""
    first = await anext(events)

    def framed(event: Any) -> bytes:
        return f"data: {event if isinstance(event, str) else on_one_line(to_json(event).decode())}\n\n".encode()

    async def lines() -> AsyncIterator[bytes]:
        try:
            yield framed(first)
            async for event in events:
                yield framed(event)
                await asyncio.sleep(0)  # Many may be ready at once.
        except InputError as error:
            yield framed(error_body(error, path))
        finally:
            await events.aclose()

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}  # The second is for nginx.
    return StreamingResponse(lines(), media_type="text/event-stream", headers=headers)
