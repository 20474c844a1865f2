"""Plain text, for a model that goes on with it or fills its gaps."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.columns import Part
from zhuyi.data.corpus import is_path
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example, usable
from zhuyi.data.fields import read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.lines import read_lines
from zhuyi.data.windows import line_windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset

Lines = Sequence[tuple[int, str]]

TEXT = (Part("text", "text content sentence line body document article poem review 文本 内容 正文 句子 评论"),)
_PASSAGE, _FEWEST_PASSAGES = 2000, 100  # Characters, and how many a short text is cut into.


def numbered_lines(sources: Sequence[Any], options: FileOptions, notify: Notify) -> Iterator[tuple[str, Lines]]:
    """Those of each file. A table's are the cells of its column of text."""
    for some in [[source] for source in sources] if sources and all(map(is_path, sources)) else [sources]:
        if some and is_path(some[0]) and not is_table(Path(some[0])):
            yield str(some[0]), list(enumerate(read_lines(Path(some[0]).expanduser(), options, notify), 1))
        else:
            rows = usable(read_examples(some, options, notify, TEXT))
            yield rows[0].file, [(row.line, row.text("text")) for row in rows]


def _passage(file: str, line: int, text: str) -> Example:
    return Example(file, line, {"text": [text]}, "bytes that do not decode" if is_undecodable(text) else None)


class GenerateDataset(TaskDataset):
    """Its examples are passages, which validation can take some of. The others are joined again."""

    noun = "passage"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        examples = []
        for file, lines in numbered_lines(sources, options, notify):
            size = max(20, min(_PASSAGE, sum(len(line) for _, line in lines) // _FEWEST_PASSAGES))
            examples += [_passage(file, *each) for each in _passages(lines, size)]
        return examples

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("text"), ""

    def overlapping(self, sources: Sequence[str], others: Iterable[str], share: float = 0) -> NDArray[np.bool_]:
        """By their longer lines, since the bounds of passages differ from file to file."""

        def lines(passage: str) -> list[str]:
            return [line for line in map(str.strip, passage.split("\n")) if len(line.encode(errors="replace")) >= 20]

        known = {line for passage in others for line in lines(passage)}
        return np.array([sum(line in known for line in it) > share * len(it) for it in map(lines, sources)], bool)

    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        before, room = list(encoding_config.source.frame.before), max(2, encoding_config.max_length)
        for _, group in itertools.groupby(examples, lambda example: example.file):
            texts = [example.text("text") for example in group]
            ids = [*encoding_config.opening[-1:], *encoding_config.source.encode(texts[0])]
            ids += (id_ for text in texts[1:] for id_ in encoding_config.source.encode_continued(text))
            # A window's first token is only read. A model that begins each text with its own has that in its place.
            found = line_windows(ids, room + len(before), getattr(encoding_config.source, "line_end", None), 1)
            parts = ((before or ids[it.start : it.start + 1]) + ids[it.start + 1 : it.stop] for it in found)
            rows: list[Row] = [(part, (1, len(part))) for part in parts]
            yield EncodedExample(rows)
            yield from [EncodedExample((), "")] * (len(texts) - 1)


def has_a_line_each(passages: Iterable[Example]) -> bool:
    """Whether a text looks like one example a line: it has many, and no blank ones between."""
    lines = "".join(it.text("text") for it in itertools.islice(passages, 500)).splitlines()
    return len(lines) >= 10 and sum(not line.strip() for line in lines) <= len(lines) / 100


def _passages(lines: Lines, size: int) -> Iterator[tuple[int, str]]:
    """With the line that each begins in. They end with a line, unless that is very long, and join to the text."""
    parts: list[str] = []
    first, length = lines[0][0], 0
    for number, line in lines:
        start, line = 0, line + "\n"
        while start < len(line):
            end = len(line)
            if end - start > 2 * _PASSAGE:
                end = max(line.rfind(" ", start, start + _PASSAGE), start + _PASSAGE // 2)
            if length >= size and line.strip():
                yield first, "".join(parts)
                first, parts, length = number, [], 0
            parts.append(line[start:end])
            start, length = end, length + end - start
    yield first, "".join(parts)
