"""What the rows or the columns of attention weights stand for."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from pydantic import model_validator

from zhuyi.config.errors import InputError
from zhuyi.config.languages import UNSPACED_CHARACTER
from zhuyi.config.schema import Schema
from zhuyi.data.encodings import printable
from zhuyi.data.words import continues_word


class Unit(NamedTuple):
    """Tokens that are shown as one."""

    label: str
    gap: str
    """The text between the unit before and this one."""
    first: int
    end: int
    special: bool


class Axis(Schema):
    medium: Literal["text"] = "text"
    text: str
    labels: list[str]
    offsets: list[tuple[int, int]]
    """In code points of the text. A token that stands for none of it, such as `</s>`, has an empty span."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if not 0 < len(self.labels) == len(self.offsets):
            raise ValueError("it needs an offset for each label, and one label at least")
        return self

    @classmethod
    def of_labels(cls, labels: Iterable[object]) -> Self:
        """Words, or subwords marked as SentencePiece (▁), GPT-2 (Ġ) or BERT (##) marks them."""
        labels = [printable(str(label)) for label in (labels.split() if isinstance(labels, str) else labels)]
        if not labels:
            raise InputError("A trace needs a label for each token, but there are none.")
        marks_spaces = any(label.startswith(("▁", "Ġ")) for label in labels)
        text, offsets = "", []
        for label in labels:
            piece = re.sub("^(▁|Ġ|##)(?=.)", "", label)
            if re.fullmatch(r"</?s>|<pad>|<[be]os>|\[(CLS|SEP|PAD)\]|<\|\w+\|>", label):
                offsets.append((len(text), len(text)))
                continue
            unspaced = UNSPACED_CHARACTER.match(text[-1:]) and UNSPACED_CHARACTER.match(piece)
            spaced = label.startswith(("▁", "Ġ")) if marks_spaces else not (label.startswith("##") or unspaced)
            text += " " * (spaced and bool(text)) + piece
            offsets.append((len(text) - len(piece), len(text)))
        return cls(text=text, labels=labels, offsets=offsets)

    def units(self, words: bool = False) -> list[Unit]:
        """The bytes of a character always go together, and with `words` so do the parts of a word."""
        units: list[Unit] = []
        begun = shown = 0  # Where the last unit begins and ends in the text.
        for index, (label, (start, end)) in enumerate(zip(self.labels, self.offsets, strict=True)):
            special = start == end and label != "▁"
            last = units[-1] if units and not units[-1].special and not special else None
            in_word = last and (last.label == "␣" or (start == shown and continues_word(self.text, start)))
            if last and (start < shown or (words and in_word)):
                shown = max(shown, end)
                gap = last.gap + " " * (last.label == "␣" and begun < start)
                units[-1] = Unit(self.text[begun:shown].strip() or "␣", gap, last.first, index + 1, False)
                continue
            name = label if special else self.text[start:end].strip() or "␣"
            units.append(Unit(name, self.text[shown:start], index, index + 1, special))
            begun, shown = start, max(shown, end)
        return units
