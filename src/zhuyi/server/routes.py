"""zhuyi's own routes under /api: one for each task, and those for traces, models and health."""

import json
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from fastapi import APIRouter, Response

from zhuyi.analysis.trace import trace as compute_trace
from zhuyi.config.options import AnswerOptions, DirectionOptions, TraceOptions, ViewOptions
from zhuyi.config.tasks import TASKS, TaskSpec, all_task_options
from zhuyi.console import notifier
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages
from zhuyi.server import schemas
from zhuyi.server.documents import supported_suffixes
from zhuyi.server.responses import SafeJSONResponse, event_stream, flags_to_keys
from zhuyi.server.service import Predictions, Service, TaskRequest, TextDelta
from zhuyi.server.uploads import Uploads, save_uploads
from zhuyi.tasks.predict import can_stream, input_modality
from zhuyi.tasks.translate.direction import Direction, directions, requested_languages
from zhuyi.tasks.translate.variants import chinese_scripts, with_scripts
from zhuyi.version import __version__
from zhuyi.views.trace import serialize_trace

WARNINGS_HEADER = "Zhuyi-Warnings"
_TRACE_MEDIA_TYPES = {"json": "application/json", "html": "text/html", "safetensors": "application/octet-stream"}


def router(service: Service) -> APIRouter:
    routes = APIRouter(tags=["zhuyi"], responses=schemas.error_responses())

    @routes.api_route("/health", methods=["GET", "HEAD"], include_in_schema=False)  # Where LibreTranslate has it.
    @routes.head("/api/health", include_in_schema=False)
    @routes.get("/api/health", response_model=schemas.Health)
    async def health() -> SafeJSONResponse:
        """Report the server's load. This needs no API key, and answers even while the queue is full."""
        return SafeJSONResponse({"status": "ok", "version": __version__, **service.batcher.job_counts})

    @routes.get("/api/models")
    async def models() -> list[schemas.ModelInfo]:
        """List the loaded models. A request can name no other."""
        return [_model_info(model) for model in service.models.values()]

    for spec in TASKS.values():
        _add_task_route(routes, service, spec)
    _add_trace_route(routes, service)
    return routes


def _model_info(model: LoadedModel) -> schemas.ModelInfo:
    return schemas.ModelInfo(
        name=model.name,
        arch=model.arch,
        tasks=list(model.tasks),
        task_info={name: _task_info(TASKS[name]) for name in model.tasks},
        reads=input_modality(model),
        directions=_listed_directions(model),
        labels=list(model.labels),
        document_suffixes=supported_suffixes() if any(TASKS[name].is_bilingual for name in model.tasks) else [],
    )


def _listed_directions(model: LoadedModel) -> list[Direction]:
    """Return a model's directions. One that writes both Chinese scripts has a target for each."""
    return with_scripts(model, directions(model)) if len(chinese_scripts(model)) > 1 else directions(model)


def _task_info(spec: TaskSpec) -> schemas.TaskInfo:
    return schemas.TaskInfo(
        streams=can_stream(spec),
        translates=spec.is_bilingual,
        continues=spec.is_decoder_only,
        needs_context=issubclass(spec.options, AnswerOptions),
        takes_history=spec.is_dialogue,
    )


def _add_task_route(routes: APIRouter, service: Service, spec: TaskSpec) -> None:
    async def predict(body: Any) -> Response:
        return await _predict(service, spec, body)

    predict.__annotations__["body"] = schemas.task_request_schema(spec)  # FastAPI reads the schema from here.
    success = {"model": schemas.task_response_schema(spec)}
    if can_stream(spec):
        success |= schemas.EVENT_STREAM_RESPONSE
    description = f"{spec.summary} The options are those of `zhuyi {spec.name}`."
    routes.post(f"/api/{spec.name}", name=spec.name, description=description, responses={200: success})(predict)


async def _predict(service: Service, spec: TaskSpec, body: Any) -> Response:
    """Answer a request to a task's route."""
    languages: Languages = (None, None)
    if issubclass(spec.options, DirectionOptions):
        languages = requested_languages(body)
    model = service.find_model(body.model, spec.name, languages)
    options = body.options_of(spec.options)
    single = isinstance(body.input, str)
    inputs: list[Any] = [body.input] if single else body.input
    turns = body.history if spec.is_dialogue else []
    texts = [] if model.feature_extractor else inputs
    service.check_size(len(inputs), texts, shared_texts=[options, [turn.content for turn in turns]])

    if model.feature_extractor:
        with save_uploads(inputs) as files:
            predictions = await service.predict(service.create_request(model, spec.name, options, files, single))
            return SafeJSONResponse(_response_body(model, _without_paths(predictions, files)))

    if issubclass(spec.options, AnswerOptions):
        # The context moves from the options into each input, so that questions on different contexts share a batch.
        context = options.pop("context", "")
        if not context.strip():
            raise InputError("Question answering needs the parameter context.")
        inputs = [(question, context) for question in inputs]
    history = [turn.model_dump() for turn in turns]
    request = service.create_request(model, spec.name, options, inputs, single, history)
    if can_stream(spec) and body.stream:
        return await event_stream(_events(service, request), "/api/")
    return SafeJSONResponse(_response_body(model, await service.predict(request)))


def _response_body(model: LoadedModel, predictions: Predictions) -> dict[str, Any]:
    results = [{"index": index} | result for index, results in enumerate(predictions.results) for result in results]
    return {"model": model.name, "results": results, "warnings": predictions.warnings}


async def _events(service: Service, request: TaskRequest) -> AsyncGenerator[Any, None]:
    async for update in service.stream(request):
        if isinstance(update, TextDelta):
            thinking = {"thinking": update.thinking} if update.thinking else {}
            yield {"index": update.input_index, "text": update.text} | thinking
        else:
            yield _response_body(request.predictor.model, update)


def _without_paths(predictions: Predictions, files: Uploads) -> Predictions:
    """Remove the paths of the temporary files from the results and the warnings."""
    for results in predictions.results:
        for result in results:
            result.pop("file", None)
            if "error" in result:
                result["error"] = flags_to_keys(files.hide_paths(result["error"]))
    return Predictions(predictions.results, list(map(files.hide_paths, predictions.warnings)))


def _add_trace_route(routes: APIRouter, service: Service) -> None:
    async def trace(body: Any) -> Response:
        """Record the attention weights on one input. Any warnings are a JSON list in the header Zhuyi-Warnings."""
        return await _trace(service, body)

    trace.__annotations__["body"] = schemas.trace_request_schema()
    success: dict[str, Any] = {"content": {media_type: {} for media_type in _TRACE_MEDIA_TYPES.values()}}
    routes.post("/api/trace", responses={200: success})(trace)


async def _trace(service: Service, body: Any) -> Response:
    """Answer a request for a trace."""
    model = service.find_model(body.model, body.task)
    options = body.options_of(TraceOptions, *all_task_options())
    history = [turn.model_dump() for turn in body.history]
    texts = [turn.content for turn in body.history] + ([] if model.feature_extractor else [body.input])
    service.check_size(1, texts, options)
    view_options = body.options_of(ViewOptions)
    for name in ("heads", "method"):  # These have already chosen what is traced.
        view_options.pop(name, None)
    if view_options and body.format != "html":
        raise InputError(f'The parameter {min(view_options)} says how the viewer opens, so it needs "format": "html".')

    def run_trace(inputs: Sequence[Any], _: object) -> list[bytes]:
        trace = compute_trace(model, inputs[0], options | {"limit": service.limits}, notifier(quiet=True), history)
        return [serialize_trace(trace, f".{body.format}", view_options)]

    with save_uploads([body.input] if model.feature_extractor else []) as files:
        # The function is its own batch key, so a trace never shares a batch.
        [content], warnings = await service.run(model, run_trace, run_trace, files or [body.input])
    headers = {}
    if warnings:
        headers[WARNINGS_HEADER] = json.dumps([flags_to_keys(files.hide_paths(warning)) for warning in warnings])
    return Response(content, media_type=_TRACE_MEDIA_TYPES[body.format], headers=headers)
