"""The options for running a model. The command's flags, Python's keywords and the server's fields derive from them."""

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

# These two bounds keep a short argument from expanding into a huge list.
_MAX_ABLATED_HEADS = 20_000
_MAX_COMMAS = 200


def as_list(value: object) -> object:
    """Wrap a string or a path in a list, and convert any other iterable to one. Leave the rest for validation."""
    if isinstance(value, str | os.PathLike):
        return [value]
    return list(value) if isinstance(value, Iterable) else value


def _parse_columns(value: object) -> object:
    """Parse one to three column names or numbers, from a list or from text with commas."""
    names = re.split("[,，]", value) if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or len(names) not in (1, 2, 3):
        raise InputError(f"--columns takes names or numbers, the input first, as in de,en or 2,3; not {value!r}.")
    return [str(name).strip() for name in names]


def _parse_language_tag(value: object) -> str:
    """Normalize a language, and keep its script or region, as in zh-Hant."""
    require_language(value)
    return language_tag(str(value))


def _decode_text(value: object) -> object:
    """Decode an argument as UTF-8. In any other locale, Python has escaped the bytes that it could not decode."""
    if not isinstance(value, str):
        return value
    try:
        return value.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise InputError(f"{value!r:.60} contains bytes that are not valid UTF-8.") from None


class Head(NamedTuple):
    """One attention head of a model. Layers and heads count from 0."""

    kind: str
    layer: int
    head: int


def _parse_heads(value: object) -> list[Head]:
    """Parse attention heads from texts such as "cross:1:0" or "cross:0-1:2,3", or from tuples."""
    items = as_list(value)
    if not isinstance(items, list):
        items = [value]
    heads: list[Head] = []
    for item in items:
        text = ":".join(map(str, item)) if isinstance(item, tuple | list) else str(item)
        match = re.fullmatch(r"(\w+):([0-9][0-9,-]*):([0-9][0-9,-]*)", text.strip())
        if match is None:
            raise InputError(f"--ablate takes KIND:LAYER:HEAD, as in cross:1:0 or cross:1:0-3; not {item!r:.60}.")
        kind = match[1]
        if kind not in get_args(Kind):
            raise unknown_choice("kind of attention", kind, get_args(Kind))
        layers = _parse_indices(match[2])
        head_indices = _parse_indices(match[3])
        if len(heads) + len(layers) * len(head_indices) > _MAX_ABLATED_HEADS:
            raise InputError("--ablate names more heads than any model has.")
        heads += [Head(kind, layer, index) for layer in layers for index in head_indices]
    return heads


def _parse_indices(value: object) -> list[int]:
    """Parse the indices of layers or heads from 2, [0, 2] or "0,2-4", and sort them."""
    text = ",".join(map(str, value)) if isinstance(value, Iterable) and not isinstance(value, str) else str(value)
    indices: set[int] = set()
    for part in text.split(",", _MAX_COMMAS):
        index_range = _parse_range(part)
        if not index_range:
            raise InputError(f"Cannot read {value!r:.60} as layers or heads. They count from 0: write 1, or 0,2-4.")
        indices.update(index_range)
    return sorted(indices)


def _parse_range(text: str) -> range | None:
    """Parse "3", or "2-4" with both ends included. Return None for any other text."""
    match = re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", text)
    if match is None:
        return None
    first = int(match[1])
    last = int(match[2] or first)
    return range(first, last + 1)


def _parse_methods(value: object) -> list[str]:
    """Parse the names of attribution methods from "norms,gradient" or a list, and drop repeats."""
    items = as_list(value)
    if not isinstance(items, list):
        items = [value]
    names = [name.strip() for item in items for name in re.split("[,，]", str(item))]
    for name in names:
        if name not in get_args(Method):
            raise unknown_choice("attribution method", name, get_args(Method))
    return list(dict.fromkeys(names))


Kind = Literal["encoder", "decoder", "cross"]
Method = Literal["attention", "norms", "rollout", "gradient", "occlusion"]
HeadStatistic = Literal["induction", "previous", "itself", "first", "entropy", "cost"]
Methods = Annotated[list[Method], BeforeValidator(_parse_methods, list[str] | str)]
Numbers = Annotated[list[int], BeforeValidator(_parse_indices, list[int] | int | str)]
Heads = Annotated[list[Head], BeforeValidator(_parse_heads, list[str])]
Sources = Annotated[list[Any], BeforeValidator(as_list)]
"""File names; or from Python, also examples such as pairs of texts."""
Files = Annotated[list[Path], BeforeValidator(as_list)]
Language = Annotated[str, BeforeValidator(require_language)]
LanguageTag = Annotated[str, BeforeValidator(_parse_language_tag)]
Text = Annotated[str, BeforeValidator(_decode_text)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]


def names_files(field: FieldInfo) -> bool:
    """Tell whether an option is a list of files to read. A request to the server cannot set such an option."""
    return field.annotation == list[Path]


class DeviceOptions(Schema):
    """Where a model runs."""

    device: str = Field("auto", description="Device to run on: auto, cpu, cuda, cuda:1 or mps.")


class LoadOptions(DeviceOptions):
    """How a model is loaded."""

    precision: Literal["float32", "bfloat16", "int8"] = Field(
        "float32",
        description="Precision of the weights. int8 quantization is faster on a CPU, and slightly less accurate. "
        "bfloat16 halves the memory of weights that are stored in float32.",
    )


class LimitOptions(Schema):
    """The limits on the size of the input."""

    limit: Annotated[Limits, BeforeValidator(Limits.given)] = Field(
        default_factory=lambda: Limits.parse({}), description="Raise a limit on the size of the input, as NAME=VALUE."
    )


class TextFileOptions(LimitOptions):
    """How a plain text file is read."""

    encoding: str | None = Field(None, description="Character encoding of the input files; detected by default.")


class FileOptions(TextFileOptions):
    """How a data file is read, whether plain text or a table."""

    columns: Annotated[tuple[str, ...], BeforeValidator(_parse_columns)] | None = Field(
        None, description="Columns of a table, by name or number, the input first: de,en or text,label or 2,3."
    )
    sheet: str | None = Field(None, description="Sheet to read from an Excel workbook.")
    media: Path | None = Field(
        None, description="Folder of the images or recordings that a table names; by default the table's folder."
    )


class OutputOptions(Schema):
    """How an output file is written."""

    overwrite: bool = Field(
        False, description="Let the output replace an existing file of another format. Inputs are never replaced."
    )


class TaskOptions(LimitOptions):
    """The options of every task, and the base class of a task's own."""

    ablate: Heads = Field(
        [], description="Ablate (zero out) attention heads, as in cross:1:0, encoder:0:0-3 or decoder:2-3:1."
    )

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
    """The options of beam search and sampling. One that is None comes from the model's generation config."""

    beam: int | None = Field(
        None, ge=1, description="Beam size; 1 is greedy decoding. Models trained from scratch use 5."
    )
    n_best: int = Field(1, ge=1, description="Return this many hypotheses for each input, as full records.")
    length_penalty: LengthPenalty | None = Field(
        None,
        description="Length penalty: rank hypotheses by log-probability / length^N. Usually 1, for gnmt 0.6. A higher"
        " value gives longer output.",
    )
    length_offset: LengthOffset | None = Field(
        None,
        description="Offset in the length penalty: the length becomes (N + length) / (N + 1). By default 0, for gnmt "
        "5.",
    )
    coverage_penalty: CoveragePenalty | None = Field(
        None,
        description="Coverage penalty for source tokens that get little attention; by default 0, for gnmt 0.2. It "
        "lengthens the output, so lower --length-penalty with it.",
    )
    max_tokens: int | None = Field(
        None, ge=1, description="Maximum number of tokens to generate for one sentence, summary or reply."
    )
    min_tokens: int | None = Field(None, ge=0, description="Minimum number of tokens to generate.")
    no_repeat: int | None = Field(None, ge=0, description="Block repeated n-grams of this size; 0 allows any.")
    repetition_penalty: float | None = Field(
        None,
        gt=0,
        le=100,
        description="Repetition penalty: above 1, tokens that have already occurred are less likely.",
    )
    temperature: float | None = Field(None, ge=0, le=1000, description="Sample with this temperature.")
    top_k: int | None = Field(None, ge=1, description="Top-k sampling: sample from the N most likely tokens.")
    top_p: float | None = Field(
        None,
        gt=0,
        le=1,
        description="Nucleus sampling: sample from the most likely tokens whose probabilities sum to N.",
    )
    seed: Seed | None = Field(None, description="Random seed, for reproducible sampling.")

    @property
    def sampling(self) -> bool:
        """Whether the options ask for sampling."""
        return any(value is not None for value in (self.temperature, self.top_k, self.top_p))

    @property
    def results(self) -> int:
        """The number of results for each input."""
        return self.n_best

    @model_validator(mode="after")
    def _check_decoding(self) -> Self:
        if self.sampling and (self.beam or 1) > 1:
            raise InputError("Choose either beam search (--beam) or sampling (--temperature, --top-k and --top-p).")
        if not self.sampling and self.n_best > (self.beam or self.n_best):
            raise InputError(f"--n-best {self.n_best} needs a beam size at least as large, not --beam {self.beam}.")
        self.limit.check("beam", self.n_best, f"--n-best {self.n_best}")
        self.limit.check("beam", self.beam or 0, f"--beam {self.beam}")
        self.limit.check("tokens", self.max_tokens or 0, f"--max-tokens {self.max_tokens}")
        self.limit.check("tokens", self.min_tokens or 0, f"--min-tokens {self.min_tokens}")
        return self


class PromptOptions(Schema):
    """A task prefix, such as T5 needs."""

    prompt: Text | None = Field(None, description="Prefix for each input, in place of the model's own prompt.")


class DirectionOptions(PromptOptions):
    """The languages of a translation."""

    source_lang: LanguageTag | None = Field(None, description="Source language, for a multilingual model.")
    target_lang: LanguageTag | None = Field(
        None,
        description="Target language, for a multilingual model. It may have a script or region, as in zh-Hant or "
        "pt-BR.",
    )


class TranslateOptions(DirectionOptions, DecodingOptions):
    """The options of translation."""

    split: bool = Field(True, description="Split paragraphs into sentences, and join their translations.")
    align: bool = Field(False, description="Return full records, with word alignments and their character offsets.")
    memory: Files = Field(
        [], description="A translation memory: any file of pairs. Exact matches are reused; near ones guide the model."
    )
    glossary: Files = Field(
        [], description="Terms to use: CSV, TSV, Excel or TBX. A term with no target is left untranslated."
    )
    keep_argument_order: bool = Field(
        False, description="Keep %s and %d in their order, as Python needs, and never number them as %2$s."
    )


class TranslateFileOptions(TranslateOptions, TextFileOptions, OutputOptions):
    """The options for translating a whole file."""

    format: str = "auto"
    retranslate: bool = False
    review: Path | None = None


class SummarizeOptions(PromptOptions, DecodingOptions):
    """The options of summarization."""


class StopOptions(DecodingOptions):
    """Decoding with stop sequences. A task with these options can also stream its output."""

    stop: Annotated[list[Text], BeforeValidator(as_list)] = Field(
        [], description="Stop sequence: generation ends before this text."
    )

    @model_validator(mode="after")
    def _check_stop_sequences(self) -> Self:
        if "" in self.stop:
            raise InputError("A stop sequence (--stop) cannot be empty.")
        return self


class GenerateOptions(StopOptions):
    """The options of text generation with a causal language model."""

    samples: int | None = Field(None, ge=1, description="Sample this many texts for each prompt, or with no prompt.")

    @property
    def sampling(self) -> bool:
        return super().sampling or self.samples is not None

    @property
    def results(self) -> int:
        return self.samples or self.n_best

    @model_validator(mode="before")
    @classmethod
    def _check_samples_alone(cls, values: dict[str, Any]) -> dict[str, Any]:
        if "samples" in values and (str(values.get("beam", 1)) != "1" or "n_best" in values):
            raise InputError("--samples uses sampling, so it cannot be combined with --beam or --n-best.")
        return values

    @model_validator(mode="after")
    def _check_samples_limit(self) -> Self:
        self.limit.check("beam", self.samples or 0, f"--samples {self.samples}")
        return self


class ChatOptions(StopOptions):
    """The options of a chat model."""

    system: Text | None = Field(None, description="System prompt; by default that of the chat template.")
    think: bool = Field(True, description="Let a reasoning model think before it answers.")


class FillOptions(TaskOptions):
    """The options of a masked language model."""

    top_k: int = Field(5, ge=1, le=1000, description="Number of candidates for each [MASK].")


class ClassifyOptions(TaskOptions):
    """The options of classification."""

    pair: Text | None = Field(None, description="Second text of a sentence pair, classified together with each input.")


class AnswerOptions(TaskOptions):
    """The options of extractive question answering."""

    context: Text | None = Field(
        None, description="Context for question answering: the passage that contains the answer."
    )
    max_tokens: int = Field(30, ge=1, description="Maximum length of an answer, in tokens.")


class TranscribeOptions(DecodingOptions):
    """The options of speech recognition."""

    language: Language | None = Field(
        None, description="Spoken language, for speech recognition; by default Whisper detects it."
    )
    target_lang: LanguageTag | None = Field(None, description="With en, Whisper translates the speech into English.")
    timestamps: Literal["segments", "words"] | None = Field(
        None, description="Return full records, with timestamps for segments, or for words too."
    )


PREDICT_ONLY_OPTIONS = ("n_best", "samples", "split", "align", "timestamps")
"""The task options that do not apply to a trace or an evaluation, which take one output for each input."""


class TaskChoice(Schema):
    """The choice of a task, for the calls that work with any."""

    task: str | None = Field(None, description="Task to run, if the model has several.")


class MethodOptions(Schema):
    """The attribution methods that a trace records, or that a view of it shows."""

    method: Methods = Field(
        [],
        description="Attribute each output to the inputs, by one or more of: attention, norms (attention weighted by "
        "the norms of the values), rollout, gradient (integrated gradients) and occlusion.",
    )


class TraceOptions(MethodOptions, TaskChoice, LimitOptions):
    """What a trace records."""

    target: str | None = Field(None, description="Trace this output (teacher forcing) in place of the model's own.")
    layers: Numbers | None = Field(None, description="Record only these layers, counted from 0, as in 0,2-3.")
    heads: Numbers | None = Field(None, description="Include only these attention heads, counted from 0.")
    arithmetic: Numbers | None = Field(
        None, description="Layers whose queries, keys and values are recorded; by default one layer."
    )
    lens: bool = Field(False, description="Add the logit lens: what each layer would predict for each output.")


class ViewOptions(MethodOptions):
    """How a trace is shown, in a figure or in the viewer."""

    view: Literal["reading", "heatmap", "lines", "overview", "arithmetic", "pair", "lens", "tree"] | None = Field(
        None, description="View to draw in a figure (by default heatmap), or to open a page on."
    )
    kind: Kind | None = Field(
        None, description="Encoder self-attention, decoder self-attention or cross-attention; by default cross."
    )
    layer: int | None = Field(None, ge=0, description="Layer to show; by default the one with the best word alignment.")
    heads: Numbers | None = Field(None, description="Include only these attention heads, counted from 0.")
    step: Literal["writes", "reads"] | None = Field(
        None,
        description="Label a row of cross-attention with its decoder step's output token (writes) or input token "
        "(reads).",
    )
    words: bool = Field(False, description="Merge subwords into words.")
    label_lang: Literal["en", "zh"] | None = Field(
        None, description="Language of the labels; by default a page uses the browser's."
    )


class ScoreOptions(DirectionOptions, FileOptions, TaskOptions, TaskChoice):
    """The options of `score`, which computes log-probabilities."""

    by_token: bool = Field(False, description="Also return the log-probability of each token.")


class AlignOptions(DirectionOptions, FileOptions, OutputOptions):
    """The options of word alignment."""

    gold: Path | None = Field(
        None, description="Gold alignments, a line for each pair, to compute precision, recall and AER."
    )
    one_based: bool = Field(
        False, description="The gold alignments count from 1; by default this is detected from the file."
    )
    method: Method | None = Field(
        None,
        description="Attribution method by which a translation model links words. The default is occlusion; or with "
        "--layer, --step or an unsegmented source, attention, which is faster.",
    )
    layer: int | None = Field(
        None,
        ge=0,
        description="Cross-attention layer of a translation model; or for an encoder-only model, the number of layers"
        " after which the hidden states are taken.",
    )
    step: Literal["writes", "reads"] | None = Field(
        None, description="Use the decoder step that has a target word as its output (writes), or as its input (reads)."
    )
    plot: Path | None = Field(None, description="Plot the alignment of one pair to this .svg, .png or .pdf file.")
    line: int = Field(1, ge=1, description="Line number of the pair to plot, from 1.")


class HeadsOptions(TaskChoice, FileOptions, OutputOptions):
    """The options of `heads`, which measures each attention head, besides those of the model's task."""

    texts: int = Field(100, ge=1, description="Measure on at most this many inputs, drawn at random from the file.")
    cost_texts: int | None = Field(
        None,
        ge=0,
        description="Measure the cost of ablation on this many of them, which takes a pass for each head; 0 skips it. "
        "By default, as many as take about a minute on a CPU.",
    )
    sort: HeadStatistic | None = Field(None, description="Sort the heads by this statistic, the highest first.")
    out: Path | None = Field(None, description="Write an interactive page (.html), or a figure (.svg, .png or .pdf).")
    label_lang: Literal["en", "zh"] | None = Field(
        None, description="Language of the labels; by default a page uses the browser's."
    )


class WordsOptions(FileOptions, OutputOptions):
    """The options of `words`, which queries word embeddings."""

    top_k: int = Field(10, ge=1, le=1000, description="Number of nearest neighbours for each word.")
    analogy: bool = Field(False, description="Solve an analogy of three words: A is to B as C is to what?")
    plot: Path | None = Field(None, description="Plot the words and their neighbours to this .svg, .png or .pdf file.")
    similarity: Path | None = Field(
        None, description="Word similarity data (two words and a score a row), to compute Spearman's correlation."
    )
    export: Path | None = Field(None, description="Write all word embeddings to this file, in word2vec's text format.")


class EvaluateOptions(TaskChoice, FileOptions, OutputOptions):
    """The options of `evaluate`, besides those of the model's task."""

    reference: Sources = Field([], description="An additional reference translation, with a line for each source line.")
    out: Path | None = Field(None, description="Also write the model's outputs to this file.")
