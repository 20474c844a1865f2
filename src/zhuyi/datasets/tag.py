"""The dataset of token classification: sentences with a tag on each word. Any span scheme is learnt as BIO."""

import bisect
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.conll import entities, has_spans, invalid_transitions, join_words, prefixes_of, read_tagged
from zhuyi.data.example import Example
from zhuyi.data.windows import windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.errors import pluralize, warn
from zhuyi.text.spans import Span
from zhuyi.text.words import splits_word
from zhuyi.tokenization.base import Tokens

Words = list[tuple[Span, int]]
"""The characters of each word, and the index of its first token, which carries the word's tag."""
_RECORD_FILE = re.compile(r"\.(jsonl?|ndjson|parquet)(\.\w+)?$")
_MAX_LISTED = 5


class TagDataset(TaskDataset):
    """Tagged sentences. A row's labels are the position of each word's first token, each followed by its label id."""

    noun = "sentence"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        sentences = read_tagged(sources, options, notify)
        _warn_of_invalid_transitions(sentences)
        return sentences

    def sides(self, example: Example) -> tuple[str, str]:
        text, _ = join_words(example.parts["words"])
        return text, example.text("tags")

    def labels(self, example: Example) -> Iterator[tuple[str, str]]:
        for entity in entities(example.parts["tags"]):
            yield entity.label, _word_location(example, entity.first)

    def label_count(self, rows: EncodedPairs) -> int:
        return int(np.sum(rows.target.lengths // 2))  # A target has 1 + 2n entries for n words.

    def label_names(self, examples: Iterable[Example], include_nodes: bool = False) -> list[str]:
        examples = list(examples)
        tags = {tag for example in examples for tag in example.parts["tags"]}
        if not has_spans(tags):
            return sorted(tags)
        labels = ["O"]
        for entity_type in super().label_names(examples):
            labels += [f"B-{entity_type}", f"I-{entity_type}"]
        return labels

    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        label_ids = config.label_ids
        for example in examples:
            tokens, tags = _tag_tokens(example, config)
            rows: list[Row] = []
            for visible, predicted in windows(len(tokens), config.max_length, overlap=config.max_length // 4):
                ids, text_start = config.source.special_tokens.around(tokens.ids[visible.start : visible.stop])
                labels = []
                for token, tag in tags.items():
                    if token in predicted and tag in label_ids:
                        labels += [text_start + token - visible.start, label_ids[tag]]
                if labels:
                    rows.append((ids, [0, *labels]))
            yield EncodedExample(rows)


def _warn_of_invalid_transitions(sentences: Sequence[Example]) -> None:
    """Warn of tags that the file's scheme does not allow after the tag before them, such as I-PER after O."""
    prefixes = prefixes_of([sentence.parts["tags"] for sentence in sentences])
    invalid = [
        (sentence, word) for sentence in sentences for word in invalid_transitions(sentence.parts["tags"], prefixes)
    ]
    if not invalid:
        return
    listed = []
    for sentence, word in invalid[:_MAX_LISTED]:
        transition = sentence.parts["tags"][max(0, word - 1) : word + 1]
        listed.append(f"{_word_location(sentence, word)} ({' '.join(transition)})")
    warn(
        f"The tag sequence is broken in {pluralize(len(invalid), 'place')}: {'; '.join(listed)}. An entity is "
        "taken to begin where none goes on, and to end where its tags stop."
    )


def _word_location(sentence: Example, word: int) -> str:
    """Return the file and line of a word. In a CoNLL file each word has a line of its own."""
    if sentence.file == "a list" or _RECORD_FILE.search(sentence.file):
        return sentence.place
    return sentence._replace(line=sentence.line + word).place


def _tag_tokens(example: Example, config: EncodingConfig) -> tuple[Tokens, dict[int, str]]:
    """Tokenize a sentence, and return the tag of each token that begins a word, by the token's index.

    Words are both the file's and those that prediction finds in raw text, where "U.S." is four words.
    """
    text, word_spans = join_words(example.parts["words"])
    tokens = config.source.tokenize(text)
    words = words_from_tokens(tokens) + words_from_spans(tokens, word_spans)
    word_starts = {token: span.start for span, token in words}
    sentence_entities = entities(example.parts["tags"])
    entity_starts = [word_spans[entity.first].start for entity in sentence_entities]
    uses_bio = has_spans(config.labels)

    tags = {}
    previous = None
    for token, start in sorted(word_starts.items()):
        index = bisect.bisect_right(entity_starts, start) - 1
        entity = sentence_entities[index] if index >= 0 else None
        if entity and start >= word_spans[entity.end - 1].end:
            entity = None  # The last entity that began has ended before this word.

        if entity is None:
            tags[token] = "O"
        elif not uses_bio:
            tags[token] = entity.label
        elif entity == previous:
            tags[token] = f"I-{entity.label}"
        else:
            tags[token] = f"B-{entity.label}"
        previous = entity
    return tokens, tags


def words_from_tokens(tokens: Tokens) -> Words:
    """Group the tokens of raw text into words."""
    words: Words = []
    for token, (start, end) in enumerate(tokens.offsets):
        if words:
            last, first_token = words[-1]
            if start < last.end or (start == last.end and splits_word(tokens.text, start)):
                words[-1] = Span(last.start, max(end, last.end)), first_token
                continue
        if tokens.text[start:end].strip():
            while end < len(tokens.text) and splits_word(tokens.text, end):  # An accent may be in no token.
                end += 1
            words.append((Span(start, end), token))
    return words


def words_from_spans(tokens: Tokens, spans: Sequence[Span]) -> Words:
    """Find the first token of each given word. Words with no token are left out, and those that share one merge."""
    token_ends = [end for _, end in tokens.offsets]
    words: dict[int, Span] = {}
    for span in spans:
        token = bisect.bisect_right(token_ends, span.start)
        if token < len(token_ends) and tokens.offsets[token][0] < span.end:
            words[token] = Span(words.get(token, span).start, span.end)
    return [(span, token) for token, span in words.items()]
