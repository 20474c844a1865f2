"""The entities in a text, whole and with their offsets."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zhuyi.config.options import EvaluateOptions, TaskOptions
from zhuyi.data.conll import entities, running, with_prefixes
from zhuyi.data.example import Example
from zhuyi.datasets.tag import Words, found_words, given_words
from zhuyi.errors import warn
from zhuyi.tasks.base import LINE_BREAKS, Evaluation, Record, Replay, in_order
from zhuyi.tasks.classify.labels import match_labels
from zhuyi.tasks.encoder import EncoderTask
from zhuyi.tasks.metrics import entity_scores
from zhuyi.tokenization.base import Tokens
from zhuyi.views.predictions import Prediction


class Tagger(EncoderTask[TaskOptions]):
    name, result = "tag", "entities"

    def records(self, inputs: Sequence[str], numbers: Sequence[int]) -> list[Record]:
        flags: list[set[str]] = [set() for _ in inputs]
        texts = [self.located(*each) for each in zip(inputs, numbers, flags, strict=True)]
        return self._records(texts, list(map(found_words, texts)), flags)

    def _records(self, texts: Sequence[Tokens], words: Sequence[Words], flags: Sequence[set[str]]) -> list[Record]:
        tags, shares = [np.zeros(len(each), int) for each in words], [np.zeros(len(each)) for each in words]
        places = [[token for _, token in each] for each in words]
        for number, which, logits in self.read_at([tokens.ids for tokens in texts], places):
            shares[number][which], tags[number][which] = (part.numpy() for part in logits.softmax(-1).max(-1))
        records, names = [], with_prefixes(self.model.labels)
        for tokens, each, chosen, share, marks in zip(texts, words, tags, shares, flags, strict=True):
            found = []
            for label, first, end in entities([names[self.model.labels[tag]] for tag in chosen]):
                start, stop = each[first][0].start, each[end - 1][0].end
                span = {"text": tokens.text[start:stop], "start": start, "end": stop}
                found.append(span | {"label": label, "probability": float(share[first:end].mean())})
            marks.update(["in_pieces"] * bool(self.windows(len(tokens))[1:]))
            records.append({"entities": found, "flags": in_order(marks)})
        return records

    def line(self, record: Record) -> str:
        listed = ("{label} {start}-{end} {text}".format(**entity).replace("\t", " ") for entity in record["entities"])
        return LINE_BREAKS.sub(" ", "\t".join(listed))

    def examples(self, data: Sequence[Any], options: EvaluateOptions) -> list[Example]:
        """With the types of their entities as the model has them."""
        sentences = super().examples(data, options)
        tags = {tag: entity.label for it in sentences for tag in it.parts["tags"] for entity in entities([tag])}
        known = sorted({entity.label for tag in self.model.labels for entity in entities([tag])})
        matched = match_labels(tags.values(), known)
        if foreign := sorted({*tags.values()} - matched.keys()):
            lacking, present = ", ".join(foreign[:20]), ", ".join(known[:30])
            warn(f"The model has no {lacking}, so those count as missed. It has: {present}.")
        names = {tag: tag.removesuffix(label) + matched.get(label, label) for tag, label in tags.items()}
        return [it._replace(parts=it.parts | {"tags": [names.get(t, t) for t in it.parts["tags"]]}) for it in sentences]

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        """By the file's own words. An entity is right if its bounds and its type are."""
        texts, words, flags, wanted = [], [], [set[str]() for _ in examples], set()
        for number, example in enumerate(examples):
            text, spans = running(example.parts["words"])
            texts.append(self.located(text, number + 1, flags[number]))
            words.append(given_words(texts[-1], spans))
            found = entities(example.parts["tags"])
            wanted |= {(number, label, spans[first].start, spans[end - 1].end) for label, first, end in found}
        records = self._records(texts, words, flags)
        given = {(n, e["label"], e["start"], e["end"]) for n, record in enumerate(records) for e in record["entities"]}
        return Evaluation(entity_scores(given, wanted) | {"examples": len(examples)}, records)

    def replay(self, text: str, target: str | None) -> Replay:
        tokens = self.traced(text, target)
        [record], framed = (
            self._records([tokens], [found_words(tokens)], [set()]),
            tokens.framed(self.model.source.frame),
        )
        firsts = {span.start: token + len(self.model.source.frame.before) for span, token in found_words(tokens)}
        findings = [
            Prediction.at(
                entity["label"], entity["probability"], (entity["start"], entity["end"]), firsts[entity["start"]]
            )
            for entity in record["entities"]
        ]
        return Replay(framed, findings=findings)
