"""Bracketed trees, such as `(3 (2 It) (4 works))`. Nothing here recurses, so a tree may have any depth."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_PART = re.compile(r"[()]|[^() \t\r\n]+")
_LABEL, _NO_LABEL = re.compile(r"\(\s*([^()\s]+)"), "_"
_BRACKETS = {"-LRB-": "(", "-RRB-": ")"}


class Node(NamedTuple):
    """A tree is a list of these in post-order."""

    label: str | None
    word: str | None = None
    """Of a leaf. Any other node has two children."""


class Malformed(ValueError):
    pass


def looks_like_tree(line: str) -> bool:
    return bool(re.match(r"\s*\(\s*[^()\s]*\s*\(|\s*\([^()\s]+ [^()\s]+\)\s*$", line))


def labels_in(text: str) -> set[str]:
    """Whatever follows an opening bracket."""
    return set(_LABEL.findall(text)) - {_NO_LABEL}


def without_brackets(text: str) -> str:
    """The words of a tree, even of a malformed one."""
    return " ".join(_BRACKETS.get(word, word) for word in re.findall(r"[^()\s]+", _LABEL.sub(" ", text)))


def parse_tree(text: str) -> list[Node]:
    """More than two children are joined from the left, by nodes with no label. One child takes its parent's label."""
    nodes: list[Node] = []
    labels: list[str | None] = []
    counts = [0]

    def count_child() -> None:
        counts[-1] += 1
        nodes.extend([Node(None)] * (counts[-1] > 1))

    last = ""
    for match in _PART.finditer(text):
        part, place = match[0], f"at character {match.start() + 1:,}"
        if not labels and (counts[0] or part != "("):
            raise Malformed(f"{'a bracket that closes nothing' if part == ')' else 'text outside the tree'} {place}")
        if part == "(":
            labels.append(None)
            counts.append(0)
        elif part == ")":
            if not counts.pop():
                raise Malformed(f"a node with no word {place}")
            nodes[-1] = nodes[-1]._replace(label=labels.pop() or nodes[-1].label)
            count_child()
        elif last == "(":
            labels[-1] = None if part == _NO_LABEL else part
        else:
            nodes.append(Node(None, _BRACKETS.get(part, part)))
            count_child()
        last = part
    if labels or not nodes:
        raise Malformed("a bracket that is never closed" if labels else "no tree")
    return nodes


def balanced_tree(words: Sequence[str]) -> list[Node]:
    """For a text that comes with none."""
    nodes: list[Node] = []
    for count, word in enumerate(words, 1):
        nodes += [Node(None, word), *[Node(None)] * ((count & -count).bit_length() - 1)]
    return nodes + [Node(None)] * max(0, len(words).bit_count() - 1)


def leaves(nodes: Sequence[Node]) -> list[str]:
    return [node.word for node in nodes if node.word is not None]


def reaches(nodes: Sequence[Node]) -> Iterator[range]:
    """The leaves below each node, by their numbers."""
    waiting: list[range] = []
    for node in nodes:
        if node.word is None:
            right, left = waiting.pop(), waiting.pop()
            waiting.append(range(left.start, right.stop))
        else:
            first = waiting[-1].stop if waiting else 0
            waiting.append(range(first, first + 1))
        yield waiting[-1]
