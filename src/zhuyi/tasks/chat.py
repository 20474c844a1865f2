"""A reply to a message, after the turns before it, by the model's chat template."""

import bisect
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from zhuyi.config.options import ChatOptions
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.data.chat import Message, message, split_system
from zhuyi.data.example import Example
from zhuyi.datasets.base import EncodingConfig, Row
from zhuyi.datasets.chat import encode_dialogue, messages_of
from zhuyi.errors import InputError, warn
from zhuyi.inference.generator import BATCH_TOKENS
from zhuyi.inference.likelihood import token_log_probabilities
from zhuyi.inference.model import LoadedModel
from zhuyi.tasks.base import Evaluation, Replay
from zhuyi.tasks.continuation import Continuation
from zhuyi.tasks.metrics import loss_scores
from zhuyi.tokenization.base import Tokens

_USUAL_LIMIT = 512


class Chat(Continuation[ChatOptions]):
    """An input is a message of the user's, or a list of messages that ends with one."""

    name = "chat"

    def __init__(self, model: LoadedModel, options: ChatOptions) -> None:
        super().__init__(model, options, model.generations[""], _USUAL_LIMIT)
        assert model.template is not None
        self._template = model.template

    def spelt(self, prompt: list[int], ids: list[int]) -> str:
        return self.model.target.decode(ids).lstrip()

    def finished(self, text: str) -> str:
        return text.rstrip()

    def ids(self, given: Any, number: int, flags: set[str]) -> list[int]:
        return self._tokens(given, number, flags).ids

    def _tokens(self, given: Any, number: int, flags: set[str]) -> Tokens:
        """Where the context is full, the oldest turns are forgotten, and then the start of the last."""
        *history, last = given if isinstance(given, list) else [{"role": "user", "content": given}]
        if last["role"] == "assistant":
            raise InputError("The dialogue ends with the assistant's turn, so there is nothing to reply to.")
        text = self.checked(last["content"], number, flags)
        if not text.strip():
            return Tokens("", [], [])
        system, turns = split_system(self._with_system([*history, {**last, "content": text}]))
        room = self.prompt_room if self.model.is_language_model else self.room
        if len(tokens := self._template.tokens(system + turns)) <= room:
            return tokens
        starts = [i for i, each in enumerate(turns[:-1]) if i and each["role"] == "user"]
        first = bisect.bisect(starts, False, key=lambda i: len(self._template.tokens(system + turns[i:])) <= room)
        turns = turns[[*starts, -1][first] :]
        flags.add("start_unread")
        while (excess := len(tokens := self._template.tokens(system + turns)) - room) > 0:
            words = self.model.source.locate(turns[0]["content"])
            if len(words) <= excess:
                raise InputError(f"The system message leaves no room in a context of {self.model.context:,} tokens.")
            turns = [{**turns[0], "content": words.text[max(1, words.offsets[excess][0]) :]}]
        return tokens

    def _with_system(self, messages: list[Message]) -> list[Message]:
        if self.options.system is None:
            return messages
        return [message("system", self.options.system), *messages[messages[0]["role"] == "system" :]]

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        """The loss on the replies alone, each with its end token."""
        model, limit = self.model, self.options.limit
        # A language model's rows may have any length: it goes through them in windows.
        longest = sys.maxsize if model.is_language_model else model.longest(limit)
        encoding_config = EncodingConfig(
            model.source, model.target, longest, template=self._template, ends=self.generator.generation.ends
        )
        made = [encode_dialogue(self._with_system(messages_of(example)), encoding_config) for example in examples]
        if cut := [it.place for it, each in zip(examples, made, strict=True) if each.is_truncated and self.warns_of]:
            warn(f"{model.too_long(limit, f'A turn in {cut[0]}')} Turns like it are cut, or if replies, not scored.")
        if not (rows := [row for each in made for row in each.rows]):
            raise InputError("There is no reply to score.")
        return Evaluation(loss_scores(*self._log_probability(rows)) | {"examples": len(examples)})

    def _log_probability(self, rows: Sequence[Row]) -> tuple[float, int]:
        """Of all replies, and how many tokens they have."""
        if self.model.is_language_model:
            found = token_log_probabilities(self.model, [ids for ids, _ in rows], self.options)
            spans = (np.reshape(bounds, (-1, 2)) - 1 for _, bounds in rows)
            scored = np.concatenate([each[a:b] for each, own in zip(found, spans, strict=True) for a, b in own])
            return float(scored.sum()), len(scored)
        pairs = EncodedPairs.of(rows)
        with self.model.running(self.options.ablate):
            total = sum(float(self.generator.score_batch(pairs, it).sum()) for it in pairs.batches(BATCH_TOKENS / 2))
        return total, int(np.sum(pairs.target.lengths + self.generator.target_frame.size() - 1))

    def replay(self, text: str, target: str | None) -> Replay:
        flags: set[str] = set()
        if not (read := self._tokens(text, 1, flags)):
            raise InputError("The text is empty, so there is nothing to trace.")
        if "start_unread" in flags:
            warn("The message is longer than the model's context. The trace is of its end.")
        if not self.model.is_language_model:
            return self.replay_of(read, target)
        if target is not None:
            reply = self.whole_or_first(target, self.model.context - len(read), "--target")
            return Replay(Tokens.joined([read, reply]))
        written = self.generator.write(Sequences.of([read.ids]), [(1, 0)], self.stops())[0][0].tokens
        return Replay(Tokens.joined([read, self.model.target.spelt(written)]))
