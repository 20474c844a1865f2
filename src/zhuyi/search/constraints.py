"""Constrained decoding: phrases that each hypothesis must hold exactly once, some of them as nested pairs.

As in Post and Vilar (2018) and Hu et al. (2019), a hypothesis tracks the phrases that it has met, and may not end
before it has met all. They reserve parts of the beam for hypotheses that are further along. Here a reward does that:
every hypothesis starts in debt, and each phrase pays back its share, so that a finished one has its true score.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

_REWARD = 2.0  # Nats, for each phrase. With much more, phrases are written too early.
_LATE_PENALTY = 4.0  # Nats. For a phrase that is written where the model would rather have ended.


class Phrase(NamedTuple):
    """Other phrases are named by their index."""

    spellings: tuple[tuple[int, ...], ...]
    """The token sequences of which any one meets it."""
    parent: int | None = None
    """It may come only while this is the innermost open pair."""
    after: int | None = None
    closes: int | None = None
    """The phrase that opens the pair which this one closes."""


@dataclass(frozen=True)
class Constraints:
    """The phrases that the output for one source must hold, and the tokens that it must not."""

    phrases: tuple[Phrase, ...] = ()
    banned: tuple[int, ...] = ()
    blank: frozenset[int] = frozenset()
    """Tokens that leave a pair empty."""

    def __bool__(self) -> bool:
        return bool(self.phrases or self.banned)


class _Progress(NamedTuple):
    met: frozenset[int] = frozenset()
    innermost: int | None = None
    """The open pair."""
    is_empty: bool = False
    """Whether nothing stands in that yet."""
    begun: tuple[int, ...] = ()
    """The last tokens, if they begin a phrase."""


class _State:
    """A node of the automaton of one source's constraints. Nodes are made as hypotheses reach them."""

    def __init__(self, constraints: Constraints, progress: _Progress, nodes: dict[_Progress, "_State"]) -> None:
        self._constraints, self._progress, self._nodes = constraints, progress, nodes
        self._successors: dict[int, _State] = {}
        self._completed: dict[int, int] = {}
        banned, advancing = set(constraints.banned), defaultdict(set)
        for index, phrase in enumerate(constraints.phrases):
            is_allowed = self._allows(index)
            for spelling in phrase.spellings:
                length = _overlap(progress.begun, spelling)
                if is_allowed:
                    advancing[length].add(spelling[length])
                if length == len(spelling) - 1 and is_allowed:
                    self._completed.setdefault(spelling[-1], index)
                elif length == len(spelling) - 1:
                    banned.add(spelling[-1])
        self.banned = _array(banned - self._completed.keys())
        self.advancing = _array(advancing[max(advancing, default=0)] - set(self.banned.tolist()))
        """The tokens that go on with the phrase that is furthest along, or begin one."""
        self.completing = _array(self._completed)
        unmet = [phrase for index, phrase in enumerate(constraints.phrases) if index not in progress.met]
        # A pair needs a word within it, and that may need a space before it.
        self.tokens_needed = sum(max(map(len, it.spellings)) + 2 * (it.closes is not None) for it in unmet)

    def _allows(self, index: int) -> bool:
        phrases, progress = self._constraints.phrases, self._progress
        phrase = phrases[index]
        if index in progress.met or (phrase.after is not None and phrase.after not in progress.met):
            return False
        if phrase.closes is None:
            return phrase.parent == progress.innermost
        children = (child for child, other in enumerate(phrases) if other.parent == phrase.closes)
        return progress.innermost == phrase.closes and not progress.is_empty and progress.met.issuperset(children)

    def after(self, token: int) -> "_State":
        if not self._constraints.phrases:
            return self
        if token not in self._successors:
            progress = self._advanced(token)
            if progress not in self._nodes:
                self._nodes[progress] = _State(self._constraints, progress, self._nodes)
            self._successors[token] = self._nodes[progress]
        return self._successors[token]

    def _advanced(self, token: int) -> _Progress:
        phrases, (met, innermost, is_empty, begun) = self._constraints.phrases, self._progress
        index = self._completed.get(token)
        if index is None:
            recent = (*begun, token)
            length = max(_overlap(recent, spelling) for phrase in phrases for spelling in phrase.spellings)
            still_empty = is_empty and token in self._constraints.blank
            return _Progress(met, innermost, still_empty, recent[len(recent) - length :])
        opening = phrases[index].closes
        if opening is not None:
            return _Progress(met | {index}, phrases[opening].parent)
        if any(phrase.closes == index for phrase in phrases):
            return _Progress(met | {index}, index, is_empty=True)
        return _Progress(met | {index}, innermost)


def _overlap(recent: tuple[int, ...], spelling: tuple[int, ...]) -> int:
    """How many of a spelling's first tokens, though not all, the recent ones end with."""
    lengths = range(min(len(recent), len(spelling) - 1), 0, -1)
    return next((length for length in lengths if recent[-length:] == spelling[:length]), 0)


def _array(tokens: Collection[int]) -> NDArray[np.int64]:
    return np.array(sorted(tokens), np.int64)


class ConstraintRule:
    """The `Rule` that holds a batch to its constraints. It follows the hypotheses, so search must call `select`."""

    def __init__(
        self, constraints: Sequence[Constraints], limits: Sequence[int], ends: Collection[int], rewards: bool
    ) -> None:
        """`limits` is the most tokens for each source. `rewards` suits beam search; it would bias a single choice."""
        start = functools.cache(lambda each: _State(each, _Progress(), {}))
        self._states, self._limits = [start(each) for each in constraints], list(limits)
        self._ends, self._reward = list(ends), _REWARD if rewards else 0.0
        self._debts = [len(each.phrases) * self._reward for each in constraints]

    def select(self, hypotheses: Tensor) -> None:
        rows = hypotheses.tolist()
        self._states = [self._states[row] for row in rows]
        self._limits = [self._limits[row] for row in rows]

    def __call__(self, scores: Tensor, seen: Tensor, written: int) -> None:
        if written:
            self._states = [state.after(it) for state, it in zip(self._states, seen[:, -1].tolist(), strict=True)]
        elif any(self._debts):
            scores -= scores.new_tensor(self._debts)[:, None]
        states = self._states
        scores[_cells(range(len(states)), [state.banned for state in states], scores)] = -torch.inf
        pending = [row for row, state in enumerate(states) if state.tokens_needed]
        if not pending:
            return

        # Where the model would end, it writes a missing phrase instead, and does not ramble on.
        advancing = _cells(pending, [states[row].advancing for row in pending], scores)
        if self._ends:
            scores[advancing] = torch.maximum(
                scores[advancing], scores[:, self._ends].amax(1)[advancing[0]] - _LATE_PENALTY
            )
            scores[torch.tensor(pending, device=scores.device)[:, None], self._ends] = -torch.inf
        if self._reward:
            scores[_cells(pending, [states[row].completing for row in pending], scores)] += self._reward

        # Near the length limit there is room for nothing else.
        urgent = [row for row in pending if written + states[row].tokens_needed + 1 >= self._limits[row]]
        urgent = [row for row in urgent if len(states[row].advancing)]
        if urgent:
            cells = _cells(urgent, [states[row].advancing for row in urgent], scores)
            kept = scores[cells]
            scores[urgent] = -torch.inf
            scores[cells] = kept


def _cells(rows: Sequence[int], tokens: Sequence[NDArray[np.int64]], scores: Tensor) -> tuple[Tensor, Tensor]:
    """An index into `scores` of these tokens of these rows."""
    repeated = np.repeat(np.array(rows, np.int64), [len(each) for each in tokens])
    return torch.from_numpy(repeated).to(scores.device), torch.from_numpy(np.concatenate(tokens)).to(scores.device)
