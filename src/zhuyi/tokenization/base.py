"""What every tokenizer does, zhuyi's own and those of pretrained models."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

Offsets = list[tuple[int, int]]


class SpecialTokens(NamedTuple):
    """The special tokens that a model expects around a text, and between two."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()
    between: tuple[int, ...] = ()
    second_type: int = 0
    """The token type of the second text."""

    def size(self, texts: int = 1) -> int:
        return len(self.before) + len(self.after) + len(self.between) * (texts - 1)

    def around(self, first: Sequence[int], second: Sequence[int] | None = None) -> tuple[list[int], int]:
        """One text or two with their special tokens, and where the last of them begins."""
        head = [*self.before] if second is None else [*self.before, *first, *self.between]
        return [*head, *(first if second is None else second), *self.after], len(head)


@dataclass(frozen=True)
class Tokens:
    """A text, its tokens, and where in it each lies. A special token has an empty span."""

    text: str
    ids: list[int]
    offsets: Offsets

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def special(cls, ids: Sequence[int], text: str = "") -> Self:
        return cls(text, list(ids), [(0, 0)] * len(ids))

    @classmethod
    def joined(cls, parts: Iterable["Tokens"]) -> Self:
        texts, ids, offsets, length = [], [], [], 0
        for part in parts:
            texts.append(part.text)
            ids += part.ids
            offsets += [(start + length, end + length) for start, end in part.offsets]
            length += len(part.text)
        return cls("".join(texts), ids, offsets)

    def part(self, places: range) -> Self:
        """Some of the tokens, with their stretch of the text."""
        offsets = self.offsets[places.start : places.stop]
        first = offsets[0][0] if offsets and places.start else 0
        last = offsets[-1][1] if offsets and places.stop < len(self) else len(self.text)
        shifted = [(start - first, end - first) for start, end in offsets]
        return type(self)(self.text[first:last], self.ids[places.start : places.stop], shifted)

    def framed(self, frame: SpecialTokens, second: "Tokens | None" = None) -> Self:
        more: list[Tokens] = [] if second is None else [self.special(frame.between, " "), second]
        return self.joined([self.special(frame.before), self, *more, self.special(frame.after)])


class Tokenizer(ABC):
    """Text to ids and back. A special token's name in a text is text like any other."""

    frame: SpecialTokens
    unknown: int | None
    """The token for what it cannot spell."""
    spaced: bool = True
    """Whether it takes words to have spaces between them."""
    has_words: bool = True
    """False if its tokens are single characters."""
    revises: int = 0
    """How many of a decoded text's last characters may yet be spaced otherwise, once more tokens follow."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def locate(self, text: str) -> Tokens:
        """The tokens of `text` with their offsets, and with no special token around them."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """Special tokens are left out."""

    @abstractmethod
    def pieces(self, ids: Iterable[int]) -> list[str]:
        """The tokens' names, such as `▁dog`, `##s` and `</s>`."""

    def locate_continued(self, text: str) -> Tokens:
        """The same for a text that follows other tokens."""
        return self.locate(text)

    def encode(self, text: str) -> list[int]:
        return self.locate(text).ids

    def encode_continued(self, text: str) -> list[int]:
        return self.locate_continued(text).ids

    def encode_all(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.encode(text) for text in texts]

    def decode_after(self, before: Sequence[int], ids: Sequence[int]) -> str:
        """What `ids` add to the text of `before`. Alone they might lose a space."""
        head, whole = self.decode(before), self.decode([*before, *ids])
        return whole[shared_start(head, whole) :]

    def spelt(self, ids: Sequence[int], before: Sequence[int] = ()) -> Tokens:
        """These tokens, with the text that they spell after those `before`."""
        text, offsets, start = self.decode_after(before, ids), [], 0
        for count in range(1, len(ids) + 1):
            so_far = self.decode_after(before, ids[:count])
            end = max(start, shared_start(so_far, text))
            unfinished = so_far[end:].startswith("\ufffd")  # A character's bytes all get its span.
            offsets.append(without_space(text, start, end + unfinished))
            start = end
        return Tokens(text, list(ids), offsets)


class NoTokenizer(Tokenizer):
    """Of a model that neither reads nor writes text."""

    frame, unknown = SpecialTokens(), None

    def __len__(self) -> int:
        return 0

    def locate(self, text: str) -> Tokens:
        return Tokens(text, [], [])

    def decode(self, ids: Iterable[int]) -> str:
        return ""

    def pieces(self, ids: Iterable[int]) -> list[str]:
        return []


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """How many items the two have in common before they first differ."""
    size = min(len(first), len(second))
    return size if first[:size] == second[:size] else next(i for i in range(size) if first[i] != second[i])


def without_space(text: str, start: int, end: int) -> tuple[int, int]:
    """A token's span less the space that it begins with, unless that is all."""
    return end - len(text[start:end].lstrip() or text[start:end]), end
