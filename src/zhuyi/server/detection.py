"""Identifying the language of a request's text: by its script, and else with py3langid."""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from zhuyi.languages import has_own_script, language_of_text
from zhuyi.text.substitution import VARIABLE

_SAMPLE_TEXTS = 50
_SAMPLE_CHARACTERS = 2000  # Identifying so many takes under a millisecond, so it can run on the event loop.
# A few words fit dozens of languages, so those that the server has count as this many times likelier beforehand.
_EXPECTED_WEIGHT = 20
# A text is translated if a source language is at least this likely. To leave it as it is needs strong evidence.
_MIN_SOURCE_PROBABILITY = 0.01
# Varieties that the identifier tells apart from the language that they are usually served as.
_SERVED_AS = {"wuu": "zh", "yue": "zh", "ary": "ar", "arz": "ar", "no": "nb"}
_NO_LANGUAGE = "zxx"


class Detection(NamedTuple):
    language: str
    probability: float


@functools.cache
def load_identifier() -> Any:
    """Load the model of py3langid, which takes a second."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def sample_of(texts: Sequence[str]) -> str:
    """Join the starts of a few evenly spaced texts, without their tags, placeholders and numbers."""
    chosen = texts[:: len(texts) // _SAMPLE_TEXTS + 1]
    starts = [text[: _SAMPLE_CHARACTERS // len(chosen)] for text in chosen]
    return VARIABLE.sub(" ", " ".join(starts))


def detect_language(sample: str, expected: Collection[str]) -> Detection | None:
    """Return the likeliest language of a text, or None if it has no letter. The `expected` ones are preferred."""
    return next(iter(_rank(sample, expected)), None)


def detect_source(sample: str, sources: Sequence[str], target: str) -> Detection:
    """Return the likeliest of the `sources`, unless the text is clearly in the target language or in a third."""
    ranked = _rank(sample, [*sources, target])
    if not ranked:
        return Detection(sources[0], 0.0)
    for detection in ranked:
        if detection.language in sources and detection.probability >= _MIN_SOURCE_PROBABILITY:
            return detection
    if ranked[0].language == "zh" and "ja" in sources:  # Japanese may have no kana.
        return Detection("ja", 0.0)
    return ranked[0]


def _rank(sample: str, expected: Collection[str]) -> list[Detection]:
    """Return the languages that a text may be in, the likeliest first."""
    if not any(map(str.isalpha, sample)):
        return []
    if language := language_of_text([sample]):  # The identifier finds nothing in one or two characters.
        return [Detection(language, 1.0)]
    scores: dict[str, float] = defaultdict(float)
    for language, probability in load_identifier().rank(sample):
        if language not in expected:
            language = _SERVED_AS.get(language, language)
        if has_own_script(language) and sample.isascii():
            continue
        scores[language] += _EXPECTED_WEIGHT * probability if language in expected else probability
    total = sum(scores.values())
    ranked = [Detection(language, score / total) for language, score in scores.items() if language != _NO_LANGUAGE]
    return sorted(ranked, key=lambda detection: -detection.probability)
