"""Continuing a text; for an encoder-decoder, answering a prompt."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from zhuyi.config.options import EvaluateOptions, GenerateOptions
from zhuyi.console import say
from zhuyi.data.batching import Sequences
from zhuyi.data.example import Example
from zhuyi.errors import InputError, warn
from zhuyi.inference.flags import FLAGS
from zhuyi.inference.likelihood import read_texts, token_log_probabilities
from zhuyi.inference.model import LoadedModel
from zhuyi.tasks.base import Evaluation, Record, Replay
from zhuyi.tasks.continuation import Continuation
from zhuyi.tasks.metrics import loss_scores
from zhuyi.tokenization.base import SpecialTokens, Tokens

NO_PROMPT = object()
"""An input that stands for none, where a blank one would stay blank."""
_USUAL_LIMIT = 100


class Generator(Continuation[GenerateOptions]):
    name = "generate"

    def __init__(self, model: LoadedModel, options: GenerateOptions) -> None:
        super().__init__(model, options, model.generations[""], _USUAL_LIMIT)
        if model.is_language_model:  # Running text has no end of its own.
            self.warns_of = FLAGS.keys() - {"length_limit"}

    def ids(self, given: Any, number: int, flags: set[str]) -> list[int]:
        if given is NO_PROMPT:
            if not self.model.is_language_model:
                raise InputError(f"{self.model.name} answers a prompt, and writes nothing without one.")
            return self.model.opening
        ids, before = self.located(given, number, flags).ids, self.model.lead
        if not self.model.is_language_model:
            room, before = self.room, []
        else:
            room = max(1, self.prompt_room - len(before))
        flags.update(["start_unread"] * (len(ids) > room))
        return [*before, *ids[-room:]] if ids else []

    def results(self, record: Record) -> list[Record]:
        """Each sample is a record of its own."""
        if not self.options.samples:
            return [record]
        drawn = [{"flags": record["flags"]} | result for result in record["n_best"]]
        return drawn + drawn[-1:] * (self.options.samples - len(drawn))

    def examples(self, data: Sequence[Any], options: EvaluateOptions) -> list[Example]:
        if not self.model.is_language_model:
            raise InputError(f"{self.model.name} is no language model. Evaluate it with --task translate or summarize.")
        return read_texts(data, options, say, self.checked)

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        """A file is one running text, line ends and all."""
        files = itertools.groupby(examples, lambda example: example.file)
        texts = list(filter(str.strip, ("".join(it.text("text") for it in passages) for _, passages in files)))
        if not texts:
            raise InputError("There is no text to evaluate on.")
        sequences = [[*self.model.opening, *self.model.source.encode(text)] for text in texts]
        found = token_log_probabilities(self.model, sequences, self.options)
        skipped = len(self.model.opening) - 1
        total, count = sum(float(each[skipped:].sum()) for each in found), sum(len(each) - skipped for each in found)
        bits = -total / math.log(2) / sum(map(len, texts))
        unknown = sum(
            ids.count(self.model.source.unknown) for ids in sequences if self.model.source.unknown is not None
        )
        if unknown and self.warns_of:
            warn(f"{unknown / count:.1%} of the tokens are unknown. They need no spelling, which flatters the scores.")
        return Evaluation(loss_scores(total, count) | {"bits_per_char": bits, "examples": len(texts)})

    def replay(self, text: str, target: str | None) -> Replay:
        """A language model's trace is of the text alone, unless a target or `max_tokens` asks for more."""
        if not self.model.is_language_model:
            return super().replay(text, target)
        writes = target is None and self.options.max_tokens
        room = self.prompt_room - len(self.model.lead) if writes else self.room - bool(self.model.profile)
        read = self.whole_or_first(text + (target or ""), room).framed(SpecialTokens(tuple(self.model.lead)))
        if not writes:
            return Replay(read)
        written = self.generator.write(Sequences.of([read.ids]), [(1, 0)], self.stops())[0][0].tokens
        return Replay(Tokens.joined([read, self.model.target.spelt(written, read.ids)]))
