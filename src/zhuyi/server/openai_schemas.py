"""The bodies of OpenAI's protocol, as far as zhuyi speaks it."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, Field, model_validator

from zhuyi.server.responses import HTTPError
from zhuyi.server.schemas import MOST_TURNS, Body

_ANY: tuple[Any, ...] = ()


class _Partial(Body):
    others: ClassVar[Mapping[str, tuple[Any, ...]]] = {}
    """The protocol's other parameters, each with the values at which it changes no result."""

    @model_validator(mode="before")
    @classmethod
    def _without_others(cls, values: object) -> object:
        if not isinstance(values, dict):
            return values
        for name, neutral in cls.others.items():
            if values.get(name) is not None and neutral is not _ANY and values[name] not in neutral:
                message = f"zhuyi does not support this value of {name}, which would change the result."
                raise HTTPError(message, code="unsupported_parameter", param=name)
        return {name: value for name, value in values.items() if name not in cls.others}


class StreamOptions(_Partial):
    others = {"include_obfuscation": _ANY}  # noqa: RUF012
    include_usage: bool = False


class Sampling(_Partial):
    model: str
    n: int = Field(1, ge=1)
    temperature: float | None = Field(None, ge=0, le=2, description="By default as the model has it.")
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=1, description="zhuyi's own addition.")
    repetition_penalty: float | None = Field(None, gt=0, le=100, description="zhuyi's own addition.")
    seed: int | None = None
    stop: str | list[str] = Field([], description="End before any of these texts.")
    stream: bool = False
    stream_options: StreamOptions | None = None


_OF_BOTH: dict[str, tuple[Any, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "user": _ANY,
}


class CompletionRequest(Sampling):
    others = _OF_BOTH | {"best_of": (1,), "logprobs": (None,), "suffix": ("",)}
    prompt: str | list[str] = Field("", description="Text, and no token ids.")
    max_tokens: int = Field(16, ge=1)
    echo: bool = False


class TextPart(_Partial):
    others = {"prompt_cache_breakpoint": _ANY}  # noqa: RUF012
    type: Literal["text"]
    text: str

    @model_validator(mode="before")
    @classmethod
    def _is_text(cls, values: object) -> object:
        if isinstance(values, dict) and values.get("type", "text") != "text":
            raise HTTPError("A message's content can only be text.", code="unsupported_parameter", param="messages")
        return values


class Message(_Partial):
    others = {"annotations": _ANY, "tool_calls": ([],)} | dict.fromkeys(
        ["name", "refusal", "audio", "function_call"], (None,)
    )
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[list[TextPart], Field(max_length=MOST_TURNS)]

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)


class ChatCompletionRequest(Sampling):
    others = {  # noqa: RUF012
        **_OF_BOTH,
        **dict.fromkeys(["metadata", "store", "service_tier", "safety_identifier", "prediction"], _ANY),
        **dict.fromkeys(["prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"], _ANY),
        **dict.fromkeys(["audio", "moderation", "web_search_options"], (None,)),
        **dict.fromkeys(["tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"], _ANY),
        **{"logprobs": (False,), "top_logprobs": (0,)},
        **{"modalities": (["text"],), "response_format": ({"type": "text"},)},
        **{"reasoning_effort": ("none",), "verbosity": ("medium",)},
    }
    messages: list[Message] = Field(min_length=1, max_length=MOST_TURNS)
    max_completion_tokens: int | None = Field(None, ge=1)
    max_tokens: int | None = Field(None, ge=1)

    @model_validator(mode="before")
    @classmethod
    def _requires_no_call(cls, values: object) -> object:
        """Refuse a request that requires a tool call. Any other may be answered with text, whatever it offers."""
        for name in ("tool_choice", "function_call"):
            if isinstance(values, dict) and not _allows_text(values.get(name)):
                message = f'zhuyi calls no tools, so {name} can only be "auto" or "none".'
                raise HTTPError(message, code="unsupported_parameter", param=name)
        return values


def _allows_text(tool_choice: object) -> bool:
    match tool_choice:
        case None | "none" | "auto" | {"type": "allowed_tools", "allowed_tools": {"mode": "auto"}}:
            return True
    return False


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class _Choice(BaseModel):
    index: int
    finish_reason: Literal["stop", "length"]
    logprobs: None


class TextChoice(_Choice):
    text: str


class Reply(BaseModel):
    role: Literal["assistant"]
    content: str
    refusal: None


class ChatChoice(_Choice):
    message: Reply


class _Answer(BaseModel):
    id: str
    created: int
    model: str
    usage: Usage
    warnings: list[str] = Field([], description="zhuyi's own addition.")


class Completion(_Answer):
    object: Literal["text_completion"]
    choices: list[TextChoice]


class ChatCompletion(_Answer):
    object: Literal["chat.completion"]
    choices: list[ChatChoice]


class ModelEntry(BaseModel):
    id: str
    created: int
    object: Literal["model"]
    owned_by: str


class ModelList(BaseModel):
    object: Literal["list"]
    data: list[ModelEntry]


class Fault(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class OpenAIError(BaseModel):
    error: Fault
