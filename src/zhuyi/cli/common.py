"""The parameters and steps that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from zhuyi.cli.flags import parse_options
from zhuyi.config.options import LoadOptions, TextFileOptions
from zhuyi.console import say
from zhuyi.errors import InputError
from zhuyi.runtime.allocator import limit_kernel_caches

if TYPE_CHECKING:
    from zhuyi.inference.model import LoadedModel

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, or its name on Hugging Face.")]
OutOption = Annotated[Path | None, typer.Option("-o", "--out", metavar="FILE", help="Write the results to this file.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON Lines: one object a line.")]
ContextFileOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Read --context from this file.")]


def load_model(name: str, options: dict[str, Any]) -> "LoadedModel":
    """Load a model with a command's `--device` and `--precision`. This is where torch is first imported."""
    from zhuyi.inference import loading

    limit_kernel_caches()
    return loading.load(name, parse_options(options, LoadOptions))


def read_context(file: Path | None, options: dict[str, Any]) -> str | None:
    """Return the context for question answering, from `--context-file` or `--context`."""
    from zhuyi.data.lines import read_text_file
    from zhuyi.tasks.predict import warn_if_file_name

    if file is None:
        warn_if_file_name(options["context"], "To read the file, use --context-file.")
        return options["context"]
    if options["context"] is not None:
        raise InputError("Give --context or --context-file, not both.")
    return read_text_file(file, parse_options(options, TextFileOptions), say)
