"""The base class of all datasets, and the types that encoding takes and returns."""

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
from zhuyi.data import drop_reasons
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
"""One training sequence: the model's input and its target. Their form depends on the kind of model.

- Encoder-decoder: the source ids and the target ids, both without special tokens.
- Decoder-only: the ids, and `[start, end, start, end, ...]` of the spans that the loss covers.
- Encoder-only: the ids with their special tokens, and `[second, *labels]`. `second` is the position where the second
  text of a pair begins, or 0. A sequence head has one label id; a token head has `position, label id, ...`.
"""


@dataclass(frozen=True)
class EncodingConfig:
    """What a dataset needs to know of the model to encode examples for it."""

    source: Tokenizer
    target: Tokenizer
    max_length: int
    """The most tokens of text on each side of a row."""
    prompt: str = ""
    """A prefix such as T5's "summarize: "."""
    template: ChatTemplate | Turns | None = None
    """How a dialogue is turned into tokens."""
    start_tokens: Sequence[int] = ()
    """The tokens that a language model reads before a text."""
    end_tokens: Sequence[int] = ()
    """The end-of-sequence tokens."""
    labels: Sequence[str] = ()
    """The names of the head's outputs. A label's id is its index here."""
    reads_trees: bool = False
    """Whether the model is a Tree-LSTM."""
    feature_extractor: Callable[[Path], Floats] | None = None
    """Turns a file into the encoder's input, if the model reads images or audio."""
    masker: Masker | None = None
    """Replaces protected spans by placeholders, if the model is a translator that learns them."""
    augments: bool = False
    """Whether to apply data augmentation, which is for the training set only."""

    def max_text_tokens(self, texts: int) -> int:
        """Return the most tokens that this many texts can have together, after the separators between them."""
        separators = len(self.source.special_tokens.between) * (texts - 1)
        return max(2, self.max_length - separators)

    @property
    def label_ids(self) -> dict[str, int]:
        return {label: index for index, label in enumerate(self.labels)}


@dataclass
class DroppedExamples:
    """The examples that encoding dropped or truncated, by their indices."""

    dropped: dict[int, str] = field(default_factory=dict)
    """The reason for each dropped example."""
    truncated: dict[int, str] = field(default_factory=dict)
    """The file and line of each truncated example."""


class EncodedExample(NamedTuple):
    """The rows of one example. An example with no rows is dropped."""

    rows: Sequence[Row]
    drop_reason: str = drop_reasons.NO_TOKENS
    """What is reported if there are no rows. It is empty if the text is in another example's rows, and so not lost."""
    is_truncated: bool = False


class TaskDataset(ABC):
    """Reads and encodes the examples of one task. A subclass must define `read`, `sides` and `encode_examples`."""

    noun: ClassVar[str] = "example"
    """What messages call an example."""
    has_classes: ClassVar[bool] = False
    """Whether each example has one class, so that the validation split is stratified."""

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    # Reading.

    @abstractmethod
    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        """Read the examples of files or of Python objects. An unusable example is returned with its `problem`."""

    @abstractmethod
    def sides(self, example: Example) -> tuple[str, str]:
        """Return an example's source and target as text.

        The tokenizers are trained on these, and `zhuyi dropped` shows them. The validation split keeps examples with
        the same source together.
        """

    def corpora(
        self, sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages
    ) -> list[Corpus]:
        """Read the examples for training, as one corpus for each file."""
        corpora = []
        for file, group in itertools.groupby(self.read(sources, options, notify), lambda example: example.file):
            examples = list(group)
            sides = [self.sides(example) for example in examples]
            inputs = [source for source, _ in sides]
            targets = [target for _, target in sides]
            problems = {index: example.problem for index, example in enumerate(examples) if example.problem}
            lines = [example.line for example in examples]
            corpora.append(Corpus(file, lines, inputs, targets, problems=problems, examples=examples))
        return corpora

    # Encoding.

    @abstractmethod
    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        """Yield exactly one `EncodedExample` for each example, in order."""

    def encode(self, examples: Iterable[Example], config: EncodingConfig) -> tuple[EncodedPairs, DroppedExamples]:
        """Encode examples into one array of rows, and note which were dropped or truncated."""
        examples, to_encode = itertools.tee(examples)
        report = DroppedExamples()

        def rows() -> Iterator[Row]:
            encoded_examples = self.encode_examples(to_encode, config)
            for index, (example, encoded) in enumerate(zip(examples, encoded_examples, strict=True)):
                if not encoded.rows and encoded.drop_reason:
                    report.dropped[index] = encoded.drop_reason
                elif encoded.is_truncated:
                    report.truncated[index] = example.place
                yield from encoded.rows

        return self.stack_rows(rows()), report

    def stack_rows(self, rows: Iterable[Row]) -> EncodedPairs:
        """Pack rows into flat arrays."""
        return EncodedPairs.of(rows)

    # Labels.

    def labels(self, example: Example) -> Iterator[tuple[str, str]]:
        """Yield each label of an example, with its file and line for messages."""
        return iter(())

    def label_names(self, examples: Iterable[Example], include_nodes: bool = False) -> list[str]:
        """List the labels that a head needs for these examples. `include_nodes` adds those inside parse trees."""
        return sorted({label for example in examples for label, _ in self.labels(example)})

    def label_count(self, rows: EncodedPairs) -> int:
        """Count the labels in encoded rows, to size the model. It is 0 if the model learns to predict text."""
        return 0

    # Overlap between data sets.

    def fingerprints(self, sides: Iterable[tuple[str, str]]) -> NDArray[np.uint64]:
        """Hash the sides of each example, to recognize it later."""
        return fingerprints(sides)

    def find_overlap(self, sources: Sequence[str], others: Iterable[str], share: float = 0) -> NDArray[np.bool_]:
        """Mark the sources of which more than `share` occurs in `others`, if examples can overlap in part."""
        return np.zeros(len(sources), bool)

    # Examples that refer to files.

    def files(self, examples: Iterable[Example]) -> list[Path]:
        """List the images or recordings that the examples refer to."""
        return []

    def relocate_files(self, examples: Sequence[Example], folders: Sequence[Path]) -> Sequence[Example]:
        """Return the examples with the paths of files that have moved, which are looked for below `folders`."""
        return examples

    # Messages.

    def describe_source(self, source: str) -> str:
        """Shorten a source for a message."""
        return shortened(source)

    def describe_input(self, example: Example) -> str:
        """Shorten an example's input for the progress report."""
        return self.describe_source(self.sides(example)[0])
