"""What the trainer asks of a task: batches, a loss and a validation."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from zhuyi.config.options import TASK_OPTIONS, DecodingOptions, TranslateOptions
from zhuyi.console import shortened
from zhuyi.data.batching import EncodedPairs, Indices, batch_by_length, shuffled_batches
from zhuyi.datasets import DATASETS
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.inference.model import LoadedModel
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.runtime.workers import Workers
from zhuyi.storage.manifest import Manifest
from zhuyi.storage.run_data import RunData
from zhuyi.tasks.losses import objective_of
from zhuyi.tasks.metrics import bleu_metric
from zhuyi.tasks.registry import create_task
from zhuyi.tasks.static_loss import StaticTeacherForcing
from zhuyi.tasks.translate.alignment_layer import AlignmentLayerSelector
from zhuyi.tasks.translate.task import Translator
from zhuyi.training.job import Validation
from zhuyi.training.step import Loss

_GREEDY = {"beam": 1, "coverage_penalty": 0}
_CPU_VALIDATION_TOKENS = 750  # In a batch, so that each core gets several.


def job_for(model: LoadedModel, manifest: Manifest, data: RunData) -> "TaskJob":
    return (TranslationJob if manifest.task == "translate" else TaskJob)(model, manifest, data)


def token_sides(model: LoadedModel, rows: EncodedPairs) -> list[NDArray[np.int32]]:
    """The lengths of those sides of the rows that the model reads."""
    has_target = not (model.is_language_model or isinstance(model.module, EncoderModel))
    sources = rows.source.lengths
    if fixed := model.module.config.source_positions:
        sources = np.full_like(sources, fixed)
    return [rows.target.lengths, sources][not has_target :]


class TaskJob:
    """Follows `training.job.Job`. Its validation is the task's own evaluation, with greedy decoding."""

    def __init__(self, model: LoadedModel, manifest: Manifest, data: RunData) -> None:
        self._model, self._manifest, self._data, self._dataset = model, manifest, data, DATASETS[manifest.task]
        self.module, self.metric = model.module, self._dataset.metric
        self._objective = objective_of(model, manifest.task)
        training_config = manifest.training_config
        self.static_loss = (
            StaticTeacherForcing(model, data.training, training_config) if training_config.static_shapes else None
        )

    @functools.cached_property
    def _rows(self) -> EncodedPairs:
        """Of validation."""
        return self._dataset.encode(
            self._data.validation, self._model.encoding_config(self._manifest.training_config.max_length)
        )[0]

    def __len__(self) -> int:
        return len(self._data.training)

    def batches(self, epoch: int) -> Sequence[Indices]:
        training_config = self._manifest.training_config
        sides = self.static_loss.sides if self.static_loss else token_sides(self._model, self._data.training)
        # With one label for a whole text, a step of long ones alone would give a few examples the weight of many.
        balanced = self._dataset.has_classes
        return shuffled_batches(
            sides, training_config.batch_tokens / training_config.micro_batches, self._manifest.seed, epoch, balanced
        )

    def tokens(self, batch: Indices) -> int:
        sides = token_sides(self._model, self._data.training)
        return int(sides[0][batch].sum()) + len(batch) * (len(sides) - 1)  # A target has yet to get its end token.

    def loss(self, batch: Indices) -> Loss:
        return self._objective(self._model, self._data.training, batch, self._manifest.training_config.label_smoothing)

    def validate(self, workers: Workers) -> Validation:
        name, examples = self._dataset.task, self._data.validation
        task = create_task(self._model, name, _GREEDY if issubclass(TASK_OPTIONS[name], DecodingOptions) else {})
        task.warns_of = ()
        found, records = task.evaluate_examples(examples)
        scores = {key: value for key, value in found.items() if isinstance(value, float)}
        scores = scores if "loss" in scores else {"loss": self._validation_loss(workers), **scores}
        return Validation(scores, self._sample(task.line(records[0])) if records else "", examples=len(examples))

    def _sample(self, output: str) -> str:
        first = self._data.validation[0]
        return f"{self._dataset.shown(first.text('question') or self._dataset.sides(first)[0])} → {shortened(output)}"

    def _validation_loss(self, workers: Workers) -> float:
        @torch.inference_mode()
        def run(batch: Indices) -> Loss:
            return self._objective(self._model, self._rows, batch, 0)

        training_config = self._manifest.training_config
        tokens = (
            _CPU_VALIDATION_TOKENS
            if self.module.device.type == "cpu"
            else training_config.batch_tokens / training_config.micro_batches
        )
        sums = workers.map(run, batch_by_length(token_sides(self._model, self._rows), tokens))
        return sum(float(it.reported) for it in sums) / max(1, sum(it.items for it in sums))


class TranslationJob(TaskJob):
    """Its validation scores only BLEU, and also chooses the attention that aligns words best."""

    def __init__(self, model: LoadedModel, manifest: Manifest, data: RunData) -> None:
        super().__init__(model, manifest, data)
        self._generator = SequenceGenerator(model, model.generations[""], DecodingOptions.parse(_GREEDY))
        self._bleu = bleu_metric(manifest.target_lang, [[example.text("target") for example in data.validation]])
        self._judge = AlignmentLayerSelector(data.training) if model.profile else None

    def validate(self, workers: Workers) -> Validation:
        # Early in a run many outputs loop, and searching those again would take time from training.
        no_repeat = self._generator.generation.no_repeat
        translator = Translator(self._model, TranslateOptions.parse(_GREEDY | {"split": False, "no_repeat": no_repeat}))
        sources = [example.text("source") for example in self._data.validation]
        outputs = [record["text"] for record in translator.records(sources, range(1, len(sources) + 1))]
        scores = {"loss": self._validation_loss(workers), "bleu": self._bleu.corpus_score(outputs, None).score}
        [alignment] = workers.map(self._judge.choose, [self._generator]) if self._judge else [None]
        return Validation(scores, self._sample(outputs[0]), {"alignment": alignment and alignment.model_dump()})
