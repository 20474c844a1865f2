"""Looking an input up in the translation memory: whole, and then segment by segment."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from zhuyi.cancellation import interruptible
from zhuyi.text.assembly import Assembled, assemble
from zhuyi.text.memory import Match, TranslationMemory, is_translation_of_other_source
from zhuyi.text.segments import Message, Segment, Translation
from zhuyi.text.spans import Span

_NEAR_MATCHES = 3  # For each segment. Each costs two passes of the model.
_MAX_SIMILARITY_GAP = 0.08  # A match that is further behind the nearest does more harm than good.


@dataclass
class MemoryLookup:
    """What the memory has for one input. Segments are named by their index."""

    message: Message
    whole: str | None = None
    """The approved translation of the whole input."""
    approved: dict[int, str] = field(default_factory=dict)
    """The approved translations of single segments."""
    near_matches: dict[int, tuple[Match, ...]] = field(default_factory=dict)
    """For each segment that is left to the model, the entries that are similar to it, if any."""

    @property
    def has_exact_match(self) -> bool:
        return self.whole is not None or bool(self.approved)

    @property
    def covers_all(self) -> bool:
        """Whether the whole translation comes from the memory."""
        return self.has_exact_match and not self.near_matches

    @property
    def nearest(self) -> Match | None:
        """The entry that is most similar to one of the segments that are left to the model."""
        return max(self._all_matches, key=lambda match: match.similarity, default=None)

    @property
    def _all_matches(self) -> list[Match]:
        return [match for matches in self.near_matches.values() for match in matches]

    def is_repeated_by(self, output: str) -> bool:
        """Tell whether an output is the translation of a near match with another source."""
        return any(self.near_matches.values()) and is_translation_of_other_source(
            self.message.source, output, self._all_matches
        )

    def assemble(self, model_translations: Sequence[Translation]) -> Assembled:
        """Build the output from the memory's translations, and from the model's for the other segments."""
        if self.whole is not None:
            spans = (Span(0, len(self.message.source)), Span(0, len(self.whole)))
            return Assembled(self.whole, [spans], [])
        translations = dict(zip(self.near_matches, model_translations, strict=True))
        translations |= {index: [text] for index, text in self.approved.items()}
        return assemble(self.message, [translations[index] for index in range(len(translations))])


def look_up(message: Message, memory: TranslationMemory | None) -> MemoryLookup:
    """Find the exact matches of an input and of its segments, and near matches for the other segments."""
    if memory is None:
        return MemoryLookup(message, near_matches=dict.fromkeys(range(len(message.segments)), ()))
    lookup = MemoryLookup(message, memory.translation(message.source))
    if lookup.whole is not None:
        return lookup
    for index, segment in enumerate(interruptible(message.segments)):
        translation = memory.translation(segment.text)
        if translation is not None and _fits_into_message(translation, segment):
            lookup.approved[index] = translation
        else:
            lookup.near_matches[index] = _nearest_matches(segment.text, memory)
    return lookup


def _nearest_matches(text: str, memory: TranslationMemory) -> tuple[Match, ...]:
    matches = memory.near_matches(text, _NEAR_MATCHES)
    return tuple(match for match in matches if matches[0].similarity - match.similarity <= _MAX_SIMILARITY_GAP)


def _fits_into_message(translation: str, segment: Segment) -> bool:
    """Tell whether the translation of a part of a message is sure to leave the message's syntax and layout intact."""
    if any(item.kind == "printf" for item in segment.protected):  # Its arguments are numbered across the message.
        return False
    syntax = segment.reserved | {"\n", "\t"}
    return all(translation.count(character) == segment.text.count(character) for character in syntax)
