"""Parsing and translating small documents that are given as text."""

from zhuyi.config.limits import Limits
from zhuyi.documents.base import SourceFile, Translated
from zhuyi.documents.registry import FORMATS


def parse(format, text, language=None, name="file"):
    return FORMATS[format](SourceFile(name, text.encode(), bytes.decode, Limits()), language)


def sources(format, text, **options):
    return [unit.source for unit in parse(format, text, **options).units]


def translate(format, text, *translations, **options):
    """Render a document with a translation for each unit."""
    translated = [None if translation is None else Translated(translation) for translation in translations]
    return parse(format, text, **options).render(translated).decode()
