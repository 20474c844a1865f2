"""What the commands share. Each imports what it needs when it runs, so that `--help` stays quick."""

import os
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from zhuyi.cli.flags import take
from zhuyi.config.options import LoadOptions, TextFileOptions
from zhuyi.console import say
from zhuyi.errors import InputError, warn
from zhuyi.version import __version__

if TYPE_CHECKING:
    from zhuyi.inference.model import LoadedModel

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder, or its name on Hugging Face.")]
Out = Annotated[Path | None, typer.Option("-o", "--out", metavar="FILE", help="Write the results here.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, one object a line.")]
ContextFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Take the whole of this file as --context.")]


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """The parser would drop the first file of `-i a -i b` without a word."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(given).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                warn(f"{option.opts[0]} takes one value, and is given {count} times. Only the last counts.")
        return super().parse_args(ctx, args)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"zhuyi {__version__}")
        raise typer.Exit


@app.callback()
def zhuyi(
    _: Annotated[bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """Train attention models on your own files, run pretrained ones, and see what they do. Begin with: zhuyi demo"""


def limit_kernel_caches() -> None:
    """oneDNN keeps a kernel of over half a megabyte for each shape of product that it has met, by default 1,024."""
    for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(cache, "128")


def load(model: str, options: dict[str, Any]) -> "LoadedModel":
    from zhuyi.inference import loading

    limit_kernel_caches()
    return loading.load(model, LoadOptions.parse(take(options, LoadOptions)))


def read_context(file: Path | None, options: dict[str, Any]) -> None:
    """Put the text of `--context-file` among the options."""
    from zhuyi.data.lines import read_text_file

    if file and options["context"] is not None:
        raise InputError("Give --context or --context-file, not both.")
    if file:
        options["context"] = read_text_file(file, TextFileOptions.parse(take(options, TextFileOptions)), say)
    elif os.path.isfile(options["context"] or ""):  # noqa: PTH113 (Path raises on long text.)
        warn(f"{options['context']} is a file's name, and is taken as text. For what it holds, use --context-file.")
