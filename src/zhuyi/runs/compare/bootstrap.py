"""BLEU and chrF of several systems on one test set, with confidence intervals and a paired significance test."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zhuyi.data.batching import Indices
from zhuyi.tasks.metrics import bleu_metric
from zhuyi.tasks.sentence_counts import SentenceCounts

_RESAMPLES = 1000
_MAX_LENGTH_BUCKETS = 6
_SENTENCES_PER_BUCKET = 40  # With fewer, a bucket's BLEU is mostly noise.


class _Bleu(NamedTuple):
    """A system's BLEU on the test set, and on each bootstrap sample of it."""

    score: float
    resampled: NDArray[np.float64]


class Bootstrap:
    """Scores systems by bootstrap resampling (Koehn, 2004). Every system gets the same samples, so they are paired."""

    def __init__(
        self, references: Sequence[Sequence[str]], language: str | None, source_lengths: NDArray[np.int32]
    ) -> None:
        self._references = references
        self._language = language
        self._source_lengths = source_lengths
        self._signature = str(bleu_metric(language, references).get_signature())
        self._systems: dict[str, _Bleu] = {}

    def add(self, name: str, outputs: Sequence[str]) -> dict[str, Any]:
        """Add a system's outputs, and return its scores: on the whole test set, and by the length of the source."""
        bleu_counts = SentenceCounts.bleu(outputs, self._references, self._language)
        chrf_counts = SentenceCounts.chrf(outputs, self._references)
        sentences = np.arange(len(self._source_lengths))
        bleu = _Bleu(bleu_counts.score(sentences), _resampled_scores(bleu_counts, sentences))
        self._systems[name] = bleu
        return {
            "bleu": bleu.score,
            "bleu_interval": _confidence_interval(bleu.resampled),
            "chrf": chrf_counts.score(sentences),
            "chrf_interval": _confidence_interval(_resampled_scores(chrf_counts, sentences)),
            "signature": self._signature,
            "by_length": [self._score_bucket(bleu_counts, bucket) for bucket in self._length_buckets()],
        }

    def against_best(self, name: str) -> dict[str, Any]:
        """Return a system's BLEU minus that of the best system, and whether the difference is significant."""
        system = self._systems[name]
        best = max(self._systems.values(), key=lambda bleu: bleu.score)
        low, high = _confidence_interval(system.resampled - best.resampled)
        return {
            "bleu_gap": system.score - best.score,
            "bleu_gap_interval": [low, high],
            "bleu_gap_significant": high < 0,
        }

    def _length_buckets(self) -> list[Indices]:
        """Group the sentences by the length of their source, into buckets of about equal size."""
        lengths = self._source_lengths
        count = max(1, min(_MAX_LENGTH_BUCKETS, len(lengths) // _SENTENCES_PER_BUCKET))
        bounds = np.quantile(lengths, np.arange(1, count) / count, method="lower")
        buckets = np.searchsorted(bounds, lengths)
        return [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)]

    def _score_bucket(self, bleu_counts: SentenceCounts, sentences: Indices) -> dict[str, Any]:
        lengths = self._source_lengths[sentences]
        return {
            "shortest": int(lengths.min()),
            "longest": int(lengths.max()),
            "sentences": len(sentences),
            "bleu": bleu_counts.score(sentences),
            "bleu_interval": _confidence_interval(_resampled_scores(bleu_counts, sentences)),
        }


def _resampled_scores(counts: SentenceCounts, sentences: Indices) -> NDArray[np.float64]:
    """Score bootstrap samples of the sentences. The seed is fixed, so that every system gets the same samples."""
    generator = np.random.default_rng(0)
    return np.array([counts.score(generator.choice(sentences, len(sentences))) for _ in range(_RESAMPLES)])


def _confidence_interval(resampled: NDArray[np.float64]) -> list[float]:
    """Return the bounds of the 95% percentile interval."""
    return np.percentile(resampled, [2.5, 97.5]).tolist()
