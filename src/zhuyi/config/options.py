"""The options of each call. The command line's flags and Python's keywords both derive from these."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

from pydantic import BeforeValidator, Field, model_validator
from pydantic.fields import FieldInfo

from zhuyi.config.limits import Limits
from zhuyi.config.schema import Schema
from zhuyi.config.settings import CoveragePenalty, LengthOffset, LengthPenalty
from zhuyi.errors import InputError, unknown_choice
from zhuyi.languages import language_tag, require_language


def as_list(value: object) -> object:
    if isinstance(value, str | os.PathLike):
        return [value]
    return list(value) if isinstance(value, Iterable) else value


def _column_names(value: object) -> object:
    names = re.split("[,，]", value) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or len(names) not in (1, 2, 3):
        raise InputError(f"--columns takes names or numbers, the input first, as in de,en or 2,3; not {value!r}.")
    return [str(name).strip() for name in names]


def _variety(value: object) -> str:
    require_language(value)
    return language_tag(str(value))


def _valid_text(value: object) -> object:
    """In a locale that is not UTF-8, Python escapes the bytes of an argument that it cannot decode."""
    try:
        return value.encode(errors="surrogateescape").decode() if isinstance(value, str) else value
    except UnicodeError:
        raise InputError(f"{value!r:.60} holds bytes that are not valid UTF-8.") from None


class Head(NamedTuple):
    kind: str
    layer: int
    head: int


def _heads(values: object) -> list[Head]:
    """From texts such as "cross:1:0" or "cross:0-1:2,3", or from tuples."""
    heads: list[Head] = []
    for value in listed if isinstance(listed := as_list(values), list) else [values]:
        text = ":".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
        match = re.fullmatch(r"(\w+):([0-9][0-9,-]*):([0-9][0-9,-]*)", text.strip())
        if match is None:
            raise InputError(f"--ablate takes KIND:LAYER:HEAD, as in cross:1:0 or cross:1:0-3; not {value!r:.60}.")
        if match[1] not in get_args(Kind):
            raise unknown_choice("kind of attention", match[1], get_args(Kind))
        layers, numbers = _numbers(match[2]), _numbers(match[3])
        if len(heads) + len(layers) * len(numbers) > 20_000:
            raise InputError("--ablate names more heads than any model has.")
        heads += [Head(match[1], layer, number) for layer in layers for number in numbers]
    return heads


def _numbers(value: object) -> list[int]:
    """From 2, [0, 2] or "0,2-4"."""
    text = ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
    ranges = [re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", part) for part in text.split(",", 200)]
    found = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else () for match in ranges]
    if not all(found):
        raise InputError(f"Cannot read {value!r:.60} as layers or heads. They count from 0: write 1, or 0,2-4.")
    return sorted(set().union(*found))


Kind = Literal["encoder", "decoder", "cross"]
Numbers = Annotated[list[int], BeforeValidator(_numbers, list[int] | int | str)]
Heads = Annotated[list[Head], BeforeValidator(_heads, list[str])]
Sources = Annotated[list[Any], BeforeValidator(as_list)]
"""Files, or from Python also pairs of text."""
Files = Annotated[list[Path], BeforeValidator(as_list)]
Language = Annotated[str, BeforeValidator(require_language)]
LanguageTag = Annotated[str, BeforeValidator(_variety)]
Text = Annotated[str, BeforeValidator(_valid_text)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


def names_files(field: FieldInfo) -> bool:
    """Tell whether an option is a list of files to read. A request to the server cannot set such an option."""
    return field.annotation == list[Path]


class DeviceOptions(Schema):
    device: str = Field("auto", description="auto, cpu, cuda, cuda:1 or mps.")


class LoadOptions(DeviceOptions):
    precision: Literal["float32", "bfloat16", "int8"] = Field(
        "float32",
        description="int8 is quicker on a CPU, and a little less exact. bfloat16 halves the memory, and is quick only "
        "on hardware made for it.",
    )


class LimitOptions(Schema):
    limit: Annotated[Limits, BeforeValidator(Limits.given)] = Field(
        default_factory=lambda: Limits.parse({}), description="Raise a limit on input, as NAME=VALUE."
    )


class TextFileOptions(LimitOptions):
    encoding: str | None = Field(None, description="Encoding of the input files; by default detected.")


class FileOptions(TextFileOptions):
    columns: Annotated[tuple[str, ...], BeforeValidator(_column_names)] | None = Field(
        None, description="A table's columns, by name or number, the input first: de,en or text,label or 2,3."
    )
    sheet: str | None = Field(None, description="Which sheet of a workbook to read.")
    media: Path | None = Field(None, description="The folder of a table's images or recordings; by default its own.")


class OutputOptions(Schema):
    overwrite: bool = Field(False, description="Let the output replace a file of another kind, but never an input.")


class TaskOptions(LimitOptions):
    """What every task takes."""

    ablate: Heads = Field([], description="Switch heads off, as in cross:1:0, encoder:0:0-3 or decoder:2-3:1.")

    @property
    def input_files(self) -> list[Path]:
        """The files that these options name, which an output must not replace."""
        return [
            path
            for name, field in type(self).model_fields.items()
            if names_files(field)
            for path in getattr(self, name)
        ]


class DecodingOptions(TaskOptions):
    """What is not given is as the model has it."""

    beam: int | None = Field(None, ge=1, description="Width of beam search; 1 is greedy. zhuyi's own models take 5.")
    n_best: int = Field(1, ge=1, description="Give this many results for each input, in full records.")
    length_penalty: LengthPenalty | None = Field(
        None, description="Rank by log-probability / length^this; mostly 1, for gnmt 0.6. Higher gives longer text."
    )
    length_offset: LengthOffset | None = Field(
        None, description="Count the length as (this + length) / (this + 1); by default 0, for gnmt 5."
    )
    coverage_penalty: CoveragePenalty | None = Field(
        None,
        description="Rank lower what leaves source words unattended; by default 0, for gnmt 0.2. "
        "It lengthens the text, so lower --length-penalty with it.",
    )
    max_tokens: int | None = Field(None, ge=1, description="Most tokens to write for one sentence, summary or reply.")
    min_tokens: int | None = Field(None, ge=0, description="Fewest tokens to write.")
    no_repeat: int | None = Field(None, ge=0, description="Never repeat a run of this many tokens; 0 allows it.")
    repetition_penalty: float | None = Field(
        None, gt=0, le=100, description="Above 1, a token that has occurred is less likely to come again."
    )
    temperature: float | None = Field(None, ge=0, le=1000, description="Sample, at this temperature.")
    top_k: int | None = Field(None, ge=1, description="Sample, from this many likeliest tokens.")
    top_p: float | None = Field(None, gt=0, le=1, description="Sample, from the likeliest tokens that sum to this.")
    seed: Seed | None = Field(None, description="Makes sampling repeatable.")

    @property
    def sampling(self) -> bool:
        return any(value is not None for value in (self.temperature, self.top_k, self.top_p))

    @property
    def results(self) -> int:
        """For each input."""
        return self.n_best

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.sampling and (self.beam or 1) > 1:
            raise InputError("--beam searches, while --temperature, --top-k and --top-p sample: choose one way.")
        if not self.sampling and self.n_best > (self.beam or self.n_best):
            raise InputError(f"--n-best {self.n_best} needs a beam at least that wide, not --beam {self.beam}.")
        self.limit.check("beam", self.n_best, f"--n-best {self.n_best}")
        self.limit.check("beam", self.beam or 0, f"--beam {self.beam}")
        self.limit.check("tokens", self.max_tokens or 0, f"--max-tokens {self.max_tokens}")
        self.limit.check("tokens", self.min_tokens or 0, f"--min-tokens {self.min_tokens}")
        return self


class PromptOptions(Schema):
    prompt: Text | None = Field(None, description="Put this before each input, in place of the model's own prompt.")


class DirectionOptions(PromptOptions):
    source_lang: Language | None = Field(None, description="For a model that reads several languages.")
    target_lang: LanguageTag | None = Field(
        None, description="For a model that writes several; a script or region counts too, as in zh-Hant or pt-BR."
    )


class TranslateOptions(DirectionOptions, DecodingOptions):
    split: bool = Field(True, description="Split paragraphs into sentences, and join their translations.")
    align: bool = Field(False, description="Give full records, with links between words and their offsets.")
    memory: Files = Field(
        [], description="A translation memory: any file of pairs. Exact matches are reused; near ones guide the model."
    )
    keep_argument_order: bool = Field(
        False, description="Keep %s and %d in their order, as Python needs, and never number them as %2$s."
    )


class TranslateFileOptions(TranslateOptions, TextFileOptions, OutputOptions):
    format: str = "auto"
    retranslate: bool = False


class SummarizeOptions(PromptOptions, DecodingOptions):
    pass


class StopOptions(DecodingOptions):
    stop: Annotated[list[Text], BeforeValidator(as_list)] = Field([], description="End before this text.")

    @model_validator(mode="after")
    def _not_empty(self) -> Self:
        if "" in self.stop:
            raise InputError("--stop takes a text to end before, and that cannot be empty.")
        return self


class GenerateOptions(StopOptions):
    samples: int | None = Field(None, ge=1, description="Draw this many texts for each prompt, or with none.")

    @property
    def sampling(self) -> bool:
        return super().sampling or self.samples is not None

    @property
    def results(self) -> int:
        return self.samples or self.n_best

    @model_validator(mode="before")
    @classmethod
    def _one_count(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "samples" in values and (str(values.get("beam", 1)) != "1" or "n_best" in values):
            raise InputError("--samples draws at random, so it goes with neither --beam nor --n-best.")
        return values

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        self.limit.check("beam", self.samples or 0, f"--samples {self.samples}")
        return self


class ChatOptions(StopOptions):
    system: Text | None = Field(None, description="The system message; by default the template's own.")


class FillOptions(TaskOptions):
    top_k: int = Field(5, ge=1, le=1000, description="Candidates for each [MASK].")


class ClassifyOptions(TaskOptions):
    pair: Text | None = Field(None, description="A second text, to be judged with each input.")


class AnswerOptions(TaskOptions):
    context: Text | None = Field(None, description="The text that holds the answer.")
    max_tokens: int = Field(30, ge=1, description="Most tokens in an answer.")


class TranscribeOptions(DecodingOptions):
    language: Language | None = Field(None, description="The language spoken; by default Whisper detects it.")
    target_lang: LanguageTag | None = Field(None, description="en has Whisper translate into English.")
    timestamps: Literal["segments", "words"] | None = Field(
        None, description="Give full records, with the times of segments, or of words too."
    )


NOT_FOR_ONE_RESULT = ("n_best", "samples", "split", "align", "timestamps")
"""Those of the tasks' options that a trace or an evaluation has no use for."""


class TaskChoice(Schema):
    task: str | None = Field(None, description="Which task, where the model has several.")


class TraceOptions(TaskChoice, LimitOptions):
    target: str | None = Field(None, description="Trace this output, not the model's own.")
    layers: Numbers | None = Field(None, description="Only these layers, from 0, as in 0,2-3.")
    heads: Numbers | None = Field(None, description="Only these heads.")
    arithmetic: Numbers | None = Field(
        None, description="The layers whose queries, keys and values are kept; by default one."
    )


class PictureOptions(Schema):
    view: Literal["reading", "heatmap", "lines", "overview", "arithmetic", "tree"] | None = Field(
        None, description="What a figure shows (by default heatmap), or a page opens on."
    )
    kind: Kind | None = Field(None, description="Which attention; by default cross.")
    layer: int | None = Field(None, ge=0, description="Which layer; by default the one that aligns best.")
    heads: Numbers | None = Field(None, description="Only these heads.")
    step: Literal["writes", "reads"] | None = Field(
        None, description="Label a row of cross-attention with the token that its step writes, or reads."
    )
    words: bool = Field(False, description="Merge subwords into words.")
    label_lang: Literal["en", "zh"] | None = Field(
        None, description="Language of the labels; a page follows the browser."
    )


class ScoreOptions(DirectionOptions, FileOptions, TaskOptions, TaskChoice):
    by_token: bool = Field(False, description="Give each token's log-probability too.")


class AlignOptions(DirectionOptions, FileOptions, OutputOptions):
    gold: Path | None = Field(None, description="Right links, a line for each pair, to score against.")
    one_based: bool = Field(False, description="The gold links count from 1; by default the file tells.")
    layer: int | None = Field(
        None, ge=0, description="Of a translator's cross-attention; or after how many an encoder's vectors are taken."
    )
    step: Literal["writes", "reads"] | None = Field(
        None, description="The decoder step that writes a target word, or the next, which reads it."
    )
    plot: Path | None = Field(None, description="Draw one pair into this .svg, .png or .pdf file.")
    line: int = Field(1, ge=1, description="Which pair to draw, from 1.")


class WordsOptions(FileOptions, OutputOptions):
    top_k: int = Field(10, ge=1, le=1000, description="Neighbours for each word.")
    analogy: bool = Field(False, description="Take three words: the first is to the second as the third is to what?")
    plot: Path | None = Field(
        None, description="Draw the words and their neighbours into this .svg, .png or .pdf file."
    )
    similarity: Path | None = Field(None, description="A table of two words and a score, to correlate with.")
    export: Path | None = Field(None, description="Write all vectors to this file, in word2vec's text format.")


class EvaluateOptions(TaskChoice, FileOptions, OutputOptions):
    reference: Sources = Field([], description="A further reference translation, a line for each source.")
    out: Path | None = Field(None, description="Also write the model's outputs to this file.")
