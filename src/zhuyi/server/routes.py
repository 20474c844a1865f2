"""zhuyi's own routes: one for each task, and one for traces."""

import json
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import Any

from fastapi import APIRouter, Response

from zhuyi.analysis import trace
from zhuyi.config.options import TASK_OPTIONS, PictureOptions, TraceOptions
from zhuyi.data.chat import as_messages
from zhuyi.data.media.log_mel import LogMelExtractor
from zhuyi.errors import InputError
from zhuyi.server import schemas
from zhuyi.server.batcher import Done
from zhuyi.server.responses import Json, event_stream, in_terms_of_json
from zhuyi.server.service import Service, TaskRequest
from zhuyi.server.uploads import uploaded
from zhuyi.tasks.generate import NO_PROMPT
from zhuyi.tasks.translate.direction import directions, requested_languages
from zhuyi.version import __version__
from zhuyi.views.trace import serialize_trace

WARNINGS_HEADER = "Zhuyi-Warnings"
_EVENT = {"type": "object", "properties": {"data": {"type": "string"}}, "required": ["data"]}
EVENTS: dict[str, Any] = {"content": {"text/event-stream": {"schema": _EVENT}}}
_TRACE_TYPES = {"json": "application/json", "html": "text/html", "safetensors": "application/octet-stream"}


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["zhuyi"], responses=schemas.refusals())

    @routes.api_route("/health", methods=["GET", "HEAD"], include_in_schema=False)  # Where LibreTranslate has it.
    @routes.head("/api/health", include_in_schema=False)
    @routes.get("/api/health", response_model=schemas.Health)
    async def health() -> Json:
        """It needs no key, and answers while the queue is full."""
        return Json({"status": "ok", "version": __version__, **service.batcher.load})

    @routes.get("/api/models")
    async def models() -> list[schemas.ModelFacts]:
        """The loaded models. A request can name no other."""
        return [
            schemas.ModelFacts(
                name=name,
                arch=model.arch,
                tasks=list(model.tasks),
                reads="sound"
                if isinstance(model.feature_extractor, LogMelExtractor)
                else "image"
                if model.feature_extractor
                else "text",
                directions=directions(model),
                labels=list(model.labels),
            )
            for name, model in service.models.items()
        ]

    for task, request in schemas.TASK_REQUESTS.items():
        described = {"model": schemas.TASK_ANSWERS[task]} | (EVENTS if "stream" in request.model_fields else {})
        routes.post(f"/api/{task}", name=task, responses={200: described})(_task_route(service, task))

    @routes.post("/api/trace", responses={200: {"content": {kind: {} for kind in _TRACE_TYPES.values()}}})
    async def trace(body: schemas.WholeTraceRequest) -> Response:
        """What attention does on one input. Any warnings are a JSON list in the header Zhuyi-Warnings."""
        return await _trace(service, body)

    return routes


def _task_route(service: Service, task: str) -> Callable[[Any], Any]:
    async def route(body: Any) -> Response:
        asked = requested_languages(body) if task == "translate" else (None, None)
        model, options = service.model(body.model, task, asked), body.given(TASK_OPTIONS[task])
        inputs: list[Any] = [body.input] if isinstance(body.input, str) else body.input
        history = as_messages([turn.model_dump() for turn in getattr(body, "history", ())])
        service.check_size(
            len(inputs), [] if model.feature_extractor else inputs, [options, [it["content"] for it in history]]
        )
        if task == "answer":  # Questions on different contexts can then share a batch.
            if not (context := options.pop("context", "")).strip():
                raise InputError("Give the text that holds the answers, as context.")
            inputs = [(question, context) for question in inputs]
        elif task == "chat":
            inputs = [[*history, {"role": "user", "content": text}] for text in inputs]
        elif task == "generate" and body.input == "":
            inputs = [NO_PROMPT]

        order = service.order(model, task, options)
        if getattr(body, "stream", False):
            return await event_stream(_events(service, order, inputs), "/api/")
        if model.feature_extractor:
            return Json(_answer(order, await _records_of_files(service, order, inputs, isinstance(body.input, str))))
        return Json(_answer(order, await service.records(order, inputs)))

    route.__annotations__["body"] = schemas.TASK_REQUESTS[task]
    route.__doc__ = f"As `zhuyi {task}`, with the same options."
    return route


def _answer(order: TaskRequest, done: Done) -> dict[str, Any]:
    results = [{"index": n} | it for n, record in enumerate(done.results) for it in order.task.results(record)]
    return {"model": order.task.model.name, "results": results, "warnings": done.warnings}


async def _events(service: Service, order: TaskRequest, inputs: Sequence[Any]) -> AsyncGenerator[Any, None]:
    async for news in service.pieces(order, inputs):
        yield _answer(order, news) if isinstance(news, Done) else {"index": news[0], "text": news[1]}


async def _records_of_files(service: Service, order: TaskRequest, contents: Sequence[str], is_one: bool) -> Done:
    """In a list, a file that cannot be read keeps its place."""
    with uploaded(contents) as files:
        records, warnings = await service.records(order, files)
        for record in records:
            del record["file"]
            if "error" in record:
                if is_one:
                    raise InputError(record["error"])
                record["error"] = in_terms_of_json(files.told(record["error"]))
                warnings.append(record["error"])
        return Done(records, list(map(files.told, warnings)))


async def _trace(service: Service, body: Any) -> Response:
    model, options = service.model(body.model, body.task), body.given(TraceOptions, *TASK_OPTIONS.values())
    service.check_size(1, [] if model.feature_extractor else body.input, options)
    picture = {name: value for name, value in body.given(PictureOptions).items() if name != "heads"}
    if picture and body.format != "html":
        raise InputError(f'The parameter {min(picture)} says how the viewer opens, so it needs "format": "html".')

    def work(inputs: Sequence[Any], _: object) -> list[bytes]:
        found = trace.trace(model, inputs[0], options | {"limit": service.limits})
        return [serialize_trace(found, f".{body.format}", picture)]

    with uploaded([body.input] if model.feature_extractor else []) as files:
        [content], warnings = await service.run(model, work, work, files or [body.input])
    told = json.dumps([in_terms_of_json(files.told(warning)) for warning in warnings])
    return Response(content, media_type=_TRACE_TYPES[body.format], headers={WARNINGS_HEADER: told} if warnings else {})
