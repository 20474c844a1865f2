"""The dataset of summarization: documents, each with one or more summaries."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.columns import Part
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.datasets.base import EncodedExample, EncodingConfig, TaskDataset

_COLUMNS = (
    Part("document", "document article text body content dialogue source src input abstract 正文 文章 内容 原文"),
    Part("summary", "summary summaries highlights tldr target tgt output abstract headline title 摘要 标题"),
)


class SummarizeDataset(TaskDataset):
    """Documents with summaries. Each summary is a row, and a document that is too long is truncated."""

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        return read_examples(sources, options, notify, _COLUMNS)

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("document"), example.text("summary")

    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        for example in examples:
            document = config.source.encode(config.prompt + example.text("document"))
            summaries = config.target.encode_all([summary for summary in example.parts["summary"] if summary])
            truncated = document[: config.max_length]
            rows = [(truncated, summary) for summary in summaries if len(summary) <= config.max_length]
            reason = drop_reasons.too_long("a summary", config.max_length)
            yield EncodedExample(rows, reason, is_truncated=len(truncated) < len(document))
