"""Aligning the words of a pair by a translator's cross-attention."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from zhuyi.config.errors import InputError
from zhuyi.config.languages import UNSPACED_CHARACTER
from zhuyi.config.limits import Limits
from zhuyi.config.options import Head
from zhuyi.config.tickets import interruptible
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.data.tokenizer import Frame, Tokenizer, Tokens
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.writer import Writer
from zhuyi.text.spans import Span
from zhuyi.views.links import Link, by_words, find_links
from zhuyi.views.maps import Floats

_BATCH_TOKENS = 2000


class Words(NamedTuple):
    text: str
    spans: Sequence[Span]

    @property
    def strings(self) -> list[str]:
        return [self.text[start:end] for start, end in self.spans]

    @property
    def fragments(self) -> list[bool]:
        """Which are characters of unspaced text, and so perhaps only a part of a word."""
        text = self.text
        return [
            end - start == 1 and len(UNSPACED_CHARACTER.findall(text, max(0, start - 1), end + 1)) > 1
            for start, end in self.spans
        ]


class Aligner:
    def __init__(self, writer: Writer, prompt: str, readable: Callable[[str], str]) -> None:
        self._writer, self._prompt, self.readable = writer, prompt, readable

    def links(
        self, pairs: Sequence[tuple[Words, Words]], choice: AlignmentChoice, limits: Limits, ablate: Sequence[Head] = ()
    ) -> list[list[Link] | None]:
        """For each pair; None for one that is too long."""
        found = self.weights(pairs, choice, limits, ablate)
        return [
            None if weights is None else find_links(weights, (source.fragments, target.fragments))
            for (source, target), weights in interruptible(zip(pairs, found, strict=True))
        ]

    def weights(
        self, pairs: Sequence[tuple[Words, Words]], choice: AlignmentChoice, limits: Limits, ablate: Sequence[Head] = ()
    ) -> list[Floats | None]:
        """The attention `[target words, source words]` of each pair; None for one that is too long."""
        if choice.layer >= (count := len(self._writer.module.attentions()["cross"])):
            raise InputError(
                f"--layer names {choice.layer}, but this model's cross-attention has layers 0 to {count - 1}."
            )
        model, shift = self._writer.model, len(self._prompt)
        reader, speller, longest = model.source, model.target, model.longest(limits)
        sides = [(_as_learnt(s, reader, self.readable), _as_learnt(t, speller, str)) for s, t in interruptible(pairs)]
        located = [
            (reader.locate(self._prompt + source.text), speller.locate(target.text))
            for source, target in interruptible(sides)
        ]
        numbers = [number for number, pair in enumerate(located) if max(map(len, pair)) <= longest]
        encoded = EncodedPairs(*(Sequences.of(located[number][side].ids for number in numbers) for side in (0, 1)))
        found: list[Floats | None] = [None] * len(pairs)
        rarities = self._writer.rarities()
        for batch in encoded.batches(_BATCH_TOKENS):
            with model.running(ablate):
                attention = self._writer.attention(encoded, batch)[choice.layer]
            for number, weights in zip((numbers[index] for index in batch), attention, strict=True):
                read, written = _opened(located[number][0], reader), _opened(located[number][1], speller)
                # Where "the" and "cat" both look at 猫, the rarer token is the likelier translation.
                weights = weights[choice.first_row :][: len(written), : len(read)] * rarities[written.ids, None]
                source, target = sides[number]
                words = [(start + shift, end + shift) for start, end in source.spans], target.spans
                found[number] = by_words(weights, (read.offsets, written.offsets), words)
        return found


def _opened(tokens: Tokens, tokenizer: Tokenizer) -> Tokens:
    return tokens.framed(Frame(tokenizer.frame.before))


def _as_learnt(words: Words, tokenizer: Tokenizer, readable: Callable[[str], str]) -> Words:
    """The same words, without the spaces that a word segmenter adds if the model never saw those."""
    strings = [readable(word) for word in words.strings]
    spaced = [any(map(str.isspace, words.text[a.end : b.start])) for a, b in itertools.pairwise(words.spans)]
    natural = [
        gap and not (after[:1] in ".,;:!?)" or UNSPACED_CHARACTER.match(before[-1:]) or UNSPACED_CHARACTER.match(after))
        for gap, (before, after) in zip(spaced, itertools.pairwise(strings), strict=True)
    ]

    def joined(gaps: list[bool]) -> Words:
        text, spans = "", []
        for word, gap in zip(strings, [False, *gaps], strict=False):
            text += " " * gap + word
            spans.append(Span(len(text) - len(word), len(text)))
        return Words(text, spans)

    return min(joined(spaced), joined(natural), key=lambda candidate: len(tokenizer.encode(candidate.text)))
