"""Telling a translator which way to translate: by a prompt, by a tag, or not at all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.options import DirectionOptions
from zhuyi.console import shortened
from zhuyi.data.corpus import is_path
from zhuyi.data.formats import is_table
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages, language_named, language_of_file, require_language
from zhuyi.tasks.translate.language_tags import best_tag, is_same_language, parse_locale, tags_of_language

# Common characters that only one of the two scripts of Chinese has.
_TELLING_CHARACTERS = {"Hans": "这个为时对开发", "Hant": "這個為時對開發"}


def choose_direction(model: LoadedModel, options: DirectionOptions) -> tuple[GenerationConfig, Languages]:
    """Return the settings, with the prompt or tag, that translate as the options ask; and the two languages."""
    asked, general = languages_asked(options), model.generations[""]
    tag = _choose_tag(model, options.target_lang) if options.prompt is None else None
    own = model.languages[0], asked[1] if tag and asked[1] else model.languages[1]
    for side, verb, wanted, known in zip(("source", "target"), ("reads", "writes"), asked, own, strict=True):
        if wanted and known and not is_same_language(wanted, known):
            raise InputError(f"{model.name} {verb} {known!r}, so --{side}-lang cannot be {wanted!r}.")
    if options.target_lang and not tag:
        _check_script(model, options.target_lang)
    languages = own[0] or asked[0], own[1] or asked[1]
    if len(fitting := prompted(model, asked)) == 1:
        [(pair, generation)] = fitting.items()
        return generation, pair
    if options.prompt is not None:
        return general, languages
    if listed := prompted(model):
        pairs = ", ".join("→".join(pair) for pair in listed)
        advice = "Choose with --target-lang." if fitting else "For another pair, give a --prompt of your own."
        raise InputError(f"{model.name} has prompts for {pairs}. {advice}")
    if asked[1] and not can_be_told_target(model):
        raise InputError(
            f"{model.name} has no prompt or tag for any language, so --target-lang would have no effect. "
            "Leave it out, or give the --prompt that the model was trained with."
        )
    return general.model_copy(update={"prompt": f"{tag} "}) if tag else general, languages


def can_be_told_target(model: LoadedModel) -> bool:
    """Whether a target language means something to it: it can be steered, or translating is its only task."""
    return bool(model.tasks == ["translate"] or model.manifest or prompted(model) or language_tags(model))


def _choose_tag(model: LoadedModel, wanted: str | None) -> str | None:
    """Return the tag of the `wanted` language, or by default of the model's own. Refuse one that it has no tag for."""
    tags, own = language_tags(model), model.languages[1]
    learnt = model.generations[""].prompt.strip()
    if learnt in tags and (not wanted or tags_of_language(wanted, [learnt])):  # It was fine-tuned with this one.
        tags, own = [learnt], learnt
    tag = best_tag(wanted or own or "", tags)
    if wanted and tags and not tag:
        related = tags_of_language(wanted, tags)
        if related or not own:
            listed = shortened(" ".join(related or tags), 600)
            raise InputError(f"{model.name} has no tag for {wanted!r}. It has: {listed}")
    return tag


def _check_script(model: LoadedModel, wanted: str) -> None:
    """Refuse one script of Chinese for a model whose vocabulary shows that it writes the other."""
    locale = parse_locale(wanted)
    if locale.language != "zh" or not (locale.script or locale.region):
        return
    known = {}
    for script, characters in _TELLING_CHARACTERS.items():
        pieces = "".join(model.target.pieces(model.target.encode(" ".join(characters))))
        known[script] = sum(character in pieces for character in characters)
    if known.get(locale.usual.script or "", 0) < max(known.values()) / 2:
        written = "Simplified" if known["Hans"] > known["Hant"] else "Traditional"
        raise InputError(f"{model.name} writes {written} Chinese, so --target-lang cannot be {wanted!r}.")


def directions(model: LoadedModel) -> list[tuple[str, str]]:
    """Each source and target language that it is known to translate between."""
    source, target = model.languages
    tagged = [language_named(parse_locale(tag).language) for tag in language_tags(model)]
    pairs: list[Any] = [*prompted(model)] or [(source, code) for code in dict.fromkeys([target] if target else tagged)]
    return [(source, target) for source, target in pairs if source and target and "translate" in model.tasks]


def languages_asked(options: DirectionOptions) -> Languages:
    if not options.target_lang:
        return options.source_lang, None
    code = require_language(options.target_lang)
    return options.source_lang, language_named(code) or parse_locale(code).language


def prompted(model: LoadedModel, asked: Languages = (None, None)) -> dict[tuple[str, str], GenerationConfig]:
    """By source and target language, those of its prompts that fit what is `asked`."""
    named = ((name.split(" ", 2), it) for name, it in model.generations.items() if name.startswith("translate "))
    return {(source, target): it for (_, source, target), it in named if fits(asked, (source, target))}


def fits(asked: Languages, pair: tuple[str, str]) -> bool:
    return all(not wanted or is_same_language(wanted, code) for wanted, code in zip(asked, pair, strict=True))


def language_tags(model: LoadedModel) -> list[str]:
    return getattr(model.source, "tags", [])


def languages_in_names(model: LoadedModel, data: Sequence[Any], columns: object) -> dict[str, str]:
    """What the names of two files, or of two columns, tell of the languages that the model leaves open."""
    if columns:
        names = columns.split(",") if isinstance(columns, str) else columns if isinstance(columns, Sequence) else ()
        codes = [language_named(str(name)) for name in names]
    else:
        codes = [language_of_file(str(file)) for file in data[:2] if is_path(file) and not is_table(Path(file))]
    if model.manifest or len(codes) != 2 or codes[0] == codes[1]:
        return {}
    if not can_be_told_target(model):
        codes[1] = None
    sides = zip(("source_lang", "target_lang"), codes, model.languages, strict=True)
    return {name: code for name, code, known in sides if code and not known}
