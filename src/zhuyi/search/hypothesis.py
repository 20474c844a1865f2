"""What a search is asked, and what it finds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from zhuyi.models.protocol import Decoder, DecoderState
from zhuyi.search.rules import Rule


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]
    """Without the prompt and the end token."""
    log_probability: float
    """Under the model itself, whatever the rules and the temperature; the end token counts."""
    score: float
    """What hypotheses are ranked by: `log_probability / length ** length_penalty`."""
    ended: bool
    """False if the length limit cut it off."""


@dataclass(frozen=True)
class Search:
    decoder: Decoder[Any]
    end: int
    rules: Sequence[Rule] = ()
    length_penalty: float = 1.0

    def next_scores(self, state: DecoderState, unread: Tensor, written: Tensor) -> Tensor:
        """Log-probabilities `[hypotheses, vocabulary]` after `unread`, with what the rules forbid at -inf."""
        scores = self.decoder.logits(self.decoder(unread, state).states[:, -1]).float().log_softmax(-1)
        for rule in self.rules:
            rule(scores, written)
        return scores

    def rank(self, log_probability: float, length: int) -> float:
        return log_probability / length**self.length_penalty

    def hypothesis(self, tokens: list[int], log_probability: float) -> Hypothesis:
        ended = tokens[-1] == self.end
        score = self.rank(log_probability, len(tokens))
        return Hypothesis(tokens[:-1] if ended else tokens, log_probability, score, ended)


def best_first(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    return sorted(hypotheses, key=lambda hypothesis: -hypothesis.score)
