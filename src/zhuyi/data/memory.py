"""Reading a translation memory from files of pairs."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

from zhuyi.config.limits import Limits
from zhuyi.config.options import FileOptions
from zhuyi.console import say
from zhuyi.data.corpus import Corpus, read_corpora
from zhuyi.data.files import file_versions
from zhuyi.documents.inline import without_unknown_tags
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.languages import Languages, without_variants
from zhuyi.text.language_tags import in_other_script
from zhuyi.text.memory import Entry, TranslationMemory


def read_memory(paths: Sequence[Path], languages: Languages, limits: Limits) -> TranslationMemory:
    """Read any files that `train` takes. The result is reused until a file changes, since every call names them."""
    return _read_memory(tuple(paths), file_versions(paths), languages, limits)


@functools.lru_cache(maxsize=2)
def _read_memory(paths: Sequence[Path], versions: object, languages: Languages, limits: Limits) -> TranslationMemory:
    return build_memory(read_corpora(paths, FileOptions.parse({"limit": limits}), say, languages), languages)


def build_memory(corpora: Sequence[Corpus], languages: Languages) -> TranslationMemory:
    """Make a memory of the usable pairs of some corpora. One in other languages is an error."""
    memory = TranslationMemory((_usable_pairs(corpus, languages) for corpus in corpora), without_variants(languages))
    if not memory:
        raise InputError(f"The memory {corpora[0].name} has no translated pair.")
    return memory


def language_mismatch(corpus: Corpus, languages: Languages) -> str | None:
    """Say how a corpus is in other languages or another script than these, or return None if it may be in them."""
    for declared, wanted in zip(corpus.languages, without_variants(languages), strict=True):
        if declared and wanted and declared != wanted:
            direction = "→".join(language or "?" for language in corpus.languages)
            return f"is {direction}, but the model's language there is {wanted!r}"
    if script := in_other_script(corpus.targets, languages[1]):
        return f"is in {script}, but this translation is into {languages[1]}"
    return None


def _usable_pairs(corpus: Corpus, languages: Languages) -> Iterator[Entry]:
    if mismatch := language_mismatch(corpus, languages):  # Its entries would be given back as approved translations.
        raise InputError(f"The memory {corpus.name} {mismatch}.")
    if corpus.problems:
        first = min(corpus.problems)
        example = f"{corpus.place(first)}: {corpus.problems[first]}"
        warn(f"Passing over {pluralize(len(corpus.problems), 'pair')} of the memory. {example}.")
    for index, (source, target) in enumerate(zip(corpus.sources, corpus.targets, strict=True)):
        if index not in corpus.problems:
            yield Entry(source, without_unknown_tags(target, source), corpus.keys[index] if corpus.keys else None)
