"""The loaded models, and the work that every protocol asks of them."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import AsyncGenerator, Callable, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from zhuyi.cancellation import RequestContext
from zhuyi.config.serve_options import ServeOptions
from zhuyi.console import shortened
from zhuyi.errors import InputError, held_warnings, pluralize, unknown_choice
from zhuyi.inference.flags import FlagReport
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages
from zhuyi.server.batcher import Batcher, Done, Job, Work
from zhuyi.server.middleware import is_over
from zhuyi.server.responses import HTTPError, in_terms_of_json
from zhuyi.tasks.base import Task
from zhuyi.tasks.continuation import Continuation, text_delta
from zhuyi.tasks.registry import create_task
from zhuyi.tasks.translate.direction import directions, matches_direction

_BYTES_A_CHARACTER = 500  # So much of a recording or an image takes about as long as one character of text.
_CHARACTERS_A_TOKEN = 4
_LONGEST_USUAL_OUTPUT = 500  # Tokens. A higher limit says little, since most replies end far sooner.


@dataclasses.dataclass
class TaskRequest:
    """A task with its options, as one request wants it."""

    task: Task[Any]
    warnings: list[str]

    @property
    def kind(self) -> Hashable:
        """A recording may take minutes, so it keeps no other waiting in its batch."""
        task = self.task
        return id(self) if task.name == "transcribe" else (task.model.name, task.name, repr(task.options))

    @property
    def output_size(self) -> int:
        """The characters to expect from a task that writes on, however short its input."""
        if not isinstance(self.task, Continuation):
            return 0
        return _CHARACTERS_A_TOKEN * min(self.task.generator.generation.max_tokens or 0, _LONGEST_USUAL_OUTPUT)


class Service:
    def __init__(self, models: Mapping[str, LoadedModel], options: ServeOptions, batcher: Batcher) -> None:
        # Messages then tell no client where a model lies.
        self.models = {name: dataclasses.replace(model, name=name) for name, model in models.items()}
        self.options, self.limits, self.batcher = options, options.limit, batcher

    def model(self, name: str | None, task: str | None = None, asked: Languages = (None, None)) -> LoadedModel:
        """With no `name`, the only one that does the task, and is not for other languages than those `asked`."""
        if name is not None:
            if name not in self.models:
                message = str(unknown_choice("model", shortened(name), self.models))
                raise HTTPError(message, 404, code="model_not_found", param="model")
            return self.models[name]
        able = [model for model in self.models.values() if task in (None, *model.tasks)]
        if len(able := [model for model in able if _may_translate(model, asked)] or able) > 1:
            raise InputError(f'Choose with "model": {", ".join(model.name for model in able)}.')
        if not able:
            raise InputError(f"No model here is for {shortened(str(task))}. /api/models lists what each is for.")
        return able[0]

    def check_size(self, count: int, own: object, shared: object = ()) -> None:
        """Of a request's inputs, and of its text, however nested. What is `shared` is worked on for each input."""
        self.limits.check("inputs", count, f"A request of {count:,} inputs")
        total = _characters(own) + count * _characters(shared)
        self.limits.check("request_chars", total, f"A request of {pluralize(total, 'character')}")

    def order(self, model: LoadedModel, task: str, options: Mapping[str, Any]) -> TaskRequest:
        with held_warnings() as warnings:
            return TaskRequest(create_task(model, task, {**options, "limit": self.limits}), warnings)

    async def records(
        self, order: TaskRequest, inputs: Sequence[Any], listener: Callable[[int, str], None] | None = None
    ) -> Done:
        """One for each input."""
        task = order.task
        records, warnings = await self.run(task.model, order.kind, task.records, inputs, listener, order.output_size)
        with held_warnings() as of_flags:
            FlagReport(task.warns_of, "input").add(enumerate((record["flags"] for record in records), 1))
        return Done(records, list(map(in_terms_of_json, order.warnings + warnings + of_flags)))

    async def run(
        self,
        model: LoadedModel,
        kind: Hashable,
        work: Work,
        inputs: Sequence[Any],
        listener: Callable[[int, str], None] | None = None,
        output_size: int = 0,
    ) -> Done:
        """Have the batcher do the `work` on the inputs. The `listener` is called on another thread."""
        if not inputs:
            return Done([], [])
        tickets = [
            RequestContext(place + 1, is_over.get().is_set, listener and functools.partial(listener, place))
            for place in range(len(inputs))
        ]
        return await self.batcher.submit(Job(model.name, kind, work, inputs, tickets, _characters(inputs), output_size))

    async def pieces(self, order: TaskRequest, inputs: Sequence[Any]) -> AsyncGenerator[tuple[int, str] | Done, None]:
        """An input's place and more of its text, as that is written; and last, all records.

        With several results for an input, only the records come.
        """
        loop, news = asyncio.get_running_loop(), asyncio.Queue[tuple[int, str] | None]()
        shown = [""] * len(inputs)

        def listener(place: int, text: str) -> None:
            loop.call_soon_threadsafe(news.put_nowait, (place, text))

        def more(place: int, text: str) -> Iterator[tuple[int, str]]:
            if piece := text_delta(shown[place], text):
                yield place, piece
                shown[place] = text

        with contextlib.ExitStack() as stack:
            work = asyncio.ensure_future(self.records(order, inputs, listener))
            work.add_done_callback(lambda _: news.put_nowait(None))
            stack.callback(work.cancel)
            while told := await news.get():
                for piece in more(*told):
                    yield piece
            done = await work
        for place, record in enumerate(done.results if order.task.options.results == 1 else ()):
            for piece in more(place, record["text"]):
                yield piece
        yield done


def _may_translate(model: LoadedModel, asked: Languages) -> bool:
    known = directions(model)
    return not known or any(matches_direction(asked, pair) for pair in known)


def _characters(value: object) -> int:
    """Count the characters of all text in a value, however nested. A file counts by its size."""
    if isinstance(value, Path):
        return value.stat().st_size // _BYTES_A_CHARACTER
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_characters, value.values() if isinstance(value, Mapping) else value))
    return max(1, len(value)) if isinstance(value, str) else 0
