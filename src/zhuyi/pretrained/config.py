"""What a checkpoint's config says that it is. Nothing here needs its weights."""

import json
import re
from dataclasses import dataclass
from typing import Any

from zhuyi.config.model import ModelConfig
from zhuyi.console import shortened
from zhuyi.errors import InputError
from zhuyi.pretrained.families import FAMILIES
from zhuyi.pretrained.families.base import Config, Family, Names, Stored, Unsupported, Variant
from zhuyi.storage.checkpoint_files import CONFIG, Files
from zhuyi.storage.tensors import damaged

_ALWAYS_FIXED: Config = {"quantization_config": None, "pruned_heads": {}}


@dataclass(frozen=True)
class PretrainedConfig:
    family: Family
    config: Config
    """With the family's defaults."""
    variant: Variant
    model_config: ModelConfig
    names: Names
    context: int
    vocabulary: int
    labels: list[str]

    def stored(self, parameter: str) -> Stored:
        """Where the checkpoint has it. `~` stands for the family's prefix."""
        side, layer = parameter.partition(".")[0], re.search(r"\d+", parameter)
        numberless = re.sub(r"\d+", "#", parameter)
        module, _, attribute = numberless.rpartition(".")
        for ours, ending in ((numberless, ""), (module, f".{attribute}")):
            if theirs := self.names.get(ours) or self.names.get(ours.replace(side, "@", 1)):
                stored = Stored(theirs) if isinstance(theirs, str) else theirs
                name = stored.name.replace("@", side).replace("#", layer[0] if layer else "")
                return stored._replace(name=name + ending)
        raise InputError(f"This {CONFIG} describes no {self.family.title} model: that has no {parameter}.")

    def class_of(self, variant: Variant) -> str:
        """In transformers."""
        return self.family.stem + next(ending for ending, it in self.family.variants.items() if it == variant)


def read_pretrained_config(files: Files, variant: Variant | None = None) -> PretrainedConfig:
    """`variant` overrides the one that the config names."""
    given = files.json(CONFIG)
    kind = given.get("model_type")
    if not isinstance(kind, str) or kind not in FAMILIES:
        what = f"is a {kind!r} model" if kind else f"names no model_type in its {CONFIG}"
        raise InputError(f"{files} {what}. zhuyi runs: {', '.join(family.title for family in FAMILIES.values())}.")
    if given.get("auto_map"):
        raise InputError(f"{files} asks to run code of its own (auto_map in {CONFIG}), which zhuyi never does.")
    family = FAMILIES[kind]
    config = {"tie_word_embeddings": True, **family.defaults, **given}
    variant = variant or _variant(files, family, config)
    try:
        for key, value in {**_ALWAYS_FIXED, **family.fixed}.items():
            if config.get(key) not in (None, value):
                raise Unsupported(key)
        labels = _labels(config)
        if "classify" in variant.tasks and config.get("problem_type") == "regression":
            raise Unsupported("problem_type")
        model_config = ModelConfig.parse({**family.model_config(config), "labels": len(labels), **variant.model_config})
        context, vocabulary = family.context(config), config["vocab_size"] if family.tokenizer_files else 0
        if family.tokenizer_files and not all(isinstance(size, int) and size >= 8 for size in (context, vocabulary)):
            raise ValueError("its context or vocabulary is too small")
        if (model_config.padding_token or -1) >= vocabulary:
            raise ValueError("its pad_token_id is past its vocabulary")
        names = {**family.names(config), **variant.names}
    except Unsupported as refusal:
        [key] = refusal.args
        raise InputError(f"{files} sets {setting(key, config[key])}, which zhuyi does not implement.") from None
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise damaged(files.require(CONFIG), error) from None
    return PretrainedConfig(family, config, variant, model_config, names, context, vocabulary, labels)


def _variant(files: Files, family: Family, config: Config) -> Variant:
    named = config.get("architectures")
    if not named or not isinstance(named, list):
        return family.variants.get("Model") or next(iter(family.variants.values()))
    name = str(named[0])
    for ending in sorted(family.variants, key=len, reverse=True):
        if name.endswith(ending) and (ending != "Model" or _is_bare(name, config)):
            return family.variants[ending]
    known = ", ".join(f"…{ending}" for ending in family.variants)
    raise InputError(f"{files} is a {name}, whose head zhuyi does not implement. Of {family.title} it runs: {known}.")


def _is_bare(name: str, config: Config) -> bool:
    return name.removesuffix("Model").lower() == config["model_type"].replace("-", "")


def _labels(config: Config) -> list[str]:
    named = config.get("id2label") or {}
    count = len(named) or config.get("num_labels", 2)
    return [str(named[str(number)]) if named else f"LABEL_{number}" for number in range(min(count, 10**6))]


def setting(key: str, value: Any) -> str:
    return f"{key}={shortened(json.dumps(value))}"
