"""What a search finds, and the part of it that every way of searching shares."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from zhuyi.cancellation import check_cancelled
from zhuyi.config.settings import RankingConfig
from zhuyi.models.protocol import Decoder, DecoderState
from zhuyi.search.constraints import ConstraintRule
from zhuyi.search.rules import Rule

_LEAST_COVERAGE = 1e-6  # Hard attention leaves exact zeros, whose logarithm would rank nothing.


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    """Without the prompt and the end token."""
    log_probability: float
    """After the rules, but whatever the temperature; the end token counts."""
    coverage: float
    """The coverage penalty, with its weight: zero or less."""
    score: float
    """What hypotheses are ranked by: the log-probability for its length, plus `coverage`."""
    ended: bool
    """False if the length limit cut it off."""


class Search:
    """The open hypotheses of a batch of sources: their tokens, the decoder's state, and what they have attended to."""

    def __init__(
        self,
        decoder: Decoder[Any],
        state: DecoderState,
        prompt: Tensor,
        ends: Collection[int],
        ranking: RankingConfig,
        *,
        valid: Tensor | None = None,
        rules: Sequence[Rule] = (),
        logit_rules: Sequence[Rule] = (),
        constraints: ConstraintRule | None = None,
    ) -> None:
        """`prompt` is `[sources, length]`, with -1 for padding before it.

        `valid` is that of the sources' memory, which the coverage penalty needs. `logit_rules` act before the
        softmax, `rules` after it, and the `constraints` last.
        """
        self._decoder, self._state, self._ranking = decoder, state, ranking
        self._rules: Sequence[Rule] = [*rules, constraints] if constraints else rules
        self._logit_rules = logit_rules
        self._constraints = constraints
        self.ends, self.device = list(ends), prompt.device
        self._end_tokens = torch.tensor(self.ends, dtype=torch.int64, device=self.device)
        self._seen, self._prompt_length = prompt, prompt.shape[1]
        # [hypotheses, source length]. Padding counts as covered.
        self._attended = (~valid).float() if ranking.coverage_penalty and valid is not None else None

    @property
    def written(self) -> Tensor:
        """`[hypotheses, length]`"""
        return self._seen[:, self._prompt_length :]

    def next_scores(self) -> Tensor:
        """Log-probabilities `[hypotheses, vocabulary]` of the next token, with what the rules forbid at -inf."""
        check_cancelled()
        count = self.written.shape[1]
        unread = self._seen[:, -1:] if count else self._seen.clamp_min(0)
        states, attention = self._decoder(unread, self._state, attention=self._attended is not None)
        if self._attended is not None:
            assert attention is not None
            self._attended += attention[..., -1, :].float().mean((0, 2))
        logits = self._decoder.logits(states[:, -1]).float()
        for rule in self._logit_rules:
            rule(logits, self._seen, count)
        in_place = logits.is_cpu and not logits.requires_grad  # Fresh memory costs as much as the work.
        scores = torch.log_softmax(logits, -1, out=logits if in_place else None)
        for rule in self._rules:
            rule(scores, self._seen, count)
        return scores

    def append(self, tokens: Tensor) -> None:
        """One more token for each hypothesis."""
        self._seen = torch.cat([self._seen, tokens[:, None]], 1)

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        """As `DecoderState.select`."""
        self._state.select(hypotheses, sources)
        self._seen = self._seen[hypotheses]
        if self._constraints:
            self._constraints.select(hypotheses)
        self._attended = None if self._attended is None else self._attended[hypotheses]

    def is_end(self, tokens: Tensor) -> Tensor:
        return (tokens[..., None] == self._end_tokens).any(-1)

    def coverage(self, hypotheses: Tensor) -> Tensor:
        """Their coverage penalties after the last step: each source position should have had a weight of 1 in all."""
        if self._attended is None:
            return hypotheses.new_zeros(hypotheses.shape).float()
        return self._ranking.coverage_penalty * self._attended.clamp(_LEAST_COVERAGE, 1).log().sum(1)[hypotheses]

    def rank(self, log_probability: float, length: int, coverage: float) -> float:
        return self._ranking.normalised(log_probability, length) + coverage

    def hypothesis(self, tokens: list[int], log_probability: float, coverage: float) -> Hypothesis:
        ended = tokens[-1] in self.ends
        score = self.rank(log_probability, len(tokens), coverage)
        return Hypothesis(tokens[:-1] if ended else tokens, log_probability, coverage, score, ended)


def best_first(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)
