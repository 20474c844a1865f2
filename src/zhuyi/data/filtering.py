"""Choosing the pairs that training uses, and accounting for every one that it does not."""

import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zhuyi.data import spool
from zhuyi.data.corpus import Corpus
from zhuyi.data.encodings import printable
from zhuyi.data.example import Example
from zhuyi.data.misalignment import find_misalignment
from zhuyi.errors import InputError, warn


@dataclass
class Selection:
    """The pairs of some corpora, in one numbering, without the spaces around each text."""

    corpora: Sequence[Corpus]
    noun: str = "pair"
    identify: Callable[[Iterable[tuple[str, str]]], NDArray[np.uint64]] | None = None
    """In the place of `fingerprints`."""
    sources: Sequence[str] = field(init=False)
    targets: Sequence[str] = field(init=False)
    reasons: dict[int, str] = field(init=False)
    """Why a pair is dropped, by its number."""

    def __post_init__(self) -> None:
        self.sources = spool.held(text.strip() for corpus in self.corpora for text in corpus.sources)
        self.targets = spool.held(text.strip() for corpus in self.corpora for text in corpus.targets)
        self.reasons, first = {}, 0
        for corpus in self.corpora:
            pairs = () if corpus.examples else enumerate(zip(corpus.sources, corpus.targets, strict=True))
            problems = {index: "an empty side" for index, (s, t) in pairs if not (s.strip() and t.strip())}
            self.reasons |= {first + index: why for index, why in (problems | corpus.problems).items()}
            first += len(corpus)
        self.drop({})

    def __len__(self) -> int:
        return len(self.sources)

    @property
    def kept(self) -> NDArray[np.bool_]:
        kept = np.ones(len(self), bool)
        kept[list(self.reasons)] = False
        return kept

    def examples(self, chosen: NDArray[np.bool_]) -> Iterator[Example]:
        first = 0
        for corpus in self.corpora:
            yield from map(corpus.example, map(int, np.flatnonzero(chosen[first : first + len(corpus)])))
            first += len(corpus)

    def drop(self, reasons: Mapping[int, str]) -> None:
        self.reasons = {**reasons, **self.reasons}
        if len(self.reasons) == len(self):
            names = " and ".join(corpus.name for corpus in self.corpora)
            raise InputError(f"No usable {self.noun} is left in {names}: {self.summary()}.")

    def summary(self) -> str:
        return ", ".join(f"{count:,} with {reason}" for reason, count in Counter(self.reasons.values()).most_common())

    def dropped(self) -> Iterator[dict[str, Any]]:
        first = 0
        for corpus in self.corpora:
            for number in sorted(n for n in self.reasons if first <= n < first + len(corpus)):
                place = {"file": printable(corpus.name), "line": corpus.lines[number - first]}
                texts = {"source": printable(self.sources[number]), "target": printable(self.targets[number])}
                yield place | {"reason": self.reasons[number]} | texts
            first += len(corpus)

    @functools.cached_property
    def fingerprints(self) -> NDArray[np.uint64]:
        return (self.identify or fingerprints)(zip(self.sources, self.targets, strict=True))


def fingerprints(pairs: Iterable[tuple[str, str]]) -> NDArray[np.uint64]:
    """Eight bytes for each pair: enough to know it again, and not to read it."""
    texts = (f"{source.strip()}\n{target.strip()}".encode(errors="replace") for source, target in pairs)
    return np.fromiter((int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) for text in texts), np.uint64)


def warn_if_misaligned(corpora: Sequence[Corpus]) -> None:
    for corpus in corpora:
        if slip := not corpus.examples and find_misalignment(corpus.sources, corpus.targets):
            distance = f"{abs(slip.offset)} {'below' if slip.offset > 0 else 'above'}"
            warn(
                f"The sides seem to slip out of step near {corpus.place(slip.first)}: from there to about line "
                f"{corpus.lines[slip.last]:,}, each source fits the target {distance} it better than its own. "
                "Look for a line that one side has lost."
            )


def hold_out(selection: Selection, by_class: bool = False) -> NDArray[np.bool_]:
    """A twentieth of the examples, 1,000 at most. Those with one source stay together, so none is in both parts.

    `by_class`, each target is a class, which gives its share: one at least if it has five, and never its last.
    """
    kept, generator = np.flatnonzero(selection.kept), np.random.default_rng(0)
    size = min(1000, max(1, len(kept) // 20))
    if by_class:
        held = _sources_by_class(selection, generator.permutation(kept).tolist(), size, Counter(selection.sources))
    else:
        drawn = dict.fromkeys(selection.sources[number] for number in generator.choice(kept, size, replace=False))
        copies, held = Counter(filter(drawn.__contains__, selection.sources)), set()
        for source in drawn:
            if copies[source] <= size:
                held.add(source)
                size -= copies[source]
        held = held or {
            min((selection.sources[int(number)] for number in kept), key=Counter(selection.sources).__getitem__)
        }
    return selection.kept & np.fromiter(map(held.__contains__, selection.sources), bool, len(selection))


def _sources_by_class(selection: Selection, order: list[int], size: int, copies: Counter[str]) -> set[str]:
    classes: dict[str, list[str]] = {}
    for number in order:
        classes.setdefault(selection.targets[number], []).append(selection.sources[number])
    held: set[str] = set()
    for sources in classes.values():
        share = max(len(sources) >= 5, round(size * len(sources) / len(order)))
        left = min(share, len(sources) - 1)
        for source in dict.fromkeys(sources):
            if copies[source] <= left:
                held.add(source)
                left -= copies[source]
    lost = {label for label, sources in classes.items() if held.issuperset(sources)}
    return held - {classes[label][0] for label in lost}
