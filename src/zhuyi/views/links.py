"""Word alignment: links from attention weights, their Pharaoh format, and their error rate."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from zhuyi.config.errors import InputError
from zhuyi.views.maps import Floats

Link = tuple[int, int]
"""The index of a source word, and of a target word."""
Spans = Sequence[tuple[int, int]]
_NEAR, _FRAGMENT = 0.6, 0.3


def by_words(weights: Floats, tokens: tuple[Spans, Spans], words: tuple[Spans, Spans]) -> Floats:
    """`[target tokens, source tokens]` to `[target words, source words]`. Both pairs are source first.

    A token counts in full for each word that it overlaps, so the characters of one token get equal links.
    """
    source, target = (_overlaps(*side) for side in zip(words, tokens, strict=True))
    return (target / np.maximum(1, target.sum(1, keepdims=True))) @ weights @ source.T


def _overlaps(words: Spans, tokens: Spans) -> Floats:
    outer, inner = np.array(words).reshape(-1, 1, 2), np.array(tokens).reshape(1, -1, 2)
    shared = np.minimum(outer[..., 1], inner[..., 1]) - np.maximum(outer[..., 0], inner[..., 0])
    return (shared > 0).astype(np.float32)


def find_links(weights: Floats, fragments: tuple[Sequence[bool], Sequence[bool]]) -> list[Link]:
    """From `[target words, source words]`: the cells that are the best of their row, and near that of their column.

    So a word that only borrows another's attention, as an article does its noun's, gets no link. `fragments` says
    which source and target words are single characters of a longer word. Several of those may share one partner.
    """
    if not weights.size:
        return []
    in_row = np.where(fragments[0], _FRAGMENT, 0.999) * weights.max(1, keepdims=True)
    in_column = np.where(fragments[1], _FRAGMENT, _NEAR)[:, None] * weights.max(0, keepdims=True)
    linked = (weights >= in_row) & (weights >= in_column) & (weights > 0)
    return [(source, target) for source, target in np.argwhere(linked.T).tolist()]


def to_pharaoh(links: Iterable[Link]) -> str:
    return " ".join(f"{source}-{target}" for source, target in links)


_GOLD_LINK = re.compile(r"([0-9]{1,9})([-p?])([0-9]{1,9})")


class Gold(NamedTuple):
    sure: set[Link]
    possible: set[Link]
    """With the sure ones."""


def counts_from_one(lines: Sequence[str], sizes: Sequence[tuple[int, int]]) -> bool:
    """Whether gold links can only count from 1: no index is 0, and one would else lie just past its sentence."""
    indices = [
        (int(index), size)
        for line, pair in zip(lines, sizes, strict=True)
        for source, _, target in _GOLD_LINK.findall(line)
        for index, size in zip((source, target), pair, strict=True)
    ]
    return all(index > 0 for index, _ in indices) and any(index == size for index, size in indices)


def parse_gold(line: str, sizes: tuple[int, int], one_based: bool, place: str) -> Gold:
    """`0-1` is a sure link, and `0p1` or `0?1` a possible one. `sizes` are the words on each side."""
    gold = Gold(set(), set())
    for item in line.split():
        match = _GOLD_LINK.fullmatch(item)
        if match is None:
            raise InputError(f"{place}: cannot read {item[:30]!r} as a link. Write 0-1, or 0p1 for a possible one.")
        link = int(match[1]) - one_based, int(match[3]) - one_based
        if not all(0 <= index < size for index, size in zip(link, sizes, strict=True)):
            raise InputError(
                f"{place}: the link {item} lies outside a pair of {sizes[0]} and {sizes[1]} words, counted from "
                f"{int(one_based)}. The source's index comes first."
            )
        gold.possible.add(link)
        if match[2] == "-":
            gold.sure.add(link)
    return gold


def alignment_scores(found: Sequence[Sequence[Link]], golds: Sequence[Gold]) -> dict[str, float]:
    """Over all pairs together: precision against the possible links, and recall against the sure ones."""
    pairs = list(zip(found, golds, strict=True))
    given, sure = sum(map(len, found)), sum(len(gold.sure) for gold in golds)
    in_sure = sum(len(gold.sure.intersection(links)) for links, gold in pairs)
    in_possible = sum(len(gold.possible.intersection(links)) for links, gold in pairs)
    return {
        "precision": in_possible / max(1, given),
        "recall": in_sure / max(1, sure),
        "aer": 1 - (in_sure + in_possible) / max(1, given + sure),
    }
