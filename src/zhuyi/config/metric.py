"""The validation metrics by which a run selects its best model."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple


class Metric(NamedTuple):
    """How to read, compare and print one of the validation scores."""

    name: str
    """Its key among the scores."""
    label: str
    """Its name in messages and charts."""
    digits: int = 3
    higher_is_better: bool = True
    is_proportion: bool = False

    def standard_error(self, scores: Mapping[str, Any], examples: int) -> float:
        """Return the binomial standard error of a proportion of `examples`, or 0 for any other metric."""
        if not self.is_proportion or not examples:
            return 0
        proportion = min(1.0, scores[self.name])  # A word error rate can exceed 1.
        variance = max(proportion * (1 - proportion), 1 / examples)  # Even a perfect score is uncertain.
        return math.sqrt(variance / examples)

    def signed_score(self, scores: Mapping[str, Any]) -> float:
        """Return the score, negated if lower is better, so that the best model always has the highest."""
        return scores[self.name] if self.higher_is_better else -scores[self.name]

    def value(self, scores: Mapping[str, Any]) -> str:
        """Format the score alone, as in "27.3"."""
        return f"{scores[self.name]:.{self.digits}f}"

    def describe(self, scores: Mapping[str, Any]) -> str:
        """Format the score with its label, as in "BLEU 27.3"."""
        return f"{self.label} {self.value(scores)}"


PERPLEXITY = Metric("perplexity", "perplexity", 2, higher_is_better=False)
LOSS = Metric("loss", "loss", higher_is_better=False)
BLEU = Metric("bleu", "BLEU", 1)
ROUGE_L = Metric("rougeL", "ROUGE-L", 1)
ACCURACY = Metric("accuracy", "accuracy", is_proportion=True)
F1 = Metric("f1", "F1", is_proportion=True)
WER = Metric("wer", "WER", higher_is_better=False, is_proportion=True)
