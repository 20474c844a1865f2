"""What all tasks share: an input in, a record out, and a flag on whatever may be wrong."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from zhuyi.cancellation import check_cancelled
from zhuyi.config.options import EvaluateOptions, TaskOptions
from zhuyi.config.tasks import TaskSpec, task_spec
from zhuyi.console import say
from zhuyi.data.encodings import is_undecodable
from zhuyi.data.example import Example, usable
from zhuyi.data.media import Floats
from zhuyi.datasets import DATASETS
from zhuyi.datasets.base import TaskDataset
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.inference.flags import FLAGS, FlagReport
from zhuyi.inference.model import LoadedModel
from zhuyi.storage.output import refuse_inputs
from zhuyi.tokenization.base import Tokens
from zhuyi.views.axis import Axis
from zhuyi.views.predictions import Prediction

Record = dict[str, Any]
Options = TypeVar("Options", bound=TaskOptions)
LINE_BREAKS = re.compile("[\n\r\x0b\x0c\x1c-\x1e\x85\u2028\u2029]+")
_LINES_AT_ONCE = 2000


class Replay(NamedTuple):
    """One input as the model goes through it, special tokens and all."""

    source: Tokens
    written: Tokens | None = None
    """The start token of an encoder-decoder, and all that follows."""
    second: int | None = None
    """Where the second text of a pair begins."""
    findings: Sequence[Prediction] = ()
    apply_frontend: tuple[Floats, Axis] | None = None
    """If the source is an image or a recording: its vectors, and what the encoder's positions stand for."""


class Evaluation(NamedTuple):
    scores: Record
    records: Sequence[Record] = ()
    """Of the model's outputs, if the task makes any."""


class Task(ABC, Generic[Options]):
    name: ClassVar[str]
    result: ClassVar[str] = "text"
    """The key of a record that a caller gets who wants no details."""
    warns_of: Container[str] = FLAGS

    def __init__(self, model: LoadedModel, options: Options) -> None:
        self.model, self.options = model, options
        if model.packed_weights:
            model.packed_weights.forget_changed()

    @property
    def spec(self) -> TaskSpec:
        return task_spec(self.name)

    @abstractmethod
    def records(self, inputs: Sequence[Any], numbers: Sequence[int]) -> list[Record]:
        """One for each input, with `flags`. Its number names it in messages, and seeds what is sampled for it."""

    @abstractmethod
    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        """On examples of its course."""

    def evaluate(self, data: Sequence[Any], options: EvaluateOptions) -> Evaluation:
        return self.evaluate_examples(self.examples(data, options))

    def examples(self, data: Sequence[Any], options: EvaluateOptions) -> list[Example]:
        dataset = DATASETS[self.name]
        examples = usable(dataset.read(data, options, say))
        if options.out:
            refuse_inputs(options.out, dataset.files(examples))
        if (trained := training_fingerprints(self.model)) is not None:
            warn_of_overlap(dataset, examples, trained)
        return examples

    @abstractmethod
    def replay(self, text: str, target: str | None) -> Replay:
        """For a trace. `target` takes the place of what the model would write."""

    def replays(self, text: str, target: str | None) -> list[Replay]:
        """Return a replay for each part of the text that the model takes by itself. Most tasks take it whole."""
        return [self.replay(text, target)]

    @property
    def needs_records(self) -> bool:
        """Whether the options ask for more than the result."""
        return False

    def results(self, record: Record) -> list[Record]:
        """What is given out for one input."""
        return [record]

    def line(self, record: Record) -> str:
        """A record for a reader who wants no JSON."""
        return LINE_BREAKS.sub(" ", record[self.result])

    def stream(self, blocks: Iterable[Sequence[Any]], warn_of: Container[str] | None = None) -> Iterator[list[Record]]:
        """A record for each input. Each block is answered before the next is asked for."""
        report, count = FlagReport(self.warns_of if warn_of is None else warn_of), 0
        for block in blocks:
            for start in range(0, len(block), _LINES_AT_ONCE):
                numbers = range(count + 1, count + 1 + min(_LINES_AT_ONCE, len(block) - start))
                records = self.records(block[start : start + _LINES_AT_ONCE], numbers)
                report.add((it.get("file") or n, it["flags"]) for n, it in zip(numbers, records, strict=True))
                count += len(records)
                yield records
        report.close()

    def judged(self, inputs: Sequence[Any]) -> list[Record]:
        """The records of an evaluation. A model's ordinary faults show in its scores, so they are only counted."""
        warn_of = [flag for flag in ("unfamiliar", "in_pieces") if flag in self.warns_of]
        return [record for block in self.stream([inputs], warn_of) for record in block]

    def checked(self, text: object, number: int, flags: set[str], fill: str = "") -> str:
        """An input as valid text. What does not decode is replaced by `fill`."""
        check_cancelled()
        if not isinstance(text, str):
            raise InputError(f"Input {number:,} is not text: {text!r:.80}.")
        self.options.limit.check("line_chars", len(text), f"Line {number:,}")
        if is_undecodable(text):
            flags.add("undecodable")
            return re.sub("[\ud800-\udfff]", fill, text)
        return text

    def located(self, text: object, number: int, flags: set[str]) -> Tokens:
        """The tokens of an input, whose offsets hold in it as it was given. A blank one has none."""
        text = self.checked(text, number, flags, " ")
        tokens = self.tokenized(text) if text.strip() else Tokens(text, [], [])
        self._flag_unknown(tokens, flags)
        return tokens

    def tokenized(self, text: str) -> Tokens:
        return self.model.source.locate(text)

    def _flag_unknown(self, tokens: Tokens, flags: set[str]) -> None:
        unknown = self.model.source.unknown
        if self.model.profile:  # Its tokens spell anything, or lack many an ordinary word. Its alphabet tells more.
            flags.update(self.model.familiarity.flags(tokens.text.replace("[MASK]", " ")[:5000]))
            return
        if unknown in tokens.ids:
            lost = sum(
                end - start for id_, (start, end) in zip(tokens.ids, tokens.offsets, strict=True) if id_ == unknown
            )
            flags.add("unfamiliar" if lost >= max(3, 0.2 * len(tokens.text)) else "unseen_characters")

    def whole_or_first(self, text: str, room: int, name: str = "The text") -> Tokens:
        """For a trace: the tokens of a text, or as many as there is room for."""
        flags: set[str] = set()
        tokens = self.located(text, 1, flags)
        if not tokens:
            raise InputError(f"{name} is empty, so there is nothing to trace.")
        for flag in flags:
            warn(f"{name} {FLAGS[flag]} [{flag}]")
        if len(tokens) > room:
            warn(f"{name} has {len(tokens):,} tokens. The trace is of the first {room:,}, which fit the model.")
        return tokens.part(range(min(room, len(tokens))))


def training_fingerprints(model: LoadedModel) -> NDArray[np.uint64] | None:
    """Read the fingerprints of what zhuyi trained a model on, and say so if they are not to be had."""
    if model.folder is None:
        return None
    fingerprints = model.folder.read_fingerprints()
    if fingerprints is None:
        say(f"The training data of {model.name} is not in your cache, so overlap with these examples is not checked.")
    return fingerprints


def warn_of_overlap(dataset: TaskDataset, examples: Sequence[Example], trained: NDArray[np.uint64]) -> None:
    if seen := int(np.isin(dataset.fingerprints(map(dataset.sides, examples)), trained).sum()):
        count = pluralize(len(examples), dataset.noun)
        warn(f"{seen:,} of the {count} were in the training data, which flatters the scores.")


def in_order(flags: Container[str]) -> list[str]:
    return [flag for flag in FLAGS if flag in flags]


def count_flags(records: Sequence[Record]) -> dict[str, int]:
    return dict(Counter(flag for record in records for flag in record["flags"]))
