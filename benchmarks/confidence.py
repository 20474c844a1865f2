"""How well a translator's confidence predicts the chrF of its translations of software messages."""

import argparse
import warnings

import numpy as np
from common import read_lines, row, split_files
from numpy.typing import NDArray

import zhuyi
from zhuyi.tasks.metrics import sentence_chrf, translation_scores
from zhuyi.text.doubts import describe_doubts

PLAINLY_WRONG = 20  # A chrF below this.


def spearman(first: NDArray[np.float64], second: NDArray[np.float64]) -> float:
    def ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
        _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
        return np.asarray(counts.cumsum() - counts / 2)[places]  # Ties share their mean rank.

    return float(np.corrcoef(ranks(first), ranks(second))[0, 1])


def main(name: str, language: str, split: str, with_memory: bool) -> None:
    corpus, languages = f"l10n_en_{language}", ("en", language)
    sources, references = map(read_lines, split_files(corpus, split, languages))
    memory = split_files(corpus, "train", languages) if with_memory else []
    warnings.simplefilter("ignore", zhuyi.InputWarning)
    records = zhuyi.load(name).translate(sources, details=True, source_lang="en", target_lang=language, memory=memory)
    outputs = [record["text"] for record in records]
    scores = np.array(list(map(sentence_chrf, outputs, references)))
    confidences = np.array([record["confidence"] for record in records])
    log_probabilities = np.array([record["log_probability"] / max(1, record["tokens"]) for record in records])

    def corpus_chrf(indices: NDArray[np.intp]) -> float:
        chosen = [outputs[index] for index in indices], [[references[index] for index in indices]]
        return float(translation_scores(*chosen, language)["chrf"])

    row("Ranked by", "Mean chrF of each fifth", "Gap", "Gap in corpus chrF", "Spearman")
    for label, values in (("Mean log-probability", log_probabilities), ("Confidence", confidences)):
        fifths = np.array_split(values.argsort(), 5)
        means = [scores[fifth].mean() for fifth in fifths]
        gaps = means[-1] - means[0], corpus_chrf(fifths[-1]) - corpus_chrf(fifths[0])
        listed = ", ".join(f"{mean:.1f}" for mean in means)
        row(label, listed, *(f"{gap:.1f}" for gap in gaps), f"{spearman(values, scores):.2f}")

    expected = [100 * fifth.mean() for fifth in np.array_split(np.sort(confidences), 5)]
    print("Mean confidence of each fifth:", ", ".join(f"{mean:.1f}" for mean in expected))
    in_doubt = np.array([bool(describe_doubts(record)) for record in records])
    is_wrong = scores < PLAINLY_WRONG
    print(f"In doubt: {in_doubt.mean():.0%} of all, and {in_doubt[is_wrong].sum()} of {is_wrong.sum()} plainly wrong.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="A model that translates from English.")
    parser.add_argument("language", choices=["de", "zh"])
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    parser.add_argument("--memory", action="store_true", help="Use the training set as the memory.")
    arguments = parser.parse_args()
    main(arguments.model, arguments.language, arguments.split, arguments.memory)
