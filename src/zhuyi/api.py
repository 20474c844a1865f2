"""The Python API. The command line is a thin caller of it."""

import functools
import itertools
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from zhuyi.config.options import LoadOptions, as_list
from zhuyi.config.run_options import ExportOptions
from zhuyi.config.serve_options import ServeOptions
from zhuyi.console import notifier
from zhuyi.data.corpus import is_path
from zhuyi.data.files import file_or_text
from zhuyi.errors import InputError, warn
from zhuyi.inference import loading
from zhuyi.server import launch
from zhuyi.storage.folder import ModelFolder
from zhuyi.tokenization.base import Tokenizer
from zhuyi.views.trace import Trace

if TYPE_CHECKING:
    from torch import nn

    from zhuyi.inference.model import LoadedModel
    from zhuyi.tasks.base import Task
    from zhuyi.tasks.continuation import Continuation

PathLike = str | os.PathLike[str]
Pair = tuple[str, str]
_LINES_AT_ONCE = 500


class Model:
    """A model from `load`, `train` or `resume`. Threads can share one.

    The methods take the options of the commands of the same names, as keywords. In those for the tasks, one input
    gives one result, a list gives a list, and an iterator gives an iterator, in flat memory. With `details`, each
    result is the record that `--json` prints.
    """

    def __init__(self, loaded: "LoadedModel") -> None:
        self._loaded = loaded

    def __repr__(self) -> str:
        model = self._loaded
        direction = " {}→{}".format(*(code or "?" for code in model.languages)) * (
            any(model.languages) and "translate" in model.tasks
        )
        return f"<zhuyi.Model {', '.join(model.tasks) or model.arch}{direction} in {model.folder or model.name}>"

    @property
    def tasks(self) -> list[str]:
        """Those of the methods for tasks that work with this model."""
        return list(self._loaded.tasks)

    @property
    def module(self) -> "nn.Module":
        if self._loaded.packed_weights:
            self._loaded.packed_weights.may_change = True
        return self._loaded.module

    @property
    def tokenizer(self) -> Tokenizer:
        """The tokenizer of the input: `encode(text)`, `decode(ids)`, `pieces(ids)` and `len`."""
        return self._loaded.source

    @property
    def target_tokenizer(self) -> Tokenizer:
        return self._loaded.target

    def info(self) -> dict[str, Any]:
        """What the model is; and if zhuyi trained it, how, and what it scored."""
        return loading.model_info(self._loaded)

    def translate(self, text: str | Iterable[str], *, details: bool = False, **options: Any) -> Any:
        """The translation. `align`, or `n_best` above 1, gives records too."""
        return _results(self._task("translate", options), text, details)

    def summarize(self, text: str | Iterable[str], *, details: bool = False, **options: Any) -> Any:
        """The summary of a document."""
        return _results(self._task("summarize", options), text, details)

    def generate(
        self, prompt: str | Iterable[str] = "", *, details: bool = False, stream: bool = False, **options: Any
    ) -> Any:
        """What follows the prompt; with `samples`, a list of such. With `stream`, an iterator of its pieces."""
        from zhuyi.tasks.generate import NO_PROMPT

        task, given = self._task("generate", options), NO_PROMPT if isinstance(prompt, str) and not prompt else prompt
        is_one = isinstance(prompt, str)
        return _pieces(task, given, is_one, details) if stream else _results(task, given, details, is_one)

    def chat(
        self,
        message: str | Iterable[str] | list[dict[str, str]],
        *,
        history: list[Any] | None = None,
        details: bool = False,
        stream: bool = False,
        **options: Any,
    ) -> Any:
        """The reply. With `stream`, an iterator of its pieces.

        `history` is the turns before: dictionaries with a `role` and a `content`, pairs of a message and its reply,
        or texts that take turns. A list of such dictionaries may also stand in place of the message.
        """
        from zhuyi.data.chat import as_messages

        task, before = self._task("chat", options), as_messages([] if history is None else history)
        is_dialogue = isinstance(message, list) and any(isinstance(turn, Mapping) for turn in message)
        given: Any = message

        def after_history(text: object) -> list[Any]:
            return [*before, {"role": "user", "content": text}]

        if is_one := is_dialogue or isinstance(message, str):
            given = before + as_messages(message) if is_dialogue else after_history(message)
        elif isinstance(message, Iterable) and not isinstance(message, bytes | Mapping):
            given = map(after_history, message) if isinstance(message, Iterator) else list(map(after_history, message))
        return _pieces(task, given, is_one, details) if stream else _results(task, given, details, is_one)

    def fill(self, text: str | Iterable[str], *, details: bool = False, **options: Any) -> Any:
        """For each `[MASK]`, a list of candidates, each with its `text` and `probability`."""
        return _results(self._task("fill", options), text, details)

    def classify(
        self, text: PathLike | Pair | Iterable[PathLike | Pair], *, details: bool = False, **options: Any
    ) -> Any:
        """The label of a text, of a tuple of two, or for a ViT of an image file; None for a blank one."""
        return _results(
            self._task("classify", options), text, details, _is_pair(text) and not self._loaded.feature_extractor
        )

    def tag(self, text: str | Iterable[str], *, details: bool = False, **options: Any) -> Any:
        """A list of entities, each with its `text`, `start`, `end`, `label` and `probability`."""
        return _results(self._task("tag", options), text, details)

    def answer(
        self,
        question: str | Pair | Iterable[str | Pair],
        context: str | None = None,
        *,
        details: bool = False,
        **options: Any,
    ) -> Any:
        """The span of `context` that answers the question. A tuple is a question with a context of its own."""
        _warn_of_file(context)
        return _results(self._task("answer", options | {"context": context}), question, details, _is_pair(question))

    def caption(self, image: PathLike | Iterable[PathLike], *, details: bool = False, **options: Any) -> Any:
        """The caption of an image file."""
        return _results(self._task("caption", options), image, details)

    def transcribe(self, recording: PathLike | Iterable[PathLike], *, details: bool = False, **options: Any) -> Any:
        """What is said in a sound file. `timestamps` gives records too, with `segments` timed in seconds."""
        return _results(self._task("transcribe", options), recording, details)

    def evaluate(self, *data: Any, **options: Any) -> dict[str, Any]:
        """The task's scores and a count of the `flags`; on files, or on a list of examples."""
        from zhuyi.tasks.evaluation import evaluate

        files = tuple(Path(item) if isinstance(item, str) else item for item in data)
        return evaluate(self._loaded, list(map(file_or_text, _sources(files))), options)

    def score(self, *data: Any, details: bool = False, **options: Any) -> Any:
        """The log-probability, in nats, of each pair's target, or for a language model of each text or line of a file.

        One text gives one number, and the strings in a list are always texts. What is blank or unreadable gives None.
        With `details` or `by_token`, records.
        """
        from zhuyi.tasks.evaluation import score

        data = tuple(map(file_or_text, data))
        records = score(self._loaded, _sources(data), options)
        results = records if details or options.get("by_token") else [record["log_probability"] for record in records]
        return results[0] if len(data) == 1 and isinstance(data[0], str) else results

    def trace(self, text: PathLike, **options: Any) -> Trace:
        """What attention does as the model goes through a text or a file, and what it writes or the `target`."""
        from zhuyi.analysis.trace import trace

        _warn_of_file(None if self._loaded.feature_extractor else text)
        return trace(self._loaded, cast(str, text), options)

    def align(self, *data: Any, details: bool = False, **options: Any) -> Any:
        """For each pair, its links as (source word, target word), counted from 0; on files or on pairs.

        With `details` or `gold`, one record: `links`, the `layer` and `step` used, and against `gold`
        the `precision`, `recall` and `aer`.
        """
        from zhuyi.analysis.align import align

        result = align(self._loaded, _sources(data), options, notifier(quiet=True))
        return result if details or options.get("gold") else result["links"]

    def words(self, *words: str, **options: Any) -> list[dict[str, Any]]:
        """A record for each word, of its `neighbours`, with their `text` and `similarity`; with `analogy`, just one.

        With `similarity`, a last record has `spearman`. `plot` and `export` name files to write.
        """
        from zhuyi.analysis.words import query_word_vectors

        given = words[0] if len(words) == 1 and isinstance(words[0], list | tuple) else words
        return query_word_vectors(self._loaded, given, options, notifier(quiet=True))

    def dropped(self) -> list[dict[str, Any]]:
        """List the examples left out of its training, each with its `file`, `line`, `reason`, `source` and `target`."""
        from zhuyi.runs.resumed_data import dropped_examples

        return dropped_examples(self._loaded)

    def export(self, out: PathLike, **options: Any) -> Path:
        """Write it into the folder `out` for another library: `format` is "transformers" or "ctranslate2"."""
        from zhuyi.export.command import export

        return export(self._loaded, ExportOptions.parse(options | {"out": out}), notifier(quiet=True))

    def _task(self, name: str, options: dict[str, Any]) -> "Task[Any]":
        from zhuyi.tasks.registry import create_task

        return create_task(self._loaded, name, options)


def _is_pair(given: object) -> bool:
    return isinstance(given, tuple) and len(given) == 2 and all(isinstance(text, str) for text in given)


def _warn_of_file(text: object) -> None:
    if isinstance(text, str) and os.path.isfile(text):  # noqa: PTH113 (Path raises on long text.)
        warn(f"{text} is a file's name, and is taken as text. For its lines use -i, or pass open(name).")


def _results(task: "Task[Any]", given: Any, details: bool, is_one: bool = False) -> Any:
    is_one = is_one or isinstance(given, str | os.PathLike if task.model.feature_extractor else str)
    if not is_one and (isinstance(given, bytes | Mapping) or not isinstance(given, Iterable)):
        raise InputError(f"The input is a string or a list of strings, not {type(given).__name__}.")
    _warn_of_file(None if task.model.feature_extractor else given)

    def result(record: dict[str, Any]) -> Any:
        if "error" in record and is_one:
            raise InputError(record["error"])
        if "error" in record:
            warn(record["error"])
            return record if details or task.needs_records else None
        each = [it if details or task.needs_records else it[task.result] for it in task.results(record)]
        return each if getattr(task.options, "samples", None) else each[0]

    inputs = iter([given] if is_one else given)
    if hasattr(given, "readline"):  # A line's end is no part of a prompt.
        inputs = (line.rstrip("\r\n") if isinstance(line, str) else line for line in inputs)
    blocks = iter(lambda: list(itertools.islice(inputs, _LINES_AT_ONCE)), [])
    results = map(result, itertools.chain.from_iterable(task.stream(blocks)))
    if isinstance(given, Iterator):
        return results
    return list(results)[0] if is_one else list(results)  # noqa: RUF015 (It must run out.)


def _pieces(task: "Task[Any]", given: Any, is_one: bool, details: bool) -> Iterator[str]:
    if not is_one or details or task.options.results > 1:
        raise InputError("stream=True gives the text of one result: it takes no list, details, n_best or samples.")
    return cast("Continuation[Any]", task).pieces(given)


def _sources(arguments: tuple[Any, ...]) -> list[Any]:
    """Files or pairs, given one by one or as one list."""
    if len(arguments) == 2 and all(isinstance(side, list) for side in arguments):
        raise InputError("Give one list of pairs, such as list(zip(sources, targets)), not a list for each side.")
    sources = as_list(arguments[0]) if len(arguments) == 1 else list(arguments)
    if not isinstance(sources, list):
        raise InputError(f"The data must be file names or a list of examples, not {type(sources).__name__}.")
    return sources


def _as_texts(sources: list[Any]) -> list[Any]:
    """Several strings are texts, unless all are plainly files."""
    are_texts = sources[1:] and all(isinstance(it, str) for it in sources)
    return [{"text": it} for it in sources] if are_texts and any(it is file_or_text(it) for it in sources) else sources


def _path(name: object) -> Path:
    if not is_path(name):
        raise InputError(f"A model is named by its folder, not by {type(name).__name__}.")
    return Path(name)


def load(model: PathLike, **options: Any) -> Model:
    """Open a model: a folder of zhuyi's, a Hugging Face folder, or a name on the Hub.

    The options are `device` and `precision`.
    """
    return Model(loading.load(model if isinstance(model, str) else _path(model), LoadOptions.parse(options)))


def train(task: str, data: Any, **options: Any) -> Any:
    """Train a model and return it; with `dry_run=True`, and in all but the first process of `torchrun`, None.

    `data` and `valid` are files, or lists of examples such as (source, target) pairs. The options are those of
    `zhuyi train`: `out` is required, `base` names a model to fine-tune, and `set` is a dictionary of settings.
    """
    data, valid = _sources((data,)), options.get("valid")
    if task in ("generate", "fill"):
        data, options = _as_texts(data), options | {"valid": valid and _as_texts(_sources((valid,)))}
    from zhuyi.runs.train import train

    folder = train(task, data, options, time.monotonic())
    return folder and load(folder.path, device=options.get("device"))


def compare(task: str, data: Any, **options: Any) -> list[dict[str, Any]]:
    """Train several models on the same data, tokenizers and budget, and give a record of each one's results.

    `arch` lists them, each as a name or with settings of its own: `["luong", "luong:cell=gru"]`. `test` is the
    data to score on, and the other options are those of `train`. `out` gets the models and `report.html`.
    The same call again goes on with a comparison that was stopped.
    """
    from zhuyi.runs.compare.command import compare

    return compare(task, _sources((data,)), options, time.monotonic()) or []


def resume(folder: PathLike, **options: Any) -> Any:
    """Finish a run that was stopped; or, with `time`, `epochs` or `steps`, train that much longer.

    It gives what the call that began the run would have: the model, or the records of a comparison.
    """
    from zhuyi.runs.compare.command import resume_comparison
    from zhuyi.runs.resume import resume

    if (study := ModelFolder(_path(folder))).comparison.exists():
        return resume_comparison(study, options, time.monotonic()) or []
    resumed = resume(Path(folder), options, time.monotonic())
    return resumed and load(resumed.path, device=options.get("device"))


def serve(*models: PathLike | Model | Mapping[str, PathLike | Model], **options: Any) -> None:
    """Answer HTTP requests, until SIGINT or SIGTERM. The options are those of `zhuyi serve`.

    Requests call a model by its name on the Hub, by its folder's last name, or by its key in a dictionary.
    """
    parsed, loaders = ServeOptions.parse(options), {}

    def loaded(model: PathLike | Model) -> "LoadedModel":
        if isinstance(model, Model):
            return model._loaded
        return load(model, device=parsed.device, precision=parsed.precision)._loaded

    for name, model in (pair for given in models for pair in _named(given)):
        if name in loaders:
            raise InputError(f"Two models are called {name}. Give one another name, as in other={model}.")
        loaders[name] = functools.partial(loaded, model)
    if not loaders:
        raise InputError("Give at least one model to serve.")
    launch.prepare(loaders, parsed).run()


def _named(given: PathLike | Model | Mapping[str, PathLike | Model]) -> Iterable[tuple[str, PathLike | Model]]:
    if isinstance(given, Mapping):
        return given.items()
    name = given._loaded.name if isinstance(given, Model) else given if isinstance(given, str) else _path(given)
    if os.path.exists(name):  # noqa: PTH110 (Path raises on long text.)
        return [(Path(os.path.abspath(name)).name, given)]  # noqa: PTH100 (It follows no link.)
    renamed = isinstance(given, str) and re.fullmatch(r"([\w./:-]+)=(.+)", given)
    return [(renamed[1], renamed[2]) if renamed else (str(name), given)]
