"""The sample translations and attention maps of a comparison's report."""

from collections.abc import Sequence

import numpy as np
from sacrebleu.metrics.chrf import CHRF

from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.storage.folder import Tokenizers
from zhuyi.tasks.translate.task import Translator
from zhuyi.tokenization.sentencepiece import END
from zhuyi.views.report import SampleAttention, SampleTranslation

_LENGTH_QUANTILES = np.linspace(0.05, 0.98, 8)  # One sample at each. The extremes are often not real sentences.
_MAP_LENGTHS = (10, 20)  # The pairs nearest to these lengths, in tokens, get an attention map.
_MAX_MAP_LENGTH = 60  # A larger map is unreadable.


class SampleSentences:
    """Test sentences with each model's output. They are chosen by length alone, so that no model is favoured."""

    def __init__(self, sources: Sequence[str], references: Sequence[str], tokenizers: Tokenizers) -> None:
        self.pairs = EncodedPairs(
            Sequences.encode(tokenizers.source, sources), Sequences.encode(tokenizers.target, references)
        )
        """The whole test set, encoded."""

        shortest_first = np.argsort(self.pairs.source.lengths, kind="stable")
        ranks = (_LENGTH_QUANTILES * len(self.pairs)).astype(np.int64)
        self.examples = {
            index: SampleTranslation(sources[index], references[index], {}) for index in shortest_first[ranks].tolist()
        }
        """The sample translations, by their index in the test set."""

        self.attention_maps: dict[int, SampleAttention] = {}
        lengths = np.maximum(self.pairs.source.lengths, self.pairs.target.lengths)
        for wanted_length in _MAP_LENGTHS:
            index = int(np.abs(lengths - wanted_length).argmin())
            if lengths[index] > _MAX_MAP_LENGTH:
                continue
            source_tokens = tokenizers.source.pieces([*self.pairs.source[index], END])
            target_tokens = tokenizers.target.pieces([*self.pairs.target[index], END])
            pair = sources[index], references[index]
            self.attention_maps[index] = SampleAttention(pair, source_tokens, target_tokens, {})

    def add(self, name: str, translator: Translator, outputs: Sequence[str]) -> None:
        """Add one model's translations of the samples, and its cross-attention if it has any."""
        for index, example in self.examples.items():
            chrf = CHRF().sentence_score(outputs[index], [example.reference]).score
            example.outputs[name] = outputs[index], chrf

        alignment = translator.alignment
        for index, attention_map in self.attention_maps.items():
            if alignment:
                weights = translator.generator.attention(self.pairs, np.array([index]))
                attention_map.weights[name] = weights[alignment.layer, 0]
            else:
                attention_map.weights[name] = None
