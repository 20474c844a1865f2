"""What all courses share."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zhuyi.config.options import FileOptions
from zhuyi.config.tasks import TaskSpec
from zhuyi.console import Notify, shortened
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.chat import ChatTemplate, Turns
from zhuyi.data.corpus import Corpus
from zhuyi.data.example import Example
from zhuyi.data.filtering import fingerprints
from zhuyi.data.media import Floats
from zhuyi.languages import Languages
from zhuyi.text.masking import Masker
from zhuyi.tokenization.base import Tokenizer

Row = tuple[Sequence[int], Sequence[int]]
"""What a model reads at once, and what it is to make of it. The second is

- for an encoder-decoder, the tokens to write; neither side has its special tokens yet;
- for a language model, the start and the end of each stretch of the first that counts;
- for a model that only reads, where a second text begins, or 0; and then what its course says.
"""


@dataclass(frozen=True)
class EncodingConfig:
    """What a course needs to know of the model."""

    source: Tokenizer
    target: Tokenizer
    max_length: int
    """The most tokens of text on a side of a row."""
    prompt: str = ""
    template: ChatTemplate | Turns | None = None
    opening: Sequence[int] = ()
    """What a language model reads before a text."""
    ends: Sequence[int] = ()
    labels: Sequence[str] = ()
    reads_trees: bool = False
    feature_extractor: Callable[[Path], Floats] | None = None
    """If its source is an image or a recording."""
    masker: Masker | None = None
    """If it is a translator that learns placeholders."""
    augments: bool = False
    """Whether the rows are for training, which may vary the examples and add to them."""

    @property
    def too_long(self) -> str:
        return f"over max_length={self.max_length} tokens"

    def room(self, texts: int) -> int:
        return max(2, self.max_length - len(self.source.frame.between) * (texts - 1))


@dataclass
class DroppedExamples:
    """What encoding could not keep of some examples, by their numbers."""

    dropped: dict[int, str] = field(default_factory=dict)
    shortened: dict[int, str] = field(default_factory=dict)
    """With each one's place."""


class EncodedExample(NamedTuple):
    """Of one example."""

    rows: Sequence[Row]
    fault: str = "no text that the model can read"
    """Why there are none; empty if its text is in the rows of another."""
    shortened: bool = False


class TaskDataset(ABC):
    noun: ClassVar[str] = "example"
    has_classes: ClassVar[bool] = False
    """Whether validation should take a share of each target."""

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec
        self.task = spec.name
        self.metric = spec.metric

    @abstractmethod
    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]: ...

    @abstractmethod
    def sides(self, example: Example) -> tuple[str, str]:
        """Its input and its output. Examples with one input are never parted by the validation split."""

    @abstractmethod
    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        """One for each example."""

    def shown(self, source: str) -> str:
        """An input, for a message."""
        return shortened(source)

    def describe_input(self, example: Example) -> str:
        """Shorten an example's input for the progress report."""
        return self.shown(self.sides(example)[0])

    def fingerprints(self, sides: Iterable[tuple[str, str]]) -> NDArray[np.uint64]:
        """By which an example is known again."""
        return fingerprints(sides)

    def files(self, examples: Iterable[Example]) -> list[Path]:
        """Those that the examples name."""
        return []

    def found_again(self, examples: Sequence[Example], folders: Sequence[Path]) -> Sequence[Example]:
        """With their files where they are now, which may be below these `folders`."""
        return examples

    def labels(self, example: Example) -> Iterator[tuple[str, str]]:
        """Each of its labels, with its place."""
        return iter(())

    def label_count(self, rows: EncodedPairs) -> int:
        """How many the rows give a model to learn from; 0 if it learns their text."""
        return 0

    def outputs(self, examples: Iterable[Example], of_nodes: bool = False) -> list[str]:
        """What a head must tell apart for these; `of_nodes`, in all parts of their trees."""
        return sorted({label for example in examples for label, _ in self.labels(example)})

    def overlapping(self, sources: Sequence[str], others: Iterable[str], share: float = 0) -> NDArray[np.bool_]:
        """Which inputs have more than this `share` of their parts among the `others`. Most kinds have no parts."""
        return np.zeros(len(sources), bool)

    def corpora(
        self, sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages
    ) -> list[Corpus]:
        found = []
        for file, group in itertools.groupby(self.read(sources, options, notify), lambda example: example.file):
            examples = list(group)
            inputs, outputs = map(list, zip(*map(self.sides, examples), strict=True))
            problems = {index: example.problem for index, example in enumerate(examples) if example.problem}
            lines = [example.line for example in examples]
            found.append(Corpus(file, lines, inputs, outputs, problems=problems, examples=examples))
        return found

    def encode(
        self, examples: Iterable[Example], encoding_config: EncodingConfig
    ) -> tuple[EncodedPairs, DroppedExamples]:
        examples, passed = itertools.tee(examples)
        losses = DroppedExamples()

        def rows() -> Iterator[Row]:
            for number, (example, made) in enumerate(
                zip(examples, self.encode_examples(passed, encoding_config), strict=True)
            ):
                if not made.rows and made.fault:
                    losses.dropped[number] = made.fault
                elif made.shortened:
                    losses.shortened[number] = example.place
                yield from made.rows

        return self.stacked(rows()), losses

    def stacked(self, rows: Iterable[Row]) -> EncodedPairs:
        return EncodedPairs.of(rows)
