"""The confidence of a translation: its expected chrF, from 0 to 1, by a logistic regression on its record.

There are two features: the mean log-probability of the tokens, and how much shorter than usual the output is, which
shows words that were dropped or only copied. On validation sets of software messages, the length, the margin in the
beam, the share of rare words and the similarity of a memory's nearest match added nothing to these.
"""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from zhuyi.storage.manifest import Calibration
from zhuyi.tasks.base import Record
from zhuyi.tasks.metrics import sentence_chrf
from zhuyi.tasks.translate.pipeline import SegmentResult

DEFAULT_CALIBRATION = Calibration(bias=1.1, log_probability=1.6, shortfall=1.0, length_ratio=None)
"""For a model that has none. It lies between those fitted to small models and to a pretrained one."""

# What a flag or a fault takes from the logit. Most are too rare for a validation set to show.
_PENALTIES = {
    **dict.fromkeys(["empty", "text_added", "not_translated", "unknown_tag"], 5.0),
    **dict.fromkeys(["loop", "length_limit", "number_changed", "unknown_output", "sentence_missing"], 1.5),
    **dict.fromkeys(["unfamiliar", "unknown_words", "same_as_near_match", "term_missing"], 1.0),
    "too_short": 0.0,  # It only names a large shortfall.
}
_MINOR_PENALTY = 0.25
_TOO_SHORT = math.log(3 / 2)  # A third of the usual length is missing.
_PRIOR_PRECISION = 2.0  # Of the prior on each weight. It takes some dozens of examples to outweigh it.
_MIN_EXAMPLES_FOR_RATIO = 30  # The median of fewer is mostly chance.
_SWEEPS = 200  # Enough for three weights to settle, in a few milliseconds.


def add_confidence(record: Record, segments: Sequence[SegmentResult], calibration: Calibration) -> None:
    """Give a record its `length_ratio`, `faults` and `confidence`, from the segments that the model translated."""
    read = sum(segment.characters[0] for segment in segments)
    written = sum(segment.characters[1] for segment in segments)
    record["length_ratio"] = max(1, written) / read if read else None
    faults = {fault for segment in segments for fault in segment.faults}
    if "untranslated" not in faults and _shortfall(record, calibration.length_ratio) > _TOO_SHORT:
        faults.add("too_short")
    record["faults"] = sorted(faults)
    record["confidence"] = confidence(record, calibration)


def confidence(record: Record, calibration: Calibration) -> float:
    """Return the expected chrF of a record, from 0 to 1. It is 1 if the model had nothing to translate."""
    if record["origin"] == "memory" or not (record["tokens"] or record["flags"]):
        return 1.0
    features = _features(record, calibration.length_ratio)
    logit = sum(weight * feature for weight, feature in zip(_weights(calibration), features, strict=True))
    return (1 + math.tanh((logit - _penalty(record)) / 2)) / 2  # The sigmoid, in a form that cannot overflow.


def calibrate(records: Sequence[Record], references: Sequence[str], prior: Calibration) -> Calibration:
    """Fit the confidence to the chrF of some translations. With few of them it stays near the `prior`."""
    pairs = [(record, reference) for record, reference in zip(records, references, strict=True) if record["tokens"]]
    if not pairs:
        return prior
    length_ratio = prior.length_ratio
    if len(pairs) >= _MIN_EXAMPLES_FOR_RATIO:
        length_ratio = round(statistics.median(record["length_ratio"] for record, _ in pairs), 4)
    features = np.array([_features(record, length_ratio) for record, _ in pairs])
    penalties = np.array([_penalty(record) for record, _ in pairs])
    scores = np.array([sentence_chrf(record["text"], reference) / 100 for record, reference in pairs])

    # Coordinate descent on the cross-entropy. Steps by a bound on the curvature never overshoot.
    prior_weights = np.array(_weights(prior))
    weights = prior_weights.copy()
    curvatures = np.square(features).sum(0) / 4 + _PRIOR_PRECISION
    for _ in range(_SWEEPS):
        for index, column in enumerate(features.T):
            errors = (1 + np.tanh((features @ weights - penalties) / 2)) / 2 - scores
            gradient = errors @ column + _PRIOR_PRECISION * (weights[index] - prior_weights[index])
            weights[index] -= gradient / curvatures[index]
            weights[1:] = weights[1:].clip(min=0)  # A less likely or shorter output is never surer.
    bias, log_probability, shortfall = weights.round(4).tolist()
    return Calibration(bias=bias, log_probability=log_probability, shortfall=shortfall, length_ratio=length_ratio)


def _weights(calibration: Calibration) -> tuple[float, float, float]:
    return calibration.bias, calibration.log_probability, calibration.shortfall


def _features(record: Record, usual_ratio: float | None) -> tuple[float, float, float]:
    return 1.0, record["log_probability"] / max(1, record["tokens"]), -_shortfall(record, usual_ratio)


def _shortfall(record: Record, usual_ratio: float | None) -> float:
    """Return the logarithm of how many times shorter than usual an output is, or 0 if it is not."""
    if not usual_ratio or record["length_ratio"] is None:
        return 0.0
    return max(0.0, math.log(usual_ratio / record["length_ratio"]))


def _penalty(record: Record) -> float:
    return sum(_PENALTIES.get(check, _MINOR_PENALTY) for check in (*record["flags"], *record["faults"]))
