"""`evaluate` and `score`, for whichever task a model has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zhuyi.config.options import EvaluateOptions, ScoreOptions
from zhuyi.config.schema import flag
from zhuyi.data.corpus import is_path
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.storage.output import output_file
from zhuyi.tasks import scoring
from zhuyi.tasks.base import Record, count_flags
from zhuyi.tasks.generative import GenerativeTask
from zhuyi.tasks.registry import choose_task, create_task, split_options, unsupported_task


def evaluate(model: LoadedModel, data: Sequence[Any], given: Mapping[str, Any]) -> Record:
    if (name := choose_task(model, given, data)) is None:
        raise unsupported_task(model, "any task")
    options, passed = split_options(model, name, given, EvaluateOptions, data)
    task = create_task(model, name, passed)
    if options.reference and name != "translate":
        raise InputError(f"--reference does not apply to the task {name}.")
    if options.out and name in ("generate", "chat", "fill"):
        raise InputError(f"An evaluation of {name} only scores the given text, so -o has nothing to write.")
    inputs = [Path(file) for file in (*data, *options.reference) if is_path(file)]
    with output_file(options.out, [*inputs, *model.files], options.overwrite) as file:
        scores, records = task.evaluate(data, options)
        if file:
            file.write("".join(f"{task.line(record)}\n" for record in records).encode())
    return scores | {"flags": count_flags(records)}


def score(model: LoadedModel, data: Sequence[Any], given: Mapping[str, Any]) -> list[Record]:
    ScoreOptions.check_names(given)
    if not model.generations:
        raise unsupported_task(model, "score")
    model.require_text("score")
    name = given.get("task") or ("generate" if model.is_language_model else choose_task(model, given, data))
    options, passed = split_options(model, name, given, ScoreOptions, data)
    if name == "chat":
        raise InputError("score takes plain text. For the loss on the replies of dialogues, use evaluate.")
    if idle := [key for key in ("source_lang", "target_lang", "prompt") if given.get(key) and key not in passed]:
        raise InputError(f"{flag(idle[0])} does not apply to the task {name}.")
    task = create_task(model, str(name), passed)
    assert isinstance(task, GenerativeTask)
    return scoring.score(task, data, options)
