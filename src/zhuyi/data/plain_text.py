"""Reading plain text line by line: from text files, from the text column of tables, or from Python data."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.columns import Part
from zhuyi.data.corpus import is_path
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.lines import read_lines
from zhuyi.errors import InputError

TEXT_COLUMNS = (Part("text", "text content sentence line body document article poem review 文本 内容 正文 句子 评论"),)


class Line(NamedTuple):
    """A line of a text file, or a cell of a table's text column."""

    number: int
    text: str
    problem: str | None = None
    """Why it is unusable."""

    def as_example(self, file: str) -> Example:
        return Example(file, self.number, {"text": [self.text]}, self.problem)


def read_line_examples(sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
    """Read an example with the field "text" from each line that is not blank. An unusable one has a `problem`."""
    examples = []
    for file, lines in lines_by_file(sources, options, notify):
        examples += [line.as_example(file) for line in lines if line.problem or line.text.strip()]
    return examples


def lines_by_file(sources: Sequence[Any], options: FileOptions, notify: Notify) -> Iterator[tuple[str, list[Line]]]:
    """Yield the name and all the lines of each file. Python data counts as one file."""
    are_files = sources and all(map(is_path, sources))
    groups = [[source] for source in sources] if are_files else [sources]
    for group in groups:
        if group and is_path(group[0]) and not is_table(Path(group[0])):
            yield str(group[0]), _read_text_file(Path(group[0]), options, notify)
            continue
        examples = read_examples(group, options, notify, TEXT_COLUMNS)
        if not examples:
            raise InputError("No usable example is left.")
        yield examples[0].file, [Line(example.line, example.text("text"), example.problem) for example in examples]


def _read_text_file(path: Path, options: FileOptions, notify: Notify) -> list[Line]:
    lines = []
    for number, text in enumerate(read_lines(path.expanduser(), options, notify), 1):
        problem = drop_reasons.UNDECODABLE_BYTES if is_undecodable(text) else None
        lines.append(Line(number, text, problem))
    return lines
