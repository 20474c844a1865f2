"""An example of any task, as it was read."""

from collections.abc import Sequence
from typing import NamedTuple

from zhuyi.errors import InputError, pluralize, warn


class Example(NamedTuple):
    file: str
    line: int
    parts: dict[str, list[str]]
    """By name, such as "text" and "label". Each has one text, unless it is a list."""
    problem: str | None = None
    """Why it cannot be used. It stays, so that it is counted."""

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line:,}"

    def text(self, name: str) -> str:
        return " ".join(self.parts.get(name, ()))


def usable(examples: Sequence[Example]) -> list[Example]:
    """Those with no problem, and a warning of the others."""
    problems = [f"{example.place}: {example.problem}." for example in examples if example.problem]
    if len(problems) == len(examples):
        raise InputError(" ".join(["No usable example is left.", *problems[:1]]))
    if problems:
        warn(f"Passing over {pluralize(len(problems), 'example')}. {problems[0]}")
    return [example for example in examples if not example.problem]
