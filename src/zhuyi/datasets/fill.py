"""The dataset of masked language modelling: plain text, one example per line."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.example import Example
from zhuyi.data.plain_text import read_line_examples
from zhuyi.data.windows import windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset


class FillDataset(TaskDataset):
    """Lines of text. Rows have no labels, since the loss masks other tokens at each step (dynamic masking)."""

    noun = "line"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        return read_line_examples(sources, options, notify)

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("text"), ""

    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        for example in examples:
            ids = config.source.encode(example.text("text"))
            rows: list[Row] = []
            for window, _ in windows(len(ids), config.max_length, overlap=0):
                if window:
                    tokens, _ = config.source.special_tokens.around(ids[window.start : window.stop])
                    rows.append((tokens, [0]))
            yield EncodedExample(rows)
