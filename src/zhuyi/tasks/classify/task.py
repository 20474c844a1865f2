"""A label for a text, or for a pair of texts."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from zhuyi.config.options import ClassifyOptions, EvaluateOptions
from zhuyi.data.example import Example
from zhuyi.data.labels import spelling_of
from zhuyi.data.trees import labels_in, looks_like_tree, without_brackets
from zhuyi.datasets.classify import pieces
from zhuyi.errors import InputError
from zhuyi.tasks.base import LINE_BREAKS, Evaluation, Record, Replay, in_order
from zhuyi.tasks.classify.labels import match_labels
from zhuyi.tasks.encoder import EncoderTask, Row
from zhuyi.tasks.metrics import label_scores
from zhuyi.tokenization.base import Tokens
from zhuyi.views.predictions import Prediction


class Classifier(EncoderTask[ClassifyOptions]):
    """An input is a text, or a tuple of two. A long one goes in pieces, whose logits are averaged."""

    name, result = "classify", "label"

    def records(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        flags: list[set[str]] = [set() for _ in inputs]
        parts = [self._rows(*each) for each in zip(inputs, numbers, flags, strict=True)]
        found = dict(self.read([row for rows in parts for row in rows]))
        logits, records = (found[index] for index in range(len(found))), []
        for rows, marks in zip(parts, flags, strict=True):
            marks.update(["in_pieces"] * (len(rows) > 1))
            records.append(self._record([next(logits) for _ in rows]) | {"flags": in_order(marks)})
        return records

    def tokenized(self, text: str) -> Tokens:
        """Of a tree with the model's own labels it reads the words, as training does."""
        is_tree = looks_like_tree(text) and labels_in(text) <= {*self.model.labels}
        return super().tokenized(without_brackets(text) if is_tree else text)

    def _record(self, logits: list[torch.Tensor]) -> Record:
        if not logits:
            return {"label": None, "probability": None, "probabilities": {}}
        mean = torch.stack(logits).mean(0).flatten()
        shares, best = (mean.softmax(0) if self.model.exclusive_labels else mean.sigmoid()).tolist(), int(mean.argmax())
        by_label = dict(zip(self.model.labels, shares, strict=True))
        return {"label": self.model.labels[best], "probability": shares[best], "probabilities": by_label}

    def _rows(self, given: Any, number: int, flags: set[str]) -> list[Row]:
        is_pair = isinstance(given, tuple | list) and len(given) == 2
        if is_pair and self.options.pair is not None:
            raise InputError(f"Input {number:,} is a pair already, so it takes no --pair.")
        text, pair = given if is_pair else (given, self.options.pair)
        first = self.located(text, number, flags).ids
        second = [] if pair is None else self.located(pair, number, flags).ids
        if not first and not (is_pair and second):
            return []
        room = self.model.room(self.options.limit, 1 + bool(second))
        return [Row(*piece) for piece in pieces(first, second, self.model.source.frame, room)]

    def line(self, record: Record) -> str:
        label = record["label"] and LINE_BREAKS.sub(" ", record["label"]).replace("\t", " ")
        return "" if label is None else f"{label}\t{record['probability']:.4f}"

    def examples(self, data: Sequence[Any], options: EvaluateOptions) -> list[Example]:
        return self.matched(super().examples(data, options))

    def matched(self, examples: Sequence[Example]) -> list[Example]:
        """With their labels as the model has them."""
        matched = match_labels((example.text("label") for example in examples), self.model.labels)
        for example in examples:
            if example.text("label") not in matched:
                known = ", ".join(self.model.labels[:30])
                raise InputError(
                    f"{example.place}: the model has no label {example.text('label')[:50]!r}. It has: {known}."
                )
        return [it._replace(parts=it.parts | {"label": [matched[it.text("label")]]}) for it in examples]

    def input_of(self, example: Example) -> Any:
        return (example.text("text"), example.text("pair")) if example.text("pair") else example.text("text")

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        records = self.judged(list(map(self.input_of, examples)))
        spelling = spelling_of(self.model.labels)
        wanted = [spelling(example.text("label")) for example in examples]
        scores = label_scores([record["label"] or "" for record in records], wanted)
        shares = [
            it["probabilities"][label]
            for it, label in zip(records, wanted, strict=True)
            if label in it["probabilities"]
        ]
        loss = -sum(math.log(max(share, 1e-30)) for share in shares) / max(1, len(shares))
        return Evaluation(scores | {"loss": loss, "examples": len(examples)}, records)

    def replay(self, text: str, target: str | None) -> Replay:
        first, second = self.traced_pair(text, self.options.pair, target)
        row = self.row(first.ids, second.ids if second else None)
        record = self._record([logits for _, logits in self.read([row])])
        reader = len(row.ids) - 1 if self.model.module.config.decoder_layers else 0
        framed = first.framed(self.model.source.frame, second)
        return Replay(framed, None, row.second, [Prediction.at(record["label"], record["probability"], (0, 0), reader)])
