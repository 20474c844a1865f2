"""Assembling the Typer application from its commands.

A command imports what it needs when it runs, so that `--help` never waits for torch or NumPy.
"""

import functools
from typing import Annotated, Any

import typer

from zhuyi.cli import analysis, serving, tasks, training
from zhuyi.config.tasks import TASKS
from zhuyi.version import __version__


def command_group() -> Any:
    """Return the Click group of all commands. It is built again only if the table of tasks has changed."""
    return _build(tuple((spec.name, spec.options) for spec in TASKS.values()))


@functools.lru_cache(maxsize=1)
def _build(_cache_key: object) -> Any:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    app.callback()(_main_options)
    for module in (training, tasks, analysis, serving):  # --help lists the commands in this order.
        module.add_commands(app)
    return typer.main.get_command(app)


def _print_version(requested: bool) -> None:
    if requested:
        print(f"zhuyi {__version__}")
        raise typer.Exit


def _main_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train attention models on your own files, run pretrained ones, and inspect them. Start with: zhuyi demo"""
