"""What the rows or the columns of attention weights stand for."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from zhuyi.config.errors import InputError
from zhuyi.config.languages import UNSPACED_CHARACTER
from zhuyi.config.schema import Schema
from zhuyi.data.encodings import printable
from zhuyi.text.words import continues_word, spelling_offsets

# GPT-2 writes a visible byte as its Latin-1 character, and the others, in order, as the characters from U+0100.
_VISIBLE = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
_GPT2_BYTES = {chr(byte): byte for byte in _VISIBLE}
_GPT2_BYTES |= {chr(256 + rank): byte for rank, byte in enumerate(sorted(set(range(256)).difference(_VISIBLE)))}


class Unit(NamedTuple):
    """Tokens that are shown as one."""

    label: str
    gap: str
    """The text between the unit before and this one."""
    first: int
    end: int
    special: bool


class Canvas(Schema):
    """The image or the recording that an axis's positions are parts of. They cover `picture` evenly, row after row."""

    picture: str = Field(pattern=r"^data:image/(png|jpeg);base64,[A-Za-z0-9+/=]*$")
    """A photograph, or a spectrogram."""
    rows: int = Field(ge=1)
    columns: int = Field(ge=1)
    first: int = Field(0, ge=0)
    """The position of the first cell. Those before stand for the whole, and those after the last are padding."""
    sound: str | None = Field(None, pattern=r"^data:audio/wav;base64,[A-Za-z0-9+/=]*$")
    seconds: float | None = Field(None, gt=0)
    """That the cells cover."""

    @property
    def cells(self) -> range:
        return range(self.first, self.first + self.rows * self.columns)


class Axis(Schema):
    medium: Literal["text", "image", "sound"] = "text"
    canvas: Canvas | None = None
    text: str
    """Or the name of a file."""
    labels: list[str]
    offsets: list[tuple[int, int]]
    """In code points of the text. A token that stands for none of it, such as `</s>`, has an empty span."""

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if not 0 < len(self.labels) == len(self.offsets):
            raise ValueError("it needs an offset for each label, and one label at least")
        if (self.canvas is None) != (self.medium == "text") or (
            self.canvas and self.canvas.cells.stop > len(self.labels)
        ):
            raise ValueError("its canvas does not fit it")
        return self

    @classmethod
    def of_labels(cls, labels: Iterable[object]) -> Self:
        """Words, or subwords marked as SentencePiece (▁), GPT-2 (Ġ) or BERT (##) marks them."""
        labels = [printable(str(label)) for label in (labels.split() if isinstance(labels, str) else labels)]
        if not labels:
            raise InputError("A trace needs a label for each token, but there are none.")
        marks_spaces = any(label.startswith(("▁", "Ġ")) for label in labels)
        is_gpt2 = any(re.search("[ĠĊ]", label) for label in labels) and set("".join(labels)) <= _GPT2_BYTES.keys()
        spellings: list[bytes] = []
        last = ""
        for label in labels:
            piece = re.sub("^##(?=.)", "", label).replace("▁", " ")
            if re.fullmatch(r"</?s>|<pad>|<[be]os>|\[(CLS|SEP|PAD)\]|<\|\w+\|>", label):
                spellings.append(b"")
            elif re.fullmatch("<0x[0-9A-F]{2}>", label):
                spellings.append(bytes.fromhex(label[3:5]))
            elif is_gpt2:
                spellings.append(bytes(map(_GPT2_BYTES.__getitem__, label)))
            else:
                joins = (
                    marks_spaces
                    or piece != label
                    or (UNSPACED_CHARACTER.match(last) and UNSPACED_CHARACTER.match(piece))
                )
                spellings.append((piece if joins else f" {piece}").encode())
                last = piece[-1:]
        text = b"".join(spellings).decode(errors="replace").removeprefix(" ")
        return cls(text=text, labels=labels, offsets=spelling_offsets(spellings, spaced=True))

    @classmethod
    def joined(cls, axes: Sequence[Self]) -> Self:
        """Join the axes of consecutive texts."""
        if len(axes) == 1:
            return axes[0]
        text, labels, offsets = "", [], []
        for axis in axes:
            offsets += [(len(text) + start, len(text) + end) for start, end in axis.offsets]
            labels += axis.labels
            text += axis.text
        return cls(text=text, labels=labels, offsets=offsets)

    def units(self, words: bool = False) -> list[Unit]:
        """The bytes of a character always go together, and with `words` so do the parts of a word. So does padding."""
        if self.canvas:
            cells, count = self.canvas.cells, len(self.labels)
            shown = [Unit(label, " ", n, n + 1, n not in cells) for n, label in enumerate(self.labels[: cells.stop])]
            return shown + [Unit(self.labels[-1], " ", cells.stop, count, True)] * (cells.stop < count)
        return self._text_units(words)

    def _text_units(self, words: bool) -> list[Unit]:
        units: list[Unit] = []
        begun = shown = 0  # Where the last unit begins and ends in the text.
        for index, (label, (start, end)) in enumerate(zip(self.labels, self.offsets, strict=True)):
            special = start == end and label != "▁"
            last = units[-1] if units and not units[-1].special and not special else None
            in_word = last and (last.label == "␣" or (start == shown and continues_word(self.text, start)))
            if last and (start < shown or (words and in_word)):
                shown = max(shown, end)
                gap = last.gap + " " * (last.label == "␣" and begun < start)
                units[-1] = Unit(self._shown(begun, shown), gap, last.first, index + 1, False)
                continue
            name = label if special else self._shown(start, end)
            units.append(Unit(name, self.text[shown:start], index, index + 1, special))
            begun, shown = start, max(shown, end)
        return units

    def _shown(self, start: int, end: int) -> str:
        return self.text[start:end].strip() or ("↵" if "\n" in self.text[start:end] else "␣")
