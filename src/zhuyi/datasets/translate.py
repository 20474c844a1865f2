"""The dataset of translation: parallel sentences."""

import dataclasses
import itertools
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data import drop_reasons
from zhuyi.data.chat import ChatTemplate, message
from zhuyi.data.corpus import Corpus, read_corpora
from zhuyi.data.example import Example
from zhuyi.datasets.augmentation import Pair, synthetic_pairs
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.datasets.chat import encode_dialogue
from zhuyi.languages import Languages
from zhuyi.text.lexicon import Lexicon
from zhuyi.text.masking import Masker, Slot
from zhuyi.text.pairs import mask_pair
from zhuyi.tokenization.base import Tokenizer
from zhuyi.tokenization.pretrained import LANGUAGE_TAG

BLOCK_SIZE = 10_000
"""How many pairs are encoded, and aligned for augmentation, at once."""
# This share of the pairs stays unmasked, so that the model also works on plain text, as it must when exported.
_PLAIN_SHARE = 0.1
# This share of the pairs starts at a random placeholder instead of the first, so that all placeholders are learnt.
_ROTATED_SHARE = 0.25


class TranslateDataset(TaskDataset):
    """Sentence pairs. A pair that is too long is dropped, since a truncated side would not match the other."""

    noun = "pair"

    def corpora(
        self, sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages
    ) -> list[Corpus]:
        return read_corpora(sources, options, notify, languages)

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        corpora = read_corpora(sources, options, notify)
        return [corpus.example(index) for corpus in corpora for index in range(len(corpus))]

    def sides(self, example: Example) -> tuple[str, str]:
        return example.text("source"), example.text("target")

    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        pairs = map(self.sides, examples)
        while block := list(itertools.islice(pairs, BLOCK_SIZE)):
            if isinstance(config.template, ChatTemplate):
                yield from _encode_exchanges(block, config)
            elif config.masker:
                yield from _encode_masked(block, config, config.masker)
            else:
                yield from _encode_plain(block, config)


def training_masker(source: Tokenizer, languages: Languages) -> Masker:
    """Create the masker for training data, in which no character counts as unseen."""
    lexicon = Lexicon(source.encode, source.unknown, None, source.has_words)
    return Masker(lexicon, languages, is_trained=True)


def encode_exchange(source: str, target: str, config: EncodingConfig) -> tuple[list[int], list[int]]:
    """Encode a pair for a chat model: the tokens that ask for its translation, and those of the reply."""
    assert isinstance(config.template, ChatTemplate)
    template = config.template.without_thinking()
    request = message("user", config.prompt + source)
    unlimited = dataclasses.replace(config, template=template, max_length=sys.maxsize)
    rows = encode_dialogue([request, message("assistant", target)], unlimited).rows
    reply = [token for ids, (start, end) in rows for token in ids[start:end]]
    return template.tokens([request]).ids, reply


def _encode_exchanges(block: Sequence[Pair], config: EncodingConfig) -> Iterator[EncodedExample]:
    """Encode each pair as one row of a chat model. The loss covers only the translation."""
    for source, target in block:
        prompt, reply = encode_exchange(source, target, config)
        length = len(prompt) + len(reply)
        if length <= config.max_length:
            yield EncodedExample([(prompt + reply, [len(prompt), length])])
        else:
            yield EncodedExample([], drop_reasons.too_long("a pair with its prompt", config.max_length))


def _encode_plain(block: Sequence[Pair], config: EncodingConfig) -> Iterator[EncodedExample]:
    """Encode pairs as they are. A source gets the prompt, unless it has a language tag such as `>>deu<<` already."""
    language_tags = getattr(config.source, "tags", ())
    prefixes = (*language_tags, config.prompt) if config.prompt else tuple(language_tags)
    pairs = []
    for source, target in block:
        has_tag = language_tags and LANGUAGE_TAG.match(source)
        pairs.append((source if has_tag else config.prompt + source, target))

    for (source, _), row in zip(pairs, _encode_pairs(pairs, config), strict=True):
        if len(language_tags) > 1 and not source.startswith(prefixes):
            yield EncodedExample([], drop_reasons.NO_LANGUAGE_TAG)
        elif _fits(row, config):
            yield EncodedExample([row])
        else:
            yield EncodedExample([], drop_reasons.too_long("a side", config.max_length))


def _encode_masked(block: Sequence[Pair], config: EncodingConfig, masker: Masker) -> Iterator[EncodedExample]:
    """Encode pairs with placeholders for their protected spans. Augmentation adds a synthetic row to some."""
    pairs = _mask_pairs(block, masker, config.augments)
    rows = _encode_pairs(pairs, config)
    synthetic_rows = {}
    if config.augments:
        synthetic = synthetic_pairs(pairs, rows, (config.source, config.target), masker)
        synthetic_rows = dict(zip(synthetic, _encode_pairs(list(synthetic.values()), config), strict=True))

    for index, row in enumerate(rows):
        if not _fits(row, config):
            yield EncodedExample([], drop_reasons.too_long("a side", config.max_length))
        elif index in synthetic_rows and _fits(synthetic_rows[index], config):
            yield EncodedExample([row, synthetic_rows[index]])
        else:
            yield EncodedExample([row])


def _mask_pairs(block: Sequence[Pair], masker: Masker, augments: bool) -> list[Pair]:
    """Mask each pair. With `augments`, some stay plain, and some start at a random placeholder."""
    rng = random.Random(0)
    pairs = []
    for source, target in block:
        is_plain = False
        first_symbol = 0
        if augments:
            draw = rng.random()
            is_plain = draw < _PLAIN_SHARE
            if draw < _PLAIN_SHARE + _ROTATED_SHARE:
                first_symbol = rng.randrange(len(Slot.TEXT.value))
        masked = None if is_plain else mask_pair(masker, source, target, first_symbol)
        pairs.append((masked.source.text, masked.target) if masked else (source, target))
    return pairs


def _encode_pairs(pairs: Sequence[Pair], config: EncodingConfig) -> list[Row]:
    sources = config.source.encode_all([source for source, _ in pairs])
    targets = config.target.encode_all([target for _, target in pairs])
    return list(zip(sources, targets, strict=True))


def _fits(row: Row, config: EncodingConfig) -> bool:
    source, target = row
    return len(source) <= config.max_length and len(target) <= config.max_length
