"""A text, and the text to write for it: translations and summaries."""

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.corpus import Corpus, read_corpora
from zhuyi.data.example import Example
from zhuyi.datasets.augmentation import synthetic_pairs
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.languages import Languages
from zhuyi.text.lexicon import Lexicon
from zhuyi.text.masking import Masker, Slot
from zhuyi.text.pairs import mask_pair
from zhuyi.tokenization.base import Tokenizer
from zhuyi.tokenization.pretrained import LANGUAGE_TAG

BLOCK = 10_000
"""Pairs that are encoded, and aligned for synthetic pairs, at once."""
_PLAIN_SHARE = 0.1  # Of the pairs stay unmasked, so that the model also works on plain text, as it must when exported.
_ROTATED_SHARE = 0.25  # Of the pairs begin with another symbol than the first, so that all are learnt.


class TranslateDataset(TaskDataset):
    """A pair with a side that is too long is dropped: a part of one side would not match the other."""

    noun = "pair"

    def corpora(
        self, sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages
    ) -> list[Corpus]:
        return read_corpora(sources, options, notify, languages)

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        return [it.example(index) for it in read_corpora(sources, options, notify) for index in range(len(it))]

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("source"), example.text("target")

    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        pairs, tags = map(self.sides, examples), getattr(encoding_config.source, "tags", ())
        while block := list(itertools.islice(pairs, BLOCK)):
            if encoding_config.masker:
                yield from _masked(block, encoding_config, encoding_config.masker)
                continue
            sources = [
                text if tags and LANGUAGE_TAG.match(text) else encoding_config.prompt + text for text, _ in block
            ]
            targets = encoding_config.target.encode_all([text for _, text in block])
            for text, row in zip(
                sources, zip(encoding_config.source.encode_all(sources), targets, strict=True), strict=True
            ):
                if len(tags) > 1 and not text.startswith((*tags, *filter(None, [encoding_config.prompt]))):
                    yield EncodedExample([], "no language tag that the model has")
                else:
                    yield EncodedExample(
                        [row] * (max(map(len, row)) <= encoding_config.max_length), f"a side {encoding_config.too_long}"
                    )


def training_masker(source: Tokenizer, languages: Languages) -> Masker:
    """The masker for the training data of a translator, which will have seen every character there."""
    return Masker(Lexicon(source.encode, source.unknown, None, source.has_words), languages, is_trained=True)


def _masked(
    block: Sequence[tuple[str, str]], encoding_config: EncodingConfig, masker: Masker
) -> Iterator[EncodedExample]:
    """Encode pairs with placeholders. For training, some stay plain, and some are joined by a synthetic pair."""
    generator, pairs = random.Random(0), []
    for source, target in block:
        draw = generator.random() if encoding_config.augments else 1.0
        first = generator.randrange(len(Slot.TEXT.value)) if draw < _PLAIN_SHARE + _ROTATED_SHARE else 0
        masked = mask_pair(masker, source, target, first) if draw >= _PLAIN_SHARE else None
        pairs.append((masked.source.text, masked.target) if masked else (source, target))

    def encoded(texts: Sequence[tuple[str, str]]) -> list[Row]:
        sources = encoding_config.source.encode_all([source for source, _ in texts])
        return list(zip(sources, encoding_config.target.encode_all([target for _, target in texts]), strict=True))

    rows = encoded(pairs)
    added = (
        synthetic_pairs(pairs, rows, (encoding_config.source, encoding_config.target), masker)
        if encoding_config.augments
        else {}
    )
    added_rows = dict(zip(added, encoded(list(added.values())), strict=True))
    for index, row in enumerate(rows):
        if max(map(len, row)) > encoding_config.max_length:
            yield EncodedExample([], f"a side {encoding_config.too_long}")
        elif index in added_rows and max(map(len, added_rows[index])) <= encoding_config.max_length:
            yield EncodedExample([row, added_rows[index]])
        else:
            yield EncodedExample([row])
