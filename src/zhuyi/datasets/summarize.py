"""The dataset of summarization."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.columns import Part
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.datasets.base import EncodedExample, EncodingConfig, TaskDataset

_SUMMARY = (
    Part("document", "document article text body content dialogue source src input abstract 正文 文章 内容 原文"),
    Part("summary", "summary summaries highlights tldr target tgt output abstract headline title 摘要 标题"),
)


class SummarizeDataset(TaskDataset):
    """Each summary of a document is a row. Of a document that is too long, the start is read."""

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        return read_examples(sources, options, notify, _SUMMARY)

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("document"), example.text("summary")

    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        for example in examples:
            document = encoding_config.source.encode(encoding_config.prompt + example.text("document"))
            summaries = encoding_config.target.encode_all(list(filter(None, example.parts["summary"])))
            rows = [
                (document[: encoding_config.max_length], ids)
                for ids in summaries
                if len(ids) <= encoding_config.max_length
            ]
            yield EncodedExample(
                rows, f"a summary {encoding_config.too_long}", len(document) > encoding_config.max_length
            )
