"""Score the models of a comparison on its test set, or on the validation set if there is none."""

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.model_spec import ModelSpec
from zhuyi.config.options import TranslateOptions
from zhuyi.config.run_options import CompareOptions
from zhuyi.console import notifier
from zhuyi.data.batching import Indices, Sequences
from zhuyi.data.example import usable
from zhuyi.errors import pluralize
from zhuyi.inference.model import LoadedModel
from zhuyi.runs.compare.samples import SampleSentences
from zhuyi.runs.tokenize import TokenizedData
from zhuyi.tasks.base import count_flags, warn_of_overlap
from zhuyi.tasks.example_counts import CountsByMetric
from zhuyi.tasks.metrics import bleu_metric, translation_counts
from zhuyi.tasks.references import TestSet, read_test_set
from zhuyi.tasks.registry import create_task
from zhuyi.tasks.significance import Estimate
from zhuyi.tasks.translate.task import Translator
from zhuyi.text.language_tags import with_given_variants
from zhuyi.views.report import SampleAttention, SampleTranslation

_MAX_LENGTH_BUCKETS = 6
_SENTENCES_PER_BUCKET = 40  # With fewer, a bucket's BLEU is mostly noise.


class Evaluator(ABC):
    """Scores one model after another on the same examples."""

    example_count: int
    description: str
    """A sentence that announces the evaluation."""

    def __init__(self) -> None:
        self._counts: dict[str, CountsByMetric] = {}

    @abstractmethod
    def score(self, spec: ModelSpec, model: LoadedModel) -> dict[str, Any]:
        """Evaluate a model and return its scores."""

    def estimates(self, names: Sequence[str]) -> dict[str, Estimate]:
        """Bootstrap the mean of some models that have been scored, in each metric that the task breaks down."""
        metrics = self._counts[names[0]]
        return {metric: Estimate.of([self._counts[name][metric] for name in names]) for metric in metrics}

    def breakdown(self, names: Sequence[str]) -> dict[str, Any]:
        """Return the mean scores of some models on parts of the test set. By default there are none."""
        return {}

    def output_text(self, name: str) -> str | None:
        """Return the outputs of a model that has been scored, one on each line, if they are to be saved."""
        return None

    def samples(self) -> tuple[Sequence[SampleTranslation], Sequence[SampleAttention]]:
        """Return the sample outputs and the attention maps for the report."""
        return (), ()


def evaluator_for(tokenized: TokenizedData, options: CompareOptions) -> Evaluator:
    """Return the task's evaluator. It reads the test set at once, so that an error in that shows before training."""
    if not options.test:
        notify = notifier(options.quiet)
        noun = tokenized.data.dataset.noun
        notify(f"No --test is given, so the scores are on the validation {noun}s, which also pick the checkpoints.")
    if tokenized.task.is_bilingual:
        return TranslationEvaluator(tokenized, options)
    return TaskEvaluator(tokenized, options)


class TaskEvaluator(Evaluator):
    """Gives each model the scores that `zhuyi evaluate` would."""

    def __init__(self, tokenized: TokenizedData, options: CompareOptions) -> None:
        super().__init__()
        data = tokenized.data
        self._task = tokenized.task
        self._options: dict[str, Any] = {"limit": options.limit}
        if self._task.is_scored_by_search:
            self._options["beam"] = options.beam
        if options.test:
            self._examples = usable(data.dataset.read(options.test, options, notifier(options.quiet)))
            warn_of_overlap(data.dataset, self._examples, data.fingerprints)
        else:
            self._examples = data.validation
        self.example_count = len(self._examples)
        self.description = f"Evaluating each model on {pluralize(self.example_count, data.dataset.noun)}."

    def score(self, spec: ModelSpec, model: LoadedModel) -> dict[str, Any]:
        evaluation = create_task(model, self._task.name, self._options).evaluate_examples(self._examples)
        self._counts[spec.name] = evaluation.counts()
        return evaluation.scores | {"flags": count_flags(evaluation.records)}


class TranslationEvaluator(Evaluator):
    """Gives BLEU and chrF, also by the source's length, times the decoding, and collects samples for the report."""

    def __init__(self, tokenized: TokenizedData, options: CompareOptions) -> None:
        super().__init__()
        data = tokenized.data
        if options.test:
            languages = with_given_variants(data.languages, options.languages)
            self._test_set = read_test_set(options.test, [], options, languages, data.fingerprints)
        else:
            lines = [example.text("source") for example in data.validation]
            targets = [example.text("target") for example in data.validation]
            self._test_set = TestSet(lines, [targets], [True] * len(lines))
        sources = self._test_set.only_scored(self._test_set.sources)
        references = self._test_set.references
        self._samples = SampleSentences(sources, references[0], tokenized.tokenizers)
        self._language = data.languages[1]
        self._signature = str(bleu_metric(self._language, references).get_signature())
        self._options = TranslateOptions.parse({"beam": options.beam, "limit": options.limit})
        self._translations: dict[str, list[str]] = {}
        self.example_count = len(sources)
        self.description = f"Translating {pluralize(self.example_count, 'sentence')} with each model."

    def score(self, spec: ModelSpec, model: LoadedModel) -> dict[str, Any]:
        translator = Translator(model, self._options)
        translator.generator.generate(Sequences.of([[0]]))  # Warm up the kernels before the timing.
        start = time.perf_counter()
        records = translator.translate_unsplit(self._test_set.sources)
        seconds = time.perf_counter() - start

        self._translations[spec.name] = [record["text"] for record in records]
        outputs = self._test_set.only_scored(self._translations[spec.name])
        if spec.name == spec.group:  # The report shows the first seed's.
            self._samples.add(spec.name, translator, outputs)
        self._counts[spec.name] = translation_counts(outputs, self._test_set.references, self._language)
        scores = {metric: counts.score(np.arange(len(outputs))) for metric, counts in self._counts[spec.name].items()}
        return scores | {
            "signature": self._signature,
            "sentences_per_second": round(len(records) / seconds, 1),
            "examples": self.example_count,
            "flags": count_flags(records),
        }

    def breakdown(self, names: Sequence[str]) -> dict[str, Any]:
        lengths = self._samples.pairs.source.lengths
        by_length = []
        for bucket in _length_buckets(lengths):
            bleu = Estimate.of([self._counts[name]["bleu"].subset(bucket) for name in names])
            bounds = {"shortest": int(lengths[bucket].min()), "longest": int(lengths[bucket].max())}
            by_length.append(bounds | {"sentences": len(bucket), "bleu": bleu.mean, "bleu_interval": bleu.interval})
        return {"by_length": by_length}

    def output_text(self, name: str) -> str:
        return "".join(f"{line}\n" for line in self._translations[name])

    def samples(self) -> tuple[Sequence[SampleTranslation], Sequence[SampleAttention]]:
        return list(self._samples.examples.values()), list(self._samples.attention_maps.values())


def _length_buckets(lengths: NDArray[np.int32]) -> list[Indices]:
    """Group the sentences by their length, into buckets of about equal size."""
    count = max(1, min(_MAX_LENGTH_BUCKETS, len(lengths) // _SENTENCES_PER_BUCKET))
    bounds = np.quantile(lengths, np.arange(1, count) / count, method="lower")
    buckets = np.searchsorted(bounds, lengths)
    return [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)]
