"""Translating the units of a parsed document."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from zhuyi.documents.base import Document, SourceFile, Translated, Unit
from zhuyi.documents.registry import FORMATS
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.inference.flags import FLAGS
from zhuyi.tasks.base import Record, sorted_flags
from zhuyi.tasks.translate.task import Translator
from zhuyi.text.doubts import LOW_CONFIDENCE, describe_doubts
from zhuyi.text.language_tags import is_same_language, is_same_script, script_of


@dataclass
class TranslatedDocument:
    """A document with a record for each unit that was translated, and None for each that kept its translation."""

    document: Document
    records: list[Record | None]

    def render(self, corrections: Mapping[int, str] | None = None) -> bytes:
        """Write the translated file. `corrections` has a reviewer's translations, by the index of their unit."""
        translations = [None if record is None else _as_translated(record) for record in self.records]
        for index, text in (corrections or {}).items():
            translations[index] = Translated(text, origin="reviewer")
        return self.document.render(translations)

    def unit_records(self) -> list[Record]:
        """Return the records of the translated units, each with its `source`, `key` and `line`."""
        return [
            {"source": unit.source, "key": unit.key, "line": unit.line} | record
            for unit, record in zip(self.document.units, self.records, strict=True)
            if record is not None
        ]

    def summary(self) -> str:
        """Say how many units were translated, and how."""
        translated = [record for record in self.records if record is not None]
        from_memory = sum(record.get("origin") == "memory" for record in translated)
        kept = len(self.records) - len(translated)
        text = f"Translated {pluralize(len(translated), 'text')}"
        if from_memory:
            text += f", {from_memory:,} of them from the memory"
        if kept:
            text += f"; kept the existing translation of {kept:,}"
        pairs = zip(self.document.units, self.records, strict=True)
        if copies := sum(record is None and unit.target == unit.source for unit, record in pairs):
            text += f", {copies:,} of them the same as the source"
        return text + "."


def translate_document(translator: Translator, document: Document, retranslate: bool) -> TranslatedDocument:
    """Translate the units that have no translation yet, or with `retranslate` all. Equal units are translated once."""
    wanted = [unit if retranslate or _needs_translation(unit, translator) else None for unit in document.units]
    records: dict[tuple[str, bool], Record] = {}
    for keeps_order in (False, True):
        sources = list(dict.fromkeys(u.source for u in wanted if u and u.keeps_argument_order == keeps_order))
        group_translator = translator.with_options(keep_argument_order=True) if keeps_order else translator
        group_records = [record for block in group_translator.stream([sources], warn_of=()) for record in block]
        records |= {(source, keeps_order): record for source, record in zip(sources, group_records, strict=True)}
    unit_records = [
        _in_context(records[unit.source, unit.keeps_argument_order], unit, translator) if unit else None
        for unit in wanted
    ]
    return TranslatedDocument(document, unit_records)


def _in_context(record: Record, unit: Unit, translator: Translator) -> Record:
    """Where the memory has several translations of a unit, take the one with its key, or else flag the choice."""
    if record["origin"] != "memory" or translator.memory is None:
        return record
    match = translator.memory.exact_match(unit.source, unit.key)
    if match and match.is_ambiguous:
        return record | {"flags": sorted_flags({*record["flags"], "ambiguous_match"}), "confidence": LOW_CONFIDENCE}
    if match and match.text != record["text"]:
        return record | {"text": match.text, "n_best": [record["n_best"][0] | {"text": match.text}]}
    return record


def _needs_translation(unit: Unit, translator: Translator) -> bool:
    """Tell whether a unit has no translation, or only a draft where the memory has an approved one."""
    if unit.target is None:
        return True
    memory = translator.memory
    return not unit.is_approved and memory is not None and memory.translation(unit.source) is not None


def translate_markup(
    translator: Translator, format: str, inputs: Sequence[str], numbers: Sequence[int]
) -> list[Record]:
    """Translate texts that are each a document, such as pieces of HTML, in one batch. Return a record for each."""
    options = translator.options
    documents = []
    for text, number in zip(inputs, numbers, strict=True):
        file = SourceFile(f"Input {number}", text.encode(errors="replace"), bytes.decode, options.limit)
        documents.append(FORMATS[format](file, options.target_lang or translator.languages[1]))
    sources = [unit.source for document in documents for unit in document.units]
    unit_numbers = [number for document, number in zip(documents, numbers, strict=True) for _ in document.units]
    all_unit_records = iter(translator.records(sources, unit_numbers))

    records = []
    for document in documents:
        unit_records = [next(all_unit_records) for _ in document.units]
        text = TranslatedDocument(document, [*unit_records]).render().decode()
        flags = {flag for record in unit_records for flag in record["flags"]}
        records.append({"text": text, "n_best": [{"text": text}], "flags": sorted_flags(flags)})
    return records


def check_languages(name: str, document: Document, translator: Translator, retranslate: bool) -> None:
    """Refuse to mix two target languages in one file, and warn if the source language is not the model's."""
    declared_source, declared_target = document.languages
    source, target = translator.languages[0], translator.variants[1]
    keeps_targets = not retranslate and any(unit.target is not None for unit in document.units)
    if keeps_targets and _differ(declared_target, target):
        raise InputError(
            f"{name} has translations into {declared_target!r}, but the model writes {target!r}. "
            "To replace them all, add --retranslate."
        )
    # Only a script that is asked for replaces the one that a file declares.
    is_same_target = declared_target and target and is_same_language(declared_target, target)
    if is_same_target and _differ(declared_target, target) and not script_of(translator.options.target_lang):
        raise InputError(f"{name} is a translation into {declared_target!r}, but the model writes {target!r}.")
    if declared_source and source and not is_same_language(declared_source, source):
        warn(f"{name} says that its language is {declared_source!r}, but the model reads {source!r}.")


def check_earlier_language(name: str, earlier: Document, document: Document, translator: Translator) -> None:
    """Refuse to write into an earlier translation that is in another language."""
    if earlier.languages == document.languages and all(unit.target is None for unit in earlier.units):
        return  # It began as a copy of the input, and still declares what that does.
    declared = earlier.languages[1 if earlier.is_bilingual else 0]
    target = translator.variants[1]
    if _differ(declared, target):
        raise InputError(f"{name} is a translation into {declared!r}, but the model writes {target!r}.")


def _differ(declared: str | None, target: str | None) -> bool:
    """Tell whether two languages are known to differ, if only in their script."""
    if not declared or not target:
        return False
    return not is_same_language(declared, target) or not is_same_script(declared, target)


def warn_of_flags(name: str, translated: TranslatedDocument) -> None:
    """Give one warning for each kind of flag, with the first unit that has it."""
    units_by_flag: dict[str, list[Unit]] = {}
    for unit, record in zip(translated.document.units, translated.records, strict=True):
        for flag in record["flags"] if record else ():
            units_by_flag.setdefault(flag, []).append(unit)
    for flag, (first, *others) in units_by_flag.items():
        place = first.key if first.line is None else f"line {first.line:,}"
        more = f" So for {pluralize(len(others), 'more text')}." if others else ""
        warn(f"{name}, {place} {FLAGS[flag]} [{flag}].{more}")


def _as_translated(record: Record) -> Translated:
    return Translated(record["text"], record.get("origin", "model"), " ".join(describe_doubts(record)) or None)
