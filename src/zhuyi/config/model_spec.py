"""The models of a comparison, from names such as `luong:cell=gru,score=dot`."""

import re
from collections import Counter
from typing import Any, NamedTuple

from zhuyi.config.architectures import changed_preset, idle_settings
from zhuyi.config.run_options import CompareOptions, NewRunOptions, TrainOptions
from zhuyi.config.schema import parse_assignments
from zhuyi.config.settings import Settings, TokenizationConfig
from zhuyi.config.tasks import task_spec
from zhuyi.errors import InputError

_OF_TOKENIZERS = (*TokenizationConfig.model_fields, "shared_vocabulary", "image_size")
_SIDES = {"encoder_layers", "decoder_layers"}  # `layers` sets both, and one of them is enough.


class ModelSpec(NamedTuple):
    name: str
    options: TrainOptions
    """Those of the `train` that makes it."""
    fixed: dict[str, Any]
    """Its settings before sizing."""


def parse_model_specs(task: str, options: CompareOptions) -> list[ModelSpec]:
    """`--set` applies to each model that has a use for it. All that can be wrong is refused here, before any work."""
    spec = task_spec(task)
    options.limit.check("beam", options.beam, f"--beam {options.beam}")
    if "beam" in options.model_fields_set and not spec.is_scored_by_search:
        raise InputError(f"--beam does not apply to a comparison for {task}, in which the models write nothing.")
    # Some presets have one vocabulary for both languages, but all must read the same tokens here.
    common = {"shared_vocabulary": not spec.is_bilingual} | Settings.parse_some(options.set)
    found = [_contender(task, name, common, options) for name in options.arch or spec.compared]
    if len({each.fixed.get("encoder") == "tree" for each in found}) > 1:
        raise InputError("tree-lstm reads trees and the others text, so they cannot share a comparison's data.")
    unused = {it for it in common if not any(it in each.options.set for each in found)}
    for setting in sorted(unused - _SIDES if common.keys() >= _SIDES and _SIDES - unused else unused):
        raise InputError(f"The setting {setting} would have no effect on any of these models.")
    for folder, count in Counter(each.options.out for each in found).items():
        if count > 1:
            name = next(each.name for each in found if each.options.out == folder)
            raise InputError(f"--arch {name} is given twice. To train it with another seed, add seed=1 to its name.")
    return found


def _contender(task: str, given: str, common: dict[str, Any], options: CompareOptions) -> ModelSpec:
    arch, _, changes = "".join(given.split()).replace("，", ",").replace("：", ":").partition(":")
    if "," in arch:
        raise InputError(f"Give each model an --arch of its own, as in --arch {' --arch '.join(arch.split(','))}.")
    own: Any = parse_assignments(changes.split(",") if changes else [])
    name = f"{arch}:{changes}" if changes else arch
    seed, own = own.pop("seed", options.seed), Settings.parse_some(own)
    for setting in own.keys() & _OF_TOKENIZERS:
        raise InputError(f"The models of a comparison share their tokenizers, so give {setting} with --set, for all.")
    idle = idle_settings(arch, common | own, task)
    settings = {setting: value for setting, value in common.items() if setting not in idle} | own
    inherited = {field: getattr(options, field) for field in NewRunOptions.model_fields}
    folder = options.out / re.sub(r"[^\w.=-]", "-", name).lower()
    training = TrainOptions.parse(inherited | {"arch": arch, "seed": seed, "set": settings, "out": folder})
    return ModelSpec(name, training, changed_preset(arch, settings, task))
