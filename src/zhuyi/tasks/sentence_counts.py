"""The sufficient statistics of BLEU and chrF for each sentence, so that one sum scores any bootstrap sample.

sacreBLEU's own bootstrap gets such counts from private methods. These use only what it makes public.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from zhuyi.languages import bleu_tokenizer

Counts = list[list[int]]


class SentenceCounts(NamedTuple):
    """A metric's counts for each output of one system. References are laid out as sacreBLEU takes them."""

    counts: NDArray[np.int64]
    """`[sentences, ...]`"""
    formula: Callable[[Counts], float]
    """Computes the metric from counts that are summed over sentences."""

    @classmethod
    def bleu(cls, outputs: Sequence[str], references: Sequence[Sequence[str]], language: str | None) -> Self:
        """Count the word n-grams and the lengths that BLEU needs."""
        # The effective order changes no count. Without it, sacreBLEU logs a warning for each sentence.
        metric = BLEU(tokenize=bleu_tokenizer(language), effective_order=True)
        counts = []
        for output, *texts in zip(outputs, *references, strict=True):
            score = metric.sentence_score(output, [text for text in texts if text is not None])
            counts.append([*zip(score.counts, score.totals, strict=True), (score.sys_len, score.ref_len)])
        return cls(np.array(counts), _bleu)

    @classmethod
    def chrf(cls, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> Self:
        """Count the character n-grams that chrF needs, against each output's best reference."""
        counts = []
        for output, *texts in zip(outputs, *references, strict=True):
            counts_by_reference = [_character_counts(output, text) for text in texts if text is not None]
            counts.append(max(counts_by_reference, key=_chrf))
        return cls(np.array(counts), _chrf)

    def score(self, sentences: NDArray[np.integer]) -> float:
        """Return the corpus score of these sentences, which may repeat."""
        return self.formula(self.counts[sentences].sum(0).tolist())


def _bleu(counts: Counts) -> float:
    """Compute BLEU from the matching and total n-grams of each order, and then the lengths of output and reference."""
    *orders, (output_length, reference_length) = counts
    matches = [match_count for match_count, _ in orders]
    totals = [total for _, total in orders]
    return BLEU.compute_bleu(matches, totals, output_length, reference_length, smooth_method="exp").score


def _character_ngrams(text: str, order: int) -> Counter[str]:
    characters = "".join(text.split())
    return Counter(characters[start : start + order] for start in range(len(characters) - order + 1))


def _character_counts(output: str, reference: str) -> Counts:
    """Count the character n-grams of each order: those that match, those of the output, and those of the reference."""
    counts = []
    for order in range(1, CHRF.CHAR_ORDER + 1):
        output_ngrams = _character_ngrams(output, order)
        reference_ngrams = _character_ngrams(reference, order)
        matches = (output_ngrams & reference_ngrams).total()
        # As in sacreBLEU, a reference too short for an order does not count against the output.
        output_total = output_ngrams.total() if reference_ngrams else 0
        counts.append([matches, output_total, reference_ngrams.total()])
    return counts


def _chrf(counts: Counts) -> float:
    """Return the F-score of the mean precision and recall, over the orders that both sides have (Popović, 2015)."""
    precisions = []
    recalls = []
    for matches, output_total, reference_total in counts:
        if output_total and reference_total:
            precisions.append(matches / output_total)
            recalls.append(matches / reference_total)
    if not any(precisions):
        return 0.0
    precision = sum(precisions) / len(precisions)
    recall = sum(recalls) / len(recalls)
    beta_squared = CHRF.BETA**2
    return 100 * ((1 + beta_squared) * precision * recall / (beta_squared * precision + recall))
