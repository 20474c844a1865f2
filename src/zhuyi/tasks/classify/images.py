"""Image classification with a Vision Transformer (ViT)."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zhuyi.config.options import EvaluateOptions
from zhuyi.console import say
from zhuyi.data.batching import Vectors
from zhuyi.data.example import Example, usable
from zhuyi.data.media import Floats
from zhuyi.data.media.images import read_image
from zhuyi.datasets.classify import ImageClassifyDataset
from zhuyi.errors import InputError
from zhuyi.storage.output import refuse_inputs
from zhuyi.tasks.base import Evaluation, Record, Replay
from zhuyi.tasks.classify.task import Classifier
from zhuyi.tasks.encoder import refuse_target
from zhuyi.tasks.media import WARNS_OF, load_files, path_for_trace, refuse_unreadable
from zhuyi.tokenization.base import SpecialTokens, Tokens
from zhuyi.views.media_axes import image_axis
from zhuyi.views.predictions import Prediction


class ImageClassifier(Classifier):
    """Classifies image files, one at a time."""

    warns_of = WARNS_OF

    def _extract_patches(self, path: Path) -> Floats:
        if self.options.pair is not None:
            raise InputError(f"{self.model.name} takes one image, and no --pair.")
        assert self.model.feature_extractor is not None
        return self.model.feature_extractor(path, self.options.limit)

    @torch.inference_mode()
    def _classify(self, patches: Floats) -> Record:
        with self.model.running(self.options.ablate):
            batch = self.model.padded(Vectors.of([patches]), np.array([0]), SpecialTokens())
            logits = self.model.module(batch)
        return self._record([logits[0].float().cpu()])

    def records(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        records: list[Record] = []
        for patches, file_record in load_files(inputs, self._extract_patches):
            record = self._record([]) if patches is None else self._classify(patches)
            records.append(record | {"flags": []} | file_record)
        return records

    def examples(self, data: Sequence[Any], options: EvaluateOptions) -> list[Example]:
        dataset = ImageClassifyDataset(self.spec)
        examples = usable(dataset.read(data, options, say))
        if options.out:
            refuse_inputs(options.out, dataset.files(examples))
        return self._with_model_labels(examples)

    def _input_of(self, example: Example) -> Any:
        return example.text("image")

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        evaluation = super().evaluate_examples(examples)
        refuse_unreadable(evaluation.records)
        return evaluation

    def replay(self, text: str, target: str | None) -> Replay:
        refuse_target(self.model, target)
        path = path_for_trace(text)
        patches = self._extract_patches(path)
        grid_size = math.isqrt(len(patches))
        axis = image_axis(path.name, read_image(path, self.options.limit), grid_size, has_class_token=True)
        predictions = []
        if self.model.labels:  # A ViT with no head can be traced too.
            record = self._classify(patches)
            predictions.append(Prediction.at(record["label"], record["probability"], (0, 0), 0))
        dummy_tokens = Tokens.special([0] * len(axis.labels))
        return Replay(dummy_tokens, predictions=predictions, media=(patches, axis))
