"""The score that picks the best model of a run."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple


class Metric(NamedTuple):
    name: str
    """Its key among the scores."""
    label: str
    digits: int = 3
    rises: bool = True
    """Whether higher is better."""
    is_share: bool = False

    def doubt(self, scores: Mapping[str, Any], examples: int) -> float:
        """One standard error, if it is a share of so many."""
        share = min(1.0, scores[self.name])
        return math.sqrt(max(share * (1 - share), 1 / examples) / examples) if self.is_share and examples else 0

    def merit(self, scores: Mapping[str, Any]) -> float:
        return scores[self.name] if self.rises else -scores[self.name]

    def value(self, scores: Mapping[str, Any]) -> str:
        return f"{scores[self.name]:.{self.digits}f}"

    def shown(self, scores: Mapping[str, Any]) -> str:
        return f"{self.label} {self.value(scores)}"


PERPLEXITY = Metric("perplexity", "perplexity", 2, rises=False)
LOSS = Metric("loss", "loss", rises=False)
BLEU = Metric("bleu", "BLEU", 1)
ROUGE_L = Metric("rougeL", "ROUGE-L", 1)
ACCURACY = Metric("accuracy", "accuracy", is_share=True)
F1 = Metric("f1", "F1", is_share=True)
WER = Metric("wer", "WER", rises=False, is_share=True)
