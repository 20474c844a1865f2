"""The sentences that a report shows. They are chosen by length alone, so that no model is favoured."""

from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics.chrf import CHRF

from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.storage.folder import Tokenizers
from zhuyi.tasks.translate.task import Translator
from zhuyi.tokenization.sentencepiece import END
from zhuyi.views.report import Example, Picture

_EXAMPLES, _PICTURED_LENGTHS, _LONGEST_PICTURED = 8, (10, 20), 60


class SampleSentences:
    def __init__(self, sources: Sequence[str], references: Sequence[str], tokenizers: Tokenizers) -> None:
        self.pairs = pairs = EncodedPairs(*map(Sequences.encode, tokenizers, (sources, references)))
        ranks = (np.linspace(0.05, 0.98, _EXAMPLES) * len(pairs)).astype(np.int64)
        shown = np.argsort(pairs.source.lengths, kind="stable")[ranks].tolist()
        self.examples = {index: Example(sources[index], references[index], {}) for index in shown}

        longer, (reader, target_tokenizer) = np.maximum(pairs.source.lengths, pairs.target.lengths), tokenizers
        self.pictures: dict[int, Picture] = {}
        for length in _PICTURED_LENGTHS:
            index = int(np.abs(longer - length).argmin())
            if longer[index] <= _LONGEST_PICTURED:
                source, target = (
                    reader.pieces([*pairs.source[index], END]),
                    target_tokenizer.pieces([*pairs.target[index], END]),
                )
                self.pictures[index] = Picture((sources[index], references[index]), source, target, {})

    def add(self, name: str, translator: Translator, outputs: Sequence[str]) -> None:
        for index, example in self.examples.items():
            example.outputs[name] = outputs[index], CHRF().sentence_score(outputs[index], [example.reference]).score
        for index, picture in self.pictures.items():
            picture.weights[name] = None
            if choice := translator.alignment:
                picture.weights[name] = translator.generator.attention(self.pairs, np.array([index]))[choice.layer, 0]
