"""OpenAI's protocol: models, completions and chat completions."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Iterator, Sequence
from typing import Any, cast

from fastapi import APIRouter, Response

from zhuyi.cancellation import cancel_when
from zhuyi.data.chat import as_messages
from zhuyi.errors import InputError
from zhuyi.server.batcher import Done
from zhuyi.server.middleware import is_over
from zhuyi.server.openai_schemas import (
    ChatCompletion,
    ChatCompletionRequest,
    Completion,
    CompletionRequest,
    ModelEntry,
    ModelList,
    OpenAIError,
    Sampling,
)
from zhuyi.server.responses import HTTPError, Json, event_stream
from zhuyi.server.routes import EVENTS
from zhuyi.server.schemas import refusals
from zhuyi.server.service import Service
from zhuyi.tasks.base import Record
from zhuyi.tasks.continuation import Continuation
from zhuyi.tasks.generate import NO_PROMPT


def router(service: Service) -> APIRouter:
    routes, started = APIRouter(prefix="/v1", tags=["OpenAI"], responses=refusals(OpenAIError)), int(time.time())

    def entry(name: str) -> ModelEntry:
        return ModelEntry(id=name, created=started, object="model", owned_by="zhuyi")

    @routes.get("/models")
    async def list_models() -> ModelList:
        """Those that continue a text or chat."""
        able = [name for name, model in service.models.items() if {"generate", "chat"} & {*model.tasks}]
        return ModelList(object="list", data=list(map(entry, able)))

    @routes.get("/models/{model:path}")
    async def retrieve_model(model: str) -> ModelEntry:
        return entry(service.model(model).name)

    @routes.post("/completions", responses={200: {"model": Completion, **EVENTS}})
    async def create_completion(body: CompletionRequest) -> Response:
        prompts = [body.prompt] if isinstance(body.prompt, str) else body.prompt
        service.check_size(len(prompts), prompts, body.stop)
        exchange = _Exchange(service, "generate", body, body.max_tokens, [text or NO_PROMPT for text in prompts])
        exchange.openings = [text * body.echo for text in prompts]
        return await exchange.response()

    @routes.post("/chat/completions", responses={200: {"model": ChatCompletion, **EVENTS}})
    async def create_chat_completion(body: ChatCompletionRequest) -> Response:
        service.check_size(1, [it.text for it in body.messages], body.stop)
        if len(most := {body.max_completion_tokens, body.max_tokens} - {None}) > 1:
            raise InputError("Give max_completion_tokens or max_tokens, not both.")
        messages = as_messages([{"role": it.role, "content": it.text} for it in body.messages])
        return await _Exchange(service, "chat", body, next(iter(most), None), [messages]).response()

    return routes


class _Exchange:
    """One request, and its answer in either form."""

    def __init__(self, service: Service, task: str, body: Sampling, most: int | None, inputs: Sequence[Any]) -> None:
        self._service, self._body, self._inputs, self._is_chat = service, body, inputs, task == "chat"
        model = service.model(body.model)
        service.limits.check("beam", body.n, f"n={body.n}")
        options = body.model_dump(include={"temperature", "top_p", "top_k", "repetition_penalty", "stop"})
        options |= {"max_tokens": most, "n_best": body.n, "seed": body.seed and body.seed % 2**63}
        if body.top_p == 0:
            options |= {"top_p": None, "top_k": 1}
        if body.n > 1 and body.temperature is None:  # Several choices are draws, and not the best of a beam.
            options["temperature"] = model.generations[""].temperature if model.generations else None
        self._order = service.order(model, task, options)
        self._head = {"id": f"{'chat' * self._is_chat}cmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        self._head |= {"model": model.name, "object": "chat.completion" if self._is_chat else "text_completion"}
        self.openings = [""] * len(inputs)
        """What stands before each input's text."""

    async def response(self) -> Response:
        with cancel_when(is_over.get().is_set):
            read = await asyncio.to_thread(self._prompt_tokens)
        if self._body.stream:
            return await event_stream(self._chunks(read), "/v1/")
        done = await self._service.records(self._order, self._inputs)
        choices = [
            self._choice(index, self.openings[index // self._body.n] + result["text"], _reason(result))
            for index, result in enumerate(self._results(done))
        ]
        return Json(self._head | {"choices": choices, "usage": self._usage(read, done)} | _warnings(done))

    def _prompt_tokens(self) -> int:
        """The protocol has no way to say that the start was not read, so that is refused."""
        task, flags = cast(Continuation[Any], self._order.task), set[str]()
        counts = [len(task.ids(given, number, flags)) for number, given in enumerate(self._inputs, 1)]
        name = "messages" if self._is_chat else "prompt"
        if 0 in counts:
            raise HTTPError(f"{'The last message' if self._is_chat else 'A prompt'} has nothing but space.", param=name)
        if "start_unread" in flags:
            room = task.prompt_room if task.model.is_language_model else task.room
            message = f"The input is longer than the {room:,} tokens that {task.model.name} has room for here."
            raise HTTPError(message, code="context_length_exceeded", param=name)
        return sum(counts)

    def _results(self, done: Done) -> Iterator[Record]:
        """`n` for each input."""
        for record in done.results:
            for rank in range(self._body.n):
                yield record | record["n_best"][min(rank, len(record["n_best"]) - 1)]

    def _usage(self, read: int, done: Done) -> Record:
        written = sum(result["tokens"] for result in self._results(done))
        return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}

    def _choice(self, index: int, text: str, reason: str | None) -> Record:
        content = {"message": {"role": "assistant", "content": text, "refusal": None}}
        return {"index": index, **(content if self._is_chat else {"text": text}), "logprobs": None} | {
            "finish_reason": reason
        }

    async def _chunks(self, read: int) -> AsyncGenerator[Any, None]:
        counts = bool(self._body.stream_options and self._body.stream_options.include_usage)
        head = self._head | ({"object": "chat.completion.chunk"} if self._is_chat else {})
        head |= {"usage": None} if counts else {}
        begun, n = set[int](), self._body.n

        def chunk(index: int, text: str, reason: str | None = None) -> Record:
            choice = self._choice(index, text if index in begun else self.openings[index // n] + text, reason)
            if choice.pop("message", None):
                choice["delta"] = ({} if index in begun else {"role": "assistant"}) | {"content": text}
            begun.add(index)
            return head | {"choices": [choice]}

        async for news in self._service.pieces(self._order, self._inputs):
            if not isinstance(news, Done):
                yield chunk(*news)
                continue
            for index, result in enumerate(self._results(news)):
                if n > 1:
                    yield chunk(index, result["text"])
                yield chunk(index, "", _reason(result)) | (_warnings(news) if index == 0 else {})
            if counts:
                yield head | {"choices": [], "usage": self._usage(read, news)}
        yield "[DONE]"


def _reason(result: Record) -> str:
    return "length" if {"length_limit", "context_full"} & {*result["flags"]} else "stop"


def _warnings(done: Done) -> Record:
    return {"warnings": done.warnings} if done.warnings else {}
