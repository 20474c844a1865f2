"""A text, and the text to write for it: translations and summaries."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.messages import Notify
from zhuyi.config.metric import Metric
from zhuyi.config.options import FileOptions
from zhuyi.courses.course import Coding, Course, Made
from zhuyi.data.columns import Languages
from zhuyi.data.corpus import Corpus, read_corpora
from zhuyi.data.example import Example
from zhuyi.data.fields import Part, read_examples
from zhuyi.data.pretrained_tokenizers import LANGUAGE_TAG

_SUMMARY = (
    Part("document", "document article text body content dialogue source src input abstract 正文 文章 内容 原文"),
    Part("summary", "summary summaries highlights tldr target tgt output abstract headline title 摘要 标题"),
)
_ENCODED_AT_ONCE = 10_000


class Translations(Course):
    """A pair with a side that is too long is dropped: a part of one side would not match the other."""

    task, noun, metric = "translate", "pair", Metric("bleu", "BLEU", 1)

    def corpora(
        self, sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages
    ) -> list[Corpus]:
        return read_corpora(sources, options, notify, languages)

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        return [it.example(index) for it in read_corpora(sources, options, notify) for index in range(len(it))]

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("source"), example.text("target")

    def made_of(self, examples: Iterable[Example], coding: Coding) -> Iterator[Made]:
        pairs, tags = map(self.sides, examples), getattr(coding.source, "tags", ())
        while block := list(itertools.islice(pairs, _ENCODED_AT_ONCE)):
            sources = [text if tags and LANGUAGE_TAG.match(text) else coding.prompt + text for text, _ in block]
            targets = coding.target.encode_all([text for _, text in block])
            for text, row in zip(sources, zip(coding.source.encode_all(sources), targets, strict=True), strict=True):
                if len(tags) > 1 and not text.startswith((*tags, *filter(None, [coding.prompt]))):
                    yield Made([], "no language tag that the model has")
                else:
                    yield Made([row] * (max(map(len, row)) <= coding.max_length), f"a side {coding.too_long}")


class Summaries(Course):
    """Each summary of a document is a row. Of a document that is too long, the start is read."""

    task, metric = "summarize", Metric("rougeL", "ROUGE-L", 1)

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        return read_examples(sources, options, notify, _SUMMARY)

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("document"), example.text("summary")

    def made_of(self, examples: Iterable[Example], coding: Coding) -> Iterator[Made]:
        for example in examples:
            document = coding.source.encode(coding.prompt + example.text("document"))
            summaries = coding.target.encode_all(list(filter(None, example.parts["summary"])))
            rows = [(document[: coding.max_length], ids) for ids in summaries if len(ids) <= coding.max_length]
            yield Made(rows, f"a summary {coding.too_long}", len(document) > coding.max_length)
