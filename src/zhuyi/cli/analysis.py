"""The commands that judge a model, or look into it."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from zhuyi.cli.app import ContextFile, Json, ModelName, Out, app, load, read_context
from zhuyi.cli.flags import take, with_flags
from zhuyi.config.options import (
    NOT_FOR_ONE_RESULT,
    TASK_OPTIONS,
    AlignOptions,
    DecodingOptions,
    EvaluateOptions,
    LoadOptions,
    OutputOptions,
    PictureOptions,
    ScoreOptions,
    TraceOptions,
    WordsOptions,
)
from zhuyi.console import say
from zhuyi.errors import InputError

Files = Annotated[list[str], typer.Argument(metavar="FILE...", help="Line-aligned files, inputs first; or tables.")]
_OF_TASKS = tuple(TASK_OPTIONS.values())


@app.command()
@with_flags(EvaluateOptions, *_OF_TASKS, LoadOptions, without=(*NOT_FOR_ONE_RESULT, "context", "stop"))
def evaluate(model: ModelName, files: Files, as_json: Json = False, **options: Any) -> None:
    """Score a model on test data: BLEU, ROUGE, perplexity, accuracy, F1 or WER, as its task has it."""
    from zhuyi.cli.streams import json_line, show
    from zhuyi.views.results_table import flagged
    from zhuyi.views.text_tables import classification_report

    DecodingOptions.parse(take(options, DecodingOptions))
    loaded = load(model, options)
    from zhuyi.tasks.evaluation import evaluate

    scores = evaluate(loaded, list(map(Path, files)), take(options, EvaluateOptions, *_OF_TASKS))
    if as_json:
        show(json_line(scores))
        return
    if "bleu" in scores:
        show("BLEU {bleu:.2f}  {signature}\nchrF {chrf:.2f}".format(**scores))
        if "intact" in scores:
            show(f"intact {scores['intact']:.1%}  of segments keep their numbers, placeholders and tags")
    else:
        for name, value in scores.items():
            if isinstance(value, float):
                show(f"{name} {value:.{2 if name.startswith(('rouge', 'perplexity')) else 4}f}")
    if scores.get("classes"):
        show("\n".join(["", *classification_report(scores)]))
    if scores["flags"]:
        say(f"Lines flagged: {flagged(scores['flags'])}.")


@app.command()
@with_flags(ScoreOptions, LoadOptions, OutputOptions)
def score(model: ModelName, files: Files, out: Out = None, as_json: Json = False, **options: Any) -> None:
    """Give the log-probability of each pair's target; with a language model, of each line or text.

    \b
    zhuyi score openai-community/gpt2 "The cat sat on the mat." --by-token
    """
    from zhuyi.cli.streams import as_text, json_line, write_blocks
    from zhuyi.data.files import file_or_text
    from zhuyi.storage.output import check_output

    def line(record: dict[str, Any]) -> str:
        total = record["log_probability"]
        parts = (
            f"{it['text'].strip() or it['token']} {it['log_probability']:.2f}" for it in record.get("by_token", ())
        )
        return json_line(record) if as_json else "" if total is None else "\t".join([f"{total:.4f}", *parts])

    ScoreOptions.parse(given := take(options, ScoreOptions))
    loaded = load(model, options)
    from zhuyi.tasks.evaluation import score

    data = [item if isinstance(item, Path) else as_text(str(item)) for item in map(file_or_text, files)]
    for item in data:
        if loaded.is_language_model and isinstance(item, str) and re.fullmatch("[!-~]+", item):
            say(f"There is no file {item}, so that is the text.")
    inputs, overwrite = [*(item for item in data if isinstance(item, Path)), *loaded.files], bool(options["overwrite"])
    if out:
        check_output(out, inputs, overwrite)
    write_blocks([map(line, score(loaded, data, given))], out, inputs, overwrite)


@app.command("show")
@with_flags(TraceOptions, PictureOptions, *_OF_TASKS, LoadOptions, OutputOptions, without=NOT_FOR_ONE_RESULT)
def show_attention(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's folder or name, or a saved trace.")],
    out: Annotated[
        Path,
        typer.Option("-o", "--out", metavar="FILE", help="Ends in .html, .svg, .png, .pdf, .json or .safetensors."),
    ],
    text: Annotated[
        str | None,
        typer.Argument(metavar="TEXT", help="The model's input: a text, or the name of an image or a recording."),
    ] = None,
    context_file: ContextFile = None,
    **options: Any,
) -> None:
    """See what attention does, as a page or a figure.

    \b
    zhuyi show de-en "Ein Hund läuft über die Wiese." -o view.html
    """
    from zhuyi import api
    from zhuyi.cli.streams import as_text
    from zhuyi.storage.output import check_output, refuse_inputs
    from zhuyi.views.trace import Trace, check_suffix

    PictureOptions.parse(picture := take(options, PictureOptions))
    overwrite = bool(options["overwrite"])
    check_output(out, [Path(model), *filter(None, [context_file])], overwrite, check_suffix(out))
    read_context(context_file, options)
    tracing = take(options, TraceOptions, *_OF_TASKS)
    if text is None and model.endswith(".safetensors"):
        tracing.pop("heads", None)
        if tracing:
            raise InputError(f"--{next(iter(tracing))} needs a model: a saved trace is drawn as it is.")
        trace = Trace.load(model)
    elif text is None:
        raise InputError(f'Give the text to trace, as in: zhuyi show {model} "TEXT" -o {out}')
    else:
        tracing |= {"target": as_text(tracing["target"])} if "target" in tracing else {}
        tracing = ({"arithmetic": picture.get("layer")} if picture.get("view") == "arithmetic" else {}) | tracing
        for schema in (TraceOptions, DecodingOptions):
            schema.parse(take(tracing, schema))
        loaded = load(model, options)
        refuse_inputs(out, [*loaded.files, Path(text)] if loaded.feature_extractor else loaded.files)
        trace = api.Model(loaded).trace(as_text(text), **tracing)
        say(_summary(trace.source, trace.target, trace.findings[-1 if "classify" in loaded.tasks else 0 :]))
    trace.save(out, overwrite=overwrite, **picture)
    say(f"Wrote {out}.")


def _summary(source: str, target: str | None, findings: list[dict[str, Any]]) -> str:
    found = (f"{source[it['start'] : it['end']]} ({it['label']})" if it["end"] else it["label"] for it in findings)
    result = ", ".join(found) or target
    return source if result is None else f"{source} → {result}"


@app.command()
@with_flags(AlignOptions, LoadOptions)
def align(model: ModelName, files: Files, out: Out = None, as_json: Json = False, **options: Any) -> None:
    """Align the words of pairs: a line such as 0-0 1-2 for each.

    \b
    zhuyi align google-bert/bert-base-multilingual-cased text.zh text.en
    """
    from zhuyi.cli.streams import json_line, show, write_blocks
    from zhuyi.storage.output import check_output
    from zhuyi.views.trace import FIGURE_SUFFIXES, check_suffix
    from zhuyi.views.word_alignment import to_pharaoh

    parsed = AlignOptions.parse(given := take(options, AlignOptions))
    loaded = load(model, options)
    inputs = [*map(Path, files), *filter(None, [parsed.gold]), *loaded.files]
    if out:
        check_output(out, inputs, parsed.overwrite)
    if parsed.plot:
        check_output(parsed.plot, inputs, parsed.overwrite, check_suffix(parsed.plot, FIGURE_SUFFIXES))
    from zhuyi.analysis.align import align

    result = align(loaded, files, given, say)
    links = result.pop("links")
    scores = json_line(result) if as_json else "precision {precision:.3f}  recall {recall:.3f}  AER {aer:.3f}"
    if parsed.gold is None or out or not as_json:
        lines = (json_line({"links": each}) if as_json else to_pharaoh(each) for each in links)
        write_blocks([lines], out, inputs, parsed.overwrite)
    if parsed.gold:  # Where the links take standard output, they keep it to themselves.
        (show if out or as_json else say)(scores if as_json else scores.format(**result))


@app.command()
@with_flags(WordsOptions, LoadOptions)
def words(
    model: ModelName,
    words: Annotated[list[str] | None, typer.Argument(metavar="WORD...", help="The words to look up.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Look into a model's word vectors: neighbours, analogies, a plot, a score, or all as a file.

    \b
    zhuyi words openai-community/gpt2 --analogy man king woman
    """
    from zhuyi.cli.streams import as_text, json_line, write_blocks

    def line(record: dict[str, Any]) -> str:
        if "spearman" in record:
            return "spearman {spearman:.4f} on {pairs:,} pairs".format(**record)
        neighbours = ", ".join("{text} {similarity:.2f}".format(**it) for it in record["neighbours"])
        return f"{' '.join(' '.join(record['words']).split())}\t{neighbours}"

    WordsOptions.parse(given := take(options, WordsOptions))
    loaded = load(model, options)
    from zhuyi.analysis.words import query_word_vectors

    write_blocks(
        [map(json_line if as_json else line, query_word_vectors(loaded, list(map(as_text, words or ())), given, say))]
    )


@app.command()
def info(model: ModelName, as_json: Json = False) -> None:
    """Say what a model is and does; and of one that zhuyi trained, how, and what it scored."""
    from zhuyi.cli.streams import json_line, show
    from zhuyi.inference.loading import model_info_by_name

    facts = model_info_by_name(model)
    if as_json:
        show(json_line(facts))
        return
    blocks = {name: facts.pop(name) for name in ("settings", "tuning") if name in facts}
    listed = ([(name, ""), *((f"  {k}", v) for k, v in it.items() if v is not None)] for name, it in blocks.items())
    for name, value in [*facts.items(), *(line for block in listed for line in block)]:
        parts = [f"{key} {part}" for key, part in value.items()] if isinstance(value, dict) else value
        text = ", ".join(parts) if isinstance(parts, list) else parts
        show(f"{name:<21} {'unknown' if value is None else text}".rstrip())
