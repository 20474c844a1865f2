"""The tasks by name, and which of them a model is asked for."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from zhuyi.config.options import TASK_OPTIONS, TaskOptions
from zhuyi.config.schema import Schema, flag
from zhuyi.data.corpus import is_path
from zhuyi.data.formats import is_table
from zhuyi.errors import InputError, unknown_choice, warn
from zhuyi.inference.model import LoadedModel
from zhuyi.tasks.answer import Answerer
from zhuyi.tasks.base import Task
from zhuyi.tasks.caption import Captioner
from zhuyi.tasks.chat import Chat
from zhuyi.tasks.classify.images import ImageClassifier
from zhuyi.tasks.classify.task import Classifier
from zhuyi.tasks.classify.trees import TreeClassifier
from zhuyi.tasks.fill import Filler
from zhuyi.tasks.generate import Generator
from zhuyi.tasks.summarize import Summarizer
from zhuyi.tasks.tag import Tagger
from zhuyi.tasks.transcribe.task import Transcriber
from zhuyi.tasks.transcribe.whisper import WhisperTranscriber
from zhuyi.tasks.translate.direction import languages_in_names
from zhuyi.tasks.translate.task import Translator

Own = TypeVar("Own", bound=Schema)
_TASKS: dict[str, type[Task[Any]]] = {
    task.name: task for task in (Translator, Summarizer, Generator, Chat, Filler, Classifier, Tagger, Answerer)
}
_TASKS |= {"caption": Captioner, "transcribe": Transcriber}


def create_task(model: LoadedModel, name: str, options: Mapping[str, Any]) -> Task[Any]:
    if name not in _TASKS:
        raise unknown_choice("task", name, _TASKS)
    if name not in model.tasks:
        raise unsupported_task(model, name)
    if name not in (*model.intended_tasks, "generate"):
        warn(f"{model.name} has settings only for {' and '.join(model.intended_tasks)}, so it may not {name}.")
    return task_class(model, name)(model, TASK_OPTIONS[name].parse(options))


def task_class(model: LoadedModel, name: str) -> type[Task[Any]]:
    config = model.module.config
    if name == "transcribe" and not model.manifest:
        return WhisperTranscriber
    if config.encoder == "tree":
        return TreeClassifier
    return ImageClassifier if config.front == "patches" else _TASKS[name]


def unsupported_task(model: LoadedModel, name: str) -> InputError:
    lack = "has no chat template" if name == "chat" and model.is_language_model else f"has no head for {name}"
    lack = lack if model.is_language_model or not model.generations else f"was not made for {name}"
    lack = "writes no text, so it gives none a probability" if name == "score" else lack
    uses = model.tasks or (["show"] if model.feature_extractor else ["show", "align"])
    return InputError(f"{model.name} {lack}. It is for: {', '.join(uses)}.")


def choose_task(model: LoadedModel, options: Mapping[str, Any], data: Sequence[Any] | None = None) -> str | None:
    """For a command that serves any task: the one named, else the one that the options or the `data` point to."""
    if options.get("task") is not None:
        return str(options["task"])
    if model.manifest:
        return model.manifest.task
    if len(model.tasks) < 2:
        return next(iter(model.tasks), None)
    if "chat" in model.tasks:
        are_dialogues = any(is_table(Path(item)) if is_path(item) else not isinstance(item, str) for item in data or ())
        return "chat" if are_dialogues or options.get("system") is not None else "generate"
    directed = any(options.get(name) for name in ("source_lang", "target_lang"))
    if "translate" in model.tasks and (directed or languages_in_names(model, data or (), options.get("columns"))):
        return "translate"
    if len(judged := model.intended_tasks) == 1:
        return judged[0]
    if data is None:
        return "generate"  # The text as it is, with no prompt.
    raise InputError(f"{model.name} has several tasks. Choose with --task: {', '.join(judged)}.")


def split_options(
    model: LoadedModel, name: str | None, given: Mapping[str, Any], own: type[Own], data: Sequence[Any] = ()
) -> tuple[Own, dict[str, Any]]:
    """A command's `own` options, and those that it passes on to the task."""
    given = {key: value for key, value in given.items() if value is not None}
    if name == "translate":
        given = languages_in_names(model, data, given.get("columns")) | given
    fields = TASK_OPTIONS.get(name or "", TaskOptions).model_fields
    for key in given.keys() - own.model_fields.keys() - fields.keys():
        if any(key in other.model_fields for other in TASK_OPTIONS.values()):
            raise InputError(f"{flag(key)} does not apply to {f'the task {name}' if name else model.name}.")
        raise unknown_choice("option", key, [*own.model_fields, *fields])
    ours, theirs = ({key: it for key, it in given.items() if key in names} for names in (own.model_fields, fields))
    return own.parse(ours), theirs
