"""One example of any task, as it was read and before tokenization."""

from collections.abc import Sequence
from typing import NamedTuple

from zhuyi.errors import InputError, pluralize, warn

PYTHON_DATA = "a list"
"""Stands for the file name of data that was passed in from Python."""


class Example(NamedTuple):
    """The named fields of an example, with the file and line that it came from."""

    file: str
    line: int
    parts: dict[str, list[str]]
    """The fields by name, such as "text" and "label". Each has one text, unless it is a list, such as "tags"."""
    problem: str | None = None
    """Why the example is unusable. Readers keep such an example, so that it can be counted and reported."""

    @property
    def place(self) -> str:
        """The file and line, for a message."""
        return f"{self.file}, line {self.line:,}"

    def text(self, name: str) -> str:
        """Return a field as one string, which is empty if the field is missing."""
        return " ".join(self.parts.get(name, ()))


def usable(examples: Sequence[Example]) -> list[Example]:
    """Drop the examples that have a problem, with a warning. It is an error if none is left.

    This is for test sets and the like. Training data goes through `data/filtering.py`, which lists every drop.
    """
    problems = [f"{example.place}: {example.problem}." for example in examples if example.problem]
    if len(problems) == len(examples):
        raise InputError(" ".join(["No usable example is left.", *problems[:1]]))
    if problems:
        warn(f"Skipping {pluralize(len(problems), 'example')}. {problems[0]}")
    return [example for example in examples if not example.problem]
