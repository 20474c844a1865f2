"""How the models of a comparison are scored on its test data."""

import time
from collections.abc import Sequence
from typing import Any

from zhuyi.config.options import TranslateOptions
from zhuyi.config.presets import SEARCHING_TASKS
from zhuyi.config.run_options import CompareOptions
from zhuyi.console import notifier
from zhuyi.data.batching import Sequences
from zhuyi.data.example import usable
from zhuyi.datasets import DATASETS
from zhuyi.errors import pluralize
from zhuyi.inference.model import LoadedModel
from zhuyi.runs.compare.bootstrap import Bootstrap
from zhuyi.runs.compare.samples import SampleSentences
from zhuyi.runs.tokenize import RunInputs
from zhuyi.storage.atomic import write_whole
from zhuyi.storage.folder import ModelFolder
from zhuyi.tasks.base import count_flags, warn_of_overlap
from zhuyi.tasks.references import TestSet, read_test_set
from zhuyi.tasks.registry import create_task
from zhuyi.tasks.translate.task import Translator
from zhuyi.views.report import Example, Picture


def evaluator_for(options: CompareOptions, material: RunInputs) -> "Evaluator | TranslationEvaluator":
    """It reads the test data at once, so that a fault in that is met before any training."""
    if not options.test:
        noun, notify = DATASETS[material.task].noun, notifier(options.quiet)
        notify(f"No --test is given, so the scores are on the validation {noun}s, which choose the models too.")
    return (TranslationEvaluator if material.task == "translate" else Evaluator)(options, material)


class Evaluator:
    """Each model gets its task's own evaluation."""

    def __init__(self, options: CompareOptions, material: RunInputs) -> None:
        self._task, self._examples, dataset = material.task, material.prepared.validation, DATASETS[material.task]
        self._options = {"limit": options.limit} | ({"beam": options.beam} if self._task in SEARCHING_TASKS else {})
        if options.test:
            self._examples = usable(dataset.read(options.test, options, notifier(options.quiet)))
            warn_of_overlap(dataset, self._examples, material.prepared.fingerprints)
        self.count = len(self._examples)
        self.work = f"Evaluating each model on {pluralize(self.count, dataset.noun)}."

    def score(self, name: str, model: LoadedModel, folder: ModelFolder) -> dict[str, Any]:
        scores, records = create_task(model, self._task, self._options).evaluate_examples(self._examples)
        return scores | {"flags": count_flags(records)}

    def against_best(self, name: str) -> dict[str, Any]:
        return {}

    def samples(self) -> tuple[Sequence[Example], Sequence[Picture]]:
        return (), ()


class TranslationEvaluator:
    """Its scores have intervals, and it keeps sample outputs and attention for the report."""

    def __init__(self, options: CompareOptions, material: RunInputs) -> None:
        prepared = material.prepared
        if options.test:
            self._test = read_test_set(options.test, [], options, material.languages, prepared.fingerprints)
        else:
            sources, targets = ([it.text(side) for it in prepared.validation] for side in ("source", "target"))
            self._test = TestSet(sources, [targets], [True] * len(sources))
        sources, references = self._test.keep(self._test.lines), self._test.references
        self._exhibits = SampleSentences(sources, references[0], prepared.tokenizers)
        self._board = Bootstrap(references, material.languages[1], self._exhibits.pairs.source.lengths)
        self._search = TranslateOptions.parse({"beam": options.beam, "limit": options.limit})
        self.count = len(sources)
        self.work = f"Translating {pluralize(self.count, 'sentence')} with each model."

    def score(self, name: str, model: LoadedModel, folder: ModelFolder) -> dict[str, Any]:
        translator = Translator(model, self._search)
        translator.generator.write(Sequences.of([[0]]))  # The first call sets up kernels, which is not to be timed.
        began = time.perf_counter()
        records = translator.whole(self._test.lines)
        speed = {"sentences_per_second": round(len(records) / (time.perf_counter() - began), 1)}
        write_whole(folder.outputs, "".join(f"{record['text']}\n" for record in records))
        outputs = self._test.keep([record["text"] for record in records])
        self._exhibits.add(name, translator, outputs)
        return self._board.add(name, outputs) | speed | {"examples": self.count, "flags": count_flags(records)}

    def against_best(self, name: str) -> dict[str, Any]:
        return self._board.against_best(name)

    def samples(self) -> tuple[Sequence[Example], Sequence[Picture]]:
        return list(self._exhibits.examples.values()), list(self._exhibits.pictures.values())
