"""The command of each task, derived from its `TaskSpec`.

By default a command writes a line for each input. Some option classes come with a handler that has further flags or
its own way through the inputs. A task gets that handler if its options are of that class or derive from it.
"""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zhuyi.cli.common import ContextFileOption, JsonOption, ModelArgument, OutOption, read_context
from zhuyi.cli.flags import add_command
from zhuyi.config.options import (
    AnswerOptions,
    ChatOptions,
    ClassifyOptions,
    GenerateOptions,
    LoadOptions,
    OutputOptions,
    SummarizeOptions,
    TaskOptions,
    TextFileOptions,
    TranscribeOptions,
    TranslateOptions,
)
from zhuyi.config.tasks import TASKS, TaskSpec
from zhuyi.errors import InputError, unknown_choice, warn
from zhuyi.views.subtitles import SUBTITLES

if TYPE_CHECKING:
    from zhuyi.cli.predict import PredictCommand

_TRANSCRIPT_FORMATS = ("text", "json", *SUBTITLES)


def add_commands(app: typer.Typer) -> None:
    shared_parameters = list(inspect.signature(_shared_parameters).parameters.values())
    for spec in TASKS.values():
        handler = next(_HANDLERS[base] for base in spec.options.__mro__ if base in _HANDLERS)
        schemas = (spec.options, LoadOptions, TextFileOptions, OutputOptions)
        command = functools.partial(handler, spec)
        add_command(app, command, *schemas, name=spec.name, help=_help(spec), shared_parameters=shared_parameters)


def _help(spec: TaskSpec) -> str:
    text = spec.summary
    if spec.reads_media:
        text += " Each input is the name of a file."
    if spec.example:
        text += f"\n\n\b\nzhuyi {spec.name} {spec.example}"  # Click does not wrap a paragraph that follows \b.
    return text


def _shared_parameters(
    model: ModelArgument,
    texts: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TEXT]...", help="The inputs; by default the lines of -i, or of standard input."),
    ] = None,
    file: Annotated[
        Path | None, typer.Option("-i", "--input", metavar="FILE", help="Read the inputs from this file, one a line.")
    ] = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Declare the parameters that every task's command has. Only the signature is used."""


def _start(spec: TaskSpec, options: dict[str, Any], output_format: str = ".txt") -> "PredictCommand":
    from zhuyi.cli.predict import PredictCommand

    return PredictCommand(spec, options, output_format)


def _run_line_by_line(spec: TaskSpec, **options: Any) -> None:
    _start(spec, options).write_results()


def _run_translation(
    spec: TaskSpec,
    format: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The format of the file that -i names: po, xliff, json, android, html, markdown, srt, vtt, docx, "
            "text (wrapped paragraphs) or lines. By default its suffix decides.",
            show_default=False,
        ),
    ] = "auto",
    retranslate: Annotated[
        bool, typer.Option("--retranslate", help="Also replace the translations that the input or the output has.")
    ] = False,
    review: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html",
            help="Also write a page on which to correct and approve the translations, the least sure first.",
        ),
    ] = None,
    **options: Any,
) -> None:
    from zhuyi.cli.documents import is_document_job, translate_document_file

    options |= {"format": format, "retranslate": retranslate, "review": review}
    if is_document_job(options):
        translate_document_file(options)
    else:
        _start(spec, options).write_results()


def _run_summarization(
    spec: TaskSpec,
    whole: Annotated[
        bool, typer.Option("--whole", help="Summarize the whole input as one document, and not line by line.")
    ] = False,
    **options: Any,
) -> None:
    command = _start(spec, options)
    if whole:
        command.write_results([["\n".join(command.inputs)]])
    else:
        command.write_results()


def _run_generation(spec: TaskSpec, **options: Any) -> None:
    command = _start(spec, options)
    if command.is_plain_text and len(command.arguments) == 1:
        command.write_streamed(next(command.inputs), single=True)
    elif command.arguments == [""] or (options["samples"] and command.is_interactive):
        _generate_without_prompt(command)
    elif command.is_plain_text and command.is_interactive and command.writes_to_terminal:
        for number, prompt in enumerate(command.inputs, 1):
            command.write_streamed(prompt, number)
    else:
        blocks = iter(command.blocks)
        first_block = next(blocks, None)
        if first_block is None and options["samples"]:
            _generate_without_prompt(command)
        else:
            command.write_results(itertools.chain([first_block or []], blocks))


def _generate_without_prompt(command: "PredictCommand") -> None:
    if command.is_plain_text and command.is_interactive and command.writes_to_terminal:
        command.write_streamed("", single=True)
    else:
        command.write_results([[""]], single=True)


def _run_chat(
    spec: TaskSpec,
    history: Annotated[
        bool, typer.Option(help="Keep the conversation history, or reply to each message by itself.")
    ] = True,
    **options: Any,
) -> None:
    command = _start(spec, options)
    if command.is_plain_text and (len(command.arguments) == 1 or command.writes_to_terminal):
        command.write_streamed_replies(keep_history=history)
    elif history:
        command.write_replies()
    else:
        command.write_results()


def _run_classification(
    spec: TaskSpec,
    tabbed: Annotated[
        bool, typer.Option("--tabbed", help="Each input is a sentence pair, separated by a tab.")
    ] = False,
    **options: Any,
) -> None:
    command = _start(spec, options)
    command.write_results(_split_at_tabs(command.blocks) if tabbed else None)


def _split_at_tabs(blocks: Iterable[Sequence[str]]) -> Iterator[list[tuple[str, str]]]:
    """Split each line into two texts at its first tab. Warn of the first line that has no tab, or several."""
    line_number = 0
    has_warned = False
    for block in blocks:
        pairs = []
        for line in block:
            line_number += 1
            if not has_warned and line.strip() and line.count("\t") != 1:
                warn(
                    f"Line {line_number:,} has no tab, or several. "
                    "Such a line is read as one text, or split at its first tab."
                )
                has_warned = True
            first, _, second = line.partition("\t")
            pairs.append((first, second))
        yield pairs


def _run_question_answering(spec: TaskSpec, context_file: ContextFileOption = None, **options: Any) -> None:
    context = read_context(context_file, options)
    if not context or context.isspace():
        raise InputError("Question answering needs a context. Give it with --context or --context-file.")
    _start(spec, options | {"context": context, "context_file": context_file}).write_results()


def _run_transcription(
    spec: TaskSpec,
    format: Annotated[
        str | None,
        typer.Option(metavar="text|json|srt|vtt", help="Output format; by default from the suffix of -o, else text."),
    ] = None,
    **options: Any,
) -> None:
    format = _transcript_format(format, options)
    if format in SUBTITLES:
        options["timestamps"] = options["timestamps"] or "segments"
        _start(spec, options, f".{format}").write_subtitles(format)
    else:
        options["as_json"] = format == "json"
        _start(spec, options).write_results()


def _transcript_format(requested: str | None, options: dict[str, Any]) -> str:
    """Choose the output format from `--format`, `--json` and the suffix of `-o`, and fail if they conflict."""
    out = options["out"]
    suffix = out.suffix.lower().removeprefix(".") if out else ""
    if requested:
        format = requested
    elif options["as_json"] or suffix == "jsonl":
        format = "json"
    elif suffix in _TRANSCRIPT_FORMATS:
        format = suffix
    else:
        format = "text"

    if format not in _TRANSCRIPT_FORMATS:
        raise unknown_choice("format", format, _TRANSCRIPT_FORMATS)
    if options["as_json"] and (format != "json" or suffix in ("text", *SUBTITLES)):
        conflicting = f"--format {requested}" if requested else out
        raise InputError(f"--json and {conflicting} ask for different things.")
    if requested == "text" and options["timestamps"]:
        raise InputError("Plain text has no place for --timestamps. Use --format json, srt or vtt.")
    return format


_HANDLERS: dict[type, Callable[..., None]] = {
    TaskOptions: _run_line_by_line,
    TranslateOptions: _run_translation,
    SummarizeOptions: _run_summarization,
    GenerateOptions: _run_generation,
    ChatOptions: _run_chat,
    ClassifyOptions: _run_classification,
    AnswerOptions: _run_question_answering,
    TranscribeOptions: _run_transcription,
}
