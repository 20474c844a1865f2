"""The dataset of causal language modelling: plain text, cut into passages."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.example import Example
from zhuyi.data.plain_text import Line, lines_by_file
from zhuyi.data.windows import line_windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset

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
        for file, lines in lines_by_file(sources, options, notify):
            usable_lines = [line for line in lines if not line.problem]
            for first_line, passage in _split_passages(usable_lines):
                examples.append(Example(file, first_line, {"text": [passage]}))
            # An unusable line is an example of its own, so that nothing else is dropped with it.
            examples += [line.as_example(file) for line in lines if line.problem]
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


def has_one_example_per_line(passages: Iterable[Example]) -> bool:
    """Guess whether a text has one example per line: it has many lines, and hardly any blank ones."""
    sample = itertools.islice(passages, _SAMPLED_PASSAGES)
    lines = "".join(passage.text("text") for passage in sample).splitlines()
    blank = sum(not line.strip() for line in lines)
    return len(lines) >= _MIN_LINES and blank <= len(lines) / _LINES_PER_BLANK_LINE


def _distinctive_lines(passage: str) -> list[str]:
    lines = [line.strip() for line in passage.split("\n")]
    return [line for line in lines if len(line.encode(errors="replace")) >= _MIN_DISTINCTIVE_BYTES]


def _split_passages(lines: Sequence[Line]) -> Iterator[tuple[int, str]]:
    """Yield passages of similar size, each after its first line's number. Joined, they are the text."""
    if not any(line.text.strip() for line in lines):
        return
    characters = sum(len(line.text) for line in lines)
    size = max(_MIN_PASSAGE_CHARACTERS, min(_MAX_PASSAGE_CHARACTERS, characters // _MIN_PASSAGES))
    first_line = lines[0].number
    parts: list[str] = []
    length = 0
    for number, line, _ in lines:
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
