"""A label for a bracketed tree, and for each of its nodes."""

import itertools
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch

from zhuyi.data.batching import Sequences
from zhuyi.data.example import Example
from zhuyi.data.trees import (
    Malformed,
    Node,
    balanced_tree,
    labels_in,
    leaves,
    looks_like_tree,
    parse_tree,
    reaches,
    without_brackets,
)
from zhuyi.datasets.classify import tree_tokens
from zhuyi.errors import InputError, warn
from zhuyi.inference.flags import FLAGS
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.tasks.base import Evaluation
from zhuyi.tasks.classify.task import Classifier
from zhuyi.tasks.encoder import Row, refuse_target
from zhuyi.text.words import running_words
from zhuyi.tokenization.base import SpecialTokens
from zhuyi.views.attention_maps import AttentionMaps, MapLayout
from zhuyi.views.axis import Axis
from zhuyi.views.predictions import Prediction
from zhuyi.views.trace_file import TraceData


class TreeClassifier(Classifier):
    """An input is a tree, whose labels are passed over. Any other text is taken as a balanced one, and flagged."""

    def _nodes(self, given: Any, number: int, flags: set[str]) -> list[Node]:
        if self.options.pair is not None:
            raise InputError("A tree-lstm takes one tree, and no --pair.")
        text, nodes = self.checked(given, number, flags, " "), []
        if looks_like_tree(text):
            try:
                nodes = parse_tree(text)
            except Malformed:
                flags.add("broken_tree")
                nodes = balanced_tree(without_brackets(text).split())
            # A parser's own labels, such as NP, are in capitals.
            flags.update("word_as_label" for it in labels_in(text) - {*self.model.labels} if it != it.upper())
        elif text.strip():
            flags.add("no_tree")
            nodes = balanced_tree([text[start:end] for start, end in running_words(text)])
        flags.update(self.model.familiarity.flags(" ".join(leaves(nodes[:2000]))))
        return nodes

    def _rows(self, given: Any, number: int, flags: set[str]) -> list[Row]:
        ids, places = tree_tokens(self._nodes(given, number, flags), self.model.source)
        return [Row(ids, None, places[-1:])] * bool(ids)

    def input_of(self, example: Example) -> Any:
        return example.text("tree") or example.text("text")

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        """The scores are of the roots, but for `node_accuracy`."""
        scores, records = super().evaluate_examples(examples)
        trees = [self._nodes(it.text("tree"), 1, set()) for it in examples if "tree" in it.parts]
        rows = [Row(ids, None, places) for ids, places in (tree_tokens(it, self.model.source) for it in trees)]
        right = [
            self.model.labels[best] == node.label
            for number, logits in self.read(rows)
            for node, best in zip(trees[number], logits.argmax(1).tolist(), strict=True)
            if node.label
        ]
        return Evaluation(scores | ({"node_accuracy": float(np.mean(right))} if right else {}), records)

    @torch.inference_mode()
    def contents(self, text: str, target: str | None) -> TraceData:
        """For a trace. Each node is a finding, and a row of weights: how much of each word its forget gates let up."""
        refuse_target(self.model, target)
        flags: set[str] = set()
        if not (nodes := self._nodes(text, 1, flags)):
            raise InputError("The text is empty, so there is nothing to trace.")
        for flag in flags:
            warn(f"The text {FLAGS[flag]} [{flag}]")
        words, spans, module = leaves(nodes), list(reaches(nodes)), cast(EncoderModel, self.model.module)
        self.options.limit.check("trace_weights", len(nodes) * len(words), f"A tree of {len(words):,} words")
        ids, places = tree_tokens(nodes, self.model.source)
        gates = torch.ones(len(ids), device=module.device)
        states = module.encoder(*self.model.padded(Sequences.of([ids]), np.array([0]), SpecialTokens()), gates).states
        shares, best = (it.tolist() for it in module.head(states[0, places]).float().softmax(1).max(1))

        weights, kept = np.zeros((len(nodes), len(words)), np.float32), gates[places].tolist()
        waiting: list[int] = []
        for number, (node, span) in enumerate(zip(nodes, spans, strict=True)):
            if node.word is None:
                weights[number] = sum(weights[child] * (kept[child] + 1e-9) for child in (waiting.pop(), waiting.pop()))
            else:
                weights[number, span.start] = 1
            weights[number] /= weights[number].sum()
            waiting.append(number)

        starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))
        bounds = [(starts[span.start], starts[span.stop] - 1) for span in spans]
        labels = [self.model.labels[number] for number in best]
        source = Axis(text=" ".join(words), labels=words, offsets=[(a, b - 1) for a, b in itertools.pairwise(starts)])
        axes = {"source": source, "target": Axis.from_labels(labels)}
        maps = AttentionMaps(
            MapLayout(queries="target", keys="source", layers=[0], heads=[0]),
            weights[None, None],
            weights[None, None] > 0,
        )
        findings = [Prediction.at(*each) for each in zip(labels, shares, bounds, range(len(nodes)), strict=True)]
        return TraceData(axes, {"cross": maps}, None, self.name, findings)
