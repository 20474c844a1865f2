"""BLEU and chrF as counts for each sentence, so that any sample of a test set is scored by one sum.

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

    @classmethod
    def bleu(cls, outputs: Sequence[str], references: Sequence[Sequence[str]], language: str | None) -> Self:
        # The effective order changes no count. Without it, sacreBLEU logs a warning for each sentence.
        metric = BLEU(tokenize=bleu_tokenizer(language), effective_order=True)
        counts = []
        for output, *texts in zip(outputs, *references, strict=True):
            score = metric.sentence_score(output, [text for text in texts if text is not None])
            counts.append([*zip(score.counts, score.totals, strict=True), (score.sys_len, score.ref_len)])
        return cls(np.array(counts), _bleu)

    @classmethod
    def chrf(cls, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> Self:
        counts = []
        for output, *texts in zip(outputs, *references, strict=True):
            counts.append(max((_character_counts(output, text) for text in texts if text is not None), key=_chrf))
        return cls(np.array(counts), _chrf)

    def score(self, sentences: NDArray[np.integer]) -> float:
        """Return the corpus score of these sentences, which may repeat."""
        return self.formula(self.counts[sentences].sum(0).tolist())


def _bleu(counts: Counts) -> float:
    """Score the matched and written n-grams of each order, followed by the lengths of output and reference."""
    *orders, (output_length, reference_length) = counts
    matched, written = map(list, zip(*orders, strict=True))
    return BLEU.compute_bleu(matched, written, output_length, reference_length, smooth_method="exp").score


def _character_counts(output: str, reference: str) -> Counts:
    """Count the character n-grams of each order: those matched, those written, and those of the reference."""
    texts = ["".join(text.split()) for text in (output, reference)]
    counts = []
    for order in range(1, CHRF.CHAR_ORDER + 1):
        written, wanted = (Counter(text[i : i + order] for i in range(len(text) - order + 1)) for text in texts)
        # As in sacreBLEU, a reference too short for an order does not count against the output.
        counts.append([(written & wanted).total(), written.total() if wanted else 0, wanted.total()])
    return counts


def _chrf(counts: Counts) -> float:
    """Return the F-score of the mean precision and recall, over the orders that both sides have (Popović, 2015)."""
    orders = [(matched / written, matched / wanted) for matched, written, wanted in counts if written and wanted]
    if not any(precision for precision, _ in orders):
        return 0.0
    precision, recall = (sum(shares) / len(orders) for shares in zip(*orders, strict=True))
    weight = CHRF.BETA**2
    return 100 * ((1 + weight) * precision * recall / (weight * precision + recall))
