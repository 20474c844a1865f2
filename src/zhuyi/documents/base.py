"""What every document format implements. Formats know nothing of models."""

import abc
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, Self

from zhuyi.config.limits import Limits
from zhuyi.documents.inline import CodeIdentities
from zhuyi.errors import InputError
from zhuyi.languages import Languages


@dataclass(frozen=True)
class SourceFile:
    """The content of a document, from a file or an upload."""

    name: str
    content: bytes
    decode: Callable[[bytes], str]
    limits: Limits
    given_encoding: str | None = None
    """The encoding that the user named. It overrides one that the file declares."""

    @functools.cached_property
    def text(self) -> str:
        """The decoded content, with its line ends and any byte-order mark as they are."""
        return self.decode(self.content)

    def error(self, line: int | None, problem: str) -> InputError:
        """Make the error for a malformed file."""
        place = self.name if line is None else f"{self.name}, line {line:,}"
        return InputError(f"{place}: {problem}")


@dataclass
class Unit:
    """A text that is translated as a whole, such as a message, a paragraph or a table cell.

    It is plain text, with the format's escapes undone. The tags of `inline.InlineText` stand for inline markup.
    """

    source: str
    key: str
    """Its name or place, such as a JSON path. The same unit of a translated copy of the file has the same key."""
    line: int | None = None
    target: str | None = None
    """The translation that the file has already."""
    is_approved: bool = True
    """False if `target` is marked as a draft, such as a fuzzy PO entry. A draft is kept, but never learnt from."""
    keeps_argument_order: bool = False
    """Whether its format arguments cannot be numbered, and so must stay in order, as with Python's `%`."""
    codes: CodeIdentities = field(default_factory=dict, repr=False)
    """What its tags stand for, by which they are matched with those of a translated copy of the file."""


class Translated(NamedTuple):
    """A new translation of a unit."""

    text: str
    origin: Literal["model", "memory", "reviewer"] = "model"
    doubt: str | None = None
    """Why a reviewer should check it, in words, for the formats that have notes."""

    @property
    def is_draft(self) -> bool:
        """Whether it is marked for review, in the formats that have such a mark."""
        return self.origin == "model" or (self.origin == "memory" and self.doubt is not None)


class Document(abc.ABC):
    """A parsed file."""

    suffixes: ClassVar[tuple[str, ...]]
    is_bilingual: ClassVar[bool] = False
    """Whether one file holds both the sources and their translations."""
    is_binary: ClassVar[bool] = False
    is_catalogue: ClassVar[bool] = False
    """Whether its units have lasting keys, so that `merge` can take over an earlier translation of the file."""
    has_anchored_keys: ClassVar[bool] = False
    """Whether a text that a translated copy lacks or adds can never give its other texts the keys of wrong ones."""

    units: list[Unit]
    languages: Languages = (None, None)
    """The source and target language that the file declares."""

    @abc.abstractmethod
    def __init__(self, file: SourceFile, target_language: str | None = None) -> None:
        """Parse a file, or raise `file.error`. The target language decides which plural forms are needed."""

    @abc.abstractmethod
    def render(self, translations: Sequence[Translated | None]) -> bytes:
        """Write the file with a translation for each unit, in UTF-8. For None, a unit keeps its target, or stays as is.

        All else comes out as it went in, and whatever a translation holds stays text.
        """

    def merge(self, earlier: Self) -> None:
        """Take the targets from an earlier translation of a catalogue. `render` then loses none of its entries."""
        raise NotImplementedError
