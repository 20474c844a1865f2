"""The scores that `evaluate` gives. BLEU and chrF are sacreBLEU's."""

import itertools
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence, Set
from typing import TYPE_CHECKING, Any

import numpy as np

from zhuyi.errors import require
from zhuyi.languages import WORDLESS_LETTER, bleu_tokenizer
from zhuyi.text.words import plain_words

if TYPE_CHECKING:
    from sacrebleu.metrics.bleu import BLEU

_SPACE_IN_UNSPACED = re.compile(f"(?<={WORDLESS_LETTER.pattern}) | (?={WORDLESS_LETTER.pattern})")


def bleu_metric(language: str | None, references: Sequence[Sequence[str]]) -> "BLEU":
    """With the references' n-grams counted once, for any number of calls."""
    from sacrebleu.metrics.bleu import BLEU  # Every task imports this module, and few of them need it.

    # Without `force` it complains of text that looks tokenised, which is the user's own choice.
    return BLEU(tokenize=bleu_tokenizer(language), force=True, references=references)


def translation_scores(
    outputs: Sequence[str], references: Sequence[Sequence[str]], language: str | None
) -> dict[str, Any]:
    from sacrebleu.metrics.chrf import CHRF

    bleu = bleu_metric(language, references)
    return {
        "bleu": bleu.corpus_score(outputs, None).score,
        "chrf": CHRF().corpus_score(outputs, references).score,
        "signature": str(bleu.get_signature()),
    }


def _f1(shared: float, found: float, wanted: float) -> float:
    return 2 * shared / (found + wanted) if shared else 0.0


def _overlap(found: Sequence[Hashable], wanted: Sequence[Hashable]) -> float:
    return _f1((Counter(found) & Counter(wanted)).total(), len(found), len(wanted))


def _longest_common(first: Sequence[str], second: Sequence[str]) -> int:
    """The length of their longest common subsequence, a row of its table in the bits of one number."""
    places: dict[str, int] = defaultdict(int)
    for place, word in enumerate(first):
        places[word] |= 1 << place
    row = ones = (1 << len(first)) - 1
    for word in second:
        matched = row & places[word]
        row = ((row + matched) | (row - matched)) & ones
    return len(first) - row.bit_count()


def rouge_scores(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """The mean F1 against each output's best reference, with no stemming."""

    def scores(found: list[str], wanted: list[str]) -> tuple[float, float, float]:
        pairs = (list(itertools.pairwise(words)) for words in (found, wanted))
        return _overlap(found, wanted), _overlap(*pairs), _f1(_longest_common(found, wanted), len(found), len(wanted))

    each = zip(map(plain_words, outputs), references, strict=True)
    best = [np.max([scores(found, plain_words(text)) for text in texts], 0) for found, texts in each]
    return dict(zip(("rouge1", "rouge2", "rougeL"), (100 * np.mean(best, 0)).tolist(), strict=True))


def answer_scores(outputs: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
    """As SQuAD scores: with no regard to case, punctuation or English articles, against the best reference."""

    def words(text: str) -> list[str]:
        joined = "".join(mark for mark in text if unicodedata.category(mark)[0] not in "PS")
        return [word for word in plain_words(joined) if word not in ("a", "an", "the")]

    def scores(found: list[str], wanted: list[str]) -> tuple[bool, float]:
        return found == wanted, max(found == wanted, _overlap(found, wanted))

    each = zip(map(words, outputs), references, strict=True)
    best = [np.max([scores(found, words(text)) for text in texts], 0) for found, texts in each]
    return dict(zip(("exact_match", "f1"), np.mean(best, 0).tolist(), strict=True))


def error_rates(outputs: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """Of words and of characters, over the whole corpus, with no regard to case or punctuation."""
    jiwer = require("jiwer", "audio", "Scoring transcripts")

    def words(text: str) -> str:
        return " ".join(plain_words(re.sub("['’]", "", text)))

    wanted, found = (list(map(words, side)) for side in (references, outputs))
    joined = ([_SPACE_IN_UNSPACED.sub("", text) for text in side] for side in (wanted, found))
    return {"wer": float(jiwer.wer(wanted, found)), "cer": float(jiwer.cer(*joined))}


def _by_class(right: Counter[str], given: Counter[str], asked: Counter[str]) -> dict[str, dict[str, float]]:
    return {
        label: {
            **{"precision": right[label] / max(1, given[label]), "recall": right[label] / max(1, asked[label])},
            **{"f1": _f1(right[label], given[label], asked[label]), "count": asked[label]},
        }
        for label in sorted(given | asked)
    }


def label_scores(found: Sequence[str], wanted: Sequence[str]) -> dict[str, Any]:
    """The macro F1 is over the labels that occur on either side. `confusion` is by the right label, then the given."""
    pairs = Counter(zip(wanted, found, strict=True))
    right = Counter({label: count for (label, other), count in pairs.items() if label == other})
    classes = _by_class(right, Counter(found), Counter(wanted))
    confusion: dict[str, dict[str, int]] = {label: {} for label in classes}
    for (label, other), count in sorted(pairs.items()):
        confusion[label][other] = count
    mean = float(np.mean([each["f1"] for each in classes.values()]))
    return {"accuracy": right.total() / len(wanted), "macro_f1": mean, "classes": classes, "confusion": confusion}


def entity_scores(found: Set[tuple[Any, ...]], wanted: Set[tuple[Any, ...]]) -> dict[str, Any]:
    """An entity's type is its second item."""
    right = len(found & wanted)
    shares = {"precision": right / max(1, len(found)), "recall": right / max(1, len(wanted))}
    classes = _by_class(*(Counter(entity[1] for entity in side) for side in (found & wanted, found, wanted)))
    return shares | {"f1": _f1(right, len(found), len(wanted)), "classes": classes}


def loss_scores(log_probability: float, tokens: int) -> dict[str, Any]:
    loss = -log_probability / tokens
    return {"loss": loss, "perplexity": math.exp(min(loss, 700)), "tokens": tokens}
