"""The dataset of causal language modelling: plain text, cut into passages."""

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
from zhuyi.data.drop_reasons import UNDECODABLE_BYTES
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example, usable
from zhuyi.data.fields import read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.lines import read_lines
from zhuyi.data.windows import line_windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset

Lines = Sequence[tuple[int, str]]
"""Lines of text, each after its line number."""

TEXT_COLUMNS = (Part("text", "text content sentence line body document article poem review 文本 内容 正文 句子 评论"),)
_MAX_PASSAGE_CHARACTERS = 2000
_MIN_PASSAGE_CHARACTERS = 20
_MIN_PASSAGES = 100  # A short text gets shorter passages, so that validation can take a small share of it.
_MIN_DISTINCTIVE_BYTES = 20  # Shorter lines recur by chance, so they are no sign of overlap.
# How to tell a file of one example per line from running text.
_SAMPLED_PASSAGES = 500
_MIN_LINES = 10
_LINES_PER_BLANK_LINE = 100


class GenerateDataset(TaskDataset):
    """Plain text. It is read as passages, so that some can be held out, and the rest are joined again for encoding."""

    noun = "passage"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        examples = []
        for file, lines in numbered_lines(sources, options, notify):
            characters = sum(len(line) for _, line in lines)
            size = max(_MIN_PASSAGE_CHARACTERS, min(_MAX_PASSAGE_CHARACTERS, characters // _MIN_PASSAGES))
            examples += [text_example(file, line, passage) for line, passage in _split_passages(lines, size)]
        return examples

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("text"), ""

    def find_overlap(self, sources: Sequence[str], others: Iterable[str], share: float = 0) -> NDArray[np.bool_]:
        """Compare passages line by line, since two files that share text are cut at different places."""
        known = {line for passage in others for line in _distinctive_lines(passage)}
        overlaps = []
        for passage in sources:
            lines = _distinctive_lines(passage)
            overlaps.append(sum(line in known for line in lines) > share * len(lines))
        return np.array(overlaps, bool)

    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        """Encode each file as one stream of tokens. Its first passage gets all the rows."""
        for _, group in itertools.groupby(examples, lambda example: example.file):
            first, *others = [example.text("text") for example in group]
            ids = [*config.start_tokens[-1:], *config.source.encode(first)]
            for passage in others:
                ids += config.source.encode_continued(passage)
            yield EncodedExample(_window_rows(ids, config))
            for _ in others:
                yield EncodedExample((), drop_reason="")


def _window_rows(ids: list[int], config: EncodingConfig) -> list[Row]:
    """Cut a stream into windows. Each starts with the last token of the one before, which is not predicted again."""
    start_tokens = list(config.source.special_tokens.before)
    size = max(2, config.max_length) + len(start_tokens)
    line_end = getattr(config.source, "line_end", None)
    rows: list[Row] = []
    for window in line_windows(ids, size, line_end, overlap=1):
        # A model that begins every text with a special token gets that in place of the repeated token.
        context = start_tokens or [ids[window.start]]
        tokens = context + ids[window.start + 1 : window.stop]
        rows.append((tokens, (1, len(tokens))))
    return rows


def numbered_lines(sources: Sequence[Any], options: FileOptions, notify: Notify) -> Iterator[tuple[str, Lines]]:
    """Yield the name and the lines of each file. The lines of a table are the cells of its text column."""
    are_files = sources and all(map(is_path, sources))
    groups = [[source] for source in sources] if are_files else [sources]
    for group in groups:
        if group and is_path(group[0]) and not is_table(Path(group[0])):
            lines = read_lines(Path(group[0]).expanduser(), options, notify)
            yield str(group[0]), list(enumerate(lines, 1))
        else:
            examples = usable(read_examples(group, options, notify, TEXT_COLUMNS))
            yield examples[0].file, [(example.line, example.text("text")) for example in examples]


def text_example(file: str, line: int, text: str) -> Example:
    """Make an example of plain text, which is unusable if it has bytes that do not decode."""
    problem = UNDECODABLE_BYTES if is_undecodable(text) else None
    return Example(file, line, {"text": [text]}, problem)


def has_one_example_per_line(passages: Iterable[Example]) -> bool:
    """Guess whether a text has one example per line: it has many lines, and hardly any blank ones."""
    sample = itertools.islice(passages, _SAMPLED_PASSAGES)
    lines = "".join(passage.text("text") for passage in sample).splitlines()
    blank = sum(not line.strip() for line in lines)
    return len(lines) >= _MIN_LINES and blank <= len(lines) / _LINES_PER_BLANK_LINE


def _distinctive_lines(passage: str) -> list[str]:
    lines = [line.strip() for line in passage.split("\n")]
    return [line for line in lines if len(line.encode(errors="replace")) >= _MIN_DISTINCTIVE_BYTES]


def _split_passages(lines: Lines, size: int) -> Iterator[tuple[int, str]]:
    """Yield passages of about `size` characters, each after its first line's number. Joined, they are the text."""
    first_line = lines[0][0]
    parts: list[str] = []
    length = 0
    for number, line in lines:
        for part in _split_long_line(line + "\n"):
            if length >= size and line.strip():
                yield first_line, "".join(parts)
                first_line = number
                parts = []
                length = 0
            parts.append(part)
            length += len(part)
    yield first_line, "".join(parts)


def _split_long_line(line: str) -> Iterator[str]:
    """Yield a line whole, or if it is longer than two passages, in parts that are cut at spaces where possible."""
    start = 0
    while len(line) - start > 2 * _MAX_PASSAGE_CHARACTERS:
        last_space = line.rfind(" ", start, start + _MAX_PASSAGE_CHARACTERS)
        end = max(last_space, start + _MAX_PASSAGE_CHARACTERS // 2)
        yield line[start:end]
        start = end
    yield line[start:]
