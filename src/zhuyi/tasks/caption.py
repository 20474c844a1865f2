"""A caption for each image."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from zhuyi.config.options import DecodingOptions
from zhuyi.data.batching import Vectors
from zhuyi.data.example import Example
from zhuyi.data.media.images import read_image
from zhuyi.inference.model import LoadedModel
from zhuyi.tasks.base import Evaluation, Record, Replay
from zhuyi.tasks.media import FILES_AT_ONCE, MediaToTextTask, each_file, require_read, traced_file
from zhuyi.tasks.metrics import translation_scores
from zhuyi.views.media_axes import image_axis


class Captioner(MediaToTextTask[DecodingOptions]):
    name = "caption"

    def __init__(self, model: LoadedModel, options: DecodingOptions) -> None:
        super().__init__(model, options, model.generations[""])
        assert model.feature_extractor is not None
        self._feature_extractor = model.feature_extractor

    def records(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        apply_frontend = each_file(inputs, lambda path: self._feature_extractor(path, self.options.limit))
        seen, records = zip(apply_frontend, numbers, strict=True), []
        while block := list(itertools.islice(seen, FILES_AT_ONCE)):
            images = [(vectors, (number, 0)) for (vectors, _), number in block if vectors is not None]
            found = iter(self.generator.write(Vectors.of(it for it, _ in images), [place for _, place in images]))
            for (vectors, start), _ in block:
                outputs = [] if vectors is None else [(self.text(each), each) for each in next(found)]
                flags = self.faults("", *outputs[0]) if outputs else set()
                records.append(self.record([outputs] * bool(outputs), flags) | start)
        return records

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        """Against all captions of each image."""
        require_read(records := self.judged([example.text("image") for example in examples]))
        references: Any = list(itertools.zip_longest(*(filter(None, it.parts["caption"]) for it in examples)))
        scores = translation_scores([record["text"] for record in records], references, self.model.languages[1])
        return Evaluation(scores | {"examples": len(examples)}, records)

    def replay(self, text: str, target: str | None) -> Replay:
        vectors = self._feature_extractor(path := traced_file(text), self.options.limit)
        axis = image_axis(path.name, read_image(path, self.options.limit), math.isqrt(len(vectors)))
        return self.replay_sensed(vectors, axis, target)
