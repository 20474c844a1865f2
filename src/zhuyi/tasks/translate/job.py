"""The training of a translator: its loss and its validation."""

from typing import cast

import numpy as np
import torch

from zhuyi.config.autosize import EXACT_SOFTMAX_BEGINS
from zhuyi.config.options import DecodingOptions, TranslateOptions
from zhuyi.config.settings import Settings
from zhuyi.data.batching import EncodedPairs, Indices, Sequences
from zhuyi.data.subword_dropout import SubwordDropout
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.inference.model import LoadedModel
from zhuyi.layers.sampled_softmax import CandidateSampler
from zhuyi.runtime.workers import Workers
from zhuyi.storage.manifest import Calibration, Manifest
from zhuyi.storage.run_data import RunData
from zhuyi.tasks.base import Record
from zhuyi.tasks.job import GREEDY, TaskJob
from zhuyi.tasks.metrics import bleu_metric
from zhuyi.tasks.translate.alignment_layer import AlignmentLayerSelector
from zhuyi.tasks.translate.confidence import DEFAULT_CALIBRATION, calibrate
from zhuyi.tasks.translate.task import Translator
from zhuyi.tokenization.base import Tokenizer
from zhuyi.tokenization.sentencepiece import TrainableTokenizer
from zhuyi.training.job import Validation
from zhuyi.training.step import Loss

_TARGET_DROPOUT_FACTOR = 0.5


class TranslationJob(TaskJob):
    """Validates by the loss and BLEU alone. It also chooses the layer that aligns words, and calibrates confidence."""

    def __init__(self, model: LoadedModel, manifest: Manifest, data: RunData) -> None:
        super().__init__(model, manifest, data)
        self._generator = SequenceGenerator(model, model.default_generation, DecodingOptions.parse(GREEDY))
        self._references = [example.text("target") for example in data.validation]
        self._bleu = bleu_metric(manifest.target_lang, [self._references])
        base_calibration = (manifest.base or {}).get("calibration")
        self._prior_calibration = Calibration.parse(base_calibration) if base_calibration else DEFAULT_CALIBRATION
        self._layer_selector = AlignmentLayerSelector(data.training) if model.profile else None

        self._sampler = None
        self._subword_dropouts: list[SubwordDropout] = []
        self._segmented: dict[int, EncodedPairs] = {}  # The rows of one epoch, under its number.
        if isinstance(self._config, Settings):
            if self._config.softmax_samples:
                counts = torch.from_numpy(data.training.target.counts(len(model.target)))
                self._sampler = CandidateSampler(counts, self._config.softmax_samples)
            if rate := self._config.subword_dropout:
                self._subword_dropouts = [
                    self._subword_dropout(data.training.source, model.source, rate),
                    self._subword_dropout(data.training.target, model.target, _TARGET_DROPOUT_FACTOR * rate),
                ]

    def _subword_dropout(self, sequences: Sequences, tokenizer: Tokenizer, rate: float) -> SubwordDropout:
        splits = np.array(cast(TrainableTokenizer, tokenizer).splits())
        return SubwordDropout(sequences, splits, rate, self._config.max_length)

    def rows(self, epoch: int) -> EncodedPairs:
        if not self._subword_dropouts:
            return self.data.training
        if epoch not in self._segmented:
            rng = np.random.default_rng([self._seed, epoch])
            self._segmented = {epoch: EncodedPairs(*(dropout.sample(rng) for dropout in self._subword_dropouts))}
        return self._segmented[epoch]

    def loss(self, batch: Indices) -> Loss:
        sampler = self._sampler if self._done < EXACT_SOFTMAX_BEGINS else None
        return Translator.loss(self.model, self.rows(self._epoch), batch, self._config.label_smoothing, sampler)

    def validate(self, workers: Workers) -> Validation:
        records = self._translate_validation_set()
        outputs = [record["text"] for record in records]
        scores = {"loss": self.validation_loss(workers), "bleu": self._bleu.corpus_score(outputs, None).score}
        alignment = None
        if self._layer_selector:
            [choice] = workers.map(self._layer_selector.choose, [self._generator])
            alignment = choice.model_dump() if choice else None
        calibration = calibrate(records, self._references, self._prior_calibration)
        findings = {"alignment": alignment, "calibration": calibration.model_dump()}
        return Validation(scores, self.format_sample(outputs[0]), findings)

    def _translate_validation_set(self) -> list[Record]:
        # Early in a run many outputs loop, and searching those again would take time from training.
        no_repeat = self._generator.generation.no_repeat
        options = TranslateOptions.parse(GREEDY | {"split": False, "no_repeat": no_repeat})
        translator = self._task_class(self.model, options)
        sources = [example.text("source") for example in self.data.validation]
        return translator.records(sources, range(1, len(sources) + 1))
