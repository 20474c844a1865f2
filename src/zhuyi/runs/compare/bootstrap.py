"""Scores of several systems on the same sentences, with bootstrap intervals."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zhuyi.data.batching import Indices
from zhuyi.tasks.metrics import bleu_metric
from zhuyi.tasks.sentence_counts import SentenceCounts

_RESAMPLES = 1000
_MOST_GROUPS, _SENTENCES_A_GROUP = 6, 40


class Bootstrap:
    def __init__(self, references: Sequence[Sequence[str]], language: str | None, lengths: NDArray[np.int32]) -> None:
        """`lengths` are those of the sources."""
        self._references, self._language = references, language
        self._signature = str(bleu_metric(language, references).get_signature())
        self._lengths, self._all = lengths, np.arange(len(lengths))
        self._systems: dict[str, tuple[float, NDArray[np.float64]]] = {}

    def add(self, name: str, outputs: Sequence[str]) -> dict[str, Any]:
        """The system's scores, on all sentences and by their length."""
        bleu = SentenceCounts.bleu(outputs, self._references, self._language)
        chrf = SentenceCounts.chrf(outputs, self._references)
        self._systems[name] = score, resampled = bleu.score(self._all), _resampled(bleu, self._all)
        by_length = [
            {"shortest": int(self._lengths[group].min()), "longest": int(self._lengths[group].max())}
            | {"sentences": len(group), "bleu": bleu.score(group), "bleu_interval": _interval(_resampled(bleu, group))}
            for group in self._groups()
        ]
        return {
            **{"bleu": score, "bleu_interval": _interval(resampled)},
            **{"chrf": chrf.score(self._all), "chrf_interval": _interval(_resampled(chrf, self._all))},
            **{"signature": self._signature, "by_length": by_length},
        }

    def against_best(self, name: str) -> dict[str, Any]:
        """Give a system's BLEU less the best one's, and whether a paired bootstrap finds that significant."""
        (score, resampled), (best, bests) = self._systems[name], max(self._systems.values(), key=lambda s: s[0])
        low, high = _interval(resampled - bests)
        return {"bleu_gap": score - best, "bleu_gap_interval": [low, high], "bleu_gap_significant": high < 0}

    def _groups(self) -> list[Indices]:
        """The sentences by length, in groups of about equal size."""
        count = max(1, min(_MOST_GROUPS, len(self._lengths) // _SENTENCES_A_GROUP))
        bounds = np.quantile(self._lengths, np.arange(1, count) / count, method="lower")
        groups = np.searchsorted(bounds, self._lengths)
        return [np.flatnonzero(groups == group) for group in np.unique(groups)]


def _resampled(counts: SentenceCounts, sentences: Indices) -> NDArray[np.float64]:
    """Score bootstrap samples of the sentences. Every system gets the same samples, so they can be paired."""
    generator = np.random.default_rng(0)
    return np.array([counts.score(generator.choice(sentences, len(sentences))) for _ in range(_RESAMPLES)])


def _interval(resampled: NDArray[np.float64]) -> list[float]:
    """The middle 95%."""
    return np.percentile(resampled, [2.5, 97.5]).tolist()
