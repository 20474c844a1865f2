"""Parsing bracketed trees, such as `(3 (2 It) (4 works))`. Nothing here recurses, so a tree may have any depth."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_TOKEN = re.compile(r"[()]|[^() \t\r\n]+")
_LABEL = re.compile(r"\(\s*([^()\s]+)")
_NO_LABEL = "_"
_ESCAPED_BRACKETS = {"-LRB-": "(", "-RRB-": ")"}  # As in Penn Treebank.
_NESTED_START = r"\s*\(\s*[^()\s]*\s*\("
_SINGLE_LEAF = r"\s*\([^()\s]+ [^()\s]+\)\s*$"


class Node(NamedTuple):
    """A node of a binary tree. A tree is the list of its nodes in post-order."""

    label: str | None
    word: str | None = None
    """The word of a leaf. Any other node has two children."""


_UNLABELLED_PARENT = Node(None)


class MalformedTreeError(ValueError):
    """The text is not a well-formed bracketed tree."""


def looks_like_tree(line: str) -> bool:
    return bool(re.match(f"{_NESTED_START}|{_SINGLE_LEAF}", line))


def labels_in(text: str) -> set[str]:
    """Return the node labels of a tree, even of a malformed one."""
    return set(_LABEL.findall(text)) - {_NO_LABEL}


def without_brackets(text: str) -> str:
    """Return the words of a tree as plain text, even of a malformed one."""
    words = re.findall(r"[^()\s]+", _LABEL.sub(" ", text))
    return " ".join(_ESCAPED_BRACKETS.get(word, word) for word in words)


def parse_tree(text: str) -> list[Node]:
    """Parse a bracketed tree, and binarise it.

    More than two children are joined from the left by nodes with no label. An only child takes its parent's label.
    """
    nodes: list[Node] = []
    open_labels: list[str | None] = []  # One for each bracket that is open.
    child_counts = [0]  # Likewise, after a first entry that counts the roots.

    def finish_child() -> None:
        child_counts[-1] += 1
        if child_counts[-1] > 1:
            nodes.append(_UNLABELLED_PARENT)

    previous = ""
    for match in _TOKEN.finditer(text):
        token = match[0]
        if not open_labels:
            if token == ")":
                raise _malformed("a bracket that closes nothing", match)
            if token != "(" or child_counts[0] > 0:
                raise _malformed("text outside the tree", match)

        if token == "(":
            open_labels.append(None)
            child_counts.append(0)
        elif token == ")":
            label = open_labels.pop()
            child_count = child_counts.pop()
            if child_count == 0:
                raise _malformed("a node with no word", match)
            if label:
                nodes[-1] = nodes[-1]._replace(label=label)
            finish_child()
        elif previous == "(":
            open_labels[-1] = None if token == _NO_LABEL else token
        else:
            nodes.append(Node(None, _ESCAPED_BRACKETS.get(token, token)))
            finish_child()
        previous = token

    if open_labels:
        raise MalformedTreeError("a bracket that is never closed")
    if not nodes:
        raise MalformedTreeError("no tree")
    return nodes


def _malformed(fault: str, match: re.Match[str]) -> MalformedTreeError:
    return MalformedTreeError(f"{fault} at character {match.start() + 1:,}")


def balanced_tree(words: Sequence[str]) -> list[Node]:
    """Build a balanced binary tree over words, for a text that comes with no parse."""
    nodes: list[Node] = []
    subtree_sizes: list[int] = []  # Of the subtrees that have no parent yet.
    for word in words:
        nodes.append(Node(None, word))
        size = 1
        while subtree_sizes and subtree_sizes[-1] == size:
            size += subtree_sizes.pop()
            nodes.append(_UNLABELLED_PARENT)
        subtree_sizes.append(size)
    nodes += [_UNLABELLED_PARENT for _ in subtree_sizes[1:]]
    return nodes


def leaves(nodes: Sequence[Node]) -> list[str]:
    """Return the words of a tree."""
    return [node.word for node in nodes if node.word is not None]


def node_spans(nodes: Sequence[Node]) -> Iterator[range]:
    """Yield the span of each node, as the indices of the leaves below it."""
    stack: list[range] = []
    for node in nodes:
        if node.word is None:
            right = stack.pop()
            left = stack.pop()
            stack.append(range(left.start, right.stop))
        else:
            leaf_index = stack[-1].stop if stack else 0
            stack.append(range(leaf_index, leaf_index + 1))
        yield stack[-1]
