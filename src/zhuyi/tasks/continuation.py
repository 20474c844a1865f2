"""Writing on from a prompt, with stop strings and piece by piece: what `generate` and `chat` share."""

import dataclasses
from abc import abstractmethod
from collections.abc import Generator, Sequence
from typing import Any, TypeVar

from zhuyi.cancellation import RequestContext
from zhuyi.config.options import StopOptions
from zhuyi.data.batching import Sequences
from zhuyi.inference.flags import FlagReport
from zhuyi.search.sampling import StopCondition
from zhuyi.search.state import Hypothesis
from zhuyi.tasks.base import LINE_BREAKS, Record, in_order
from zhuyi.tasks.generative import GenerativeTask

Options = TypeVar("Options", bound=StopOptions)


def beyond(shown: str, text: str) -> str:
    """What a stream can add. It cannot take back what it has shown."""
    return text[len(shown) :] if text.startswith(shown) else ""


class Continuation(GenerativeTask[Options]):
    @abstractmethod
    def ids(self, given: Any, number: int, flags: set[str]) -> list[int]:
        """What the model reads of an input; nothing of a blank one."""

    @property
    def prompt_room(self) -> int:
        """A language model's prompt and what it writes share the context. Writing gets half of it at most."""
        context = self.model.context
        return min(self.options.limit.tokens, context - min(self.generator.generation.max_tokens or 0, context // 2))

    def spelt(self, prompt: list[int], ids: list[int]) -> str:
        return self.model.target.decode_after(prompt if self.model.is_language_model else [], ids)

    def line(self, record: Record) -> str:
        text = record["text"].replace("\\", "\\\\").replace("\r\n", "\n")
        return LINE_BREAKS.sub(lambda breaks: r"\n" * len(breaks[0]), text)

    def records(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        flags: list[set[str]] = [set() for _ in inputs]
        prompts = [self.ids(*each) for each in zip(inputs, numbers, flags, strict=True)]
        places = [(number, 0) for number, ids in zip(numbers, prompts, strict=True) if ids]
        read, stops = list(filter(None, prompts)), self.stops()
        listeners = [number.listener if isinstance(number, RequestContext) else None for number, _ in places]

        def tell(source: int, ids: list[int]) -> bool:
            if listener := listeners[source]:
                listener(self._settled(read[source], ids))
            return bool(stops and stops(source, ids))

        is_followed = any(listeners) and self.options.results == 1
        found = iter(self.generator.write(Sequences.of(read), places, tell if is_followed else stops))
        return [self._record(ids, next(found) if ids else [], marks) for ids, marks in zip(prompts, flags, strict=True)]

    def pieces(self, given: Any, number: int = 1) -> Generator[str, None, Record]:
        """The text of one input as it is written, and in the end its record."""
        flags: set[str] = set()
        prompt, shown = self.ids(given, number, flags), ""
        found: list[Hypothesis] = []
        steps = self.generator.stream(prompt, (number, 0), self.stops())
        while prompt:
            try:
                text = self._settled(prompt, next(steps))
            except StopIteration as end:
                found = end.value
                break
            if piece := beyond(shown, text):
                yield piece
                shown = text
        record = self._record(prompt, found, flags)
        if rest := beyond(shown, record["text"]):
            yield rest
        FlagReport(self.warns_of).add([(number, record["flags"])])
        return record

    def stops(self) -> StopCondition | None:
        """It only saves steps: the text is cut afterwards in any case."""
        stops, decode = self.options.stop, self.model.target.decode
        tail = 8 + max((len(stop.encode()) for stop in stops), default=0)
        return (lambda _, ids: any(stop in decode(ids[-tail:]) for stop in stops)) if stops else None

    def _stopped(self, text: str) -> str:
        return text[: min((place for stop in self.options.stop if (place := text.find(stop)) >= 0), default=None)]

    def _settled(self, prompt: list[int], ids: list[int]) -> str:
        """Without what the next tokens may change: a part of a character, space, or the start of a stop string."""
        text = self._stopped(self.spelt(prompt, ids)).rstrip("\ufffd")
        text = text[: -self.model.target.revises or None]
        begun = (size for stop in self.options.stop for size in range(len(stop)) if text.endswith(stop[:size]))
        return text[: len(text) - max(begun, default=0)].rstrip()

    def finished(self, text: str) -> str:
        return text

    def _record(self, prompt: list[int], found: list[Hypothesis], flags: set[str]) -> Record:
        outputs, faults, read = [], [], self.model.source.decode(prompt[-200:])
        for hypothesis in found:
            whole = self.spelt(prompt, hypothesis.tokens)
            text = self.finished(stopped := self._stopped(whole))
            outputs.append((text, hypothesis))
            judged = dataclasses.replace(hypothesis, ended=True) if stopped != whole else hypothesis
            faults.append(flags | self.faults(read, text, judged))
            if not judged.ended and len(judged.tokens) < (self.generator.generation.max_tokens or 0):
                faults[-1] = faults[-1] - {"length_limit"} | {"context_full"}
        record = self.record([outputs] * bool(outputs), faults[0] if faults else flags)
        for result, marks in zip(record["n_best"], faults, strict=False):
            result["flags"] = in_order(marks)
        return record
