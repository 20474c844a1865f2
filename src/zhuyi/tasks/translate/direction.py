"""The direction of a translation, and the prompt, tag or tokens that tell it to a multilingual model."""

import copy
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.options import DirectionOptions
from zhuyi.console import shortened
from zhuyi.data.corpus import is_path
from zhuyi.data.document_pairs import direction_of_documents
from zhuyi.data.formats import is_table
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages, language_named, language_of_file, require_language
from zhuyi.tasks.translate.variants import check_chinese_script, is_learnt_target
from zhuyi.text.language_tags import (
    best_language_token,
    best_tag,
    is_same_language,
    is_same_region,
    is_same_script,
    parse_locale,
    tags_of_language,
)

_MAX_TAG_LIST_CHARACTERS = 600
# A chat model can be asked for any language. These are offered where a protocol or a form needs a list.
_LISTED_CHAT_LANGUAGES = ("en", "zh", "ar", "de", "es", "fr", "it", "ja", "ko", "pt", "ru", "vi")

Item = TypeVar("Item")
Direction = tuple[str, str]
"""A source and a target language."""


def in_direction(model: LoadedModel, options: DirectionOptions) -> LoadedModel:
    """Return a model with language tokens, such as NLLB, as a translator for one direction. Any other is unchanged.

    The result shares the model's weights. Its tokenizers add the two languages' tokens, and it generates the target's.
    """
    if not model.source.language_tokens:
        return model
    source_token, target_token = choose_language_tokens(model, options.source_lang, options.target_lang)
    if all(model.languages) and (source_token, target_token) == _own_tokens(model):
        return model
    _ = model.blank_tokens, language_tags(model)  # These take long, and the copy then shares them.
    directed = copy.copy(model)
    directed.source = model.source.in_language(source_token)
    directed.target = model.target.in_language(target_token)
    first = model.target.language_tokens[target_token]
    directed.generations = {"": model.default_generation.model_copy(update={"first": first})}
    directed.languages = _language_of_token(source_token), _language_of_token(target_token)
    directed.copy_test_cache = {}
    return directed


def choose_language_tokens(model: LoadedModel, source: str | None, target: str | None) -> tuple[str, str]:
    """Return the model's tokens for the requested languages. Where none is requested, it must have one of its own."""
    sides = zip(("source", "target"), (source, target), model.languages, _own_tokens(model), strict=True)
    chosen, missing = [], []
    for side, requested, own_language, own_token in sides:
        if requested:
            chosen.append(_choose_token(model, side, requested, own_token if own_language else None))
        elif own_language:
            chosen.append(own_token)
        else:
            missing.append(f"--{side}-lang")
    if missing:
        count = len(model.source.language_tokens)
        raise InputError(f"{model.name} translates between {count} languages. Give {' and '.join(missing)}.")
    return chosen[0], chosen[1]


def _choose_token(model: LoadedModel, side: str, requested: str, own_token: str | None) -> str:
    """Return the token for a language. A model that was fine-tuned for `zho_Hant` keeps that for a plain "zh"."""
    all_tokens = list(model.source.language_tokens)
    if own_token and requested not in all_tokens:
        is_learnt = side == "target" and is_learnt_target(model, requested)
        if is_learnt or best_language_token(requested, [own_token]):
            return own_token
    any_variety = best_language_token(parse_locale(requested).language, all_tokens)
    # A source in another script may still be understood. A target would be written in the wrong one.
    token = best_language_token(requested, all_tokens) or (any_variety if side == "source" else None)
    if not token:
        raise InputError(
            f"{model.name} has no {side} language {requested!r}. It has: {any_variety or _list_languages(all_tokens)}"
        )
    return token


def _list_languages(tokens: Iterable[str]) -> str:
    return " ".join(sorted(set(map(_language_of_token, tokens))))


def _own_tokens(model: LoadedModel) -> tuple[str, str]:
    """Return the language tokens that the model's tokenizers add."""
    [source], [target] = (side.pieces(side.special_tokens.before) for side in (model.source, model.target))
    return source, target


@functools.cache
def _language_of_token(token: str) -> str:
    return _base_language(token.strip("_<>").removeprefix("2"))


def choose_direction(model: LoadedModel, options: DirectionOptions) -> tuple[GenerationConfig, Languages]:
    """Return the generation config, with its prompt or tag, for the requested direction, and the two languages.

    A direction that the model cannot translate in is an `InputError`.
    """
    requested = requested_languages(options)
    requested_source, requested_target = requested
    tag = _choose_tag(model, options.target_lang) if options.prompt is None else None
    source, target = model.languages
    if tag and requested_target:
        target = requested_target
    if not _is_compatible(requested_source, source):
        raise InputError(f"{model.name} translates from {source!r}, so --source-lang cannot be {requested_source!r}.")
    if not _is_compatible(requested_target, target):
        raise InputError(f"{model.name} translates into {target!r}, so --target-lang cannot be {requested_target!r}.")
    if options.target_lang and not tag:
        check_chinese_script(model, options.target_lang)

    matching_prompts = direction_prompts(model, requested)
    if len(matching_prompts) == 1:
        [(direction, generation)] = matching_prompts.items()
        return generation, direction

    generation = model.default_generation
    languages = (source or requested_source, target or requested_target)
    if options.prompt is not None:
        return generation, languages
    if all_prompts := direction_prompts(model):
        listed = ", ".join("→".join(direction) for direction in all_prompts)
        advice = "Choose with --target-lang." if matching_prompts else "For another pair, give a --prompt of your own."
        raise InputError(f"{model.name} has prompts for {listed}. {advice}")
    if requested_target and not _accepts_target_language(model):
        raise InputError(
            f"{model.name} has no prompt or tag for any language, so --target-lang would have no effect. "
            "Leave it out, or give the --prompt that the model was trained with."
        )
    if tag:
        generation = generation.model_copy(update={"prompt": f"{tag} "})
    return generation, languages


def _is_compatible(requested: str | None, actual: str | None) -> bool:
    """Return whether two languages are the same, or one of them is not known."""
    return not requested or not actual or is_same_language(requested, actual)


def _accepts_target_language(model: LoadedModel) -> bool:
    """Return whether `--target-lang` applies to a model: it has prompts or tags, or it was made to translate."""
    return bool(model.tasks == ["translate"] or model.manifest or direction_prompts(model) or language_tags(model))


def _choose_tag(model: LoadedModel, requested: str | None) -> str | None:
    """Return the tag of the requested language, or else of the model's default. Refuse a language with no tag."""
    tags = language_tags(model)
    default_language = model.languages[1]
    # A fine-tuned model has the tag that it was trained with as its prompt.
    finetuned_tag = model.default_generation.prompt.strip()
    if finetuned_tag in tags and requested and is_learnt_target(model, requested):
        return finetuned_tag
    if finetuned_tag in tags and _is_compatible(requested, finetuned_tag):
        tags = [finetuned_tag]
        default_language = finetuned_tag

    tag = best_tag(requested or default_language or "", tags)
    if requested and tags and not tag:
        other_variants = tags_of_language(requested, tags)
        if other_variants or not default_language:
            raise InputError(f"{model.name} has no tag for {requested!r}. It has: {list_tags(other_variants or tags)}")
    return tag


def is_multilingual(model: LoadedModel) -> bool:
    """Return whether a model translates between any of its languages, as NLLB and MADLAD do, and has no own pair."""
    has_madlad_tags = any(tag.startswith("<2") for tag in language_tags(model))
    return bool(model.source.language_tokens or has_madlad_tags) and not all(model.languages)


def is_general_chat_model(model: LoadedModel) -> bool:
    """Return whether a model translates only by being asked to, and was not fine-tuned for a pair of its own."""
    return model.is_language_model and "prompt" not in model.finetuning


def directions(model: LoadedModel) -> list[Direction]:
    """Return the directions that a model is known to translate in."""
    if "translate" not in model.tasks:
        return []
    if is_general_chat_model(model):
        return list(itertools.permutations(_LISTED_CHAT_LANGUAGES, 2))
    if prompts := direction_prompts(model):
        return list(prompts)
    source, target = model.languages
    if is_multilingual(model):
        codes = map(_language_of_token, model.source.language_tokens or language_tags(model))
        # The common ones. All of MADLAD's would make 200,000 pairs.
        named = sorted({code for code in codes if len(code) == len("en") or language_named(code)})
        pairs = itertools.product([source] if source else named, [target] if target else named)
        return [pair for pair in pairs if pair[0] != pair[1]]
    if not source:
        return []
    if target:
        return [(source, target)]
    tagged_languages = dict.fromkeys(language_named(parse_locale(tag).language) for tag in language_tags(model))
    return [(source, language) for language in tagged_languages if language]


def preferred_translators(models: Iterable[LoadedModel]) -> list[LoadedModel]:
    """Return the models that translate. Chat models count only if there is no other."""
    translators = [model for model in models if "translate" in model.tasks]
    return [model for model in translators if not is_general_chat_model(model)] or translators


def requested_languages(options: DirectionOptions) -> Languages:
    """Return the language codes that the options request, without a script or region."""
    source, target = (tag and _base_language(tag) for tag in (options.source_lang, options.target_lang))
    return source, target


def _base_language(tag: str) -> str:
    code = require_language(tag)
    return language_named(code) or parse_locale(code).language


def direction_prompts(model: LoadedModel, requested: Languages = (None, None)) -> dict[Direction, GenerationConfig]:
    """Return the generation config of each direction that the model has a prompt for and that matches `requested`."""
    configs = {}
    for name, generation in model.generations.items():
        if name.startswith("translate "):
            _, source, target = name.split(" ", 2)
            if matches_direction(requested, (source, target)):
                configs[source, target] = generation
    return configs


def matches_direction(requested: Languages, direction: Languages) -> bool:
    """Return whether a direction has the requested languages. None matches any language."""
    return all(map(_is_compatible, requested, direction))


def for_languages(items: Mapping[Languages, Item], languages: Languages) -> Item | None:
    """Return the item whose key is these languages, if there is one. In a key, None stands for any language.

    A target language with no region gets the most usual among the keys.
    """
    by_target: dict[str, Item] = {}
    for key, item in items.items():
        sides = zip(key, languages, strict=True)
        if all(wanted is None or _is_variant_of(wanted, actual) for wanted, actual in sides):
            by_target.setdefault(key[1] or "", item)
    if not by_target:
        return None
    return by_target[best_tag(languages[1] or "", list(by_target)) or next(iter(by_target))]


def _is_variant_of(wanted: str, actual: str | None) -> bool:
    if actual is None or not is_same_language(wanted, actual):
        return False
    return is_same_script(wanted, actual) and is_same_region(wanted, actual)


def language_tags(model: LoadedModel) -> list[str]:
    """Return the tags, such as `>>deu<<`, that select a multilingual model's target language."""
    return getattr(model.source, "tags", [])


def list_tags(tags: Sequence[str]) -> str:
    """Join language tags for a message, leaving out the end of a long list."""
    return shortened(" ".join(tags), _MAX_TAG_LIST_CHARACTERS)


def languages_in_names(model: LoadedModel, data: Sequence[Any], columns: object) -> dict[str, str]:
    """Infer `source_lang` and `target_lang` from the names of two columns or two files, where the model has none."""
    codes = _languages_of_columns(columns) if columns else _languages_of_files(data[:2])
    if model.manifest or len(codes) != 2:
        return {}
    source, target = codes
    if source == target:
        return {}
    model_source, model_target = model.languages
    options = {}
    if source and not model_source:
        options["source_lang"] = source
    if target and not model_target and (_accepts_target_language(model) or model.is_language_model):
        options["target_lang"] = target
    return options


def _languages_of_columns(columns: object) -> list[str | None]:
    """Return the language that each column names. `columns` is the option's value, which is not yet validated."""
    if isinstance(columns, str):
        columns = columns.split(",")
    if not isinstance(columns, Sequence):
        return []
    return [language_named(str(name)) for name in columns]


def _languages_of_files(data: Sequence[Any]) -> list[str | None]:
    paths = [Path(item) for item in data if is_path(item)]
    if direction := direction_of_documents(paths):
        return list(direction)
    return [language_of_file(str(path)) for path in paths if not is_table(path)]
