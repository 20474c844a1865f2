"""The document formats, by their names for `--format`."""

from zhuyi.documents.base import Document

FORMATS: dict[str, type[Document]] = {}


def format_of_suffix(suffix: str) -> str | None:
    """Return the name of the format that has this lower-case suffix, if any has."""
    return next((name for name, format in FORMATS.items() if suffix in format.suffixes), None)
