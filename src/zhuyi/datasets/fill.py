"""The dataset of masked language modelling."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.example import Example
from zhuyi.data.windows import windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, TaskDataset
from zhuyi.datasets.generate import _passage, numbered_lines


class FillDataset(TaskDataset):
    """Each line stands alone. A row's second side is only its 0: what is hidden is drawn anew at each step."""

    noun = "line"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        files = numbered_lines(sources, options, notify)
        return [_passage(file, n, line) for file, lines in files for n, line in lines if line.strip()]

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("text"), ""

    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        for example in examples:
            ids = encoding_config.source.encode(example.text("text"))
            parts = (ids[places.start : places.stop] for places, _ in windows(len(ids), encoding_config.max_length, 0))
            yield EncodedExample([(encoding_config.source.frame.around(part)[0], [0]) for part in parts if part])
