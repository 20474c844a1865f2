"""Sentences with a tag on each word. A model learns them as BIO, whatever the file's scheme."""

import bisect
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.conll import breaks, entities, has_spans, prefixes_of, read_tagged, running
from zhuyi.data.example import Example
from zhuyi.data.windows import windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, Row, TaskDataset
from zhuyi.errors import pluralize, warn
from zhuyi.text.spans import Span
from zhuyi.text.words import splits_word
from zhuyi.tokenization.base import Tokens

Words = list[tuple[Span, int]]
"""Each word, and its first token, whose tag it takes."""


class TagDataset(TaskDataset):
    """A row's second side has the place and the label's number of each word, in turn."""

    noun = "sentence"

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        sentences = read_tagged(sources, options, notify)
        prefixes = prefixes_of([sentence.parts["tags"] for sentence in sentences])
        if broken := [(it, place) for it in sentences for place in breaks(it.parts["tags"], prefixes)]:
            named = (
                f"{_place(it, at)} ({' '.join(it.parts['tags'][max(0, at - 1) : at + 1])})" for it, at in broken[:5]
            )
            warn(
                f"The tag sequence is broken in {pluralize(len(broken), 'place')}: {'; '.join(named)}. An entity is "
                "taken to begin where none goes on, and to end where its tags stop."
            )
        return sentences

    def sides(self, example: Example) -> tuple[str, str]:
        return running(example.parts["words"])[0], example.text("tags")

    def labels(self, example: Example) -> Iterator[tuple[str, str]]:
        return ((entity.label, _place(example, entity.first)) for entity in entities(example.parts["tags"]))

    def label_count(self, rows: EncodedPairs) -> int:
        return int(np.sum(rows.target.lengths // 2))

    def outputs(self, examples: Iterable[Example], of_nodes: bool = False) -> list[str]:
        examples = list(examples)
        tags = {tag for example in examples for tag in example.parts["tags"]}
        if not has_spans(tags):
            return sorted(tags)
        return ["O", *(f"{prefix}-{label}" for label in super().outputs(examples) for prefix in "BI")]

    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        numbers, room = (
            {label: number for number, label in enumerate(encoding_config.labels)},
            encoding_config.max_length,
        )
        for example in examples:
            tokens, tags = _tagged_tokens(example, encoding_config)
            known = [(token, numbers[tag]) for token, tag in tags.items() if tag in numbers]
            rows: list[Row] = []
            for seen, own in windows(len(tokens), room, room // 4):
                ids, start = encoding_config.source.frame.around(tokens.ids[seen.start : seen.stop])
                wanted = [it for token, tag in known if token in own for it in (start + token - seen.start, tag)]
                rows += [(ids, [0, *wanted])] * bool(wanted)
            yield EncodedExample(rows)


def _place(sentence: Example, word: int) -> str:
    is_columns = sentence.file != "a list" and not re.search(r"\.(jsonl?|ndjson|parquet)(\.\w+)?$", sentence.file)
    return sentence._replace(line=sentence.line + word * is_columns).place


def _tagged_tokens(example: Example, encoding_config: EncodingConfig) -> tuple[Tokens, dict[int, str]]:
    """The tag of each token that begins a word: by the file, or by `found_words`, which parts "U.S." in four."""
    text, spans = running(example.parts["words"])
    tokens, in_spans = encoding_config.source.locate(text), has_spans(encoding_config.labels)
    firsts = {token: span.start for span, token in (*found_words(tokens), *given_words(tokens, spans))}
    found = entities(example.parts["tags"])
    starts, tags, last = [spans[entity.first].start for entity in found], {}, None
    for token, start in sorted(firsts.items()):
        index = bisect.bisect_right(starts, start) - 1
        entity = found[index] if index >= 0 and start < spans[found[index].end - 1].end else None
        prefix = ("I-" if entity == last else "B-") * in_spans
        tags[token], last = prefix + entity.label if entity else "O", entity
    return tokens, tags


def found_words(tokens: Tokens) -> Words:
    """Of text as people write it."""
    words: Words = []
    for token, (start, end) in enumerate(tokens.offsets):
        if words and (start < words[-1][0].end or (start == words[-1][0].end and splits_word(tokens.text, start))):
            words[-1] = Span(words[-1][0].start, max(end, words[-1][0].end)), words[-1][1]
        elif tokens.text[start:end].strip():
            while end < len(tokens.text) and splits_word(tokens.text, end):  # An accent may be in no token.
                end += 1
            words.append((Span(start, end), token))
    return words


def given_words(tokens: Tokens, spans: Sequence[Span]) -> Words:
    """A word of which the tokenizer leaves nothing is left out, and those that begin in one token are one."""
    ends = [end for _, end in tokens.offsets]
    words: dict[int, Span] = {}
    for span in spans:
        token = bisect.bisect_right(ends, span.start)
        if token < len(ends) and tokens.offsets[token][0] < span.end:
            words[token] = Span(words.get(token, span).start, span.end)
    return [(span, token) for token, span in words.items()]
