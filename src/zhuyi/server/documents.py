"""Translating uploaded documents. All work on them is scheduled, so it can be paused and cancelled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import regex

from zhuyi.config.options import TextFileOptions
from zhuyi.config.serve_options import ServerLimits
from zhuyi.console import shortened
from zhuyi.data.documents import choose_format, source_file
from zhuyi.documents.base import Document
from zhuyi.documents.registry import FORMATS
from zhuyi.errors import InputError, pluralize, warn
from zhuyi.languages import language_tag
from zhuyi.server.detection import sample_of
from zhuyi.server.responses import flags_to_keys
from zhuyi.server.service import FILE_BYTES_PER_CHARACTER, Service, TaskRequest
from zhuyi.tasks.translate.documents import TranslatedDocument, check_languages, translate_document, warn_of_flags
from zhuyi.tasks.translate.task import Translator

Result = TypeVar("Result")
_MAX_NAME_CHARACTERS = 80  # With three bytes for each, and a language added, it is still a valid file name.
_INVISIBLE = regex.compile(r"[\p{C}\p{Zl}\p{Zp}]")


class File(NamedTuple):
    """A file that a client has sent or will get."""

    name: str
    content: bytes


@dataclass(frozen=True)
class Upload:
    """A document as a client sent it, with what it takes to parse it."""

    file: File
    format: str
    limits: ServerLimits
    encoding: str | None = None

    @property
    def parsing_cost(self) -> int:
        """The work of parsing it, in the scheduler's unit: characters translated."""
        return len(self.file.content) // FILE_BYTES_PER_CHARACTER

    def parse(self, target_language: str | None = None) -> Document:
        name, content = self.file
        # Each line, tag or value becomes several objects, so a file with very many is refused unparsed.
        self.limits.check("document_chars", sum(map(content.count, (b"\n", b"<", b","))), name)
        options = TextFileOptions(limit=self.limits, encoding=self.encoding)
        return FORMATS[self.format](source_file(name, content, options, warn), target_language)

    def translated_name(self, target_language: str | None) -> str:
        """Name its translation as LibreTranslate does, such as report_de.docx."""
        path = Path(self.file.name)
        suffix = ".po" if path.suffix.lower() == ".pot" else path.suffix  # A template is one no longer.
        return _plain_name(f"{path.stem}_{language_tag(target_language or 'translated')}") + suffix


class Survey(NamedTuple):
    """What must be known of documents before their translation is scheduled."""

    characters: int
    """The number of characters that are to be translated."""
    sample: str
    """Some of the text, to tell its language by."""


def supported_suffixes() -> list[str]:
    return [".txt", *(suffix for format in FORMATS.values() for suffix in format.suffixes)]


def create_upload(file: File, limits: ServerLimits, format: str = "auto", encoding: str | None = None) -> Upload:
    """Check a client's file, and choose its format."""
    path = Path(_plain_name(file.name).replace("\\", "/").rpartition("/")[2])
    suffix = path.suffix[:_MAX_NAME_CHARACTERS]
    name = (path.stem[: _MAX_NAME_CHARACTERS - len(suffix)] + suffix) or "file"
    if format == "auto" and suffix.lower() not in supported_suffixes():
        raise InputError(f"The format of {name} is not supported. These are: {' '.join(supported_suffixes())}")
    if not file.content:
        raise InputError(f"{name} is empty.")
    format = choose_format(Path(name), shortened(format))
    return Upload(File(name, file.content), format, limits, encoding and shortened(encoding))


def _plain_name(name: str) -> str:
    """Remove the characters that could break a header, or hide a part of the name from its reader."""
    return _INVISIBLE.sub("", name)


async def survey(service: Service, uploads: Sequence[Upload], retranslate: bool = False) -> Survey:
    """Parse documents to measure them. They are parsed again later, since a request that waits must stay small."""

    def measure() -> Survey:
        units = [unit for upload in uploads for unit in upload.parse().units]
        characters = sum(len(unit.source) for unit in units if retranslate or unit.target is None)
        what = f"A document with {pluralize(characters, 'character')} to translate"
        service.limits.check("document_chars", characters, what)
        return Survey(characters, sample_of([unit.source for unit in units]))

    result, _ = await service.run_alone(measure, sum(upload.parsing_cost for upload in uploads))
    return result


def target_language(request: TaskRequest) -> str | None:
    """Return the language that a request translates into, with any script or region that it has named."""
    translator = translator_of(request)
    return translator.options.target_lang or translator.languages[1]


async def translate_upload(
    service: Service,
    request: TaskRequest,
    upload: Upload,
    characters: int,
    finish: Callable[[TranslatedDocument], Result],
    retranslate: bool = False,
) -> tuple[Result, list[str]]:
    """Translate a document of so many `characters`. Return what `finish` makes of it, and the warnings."""
    translator = translator_of(request)

    def translate() -> Result:
        document = upload.parse(target_language(request))
        check_languages(upload.file.name, document, translator, retranslate)
        translated = translate_document(translator, document, retranslate)
        warn_of_flags(upload.file.name, translated)
        return finish(translated)

    result, warnings = await service.run_alone(translate, characters + upload.parsing_cost, translator.model)
    return result, [flags_to_keys(warning) for warning in (*request.option_warnings, *warnings)]


def translator_of(request: TaskRequest) -> Translator:
    translator = request.predictor.task
    assert isinstance(translator, Translator)
    return translator
