"""The commands that make a model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from zhuyi.cli.app import Json, ModelName, app, load
from zhuyi.cli.flags import take, with_flags
from zhuyi.config.options import TASK_OPTIONS
from zhuyi.config.run_options import CompareOptions, ExportOptions, ResumeOptions, TrainOptions
from zhuyi.console import say
from zhuyi.errors import TrainingError

Task = Annotated[
    str, typer.Argument(metavar="TASK", help=f"What the model is to do: {', '.join(reversed(TASK_OPTIONS))}.")
]
Files = Annotated[
    list[str],
    typer.Argument(metavar="FILE...", help="Line-aligned files, source first; tables; or what the task takes."),
]


@app.command()
@with_flags(TrainOptions, only=("time", "steps", "seed", "device"))
def demo(
    context: typer.Context,
    out: Annotated[Path, typer.Option("-o", "--out", metavar="DIR", help="The model's folder.")] = Path("zhuyi-demo"),
    **options: Any,
) -> None:
    """Train a small translator in a minute, with no download."""
    from zhuyi.cli.streams import show
    from zhuyi.demo import run_demo

    if options["time"] is None and options["steps"] is None:
        options["steps"] = 1500  # Not a time, so that a busy machine gets as good a model.
    run_demo(out, options, context.obj, show)


@app.command()
@with_flags(TrainOptions)
def train(context: typer.Context, task: Task, files: Files, **options: Any) -> None:
    """Train a model from scratch, or fine-tune one.

    \b
    zhuyi train translate train.de train.en --valid=valid.{de,en} -o de-en --time 5m
    zhuyi train classify reviews.csv --base google-bert/bert-base-chinese -o reviews --time 10m
    """
    from zhuyi.runs.train import train

    train(task, files, options, context.obj)


@app.command()
@with_flags(ResumeOptions)
def resume(
    context: typer.Context, folder: Annotated[Path, typer.Argument(metavar="DIR", help="Its folder.")], **options: Any
) -> None:
    """Finish a stopped run or comparison, or train on with a new budget."""
    from zhuyi.runs.compare.command import resume_comparison
    from zhuyi.runs.resume import resume
    from zhuyi.storage.folder import ModelFolder

    if ModelFolder(folder).comparison.exists():
        _show_results(resume_comparison(ModelFolder(folder), options, context.obj), as_json=False)
    else:
        resume(folder, options, context.obj)


@app.command()
def dropped(folder: Annotated[str, typer.Argument(metavar="DIR", help="The model's folder.")]) -> None:
    """List the examples that were left out of a model's training, as JSON, each with its line and the reason."""
    from zhuyi.cli.streams import json_line, write_blocks

    loaded = load(folder, {"device": "cpu"})
    from zhuyi.runs.resumed_data import dropped_examples

    write_blocks([map(json_line, dropped_examples(loaded))])


@app.command()
@with_flags(CompareOptions)
def compare(context: typer.Context, task: Task, files: Files, as_json: Json = False, **options: Any) -> None:
    """Train several models on the same data and budget, and compare them.

    \b
    zhuyi compare translate train.de train.en --test=test.{de,en} --arch seq2seq --arch luong -o study --time 2m
    """
    from zhuyi.runs.compare.command import compare

    _show_results(compare(task, files, options, context.obj), as_json)


@app.command()
@with_flags(ExportOptions)
def export(model: ModelName, **options: Any) -> None:
    """Write a model for transformers or CTranslate2.

    \b
    zhuyi export reviews --format transformers -o reviews-hf
    zhuyi export de-en --format ctranslate2 -o de-en-ct2
    """
    parsed, loaded = ExportOptions.parse(take(options, ExportOptions)), load(model, {"device": "cpu"})
    from zhuyi.export.command import export

    export(loaded, parsed, say)


def _show_results(results: list[dict[str, Any]] | None, as_json: bool) -> None:
    from zhuyi.cli.streams import json_line, write_blocks
    from zhuyi.views.results_table import text_table

    if results:
        write_blocks([map(json_line, results) if as_json else text_table(results)])
    if failed := [result["name"] for result in results or () if "error" in result]:
        raise TrainingError(f"The training of {' and '.join(failed)} failed, so the comparison is not complete.")
