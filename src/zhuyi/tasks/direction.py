"""Telling a translator which way to translate: by a prompt, by a tag, or not at all."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zhuyi.config.errors import InputError
from zhuyi.config.generation import Generation
from zhuyi.config.languages import Languages, language_named, language_of_file, require_language
from zhuyi.config.options import DirectionOptions
from zhuyi.data.corpus import is_path
from zhuyi.data.formats import is_table
from zhuyi.tasks.loaded import Loaded


def choose_direction(model: Loaded, options: DirectionOptions) -> tuple[Generation, Languages]:
    asked, general = languages_asked(options), model.generations[""]
    tags = language_tags(model) if options.prompt is None else []
    tag = _tag_for(options.target_lang or model.languages[1] or "", tags)
    own = model.languages[0], asked[1] if tag and asked[1] else model.languages[1]
    for side, verb, wanted, known in zip(("source", "target"), ("reads", "writes"), asked, own, strict=True):
        if wanted and known and wanted != known:
            raise InputError(f"{model.name} {verb} {known!r}, so --{side}-lang cannot be {wanted!r}.")
    languages = asked[0] or model.languages[0], asked[1] or model.languages[1]
    if len(fitting := prompted(model, asked)) == 1:
        [(pair, generation)] = fitting.items()
        return generation, pair
    if options.prompt is not None:
        return general, languages
    if listed := prompted(model):
        pairs = ", ".join("→".join(pair) for pair in listed)
        advice = "Choose with --target-lang." if fitting else "For another pair, give a --prompt of your own."
        raise InputError(f"{model.name} has prompts for {pairs}. {advice}")
    if tags and asked[1] and not (tag or model.languages[1]):
        raise InputError(f"{model.name} has no tag for {options.target_lang!r}. It has: {' '.join(tags)}")
    return general.model_copy(update={"prompt": f"{tag} "}) if tag else general, languages


def directions(model: Loaded) -> list[tuple[str, str]]:
    """Each source and target language that it is known to translate between."""
    source, target = model.languages
    tagged = [language_named(_parts(tag)[0]) for tag in language_tags(model)]
    pairs: list[Any] = [*prompted(model)] or [(source, code) for code in dict.fromkeys([target] if target else tagged)]
    return [(source, target) for source, target in pairs if source and target and "translate" in model.tasks]


def languages_asked(options: DirectionOptions) -> Languages:
    return options.source_lang, options.target_lang and require_language(options.target_lang)


def prompted(model: Loaded, asked: Languages = (None, None)) -> dict[tuple[str, str], Generation]:
    """By source and target language, those of its prompts that fit what is `asked`."""
    named = ((name.split(" ", 2), it) for name, it in model.generations.items() if name.startswith("translate "))
    return {(source, target): it for (_, source, target), it in named if fits(asked, (source, target))}


def fits(asked: Languages, pair: tuple[str, str]) -> bool:
    return all(wanted in (None, code) for wanted, code in zip(asked, pair, strict=True))


def _parts(tag: str) -> tuple[str, str]:
    """Its language, and its script or region."""
    code, _, variety = tag.strip("<>").lower().replace("-", "_").partition("_")
    return language_named(code) or code, variety


def _tag_for(wanted: str, tags: Sequence[str]) -> str | None:
    """The one that is spelt so, else one of that language: with the script or region that is meant, or with none."""
    language, variety = _parts(wanted)
    script = "hant" if re.search("(?i)hant|[-_](tw|hk|mo)|繁", wanted) else "hans" if language == "zh" else ""
    fitting = {tag: _parts(tag)[1] for tag in tags if _parts(tag)[0] == language}
    order = [*filter(None, [variety, script]), "", *fitting.values()]
    return min(fitting, key=lambda tag: (tag[2:-2].lower() != wanted.lower(), order.index(fitting[tag])), default=None)


def language_tags(model: Loaded) -> list[str]:
    return getattr(model.source, "tags", [])


def languages_in_names(model: Loaded, data: Sequence[Any], columns: object) -> dict[str, str]:
    """What the names of two files, or of two columns, tell of the languages that the model leaves open."""
    if columns:
        names = columns.split(",") if isinstance(columns, str) else columns if isinstance(columns, Sequence) else ()
        codes = [language_named(str(name)) for name in names]
    else:
        codes = [language_of_file(str(file)) for file in data[:2] if is_path(file) and not is_table(Path(file))]
    if model.manifest or len(codes) != 2 or codes[0] == codes[1]:
        return {}
    sides = zip(("source_lang", "target_lang"), codes, model.languages, strict=True)
    return {name: code for name, code, known in sides if code and not known}
