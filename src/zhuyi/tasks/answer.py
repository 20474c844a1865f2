"""The span of a context, of any length, that answers a question."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor

from zhuyi.attention import padding_mask
from zhuyi.config.options import AnswerOptions
from zhuyi.data.batching import EncodedPairs, Indices
from zhuyi.data.example import Example
from zhuyi.datasets.answer import context_windows, room_for_both
from zhuyi.errors import InputError, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.layers.loss import cross_entropy
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.tasks.base import Evaluation, Record, Replay, in_order
from zhuyi.tasks.encoder import EncoderTask, refuse_target, run_encoder
from zhuyi.tasks.metrics import answer_scores
from zhuyi.text.values import with_whole_values
from zhuyi.text.words import splits_word
from zhuyi.tokenization.base import Tokens
from zhuyi.training.step import Loss
from zhuyi.views.predictions import Prediction

_ROWS_AT_ONCE = 2000


class _Span(NamedTuple):
    logit: float
    probability: float
    first: int
    last: int
    window: range


class Answerer(EncoderTask[AnswerOptions]):
    """An input is a question, or a tuple of a question and its context."""

    name = "answer"

    @classmethod
    def loss(cls, model: LoadedModel, rows: EncodedPairs, batch: Indices, label_smoothing: float) -> Loss:
        """Compute the cross-entropy of the answer's first and last token. Label smoothing would reach the padding."""
        text, states, bounds = run_encoder(model, rows, batch)
        logits = cast(EncoderModel, model.module).head(states).mT  # [batch, 2, length]
        is_text = padding_mask(text.lengths, states.shape[1])
        logits = logits.masked_fill(~is_text[:, None], -torch.inf)
        positions = torch.tensor(bounds, device=states.device).flatten()
        objective, reported = cross_entropy(logits.flatten(0, 1), positions, 0)
        return Loss(objective, reported, len(positions))

    @property
    def _room(self) -> int:
        return room_for_both(self.model.room(self.options.limit, texts=2), self.model.source.frame)

    def records(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        flags: list[set[str]] = [set() for _ in inputs]
        context = functools.cache(self._context)
        pairs = []
        for given, number, marks in zip(inputs, numbers, flags, strict=True):
            is_pair = isinstance(given, tuple | list) and len(given) == 2
            if is_pair and self.options.context is not None:
                raise InputError(
                    f"Input {number:,} is a question with its own context. Give several questions as a list."
                )
            text, passage = given if is_pair else (given, self.options.context)
            question = self.located(text, number, marks).ids
            if not isinstance(passage, str):
                raise InputError(f"Question {number:,} has no context. Give the text that holds the answer: --context.")
            tokens, faults = context(passage)
            marks.update(faults, ["start_unread"] * (len(question) > self._room // 2))
            pairs.append((question[-(self._room // 2) :], tokens))
        return [
            _record(tokens, span) | {"flags": in_order(marks | ({"empty"} if question and not span else set()))}
            for (question, tokens), span, marks in zip(pairs, self._spans(pairs), flags, strict=True)
        ]

    def _context(self, text: str) -> tuple[Tokens, set[str]]:
        self.options.limit.check("line_chars", len(text), "The context")
        flags: set[str] = set()
        return self.located(text, 1, flags), flags

    def _spans(self, pairs: Sequence[tuple[list[int], Tokens]]) -> list[_Span | None]:
        """The best of any window, by the sum of the logits of its first and last token."""
        best: list[_Span | None] = [None] * len(pairs)
        parts = [
            (number, window)
            for number, (question, context) in enumerate(pairs)
            if question and context
            for window in context_windows(len(context), len(question), self._room)
        ]
        for start in range(0, len(parts), _ROWS_AT_ONCE):
            some = parts[start : start + _ROWS_AT_ONCE]
            rows = [
                self.row(pairs[n][0], pairs[n][1].ids[seen.start : seen.stop], range(len(seen))) for n, seen in some
            ]
            for index, logits in self.read([row._replace(wanted=[0, *row.wanted]) for row in rows]):
                number, span = some[index][0], self._best_in(logits, some[index][1])
                best[number] = max(span, best[number] or span, key=lambda it: (it.logit, -it.first))
        return best

    def _best_in(self, logits: Tensor, window: range) -> _Span:
        """`logits` is `[1 + window, 2]`. The first token, which stands for "no answer", shares in the probability."""
        starts, ends = logits[1:].unbind(1)
        lengths = torch.arange(len(window)) - torch.arange(len(window))[:, None]
        longest = min(self.options.max_tokens, len(window))
        sums = (starts[:, None] + ends).masked_fill((lengths < 0) | (lengths >= longest), -torch.inf)
        first, last = divmod(int(sums.argmax()), len(window))
        logit = float(sums[first, last])
        probability = float((logit - logits.logsumexp(0).sum()).exp())
        return _Span(logit, probability, window[first], window[last], window)

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        if self.options.context is not None:
            raise InputError("Each example has its own context, so evaluate takes no --context.")
        records = self.judged([(example.text("question"), example.text("context")) for example in examples])
        scores = answer_scores([record["text"] for record in records], [each.parts["answer"] for each in examples])
        return Evaluation(scores | {"examples": len(examples)}, records)

    def replay(self, text: str, target: str | None) -> Replay:
        refuse_target(self.model, target)
        question, (context, _) = self.whole_or_first(text, self._room // 2), self._context(self.options.context or "")
        [span] = self._spans([(question.ids, context)])
        if span is None:
            raise InputError("Give the text that holds the answer: --context.")
        if len(span.window) < len(context):
            warn("The context is longer than the model reads at once. The trace is of the part with the answer.")
        framed = question.framed(self.model.source.frame, context.part(span.window))
        second = self.row(question.ids, []).second or 0
        first, last = (second + place - span.window.start for place in (span.first, span.last))
        bounds = _answer_bounds(framed, first, last)
        return Replay(framed, None, second, [Prediction.at("answer", span.probability, bounds, first)])


def _answer_bounds(tokens: Tokens, first: int, last: int) -> tuple[int, int]:
    """Return the characters of these tokens, widened to whole words and values."""
    start, end = tokens.offsets[first][0], tokens.offsets[last][1]
    while splits_word(tokens.text, start):
        start -= 1
    while splits_word(tokens.text, end):
        end += 1
    return with_whole_values(tokens.text, start, end)


def _record(context: Tokens, span: _Span | None) -> Record:
    start, end = _answer_bounds(context, span.first, span.last) if span else (0, 0)
    return {"text": context.text[start:end], "start": start, "end": end, "probability": span and span.probability}
