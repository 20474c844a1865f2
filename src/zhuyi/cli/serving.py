"""The command that puts models behind HTTP."""

from typing import Annotated, Any

import typer

from zhuyi.cli.allocator import share_one_pool
from zhuyi.cli.app import app, limit_kernel_caches
from zhuyi.cli.flags import take, with_flags
from zhuyi.config.serve_options import ServeOptions

Models = Annotated[
    list[str], typer.Argument(metavar="MODEL...", help="Folders, or names on Hugging Face. NAME=MODEL renames one.")
]


@app.command()
@with_flags(ServeOptions)
def serve(models: Models, **options: Any) -> None:
    """Answer HTTP requests: zhuyi's own, LibreTranslate's and OpenAI's, and a playground.

    \b
    zhuyi serve de-en HuggingFaceTB/SmolLM2-135M-Instruct --port 8000
    """
    from zhuyi import api

    limit_kernel_caches()
    share_one_pool()
    api.serve(*models, **take(options, ServeOptions))
