"""A label for each image, from a ViT."""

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
from zhuyi.tasks.media import WARNS_OF, each_file, require_read, traced_file
from zhuyi.tokenization.base import SpecialTokens, Tokens
from zhuyi.views.media_axes import image_axis
from zhuyi.views.predictions import Prediction


class ImageClassifier(Classifier):
    warns_of = WARNS_OF

    def _cells(self, path: Path) -> Floats:
        if self.options.pair is not None:
            raise InputError(f"{self.model.name} takes one image, and no --pair.")
        assert self.model.feature_extractor is not None
        return self.model.feature_extractor(path, self.options.limit)

    @torch.inference_mode()
    def _classified(self, cells: Floats | None) -> Record:
        if cells is None:
            return self._record([])
        with self.model.running(self.options.ablate):
            logits = self.model.module(self.model.padded(Vectors.of([cells]), np.array([0]), SpecialTokens()))
        return self._record([logits[0].float().cpu()])

    def records(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        return [self._classified(cells) | {"flags": []} | start for cells, start in each_file(inputs, self._cells)]

    def examples(self, data: Sequence[Any], options: EvaluateOptions) -> list[Example]:
        examples = usable((dataset := ImageClassifyDataset(self.spec)).read(data, options, say))
        if options.out:
            refuse_inputs(options.out, dataset.files(examples))
        return self.matched(examples)

    def input_of(self, example: Example) -> Any:
        return example.text("image")

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        require_read((evaluation := super().evaluate_examples(examples)).records)
        return evaluation

    def replay(self, text: str, target: str | None) -> Replay:
        refuse_target(self.model, target)
        cells = self._cells(path := traced_file(text))
        axis = image_axis(path.name, read_image(path, self.options.limit), math.isqrt(len(cells)), whole=True)
        record = self._classified(cells) if self.model.labels else None
        findings = [Prediction.at(record["label"], record["probability"], (0, 0), 0)] if record else []
        return Replay(Tokens.special([0] * len(axis.labels)), findings=findings, apply_frontend=(cells, axis))
