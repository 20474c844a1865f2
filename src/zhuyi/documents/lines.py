"""Plain text with one text on each line: N lines give N lines."""

from collections.abc import Sequence

from zhuyi.documents.base import Document, SourceFile, Translated, Unit


class LinesDocument(Document):
    suffixes = ()

    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        text = file.text.removeprefix("\ufeff")
        self._lines = text.split("\n")
        self._line_indices = [index for index, line in enumerate(self._lines) if line.strip()]
        self.units = [
            Unit(self._lines[index].removesuffix("\r"), key=str(index + 1), line=index + 1)
            for index in self._line_indices
        ]

    def render(self, translations: Sequence[Translated | None]) -> bytes:
        lines = list(self._lines)
        for index, translation in zip(self._line_indices, translations, strict=True):
            if translation:
                ending = "\r" if lines[index].endswith("\r") else ""
                lines[index] = " ".join(translation.text.splitlines()) + ending
        return "\n".join(lines).encode()
