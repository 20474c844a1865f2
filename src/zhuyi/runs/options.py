"""Parse the options of `train`, merge `--config` into them, and find the settings that they fix."""

from collections.abc import Container, Mapping
from typing import Any

from zhuyi.config.architectures import changed_preset, default_arch, ineffective_changes
from zhuyi.config.budget import Budget
from zhuyi.config.finetune import FinetuneConfig
from zhuyi.config.run_options import BUDGETS, FINETUNE_OPTIONS, NewRunOptions, TrainOptions
from zhuyi.config.schema import flag
from zhuyi.config.settings import Settings, read_config
from zhuyi.config.tasks import TASKS, TaskSpec
from zhuyi.errors import InputError

_OPTIONS_IN_CONFIG = ("arch", "tokens", "base", "prompt", "source_lang", "target_lang", "seed", *BUDGETS)
"""The keys of a `--config` file that are options of the command. All others are settings, as for `--set`."""


def parse_train_options(task: TaskSpec, arguments: dict[str, Any]) -> TrainOptions:
    """Validate the arguments of `train`, taking defaults from the `--config` file if there is one."""
    if arguments.get("config") is None:
        return TrainOptions.parse(arguments)

    path = TrainOptions.parse_some({"config": arguments["config"]})["config"]
    config = read_config(path.expanduser())
    given = TrainOptions.parse(arguments | {"base": arguments.get("base") or config.get("base")})
    config_options = {name: value for name, value in config.items() if name in _OPTIONS_IN_CONFIG}
    config_settings = _without(config, _OPTIONS_IN_CONFIG)

    changes_arch = "arch" in given.model_fields_set and config.get("arch", given.arch) != given.arch
    if changes_arch and "decoder" in config_settings:
        raise InputError(
            f"{given.config} describes a whole {config['arch']} model, so --arch {given.arch} would change nothing."
        )
    if Budget.given(given):
        config_options = _without(config_options, BUDGETS)
    given_options = {name: getattr(given, name) for name in given.model_fields_set}
    options = TrainOptions.parse(config_options | given_options | {"config": None})

    if is_finetuning(task, options):
        settings = _merge_finetuning_settings(config_settings, options, given_options)
    else:
        settings = _merge_scratch_settings(task, config_settings, options)
    return options.model_copy(update={"set": settings})


def is_finetuning(task: TaskSpec, options: TrainOptions) -> bool:
    """Tell whether the run trains the weights of `--base`.

    For images the base is only a frozen feature extractor, and the model on top of it is trained from scratch.
    """
    return bool(options.base) and task.modality != "image"


def fixed_settings(task: TaskSpec, options: TrainOptions) -> dict[str, Any]:
    """Return the settings that the user or the preset has fixed. The plan chooses all others."""
    given = options.model_fields_set
    if options.replay and not task.is_bilingual:
        raise InputError(f"--replay is for translation, and not for {task.name}.")
    if is_finetuning(task, options):
        if misplaced := given & {"arch", "tokens"}:
            raise InputError(f"{flag(min(misplaced))} is for training from scratch. With --base, the base has its own.")
        flags = {name: getattr(options, name) for name in FINETUNE_OPTIONS if name in given}
        return FinetuneConfig.parse_some(options.set | flags)

    changes = options.set
    if options.base:
        if misplaced := (given & {*FINETUNE_OPTIONS, "prompt"}) | (changes.keys() & {"image_size"}):
            raise InputError(f"The base is a frozen image encoder here, so {min(misplaced)} does not apply.")
        changes = _without(changes, ("front", "features"))  # These follow from the base.
    check_trains_from_scratch(task)
    finetuning_only = FinetuneConfig.model_fields.keys() - Settings.model_fields.keys()
    if misplaced := changes.keys() & finetuning_only:
        raise InputError(f"The setting {min(misplaced)} is for fine-tuning, so it needs --base MODEL.")
    fixed = changed_preset(options.arch or default_arch(task.name), Settings.parse_some(changes), task.name)
    check_max_length(fixed, options)
    return fixed


def check_max_length(fixed: Mapping[str, Any], options: NewRunOptions) -> None:
    """Raise an `InputError` if the setting `max_length` is past the limit on tokens."""
    options.limit.check("tokens", fixed["max_length"], f"max_length={fixed['max_length']}")


def check_trains_from_scratch(task: TaskSpec) -> None:
    """Raise an `InputError` if the task can only be learned by fine-tuning."""
    if not task.presets:
        raise InputError(
            f"A model for {task.name} needs a base model to fine-tune, as in --base {task.suggested_base or 'MODEL'}"
        )


def _merge_finetuning_settings(
    config: dict[str, Any], options: TrainOptions, given_options: dict[str, Any]
) -> dict[str, Any]:
    """Apply `--set` over a config's settings, and drop those that were derived for another way of freezing."""
    given = options.set | given_options
    if any(name in given and str(given[name]) != str(config.get(name)) for name in ("lora", "freeze_layers")):
        config = _without(config, ("learning_rate", "freeze_embeddings"))
    return config | options.set


def _merge_scratch_settings(task: TaskSpec, config: dict[str, Any], options: TrainOptions) -> dict[str, Any]:
    """Apply `--set` over a config's settings, and drop those that then have no effect: the user did not type them."""
    config = Settings.parse_some(config)
    changes = Settings.parse_some(options.set)
    check_trains_from_scratch(task)
    arch = options.arch or default_arch(task.name)
    unused_before = ineffective_changes(arch, config, task.name).keys()
    unused_after = ineffective_changes(arch, config | changes, task.name).keys()

    # One encoder-only task may take the config of another, which has settings for its own head.
    encoder_settings = {name for other in TASKS.values() if other.is_encoder_only for name in other.extra_settings}
    obsolete = (unused_after - unused_before) | (unused_before & encoder_settings)
    return _without(config, obsolete) | changes


def _without(values: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}
