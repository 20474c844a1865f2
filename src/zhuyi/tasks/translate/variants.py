"""The script and region of a translation's languages. Simplified and Traditional Chinese must never be mixed."""

from collections.abc import Iterable
from typing import Any, TypeVar

from zhuyi.config.options import DirectionOptions
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages
from zhuyi.text.language_tags import (
    CHINESE_SCRIPT_NAMES,
    best_language_token,
    best_tag,
    parse_locale,
    script_of,
    with_given_variants,
)

Pair = TypeVar("Pair", tuple[str, str], Languages)

# Common characters that only Simplified or only Traditional Chinese has.
_CHARACTERS_OF_SCRIPT = {"Hans": "这个为时对开发", "Hant": "這個為時對開發"}


def with_variants(model: LoadedModel, languages: Languages, options: DirectionOptions) -> Languages:
    """Add to a translation's languages the scripts and regions that are asked for, or that the model writes."""
    source, target = with_given_variants(languages, (options.source_lang, options.target_lang))
    scripts = chinese_scripts(model) if target == "zh" else []
    if len(scripts) == 1 or (scripts and options.prompt is None):  # A user's own prompt may ask for either.
        target = f"zh-{scripts[0]}"
    return source, target


def with_scripts(model: LoadedModel, pairs: Iterable[Pair]) -> list[Pair]:
    """Replace each pair into Chinese with one for each script that the model writes, where those are known."""
    targets = [f"zh-{script}" for script in chinese_scripts(model)] or ["zh"]
    expanded: list[Any] = []
    for source, target in pairs:
        expanded += [(source, variant) for variant in (targets if target == "zh" else [target])]
    return expanded


def chinese_scripts(model: LoadedModel) -> list[str]:
    """Return the Chinese scripts that a model writes, first the one for a plain "zh". Empty if they are not known."""
    learnt = script_of(model.finetuning.get("target"))
    if model.is_language_model:
        scripts = list(CHINESE_SCRIPT_NAMES)
    elif learnt in CHINESE_SCRIPT_NAMES:
        scripts = [learnt]
    elif tokens := list(model.source.language_tokens):
        scripts = [script for script in CHINESE_SCRIPT_NAMES if best_language_token(f"zh-{script}", tokens)]
        learnt = script_of(*model.target.pieces(model.target.special_tokens.before))
    elif tags := getattr(model.source, "tags", []):
        scripts = [script for script in CHINESE_SCRIPT_NAMES if best_tag(f"zh-{script}", tags)]
    else:
        scripts = list(filter(None, [_script_of_vocabulary(model)]))
    return sorted(scripts, key=lambda script: script != learnt)


def is_learnt_target(model: LoadedModel, requested: str) -> bool:
    """Tell whether the model was fine-tuned to write this language, in a variant that will do for it."""
    learnt = model.finetuning.get("target")
    return bool(learnt and best_tag(requested, [learnt]))


def check_chinese_script(model: LoadedModel, requested: str) -> None:
    """Refuse Simplified or Traditional Chinese if the model is known to write only the other."""
    if parse_locale(requested).language != "zh" or not script_of(requested):
        return
    scripts = chinese_scripts(model)
    if scripts and script_of(requested) not in scripts:
        name = CHINESE_SCRIPT_NAMES[scripts[0]]
        raise InputError(f"{model.name} writes {name}, so --target-lang cannot be {requested!r}.")


def _script_of_vocabulary(model: LoadedModel) -> str | None:
    """Return "Hans" or "Hant" if the model's target vocabulary has the characters of only that script."""
    coverage = {}
    for script, characters in _CHARACTERS_OF_SCRIPT.items():
        pieces = "".join(model.target.pieces(model.target.encode(" ".join(characters))))
        coverage[script] = sum(character in pieces for character in characters)
    best = max(coverage, key=coverage.__getitem__)
    return best if min(coverage.values()) < coverage[best] / 2 else None
