"""The calls `evaluate` and `score`, for whichever task a model has."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zhuyi.config.options import EvaluateOptions, ScoreOptions
from zhuyi.config.schema import flag
from zhuyi.config.tasks import task_spec
from zhuyi.data.corpus import is_path
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.storage.output import output_file
from zhuyi.tasks import scoring
from zhuyi.tasks.base import Record, count_flags
from zhuyi.tasks.baseline import Baseline
from zhuyi.tasks.generative import GenerativeTask
from zhuyi.tasks.registry import (
    choose_task,
    continuation_task,
    create_task,
    split_options,
    unsuitable_model,
    unsupported_task,
)


def evaluate(
    model: LoadedModel, data: Sequence[Any], given: Mapping[str, Any], against: LoadedModel | None = None
) -> Record:
    """Return the task's scores on the data, and write the model's outputs to a file if the options name one.

    With a model to test `against`, also return its scores, and the differences from them.
    """
    name = choose_task(model, given, data)
    if name is None:
        raise unsupported_task(model, "any task")
    options, task_options = split_options(model, name, given, EvaluateOptions, data)
    task = create_task(model, name, task_options)
    if options.reference and not task.spec.is_bilingual:
        raise InputError(f"--reference does not apply to the task {name}.")
    if options.out and task.spec.is_scored_by_loss:
        raise InputError(f"An evaluation of {name} only scores the given text, so -o has nothing to write.")
    baseline = Baseline(against, task, data, given) if against else None

    inputs = [Path(file) for file in (*data, *options.reference) if is_path(file)]
    inputs += [*task.options.input_files, *model.files, *(against.files if against else ())]
    with output_file(options.out, inputs, options.overwrite) as file:
        evaluation = task.evaluate(data, options)
        if file:
            file.write("".join(f"{task.line(record)}\n" for record in evaluation.records).encode())
    scores = evaluation.scores | {"flags": count_flags(evaluation.records)}
    return scores | baseline.compare(evaluation) if baseline else scores


def score(model: LoadedModel, data: Sequence[Any], given: Mapping[str, Any]) -> list[Record]:
    """Return the log-probability of each text under a language model, or of the target of each pair."""
    ScoreOptions.check_names(given)
    if not model.generations:
        raise unsuitable_model(model, "generates no text, so it gives none a probability")
    model.require_text("score")

    name = given.get("task")
    if not name:
        name = choose_task(model, given, data)
        if model.is_language_model and not task_spec(name).is_bilingual:
            name = continuation_task(model)
    options, task_options = split_options(model, name, given, ScoreOptions, data)
    spec = task_spec(name)
    if spec.is_dialogue:
        raise InputError("score takes plain text. For the loss on the replies of dialogues, use evaluate.")
    for key in ("source_lang", "target_lang", "prompt"):
        if given.get(key) and key not in task_options:
            raise InputError(f"{flag(key)} does not apply to the task {name}.")

    task = create_task(model, spec.name, task_options)
    assert isinstance(task, GenerativeTask)
    return scoring.score(task, data, options)
