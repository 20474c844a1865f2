"""A command for each task."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zhuyi.cli.app import ContextFile, Json, ModelName, Out, app, read_context
from zhuyi.cli.flags import Command, with_flags, with_parameters
from zhuyi.config.options import TASK_OPTIONS, LoadOptions, OutputOptions, TextFileOptions
from zhuyi.errors import InputError, unknown_choice, warn
from zhuyi.views.subtitles import SUBTITLES

if TYPE_CHECKING:
    from zhuyi.cli.predict import Run

Texts = Annotated[list[str] | None, typer.Argument(metavar="[TEXT]...", help="Else -i, or standard input.")]
InputFile = Annotated[Path | None, typer.Option("-i", "--input", metavar="FILE", help="Take its lines.")]


def _common(
    model: ModelName, texts: Texts = None, file: InputFile = None, out: Out = None, as_json: Json = False
) -> None:
    """The parameters that each of these commands has."""


def _task_command(command: Command) -> Command:
    flags = with_flags(TASK_OPTIONS[command.__name__], LoadOptions, TextFileOptions, OutputOptions)
    return app.command()(flags(with_parameters(_common, command)))


def _start(task: str, options: dict[str, Any], format: str = ".txt") -> "Run":
    from zhuyi.cli.predict import Run

    return Run(task, options, format)


@_task_command
def translate(**options: Any) -> None:
    """Translate text, a line for each line.

    \b
    zhuyi translate google-t5/t5-small --target-lang de "The house is wonderful."
    """
    _start("translate", options).write()


@_task_command
def summarize(
    whole: Annotated[bool, typer.Option("--whole", help="Take all of the input as one document.")] = False,
    **options: Any,
) -> None:
    """Summarize documents, one a line.

    \b
    zhuyi summarize facebook/bart-large-cnn --whole -i article.txt
    """
    run = _start("summarize", options)
    run.write([["\n".join(itertools.chain.from_iterable(run.blocks))]] if whole else None)


@_task_command
def generate(**options: Any) -> None:
    """Continue a text.

    \b
    zhuyi generate openai-community/gpt2 "Once upon a time" --samples 3
    """
    run = _start("generate", options)
    from zhuyi.tasks.generate import NO_PROMPT

    texts, samples = options["texts"] or [], options["samples"]
    blocks = iter([] if texts == [""] or (samples and run.is_typed) else run.blocks)
    first = next(blocks, [NO_PROMPT] if samples or texts else [])
    if run.is_plain and len(texts) == 1:
        run.write_as_it_comes(first[0])
    elif run.is_plain and run.is_typed and sys.stdout.isatty() and not options["out"]:
        for number, line in enumerate(itertools.chain(first, itertools.chain.from_iterable(blocks)), 1):
            run.write_as_it_comes(line, number)
    else:
        run.write(itertools.chain([first], blocks))


@_task_command
def chat(
    history: Annotated[bool, typer.Option(help="Each message follows the turns before it, or stands alone.")] = True,
    **options: Any,
) -> None:
    """Reply to messages; on a terminal, talk.

    \b
    zhuyi chat HuggingFaceTB/SmolLM2-135M-Instruct
    """
    run = _start("chat", options)
    is_live = run.is_plain and (len(options["texts"] or []) == 1 or (sys.stdout.isatty() and not options["out"]))
    if history or is_live:
        run.converse(history, is_live)
    else:
        run.write()


@_task_command
def fill(**options: Any) -> None:
    """Give candidates for each [MASK].

    \b
    zhuyi fill google-bert/bert-base-uncased "Paris is the [MASK] of France."
    """
    _start("fill", options).write()


@_task_command
def classify(
    tabbed: Annotated[bool, typer.Option("--tabbed", help="Each input is two texts with a tab between.")] = False,
    **options: Any,
) -> None:
    """Give each text, or pair of texts, a label; with a ViT, each image.

    \b
    zhuyi classify distilbert/distilbert-base-uncased-finetuned-sst-2-english "A joy to watch."
    """
    run = _start("classify", options)
    run.write(_at_tabs(run.blocks) if tabbed else None)


def _at_tabs(blocks: Iterable[Sequence[str]]) -> Iterator[list[tuple[str, str]]]:
    numbers, warned = itertools.count(1), False
    for block in blocks:
        odd = [number for line, number in zip(block, numbers, strict=False) if line.strip() and line.count("\t") != 1]
        if odd and not warned:
            warn(f"Line {odd[0]:,} has no tab, or several. Lines like it are taken whole, or cut at the first.")
            warned = True
        yield [line.partition("\t")[::2] for line in block]


@_task_command
def tag(**options: Any) -> None:
    """Find the entities in a text.

    \b
    zhuyi tag dslim/bert-base-NER "Angela Merkel visited Paris."
    """
    _start("tag", options).write()


@_task_command
def answer(context_file: ContextFile = None, **options: Any) -> None:
    """Find the answer to each question in a context.

    \b
    zhuyi answer distilbert/distilbert-base-cased-distilled-squad "Who came?" --context-file story.txt
    """
    read_context(context_file, options)
    if not (options["context"] or "").strip():
        raise InputError("Give the text that holds the answers, with --context or --context-file.")
    _start("answer", options | {"context_file": context_file}).write()


@_task_command
def caption(**options: Any) -> None:
    """Describe images. Each input is the name of a file.

    \b
    zhuyi caption captioner photo.jpg
    """
    _start("caption", options).write()


@_task_command
def transcribe(
    format: Annotated[
        str | None, typer.Option(metavar="text|json|srt|vtt", help="By default as the suffix of -o says, else text.")
    ] = None,
    **options: Any,
) -> None:
    """Write down what is said in recordings. Each input is the name of a file.

    \b
    zhuyi transcribe openai/whisper-base talk.mp3 -o talk.srt
    """
    formats = ("text", "json", *SUBTITLES)
    suffix = (options["out"] or Path()).suffix.lower()[1:].replace("jsonl", "json")
    kind = format or ("json" if options["as_json"] else suffix if suffix in formats else "text")
    if kind not in formats:
        raise unknown_choice("format", kind, formats)
    if options["as_json"] and {kind, suffix} & {"text", *SUBTITLES}:
        raise InputError(f"--json and {f'--format {format}' if format else options['out']} ask for different things.")
    if format == "text" and options["timestamps"]:
        raise InputError("Plain text has no place for --timestamps. Take --format json, srt or vtt.")
    if kind in SUBTITLES:
        timed = options | {"timestamps": options["timestamps"] or "segments"}
        _start("transcribe", timed, f".{kind}").write_subtitles(kind)
    else:
        _start("transcribe", options | {"as_json": kind == "json"}).write()
