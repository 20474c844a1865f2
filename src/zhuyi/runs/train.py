"""`train` and `resume` up to the point where they need torch: options, the folder and the data."""

import contextlib
import functools
import importlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from zhuyi.config import autosize
from zhuyi.config.architectures import changed_preset, default_arch, idle_settings
from zhuyi.config.budget import Budget
from zhuyi.config.finetune import FinetuneConfig
from zhuyi.config.options import LoadOptions
from zhuyi.config.presets import MEDIA_TASKS, PAIR_TASKS
from zhuyi.config.run_options import BUDGETS, TUNING_FLAGS, NewRunOptions, TrainOptions
from zhuyi.config.schema import flag
from zhuyi.config.settings import Settings, read_config
from zhuyi.config.tasks import task_spec
from zhuyi.console import notifier
from zhuyi.data.corpus import files_among
from zhuyi.data.media.feature_extraction import cached_extractor, default_feature_extractor
from zhuyi.datasets import dataset_for
from zhuyi.datasets.base import TaskDataset
from zhuyi.errors import InputError
from zhuyi.runs.base_model import SUGGESTED_BASES, BaseCheckpoint, refuse_as_output
from zhuyi.runs.data import read_run_examples
from zhuyi.runs.distributed import distributed_command
from zhuyi.runs.saved_data import report_dropped
from zhuyi.runs.tokenize import RunInputs, prepare, usual_tokens, warn_if_slow, with_form
from zhuyi.storage.folder import ModelFolder
from zhuyi.storage.request import Request

if TYPE_CHECKING:
    from zhuyi.inference.frozen_vit import FrozenViT
    from zhuyi.runs.new_run import NewRun

_MEDIA_BYTES = 1000  # Of text, that take as long to learn from as an image or a recording.


@distributed_command
def train(task: str, data: Sequence[Any], given: dict[str, Any], started: float) -> ModelFolder | None:
    """The folder of the trained model; None after a dry run."""
    dataset, options = dataset_for(task), _with_config(task, given)
    fixed, folder = _fixed_settings(task, options), ModelFolder(options.out)
    if options.base:
        refuse_as_output(options.base, folder.path)
    with folder.locked():
        folder.check_free(options.overwrite, files_among([*data, *options.valid]))
        with _noted(folder, task, data, options):
            begin = _from_base if _tunes(task, options) else _from_scratch
            with begin(dataset, data, options, fixed, started) as run:
                if options.dry_run:
                    report_dropped(run.data.dropped, notifier(options.quiet))
                    return None
                trainer = run.begin(folder, options.quiet)
                folder.request.unlink(missing_ok=True)
                trainer.run(run.started)
    return folder


def _tunes(task: str, options: TrainOptions) -> bool:
    """A captioner's base only sees for it, and the rest is trained from scratch."""
    return bool(options.base) and task != "caption"


def _fixed_settings(task: str, options: TrainOptions) -> dict[str, Any]:
    given = options.model_fields_set
    if _tunes(task, options):
        for name in sorted(given & {"arch", "tokens"}):
            raise InputError(f"{flag(name)} is for training from scratch. With --base, the base has its own.")
        return FinetuneConfig.parse_some(
            options.set | {name: getattr(options, name) for name in TUNING_FLAGS if name in given}
        )
    if options.base:
        for name in sorted(given & {*TUNING_FLAGS, "prompt"} | options.set.keys() & {"image_size"}):
            raise InputError(f"A captioner's base stays as it is, so {name} does not apply.")
        options = options.model_copy(
            update={"set": {k: it for k, it in options.set.items() if k not in ("front", "features")}}
        )
    require_scratch(task)
    for name in options.set.keys() & (FinetuneConfig.model_fields.keys() - Settings.model_fields.keys()):
        raise InputError(f"The setting {name} is for fine-tuning, so it needs --base MODEL.")
    return changed_preset(options.arch or default_arch(task), Settings.parse_some(options.set), task)


def require_scratch(task: str) -> None:
    if not task_spec(task).presets:
        raise InputError(f"A model for {task} needs a base to learn from, as in --base {SUGGESTED_BASES[task]}")


def _from_base(
    dataset: TaskDataset, data: Sequence[Any], options: TrainOptions, fixed: Mapping[str, Any], started: float
) -> AbstractContextManager["NewRun"]:
    base, given = BaseCheckpoint(str(options.base), dataset.task), options.languages
    likely = base.languages if dataset.task == "translate" else (None, None)
    texts = read_run_examples(dataset, data, options.valid, options, notifier(options.quiet), given, likely)
    from zhuyi.runs import finetune

    return finetune.planned(base, texts, fixed, options, started)


def _from_scratch(
    dataset: TaskDataset, data: Sequence[Any], options: TrainOptions, fixed: Mapping[str, Any], started: float
) -> AbstractContextManager["NewRun"]:
    vit = None
    if options.base:
        checkpoint = BaseCheckpoint(options.base, dataset.task).checkpoint
        assert checkpoint is not None
        from zhuyi.inference.frozen_vit import FrozenViT

        vit = FrozenViT(checkpoint.load(LoadOptions.parse({"device": options.device})))
        fixed = {**fixed, "front": "features", "features": vit.module.config.width}
        started += checkpoint.files.waited  # A download is no part of the budget.
    material = gather(dataset, data, options, fixed, started, vit)
    from zhuyi.runs import from_scratch

    return from_scratch.planned(material, fixed, options, started)


def gather(
    dataset: TaskDataset,
    data: Sequence[Any],
    options: NewRunOptions,
    fixed: Mapping[str, Any],
    started: float,
    vit: "FrozenViT | None" = None,
    masks: bool = True,
) -> RunInputs:
    """Read the data, settle the budget, learn the tokenizers and report. Torch is imported meanwhile.

    `masks` says whether a translator is to learn placeholders.
    """
    options.limit.check("tokens", fixed["max_length"], f"max_length={fixed['max_length']}")
    files, budget, notify = files_among([*data, *options.valid]), Budget.given(options), notifier(options.quiet)
    if budget:
        warn_if_slow(files, budget, started)
    texts = read_run_examples(dataset, data, options.valid, options, notify, options.languages)
    if budget is None:
        budget = autosize.choose_budget(
            sum(texts.sizes()) + _MEDIA_BYTES * len(texts.training) * (dataset.task in MEDIA_TASKS)
        )
        notify(f"No budget given: training for up to {budget}. --time, --epochs or --steps sets one.")

    tokens, sizes = options.tokens or usual_tokens(texts, fixed), texts.sizes()
    derived = autosize.vocabulary_sizes(
        sizes[0], sizes[1] * (dataset.task in PAIR_TASKS), budget, fixed["shared_vocabulary"]
    )
    if tokens == "words" or dataset.task in ("classify", "tag"):
        derived = dict.fromkeys(
            derived, autosize.MAX_WORD_VOCABULARY if tokens == "words" else autosize.labelling_vocabulary(sizes[0])
        )
    derived |= with_form({}, texts, True, dataset.task != "generate")
    if vit:
        notify(f"{options.model_dump()['base']} looks at each image once. That is a part of the budget.")
    feature_extractor = cached_extractor(vit or default_feature_extractor(Settings.draft(fixed)))
    placeholders = masks and dataset.task == "translate"
    with ThreadPoolExecutor(1) as pool:  # SentencePiece works while Python imports.
        looking = functools.partial(feature_extractor, limits=options.limit) if feature_extractor else None
        preparing = pool.submit(prepare, texts, derived | dict(fixed), tokens, budget, looking, placeholders)
        importlib.import_module("zhuyi.runs.from_scratch")
        prepared = preparing.result()
    return RunInputs(
        dataset.task,
        prepared,
        texts.languages,
        budget,
        derived,
        texts.digests(),
        texts.reading,
        texts.dropped(),
        vit,
        feature_extractor,
    )


def _with_config(task: str, given: dict[str, Any]) -> TrainOptions:
    """The options, with those of `--config` beneath them. Its settings join `set`."""
    if given.get("config") is None:
        return TrainOptions.parse(given)
    config = read_config(TrainOptions.parse_some({"config": given["config"]})["config"].expanduser())
    options = TrainOptions.parse(given | {"base": given.get("base") or config.get("base")})
    own = {
        name: config.pop(name)
        for name in ("arch", "tokens", "base", "prompt", "source_lang", "target_lang", "seed", *BUDGETS)
        if name in config
    }
    if "arch" in options.model_fields_set and own.get("arch", options.arch) != options.arch and "decoder" in config:
        raise InputError(
            f"{options.config} describes a whole {own['arch']} model, so --arch {options.arch} would change nothing."
        )
    if Budget.given(options):
        own = {name: value for name, value in own.items() if name not in BUDGETS}
    chosen = {name: getattr(options, name) for name in options.model_fields_set}
    options = TrainOptions.parse(own | chosen | {"config": None})
    if _tunes(task, options):
        asked = options.set | chosen
        if any(name in asked and str(asked[name]) != str(config.get(name)) for name in ("lora", "freeze_layers")):
            config = {name: it for name, it in config.items() if name not in ("learning_rate", "freeze_embeddings")}
        return options.model_copy(update={"set": config | options.set})
    config, changes = Settings.parse_some(config), Settings.parse_some(options.set)
    # What `set` leaves with no use goes quietly: the user did not type it.
    require_scratch(task)
    arch = options.arch or default_arch(task)
    outdated = idle_settings(arch, config | changes, task).keys() - idle_settings(arch, config, task).keys()
    outdated |= idle_settings(arch, config, task).keys() & {"pooling", "phrases", "spelling"}  # Of any reader.
    return options.model_copy(update={"set": {name: config[name] for name in config.keys() - outdated} | changes})


@contextlib.contextmanager
def _noted(folder: ModelFolder, task: str, data: Sequence[Any], options: TrainOptions) -> Iterator[None]:
    """Keep the request on disk while it is prepared, so that even a kill at the start can be resumed."""
    if options.dry_run:
        yield
        return
    folder.request.unlink(missing_ok=True)
    if (request := Request.of(task, data, options)).files is not None:
        request.write(folder.request)
    try:
        yield
    except InputError:
        folder.request.unlink(missing_ok=True)
        raise
