"""The dataset of classification: a text, a pair of texts, a parse tree or an image, with a label."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify, shortened
from zhuyi.data import drop_reasons
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.columns import Kind, Part
from zhuyi.data.corpus import Corpus, is_path
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.labels import label_key, label_normalizer
from zhuyi.data.lines import read_lines
from zhuyi.data.trees import MalformedTreeError, Node, labels_in, leaves, looks_like_tree, parse_tree, without_brackets
from zhuyi.data.windows import windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, TaskDataset
from zhuyi.datasets.media import IMAGE_COLUMN, MediaDataset
from zhuyi.errors import InputError
from zhuyi.languages import Languages
from zhuyi.tokenization.base import SpecialTokens, Tokenizer
from zhuyi.tokenization.sentencepiece import END

_TEXT_NAMES = "text sentence sentence1 text1 text_a premise question1 review content 文本 句子 评论 内容 句子1"
_LABEL_NAMES = "label labels gold_label 标签 class category sentiment polarity intent emotion target 类别 分类 情感"
_LABEL_COLUMN = Part("label", _LABEL_NAMES, Kind.LABEL)
_TEXT_COLUMNS = (
    Part("text", _TEXT_NAMES),
    Part("pair", "pair text_pair sentence2 text2 text_b hypothesis question2 句子2", optional=True),
    _LABEL_COLUMN,
)
# In QNLI and BoolQ the question comes first, so "sentence" is the second text.
_QUESTION_COLUMNS = (Part("text", "question query"), Part("pair", "sentence passage answer"), _LABEL_COLUMN)
_MAX_LISTED_CLASSES = 20
_TREE_EXAMPLE = "(3 (2 It) (4 works))"


class ClassifyDataset(TaskDataset):
    """Labelled texts. A long text is cut into chunks, and each chunk is a row with the text's label.

    For a Tree-LSTM, a row has the position and the label id of each labelled node.
    """

    has_classes = True

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        trees = _read_tree_files(sources, options, notify)
        if trees:
            return trees
        examples = read_examples(sources, options, notify, _QUESTION_COLUMNS, _TEXT_COLUMNS)
        usable = [example for example in examples if not example.problem]
        if all(looks_like_tree(example.text("text")) for example in usable):
            for example in usable:
                example.parts["tree"] = example.parts["text"]
                example.parts["text"] = [without_brackets(example.text("tree"))]
        return [
            example._replace(problem=drop_reasons.SEVERAL_LABELS) if len(example.parts["label"]) > 1 else example
            for example in examples
        ]

    def corpora(
        self, sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages
    ) -> list[Corpus]:
        """Read the examples, and list their classes."""
        corpora = super().corpora(sources, options, notify, languages)
        for corpus in corpora:
            sizes = Counter(example.text("label") for example in corpus.examples if not example.problem)
            listed = [f"{shortened(label, 40)} ({size:,})" for label, size in sizes.most_common(_MAX_LISTED_CLASSES)]
            if len(sizes) > _MAX_LISTED_CLASSES:
                listed.append(f"and {len(sizes) - _MAX_LISTED_CLASSES:,} more")
            if listed:
                notify(f"Classes in {corpus.name}: {', '.join(listed)}.")
        return corpora

    def sides(self, example: Example) -> tuple[str, str]:
        texts = [example.text("text"), example.text("pair")]
        return "\t".join(text for text in texts if text), example.text("label")

    def labels(self, example: Example) -> Iterator[tuple[str, str]]:
        yield label_key(example.text("label")), example.place

    def label_names(self, examples: Iterable[Example], include_nodes: bool = False) -> list[str]:
        labels = set()
        for example in examples:
            labels.add(example.text("label"))
            if include_nodes:
                labels.update(labels_in(example.text("tree")))
        return sorted(labels)

    def label_count(self, rows: EncodedPairs) -> int:
        # A target has 2 entries for the label of a text, or 1 + 2n for n labels in a tree.
        return int(np.sum(rows.target.lengths // 2))

    def encode_examples(self, examples: Iterable[Example], config: EncodingConfig) -> Iterator[EncodedExample]:
        label_ids = config.label_ids
        as_model_spells = label_normalizer(config.labels)
        for example in examples:
            label = as_model_spells(example.text("label"))
            if config.reads_trees:
                yield _encode_tree(example, label, label_ids, config)
            elif label in label_ids:
                yield _encode_text(example, label_ids[label], config)
            else:
                yield EncodedExample([], drop_reasons.UNKNOWN_LABEL)


class ImageClassifyDataset(MediaDataset):
    """Labelled images. They are read for evaluation only."""

    file_column = IMAGE_COLUMN
    text_column = _LABEL_COLUMN


# Texts and pairs of texts.


def _encode_text(example: Example, label_id: int, config: EncodingConfig) -> EncodedExample:
    first = config.source.encode(example.text("text"))
    second = config.source.encode(example.text("pair"))
    if not first:
        return EncodedExample([])
    max_tokens = config.max_text_tokens(2 if second else 1)
    chunks = split_into_chunks(first, second, config.source.special_tokens, max_tokens)
    return EncodedExample([(ids, [second_start or 0, label_id]) for ids, second_start in chunks])


def split_token_budget(first_length: int, second_length: int, max_tokens: int) -> tuple[int, int]:
    """Share `max_tokens` between two texts: each may have half, and whatever the other does not need."""
    half = max_tokens // 2
    return max(half, max_tokens - second_length), max(max_tokens - half, max_tokens - first_length)


def split_into_chunks(
    first: list[int], second: list[int], special_tokens: SpecialTokens, max_tokens: int
) -> list[tuple[list[int], int | None]]:
    """Cut a text or a pair into chunks that fit the model. Each has special tokens, and its second text's start."""
    if not second:
        return [(special_tokens.around(chunk)[0], None) for chunk in _cut(first, max_tokens)]
    max_first, max_second = split_token_budget(len(first), len(second), max_tokens)
    first_chunks = _cut(first, max_first)
    second_chunks = _cut(second, max_second)
    # Both texts advance at the same relative pace, so the one with fewer chunks repeats some.
    count = max(len(first_chunks), len(second_chunks))
    chunks: list[tuple[list[int], int | None]] = []
    for index in range(count):
        first_chunk = first_chunks[index * len(first_chunks) // count]
        second_chunk = second_chunks[index * len(second_chunks) // count]
        chunks.append(special_tokens.around(first_chunk, second_chunk))
    return chunks


def _cut(ids: list[int], size: int) -> list[list[int]]:
    return [ids[window.start : window.stop] for window, _ in windows(len(ids), size, overlap=0)]


# Parse trees.


def _read_tree_files(sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
    """Read files with a bracketed tree on each line, as the Stanford Sentiment Treebank has. Others give nothing."""
    if not all(is_path(source) and not is_table(Path(source)) for source in sources):
        return []
    files = [(str(source), read_lines(Path(source).expanduser(), options, notify)) for source in sources]
    if not all(_are_mostly_trees(lines) for _, lines in files):
        return []
    examples = []
    for file, lines in files:
        examples += [_tree_example(file, number, line) for number, line in enumerate(lines, 1) if line.strip()]
    return examples


def _are_mostly_trees(lines: Sequence[str]) -> bool:
    trees = sum(looks_like_tree(line) for line in lines)
    non_empty = sum(1 for line in lines if line)
    return trees > non_empty / 2


def _tree_example(file: str, number: int, line: str) -> Example:
    """Make an example whose text is the tree's leaves, and whose label is its root's."""
    try:
        nodes = parse_tree(line)
    except MalformedTreeError as fault:
        raise InputError(
            f"{file}, line {number:,} has {fault}. Each line is a tree, such as {_TREE_EXAMPLE}."
        ) from None
    label = nodes[-1].label or ""
    parts = {"text": [" ".join(leaves(nodes))], "label": [label], "tree": [line]}
    return Example(file, number, parts, None if label else drop_reasons.UNLABELLED_ROOT)


def tree_tokens(nodes: Sequence[Node], tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """Encode a binary tree as a shift-reduce sequence, and return it with the position of each node.

    The end token stands for a reduce. The subwords of a leaf are joined from the left.
    """
    ids: list[int] = []
    positions = []
    for node in nodes:
        if node.word is None:
            ids.append(END)
        else:
            first, *others = tokenizer.encode(node.word) or [tokenizer.unknown or 0]
            ids.append(first)
            for subword in others:
                ids += [subword, END]
        positions.append(len(ids) - 1)
    return ids, positions


def _encode_tree(
    example: Example, root_label: str, label_ids: Mapping[str, int], config: EncodingConfig
) -> EncodedExample:
    try:
        nodes = parse_tree(example.text("tree"))
    except MalformedTreeError:
        raise InputError(f"{example.place} is no tree. tree-lstm learns from lines such as {_TREE_EXAMPLE}.") from None
    nodes[-1] = nodes[-1]._replace(label=root_label)
    ids, positions = tree_tokens(nodes, config.source)
    labels = []
    for node, position in zip(nodes, positions, strict=True):
        if node.label is not None and node.label in label_ids:
            labels += [position, label_ids[node.label]]
    if len(ids) > config.max_length or not labels:
        return EncodedExample([], drop_reasons.too_long("a tree", config.max_length))
    return EncodedExample([(ids, [0, *labels])])
