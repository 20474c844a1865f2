"""Inline markup within a text: a format's own codes become tags that translation protects, and are then put back."""

import enum
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from zhuyi.cancellation import check_cancelled

Native = TypeVar("Native")
CodeIdentities = Mapping[str, Sequence[Hashable]]
"""For each tag of a text but those that close: what its code shares with its copy in a translation, surest first."""


class CodeKind(enum.Enum):
    """The part that a code plays in its sentence, with the form of its tag."""

    OPEN = "<g{}>"
    CLOSE = "</g{}>"
    WORD = "{{x{}}}"
    """It stands where a word would, as a variable or a piece of program code does."""
    MARK = "<x{}/>"
    """It is no part of the sentence, as a footnote mark or a bookmark."""
    BREAK = '<br n="{}"/>'


_TAG = re.compile(r'(</?g\d+>|\{x\d+\}|<x\d+/>|<br n="\d+"/>)')


@dataclass(frozen=True)
class Code(Generic[Native]):
    """A piece of inline markup. The two ends of a pair have the same number."""

    kind: CodeKind
    number: int
    native: Native
    """What the format needs to write it again."""

    @property
    def tag(self) -> str:
        return self.kind.value.format(self.number)


class InlineText(Generic[Native]):
    """Builds the text of a unit from words and codes, and splits its translation into those again."""

    def __init__(self) -> None:
        check_cancelled()
        self._pieces: list[str | Code[Native]] = []
        self._open: list[int] = []
        self._count = 0

    def add_text(self, text: str) -> None:
        self._pieces.append(text)

    def add_code(self, kind: CodeKind, native: Native) -> None:
        """Add a code. One that closes belongs to the innermost open pair."""
        if kind is CodeKind.CLOSE:
            number = self._open.pop()
        else:
            number = self._count = self._count + 1
        if kind is CodeKind.OPEN:
            self._open.append(number)
        self._pieces.append(Code(kind, number, native))

    @property
    def source(self) -> str:
        """The text, with a tag for each code."""
        return self._tagged()[0]

    @property
    def has_letter(self) -> bool:
        """Whether there is a letter outside the codes."""
        return any(character.isalpha() for piece in self._pieces if isinstance(piece, str) for character in piece)

    def identities(self, identify: Callable[[Native], Sequence[Hashable]]) -> CodeIdentities:
        """Describe the codes for `retag`. Both ends of a pair count, and the last resort is a code's kind."""
        if not self._count:
            return {}
        pieces = self._tagged()[1]
        identities: dict[str, Sequence[Hashable]] = {}
        for tag, piece in pieces.items():
            if isinstance(piece, str):
                identities[tag] = [piece]
            elif piece.kind is not CodeKind.CLOSE:
                end = pieces.get(CodeKind.CLOSE.value.format(piece.number), piece)
                assert isinstance(end, Code)
                identities[tag] = [*zip(identify(piece.native), identify(end.native), strict=True), piece.kind]
        return identities

    def tag_translation(self, translation: "InlineText[Native]", identity: Callable[[Native], Hashable]) -> str:
        """Return the text of an existing translation, in a format whose codes have ids to match them by."""

        def by_id(pieces: Mapping[str, str | Code[Native]]) -> CodeIdentities:
            return {
                tag: [piece if isinstance(piece, str) else identity(piece.native)]
                for tag, piece in pieces.items()
                if not tag.startswith("</")
            }

        text, pieces = translation._tagged()
        return retag(text, by_id(pieces), by_id(self._tagged()[1])) if pieces else text

    def split(self, translation: str, keeps_order: bool = False) -> list[str | Code[Native]]:
        """Split a translation into text and codes, with each code exactly once and each pair properly nested.

        A translation from a memory or a reviewer may have wrong tags. Those that are unknown, repeated or out of
        place are dropped, and codes that are missing are put at the end. With `keeps_order`, the codes take the
        places of the tags in the order of the source.
        """
        check_cancelled()
        remaining = self._tagged()[1]
        pieces: list[str | Code[Native]] = []
        open_pairs: list[int] = []

        def close_innermost() -> None:
            pieces.append(remaining.pop(CodeKind.CLOSE.value.format(open_pairs.pop())))

        def take(tag: str) -> None:
            piece = remaining[tag]
            if isinstance(piece, Code) and piece.kind is CodeKind.CLOSE:
                while piece.number in open_pairs:
                    close_innermost()
                return
            if isinstance(piece, Code) and piece.kind is CodeKind.OPEN:
                open_pairs.append(piece.number)
            pieces.append(remaining.pop(tag))

        for index, part in enumerate(_TAG.split(translation)):
            if index % 2 == 0 and part:
                pieces.append(part)
            elif part in remaining:
                take(part)
        while open_pairs:
            close_innermost()
        for tag in list(remaining):
            if tag in remaining:
                take(tag)
        if keeps_order:
            codes = (piece for piece in self._pieces if isinstance(piece, Code))
            return [piece if isinstance(piece, str) else next(codes) for piece in pieces]
        return pieces

    def _joined_pieces(self) -> Iterator[str | Code[Native]]:
        """Yield the codes, and all the text between two of them as one piece."""
        texts: list[str] = []
        for piece in self._pieces:
            if isinstance(piece, str):
                texts.append(piece)
            else:
                yield from ("".join(texts), piece)
                texts = []
        yield "".join(texts)

    def _tagged(self) -> tuple[str, dict[str, str | Code[Native]]]:
        """Return the text with its tags, and what each tag stands for. Text that looks like a tag gets one too."""
        assert not self._open
        parts = []
        by_tag: dict[str, str | Code[Native]] = {}
        number = self._count
        for piece in self._joined_pieces():
            if isinstance(piece, Code):
                by_tag[piece.tag] = piece
                parts.append(piece.tag)
                continue
            for index, part in enumerate(_TAG.split(piece)):
                if index % 2 == 0:
                    parts.append(part)
                    continue
                number += 1
                parts.append(CodeKind.WORD.value.format(number))
                by_tag[parts[-1]] = part
        return "".join(parts), by_tag


def retag(translation: str, codes: CodeIdentities, source_codes: CodeIdentities) -> str:
    """Give each code of a translation the tag that it has in the source. One that the source lacks gets a new tag."""
    new_tags: dict[str, str] = {}
    for level in range(max(map(len, codes.values()), default=0)):
        taken = set(new_tags.values())
        candidates: defaultdict[Hashable, deque[str]] = defaultdict(deque)
        for tag, identities in source_codes.items():
            if tag not in taken and level < len(identities):
                candidates[identities[level], tag.startswith("<g")].append(tag)
        for tag, identities in codes.items():
            if tag in new_tags or level >= len(identities):
                continue
            if alike := candidates[identities[level], tag.startswith("<g")]:
                new_tags[tag] = alike.popleft()
    left_over = [tag for tag in codes if tag not in new_tags]
    for number, tag in enumerate(left_over, len(source_codes) + 1):
        new_tags[tag] = re.sub(r"\d+", str(number), tag)
    new_tags |= {f"</{old[1:]}": f"</{new[1:]}" for old, new in new_tags.items() if old.startswith("<g")}
    return _TAG.sub(lambda found: new_tags.get(found[0], found[0]), translation)


def without_unknown_tags(translation: str, source: str) -> str:
    """Remove the tags of the codes that only a translation has, since nothing says what they stand for."""

    def replacement(found: re.Match[str]) -> str:
        if found[0] in known:
            return found[0]
        return " " if found[0].startswith("<br") else ""

    if not _TAG.search(translation):
        return translation
    known = set(_TAG.findall(source))
    return _TAG.sub(replacement, translation)


class Bracket(NamedTuple):
    """One end of a pair that a format writes as two separate marks."""

    name: Hashable
    opens: bool


def match_brackets(brackets: Sequence[Bracket | None]) -> dict[int, int]:
    """Map the index of each opening bracket to that of its closing one. Of two pairs that overlap, one is left out."""
    ends = {}
    unclosed: list[tuple[int, Hashable]] = []
    counts: Counter[Hashable] = Counter()
    for index, bracket in enumerate(brackets):
        if bracket and bracket.opens:
            unclosed.append((index, bracket.name))
            counts[bracket.name] += 1
        while bracket and not bracket.opens and counts[bracket.name]:
            start, name = unclosed.pop()
            counts[name] -= 1
            if name == bracket.name:
                ends[start] = index
                break
    return ends
