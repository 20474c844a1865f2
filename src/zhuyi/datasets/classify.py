"""A text, or two, and a label."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zhuyi.config.options import FileOptions
from zhuyi.console import Notify, shortened
from zhuyi.data.batching import EncodedPairs
from zhuyi.data.columns import Kind, Part
from zhuyi.data.corpus import Corpus, is_path
from zhuyi.data.example import Example
from zhuyi.data.fields import read_examples
from zhuyi.data.formats import is_table
from zhuyi.data.labels import label_key, spelling_of
from zhuyi.data.lines import read_lines
from zhuyi.data.trees import Malformed, Node, labels_in, leaves, looks_like_tree, parse_tree, without_brackets
from zhuyi.data.windows import windows
from zhuyi.datasets.base import EncodedExample, EncodingConfig, TaskDataset
from zhuyi.datasets.caption import CaptionDataset
from zhuyi.datasets.media import MediaDataset
from zhuyi.errors import InputError
from zhuyi.languages import Languages
from zhuyi.tokenization.base import SpecialTokens, Tokenizer
from zhuyi.tokenization.sentencepiece import END

_TEXT_NAMES = "text sentence sentence1 text1 text_a premise question1 review content 文本 句子 评论 内容 句子1"
_LABEL_NAMES = "label labels gold_label 标签 class category sentiment polarity intent emotion target 类别 分类 情感"
LABEL = Part("label", _LABEL_NAMES, Kind.LABEL)
_MOST_LISTED = 20
_QUESTIONS = (Part("text", "question query"), Part("pair", "sentence passage answer"), LABEL)
_TEXTS = (
    Part("text", _TEXT_NAMES),
    Part("pair", "pair text_pair sentence2 text2 text_b hypothesis question2 句子2", optional=True),
    LABEL,
)


class ClassifyDataset(TaskDataset):
    """Each piece of a long text has its label, whose number is the last of a row's second side.

    For a model that reads trees, that side has the place and the label's number of each node, in turn.
    """

    has_classes = True

    def read(self, sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
        if trees := _read_trees(sources, options, notify):
            return trees
        examples = read_examples(sources, options, notify, _QUESTIONS, _TEXTS)
        if all(looks_like_tree(it.text("text")) for it in examples if not it.problem):
            for parts in (it.parts for it in examples if not it.problem):
                parts["tree"], parts["text"] = parts["text"], [without_brackets(" ".join(parts["text"]))]
        return [it._replace(problem="several labels") if it.parts["label"][1:] else it for it in examples]

    def corpora(
        self, sources: Sequence[Any], options: FileOptions, notify: Notify, languages: Languages
    ) -> list[Corpus]:
        """Read the examples, and list their classes."""
        corpora = super().corpora(sources, options, notify, languages)
        for corpus in corpora:
            sizes = Counter(example.text("label") for example in corpus.examples if not example.problem)
            listed = [f"{shortened(label, 40)} ({size:,})" for label, size in sizes.most_common(_MOST_LISTED)]
            if len(sizes) > _MOST_LISTED:
                listed.append(f"and {len(sizes) - _MOST_LISTED:,} more")
            if listed:
                notify(f"Classes in {corpus.name}: {', '.join(listed)}.")
        return corpora

    def sides(self, example: Example) -> tuple[str, str]:
        return "\t".join(filter(None, map(example.text, ("text", "pair")))), example.text("label")

    def labels(self, example: Example) -> Iterator[tuple[str, str]]:
        yield label_key(example.text("label")), example.place

    def outputs(self, examples: Iterable[Example], of_nodes: bool = False) -> list[str]:
        return sorted(
            {label for it in examples for label in (it.text("label"), *labels_in(it.text("tree") * of_nodes))}
        )

    def label_count(self, rows: EncodedPairs) -> int:
        return int(np.sum(rows.target.lengths // 2))

    def encode_examples(self, examples: Iterable[Example], encoding_config: EncodingConfig) -> Iterator[EncodedExample]:
        numbers = {label: number for number, label in enumerate(encoding_config.labels)}
        spelling = spelling_of(encoding_config.labels)
        for example in examples:
            label = spelling(example.text("label"))
            if encoding_config.reads_trees:
                yield _made_of_tree(example, label, encoding_config, numbers)
                continue
            first, second = (encoding_config.source.encode(example.text(name)) for name in ("text", "pair"))
            number = numbers.get(label)
            found = (
                pieces(first, second, encoding_config.source.frame, encoding_config.room(1 + bool(second)))
                if first
                else []
            )
            yield EncodedExample([] if number is None else [(ids, [start or 0, number]) for ids, start in found])


def _read_trees(sources: Sequence[Any], options: FileOptions, notify: Notify) -> list[Example]:
    """None, unless all sources are files with a tree on each line. Its text is its leaves, and its label its root's."""
    if not all(is_path(source) and not is_table(Path(source)) for source in sources):
        return []
    files = [(str(source), read_lines(Path(source).expanduser(), options, notify)) for source in sources]
    if not all(2 * sum(map(looks_like_tree, lines)) > sum(map(bool, lines)) for _, lines in files):
        return []
    examples = []
    for file, number, line in ((f, n, line) for f, lines in files for n, line in enumerate(lines, 1) if line.strip()):
        try:
            nodes = parse_tree(line)
        except Malformed as fault:
            raise InputError(
                f"{file}, line {number:,} has {fault}. Each line is a tree, such as (3 (2 It) (4 works))."
            ) from None
        parts = {"text": [" ".join(leaves(nodes))], "label": [nodes[-1].label or ""], "tree": [line]}
        examples.append(Example(file, number, parts, None if nodes[-1].label else "no label on its root"))
    return examples


def tree_tokens(nodes: Sequence[Node], tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """In post-order, with the end token for a join; and each node's place. A word's own tokens join from the left."""
    ids: list[int] = []
    places = []
    for node in nodes:
        first, *others = [END] if node.word is None else tokenizer.encode(node.word) or [tokenizer.unknown or 0]
        ids += [first, *(id_ for other in others for id_ in (other, END))]
        places.append(len(ids) - 1)
    return ids, places


def _made_of_tree(
    example: Example, label: str, encoding_config: EncodingConfig, numbers: dict[str, int]
) -> EncodedExample:
    try:
        nodes = parse_tree(example.text("tree"))
    except Malformed:
        raise InputError(
            f"{example.place} is no tree. tree-lstm learns from lines such as (3 (2 It) (4 works))."
        ) from None
    nodes[-1] = nodes[-1]._replace(label=label)
    ids, places = tree_tokens(nodes, encoding_config.source)
    wanted = [
        it for node, at in zip(nodes, places, strict=True) if node.label in numbers for it in (at, numbers[node.label])
    ]
    return EncodedExample(
        [(ids, [0, *wanted])] * (len(ids) <= encoding_config.max_length and bool(wanted)),
        f"a tree {encoding_config.too_long}",
    )


def rooms(first: int, second: int, room: int) -> tuple[int, int]:
    """Each of two texts has half of the room, and what the other leaves."""
    return max(room // 2, room - second), max(room - room // 2, room - first)


def pieces(first: list[int], second: list[int], frame: SpecialTokens, room: int) -> list[tuple[list[int], int | None]]:
    """What the model reads at a time, and where in it the second text begins."""

    def cut(ids: list[int], size: int) -> list[list[int]]:
        return [ids[places.start : places.stop] for places, _ in windows(len(ids), size, 0)]

    if not second:
        return [(frame.around(part)[0], None) for part in cut(first, room)]
    sides = list(map(cut, (first, second), rooms(len(first), len(second), room)))
    count = max(map(len, sides))  # Where both are long, their pieces go along together.
    return [frame.around(*(side[piece * len(side) // count] for side in sides)) for piece in range(count)]


class ImageClassifyDataset(MediaDataset):
    """For evaluation alone."""

    form = (CaptionDataset.form[0], LABEL)
