"""Dropping unusable examples from the training data, and holding out a validation set.

Every dropped example is recorded in `Selection.reasons`, which the training report and `zhuyi dropped` show. The
reasons are in `data/drop_reasons.py`. One is given in one of three places, and the first that applies is kept:

1. A reader, which sets the `problem` of a row or an example, such as "not valid JSON" or "no label".
2. This module, for a pair with an empty side.
3. Encoding, in the task's module in `datasets/`: mostly an example with too many tokens. An `EncodedExample` with
   no rows is dropped, by default for `NO_TOKENS`. `runs/data.py` passes these to `Selection.drop`, also where
   `runs/large_corpus.py` did the encoding.
"""

import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zhuyi.data import drop_reasons
from zhuyi.data.corpus import Corpus
from zhuyi.data.encodings import printable
from zhuyi.data.example import Example
from zhuyi.data.misalignment import find_misalignment
from zhuyi.data.spool import spooled
from zhuyi.errors import InputError, pluralize, warn

_EXAMPLES_PER_HELD_OUT = 20
_MAX_HELD_OUT = 1000
_MIN_CLASS_SIZE_TO_HOLD_OUT = 5


def fingerprints(pairs: Iterable[tuple[str, str]]) -> NDArray[np.uint64]:
    """Hash each pair to 64 bits, to recognise it later without keeping its text."""
    texts = (f"{source.strip()}\n{target.strip()}".encode(errors="replace") for source, target in pairs)
    return np.fromiter((int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) for text in texts), np.uint64)


class Selection:
    """The pairs of several corpora under one index, with a record of which are dropped and why."""

    def __init__(
        self,
        corpora: Sequence[Corpus],
        noun: str = "pair",
        hash_pairs: Callable[[Iterable[tuple[str, str]]], NDArray[np.uint64]] = fingerprints,
    ) -> None:
        """Drop the pairs that are unusable as read. `noun` is what messages call one of them."""
        self.corpora = corpora
        self.noun = noun
        self._hash_pairs = hash_pairs
        self.sources = spooled(text.strip() for corpus in corpora for text in corpus.sources)
        self.targets = spooled(text.strip() for corpus in corpora for text in corpus.targets)
        self.reasons: dict[int, str] = {}
        """Why a pair is dropped, by its index."""
        for offset, corpus in self._corpora_with_offsets():
            for index, reason in _reasons_to_drop(corpus).items():
                self.reasons[offset + index] = reason
        self._require_some_left()

    def __len__(self) -> int:
        """Return the number of pairs, including those that are dropped."""
        return len(self.sources)

    @property
    def kept(self) -> NDArray[np.bool_]:
        """A mask of the pairs that are not dropped."""
        kept = np.ones(len(self), bool)
        kept[list(self.reasons)] = False
        return kept

    @functools.cached_property
    def fingerprints(self) -> NDArray[np.uint64]:
        """A hash of every pair, including those that are dropped."""
        return self._hash_pairs(zip(self.sources, self.targets, strict=True))

    def examples(self, mask: NDArray[np.bool_]) -> Iterator[Example]:
        """Yield the examples that a boolean mask selects."""
        for offset, corpus in self._corpora_with_offsets():
            indices = np.flatnonzero(mask[offset : offset + len(corpus)])
            yield from map(corpus.example, map(int, indices))

    def drop(self, reasons: Mapping[int, str]) -> None:
        """Drop more pairs, given the reason for each by its index. One that is dropped already keeps its reason."""
        self.reasons = {**reasons, **self.reasons}
        self._require_some_left()

    def summary(self) -> str:
        """Count the dropped pairs by reason, as in "3 with an empty side, 1 with a total"."""
        counts = Counter(self.reasons.values())
        return ", ".join(f"{count:,} with {reason}" for reason, count in counts.most_common())

    def dropped(self) -> Iterator[dict[str, Any]]:
        """Yield a record of each dropped pair, in the order of the files. `zhuyi dropped` prints these."""
        for offset, corpus in self._corpora_with_offsets():
            for index in sorted(index for index in self.reasons if offset <= index < offset + len(corpus)):
                yield {
                    "file": printable(corpus.name),
                    "line": corpus.lines[index - offset],
                    "reason": self.reasons[index],
                    "source": printable(self.sources[index]),
                    "target": printable(self.targets[index]),
                }

    def _corpora_with_offsets(self) -> Iterator[tuple[int, Corpus]]:
        """Yield each corpus with the index of its first pair."""
        offset = 0
        for corpus in self.corpora:
            yield offset, corpus
            offset += len(corpus)

    def _require_some_left(self) -> None:
        if len(self.reasons) == len(self):
            names = " and ".join(corpus.name for corpus in self.corpora)
            raise InputError(f"No usable {self.noun} is left in {names}: {self.summary()}.")


def _reasons_to_drop(corpus: Corpus) -> dict[int, str]:
    """Return why each unusable pair of a corpus is dropped, by its index."""
    if corpus.examples:  # Their reader has checked for missing fields.
        return corpus.problems
    reasons = {}
    for index, (source, target) in enumerate(zip(corpus.sources, corpus.targets, strict=True)):
        if not source.strip() or not target.strip():
            reasons[index] = drop_reasons.EMPTY_SIDE
    return reasons | corpus.problems


def warn_if_misaligned(corpora: Sequence[Corpus]) -> None:
    """Warn of each parallel corpus whose sides seem shifted against each other. Nothing is dropped for this."""
    for corpus in corpora:
        if corpus.examples:
            continue
        shift = find_misalignment(corpus.sources, corpus.targets)
        if shift is None:
            continue
        direction = "below" if shift.offset > 0 else "above"
        warn(
            f"The sides seem to be misaligned near {corpus.place(shift.first)}: from there to about line "
            f"{corpus.lines[shift.last]:,}, each source fits the target {abs(shift.offset)} {direction} it better "
            "than its own. Look for a line that one side has lost."
        )


def warn_if_trained_on(tested: NDArray[np.uint64], trained: NDArray[np.uint64], noun: str) -> None:
    """Warn if some fingerprints of a test set are among those of the training data."""
    seen = int(np.isin(tested, trained).sum())
    if seen:
        warn(f"{seen:,} of the {pluralize(len(tested), noun)} were in the training data, which flatters the scores.")


def hold_out(selection: Selection, by_class: bool = False) -> NDArray[np.bool_]:
    """Return a mask of the examples to validate on: a twentieth of those that are kept, and 1,000 at most.

    Examples with the same source stay together, so that no source is in both sets. With `by_class`, each target is
    a class label and the split is stratified. The choice does not depend on the run's seed.
    """
    kept = np.flatnonzero(selection.kept)
    size = min(_MAX_HELD_OUT, max(1, len(kept) // _EXAMPLES_PER_HELD_OUT))
    rng = np.random.default_rng(0)
    if by_class:
        held_out = _sample_sources_by_class(selection, rng.permutation(kept).tolist(), size)
    else:
        held_out = _sample_sources(selection, rng.choice(kept, size, replace=False).tolist())
        if not held_out:  # Every source that was drawn has too many copies.
            held_out = {_rarest_source(selection, kept)}
    return selection.kept & np.fromiter(map(held_out.__contains__, selection.sources), bool, len(selection))


def _sample_sources(selection: Selection, drawn_indices: list[int]) -> set[str]:
    """Choose among the sources of the drawn examples, so that with their copies they are no more than were drawn."""
    candidates = dict.fromkeys(selection.sources[index] for index in drawn_indices)
    copies = Counter(filter(candidates.__contains__, selection.sources))
    return _take_sources(candidates, copies, len(drawn_indices))


def _sample_sources_by_class(selection: Selection, shuffled_indices: list[int], size: int) -> set[str]:
    """Choose sources from each class in proportion to its size. Every class keeps an example for training."""
    sources_by_class: dict[str, list[str]] = {}
    for index in shuffled_indices:
        sources_by_class.setdefault(selection.targets[index], []).append(selection.sources[index])

    copies = Counter(selection.sources)
    held_out: set[str] = set()
    for sources in sources_by_class.values():
        quota = round(size * len(sources) / len(shuffled_indices))
        if len(sources) >= _MIN_CLASS_SIZE_TO_HOLD_OUT:
            quota = max(quota, 1)
        held_out |= _take_sources(dict.fromkeys(sources), copies, min(quota, len(sources) - 1))

    # A source may have several labels, so a class can lose all its examples to the quotas of others.
    given_back = {sources[0] for sources in sources_by_class.values() if held_out.issuperset(sources)}
    return held_out - given_back


def _take_sources(candidates: Iterable[str], copies: Counter[str], quota: int) -> set[str]:
    """Take distinct sources in order, skipping any whose copies would exceed the quota of examples."""
    taken = set()
    for source in candidates:
        if copies[source] <= quota:
            taken.add(source)
            quota -= copies[source]
    return taken


def _rarest_source(selection: Selection, indices: NDArray[np.int64]) -> str:
    copies = Counter(selection.sources)
    return min((selection.sources[int(index)] for index in indices), key=copies.__getitem__)
