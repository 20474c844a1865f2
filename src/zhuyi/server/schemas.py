"""The bodies of the routes under /api. Those of requests derive from the tasks' options, as the flags do."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, create_model, model_validator

from zhuyi.config.options import NOT_FOR_ONE_RESULT, TASK_OPTIONS, PictureOptions, TraceOptions
from zhuyi.config.schema import Schema
from zhuyi.console import shortened
from zhuyi.errors import InputError
from zhuyi.server.responses import HTTPError, in_terms_of_json

MOST_TURNS = 1000
_INPUT = "A text; for a model of images or sound, a file's content in base64."


class Body(Schema, noun="parameter"):
    """null stands for the default."""

    model_config = ConfigDict(defer_build=False)  # FastAPI warns of a model that is built late.

    @model_validator(mode="before")
    @classmethod
    def _known(cls, values: object) -> object:
        if not isinstance(values, dict):
            raise ValueError("it must be a JSON object")
        given = {shortened(name): value for name, value in values.items() if value is not None}
        cls.check_names(given)
        return given

    def given(self, *schemas: type[Schema]) -> dict[str, Any]:
        """Those of the options of the `schemas` that the request has."""
        names = {name for schema in schemas for name in schema.model_fields}
        return {name: getattr(self, name) for name in self.model_fields_set & names}


def explained(faults: Sequence[Mapping[str, Any]]) -> InputError:
    """Of pydantic's, the deepest: where either of two types is taken, that is of the one meant."""
    fault = max(faults, key=lambda it: len(it["loc"]))
    if isinstance(cause := fault.get("ctx", {}).get("error"), InputError):
        return cause
    if fault["type"] == "json_invalid":
        return HTTPError(f"The body is not valid JSON: {cause}, at character {fault['loc'][-1]}.")
    name = ".".join(str(part) for part in fault["loc"] if part not in _NO_KEYS and "[" not in str(part))
    if fault["type"] == "missing":
        return HTTPError(
            f"The parameter {name} is required." if name else "The request has no body.", param=name or None
        )
    if not name:
        return HTTPError("The body must be a JSON object, sent with the header Content-Type: application/json.")
    message = fault["msg"].removeprefix("Value error, ")
    return HTTPError(f"The parameter {name} is wrong: {message[0].lower()}{message[1:]}.", param=name)


_NO_KEYS = ("body", "str", "int")  # Where FastAPI found it, and the sides of a union.


class _Named(Body):
    model: str | None = Field(None, description="A name from /api/models. Not needed if only one does the task.")


class TaskBody(_Named):
    input: str | list[str] = Field(description=f"{_INPUT} Or a list of such.")


class StreamingRequest(TaskBody):
    stream: bool = Field(False, description="Send events: `index` and more `text`, and last the whole answer.")


class Turn(Body):
    role: str = Field(description="system, user or assistant.")
    content: str


class ChatRequest(StreamingRequest):
    history: list[Turn] = Field([], max_length=MOST_TURNS, description="The turns before the input.")


class TraceRequest(_Named):
    input: str = Field(description=_INPUT)
    format: Literal["json", "html", "safetensors"] = Field("json", description="html is the viewer, as one page.")


def with_options(name: str, base: type[Body], *schemas: type[Schema], without: Iterable[str] = ()) -> Any:
    """The limits are the server's, and no request's."""
    fields: dict[str, Any] = {
        key: (field.rebuild_annotation() | None, Field(None, description=in_terms_of_json(field.description or "")))
        for schema in schemas
        for key, field in schema.model_fields.items()
        if key not in ("limit", *without)
    }
    return create_model(name, __base__=base, **fields)


_BASES: dict[str, type[Body]] = {"generate": StreamingRequest, "chat": ChatRequest}
TASK_REQUESTS = {
    task: with_options(f"{task.capitalize()}Request", _BASES.get(task, TaskBody), options)
    for task, options in reversed(TASK_OPTIONS.items())
}
WholeTraceRequest = with_options(
    "TraceRequest", TraceRequest, *TASK_OPTIONS.values(), PictureOptions, TraceOptions, without=NOT_FOR_ONE_RESULT
)


class Result(BaseModel):
    """The record that the command prints with --json."""

    model_config = ConfigDict(extra="allow")
    index: int = Field(description="Its input's place, from 0.")
    flags: list[str] = Field(description="What may be wrong with it.")


class Written(Result):
    text: str


class Labelled(Result):
    label: str | None
    probability: float | None
    probabilities: dict[str, float]


class Entity(BaseModel):
    text: str
    start: int = Field(description="In code points.")
    end: int
    label: str
    probability: float


class Tagged(Result):
    entities: list[Entity]


class Candidate(BaseModel):
    text: str
    probability: float


class Filled(Written):
    candidates: list[list[Candidate]] = Field(description="For each [MASK], the likeliest first.")


class Answered(Written):
    start: int = Field(description="In code points of the context.")
    end: int
    probability: float | None


_RESULTS: dict[str, Any] = {"classify": Labelled, "tag": Tagged, "fill": Filled, "answer": Answered}
TASK_ANSWERS = {
    task: create_model(
        f"{task.capitalize()}Answer",
        model=str,
        results=(list[_RESULTS.get(task, Written)], Field(description="One for each input, or each sample of it.")),  # type: ignore[misc, arg-type]
        warnings=list[str],
    )
    for task in TASK_OPTIONS
}


class ModelFacts(BaseModel):
    name: str
    arch: str
    tasks: list[str]
    reads: Literal["text", "image", "sound"]
    directions: list[tuple[str, str]] = Field(description="Source and target languages that it is known to translate.")
    labels: list[str]


class Health(BaseModel):
    status: Literal["ok"]
    version: str
    waiting: int = Field(description="Requests whose batch has not begun.")
    running: int = Field(description="Those whose batch has.")


class Error(BaseModel):
    error: str


def refusals(shape: type[BaseModel] = Error) -> dict[int | str, dict[str, Any]]:
    return {
        "4XX": {"model": shape, "description": "Refused; the message says why."},
        429: {"model": shape, "description": "The queue is full. Retry-After says when to try again."},
    }
