"""The document formats, by their names for `--format`."""

from zhuyi.documents.android import AndroidDocument
from zhuyi.documents.base import Document
from zhuyi.documents.docx import DocxDocument
from zhuyi.documents.html import HtmlDocument
from zhuyi.documents.json import JsonDocument
from zhuyi.documents.lines import LinesDocument
from zhuyi.documents.markdown import MarkdownDocument
from zhuyi.documents.po import PoDocument
from zhuyi.documents.srt import SrtDocument
from zhuyi.documents.text import TextDocument
from zhuyi.documents.vtt import VttDocument
from zhuyi.documents.xliff import XliffDocument

FORMATS: dict[str, type[Document]] = {
    "lines": LinesDocument,
    "text": TextDocument,
    "po": PoDocument,
    "xliff": XliffDocument,
    "json": JsonDocument,
    "android": AndroidDocument,
    "html": HtmlDocument,
    "markdown": MarkdownDocument,
    "srt": SrtDocument,
    "vtt": VttDocument,
    "docx": DocxDocument,
}


def format_of_suffix(suffix: str) -> str | None:
    """Return the name of the format that has this lower-case suffix, if any has."""
    return next((name for name, format in FORMATS.items() if suffix in format.suffixes), None)
