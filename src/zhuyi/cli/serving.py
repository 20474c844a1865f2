"""The `serve` command."""

from typing import Annotated, Any

import typer

from zhuyi.cli.flags import add_command, options_of
from zhuyi.config.serve_options import ServeOptions
from zhuyi.runtime.allocator import limit_kernel_caches, use_one_arena

ModelsArgument = Annotated[
    list[str], typer.Argument(metavar="MODEL...", help="Folders, or names on Hugging Face. NAME=MODEL renames one.")
]


def add_commands(app: typer.Typer) -> None:
    add_command(app, serve, ServeOptions)


def serve(models: ModelsArgument, **options: Any) -> None:
    """Serve models over HTTP, with a REST API, OpenAI- and LibreTranslate-compatible APIs, and a playground.

    \b
    zhuyi serve de-en HuggingFaceTB/SmolLM2-135M-Instruct --port 8000
    """
    from zhuyi import api

    limit_kernel_caches()
    use_one_arena()
    api.serve(*models, **options_of(options, ServeOptions))
