"""Searching for the translations of masked segments, and verifying them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from zhuyi.cancellation import interruptible
from zhuyi.config.options import TranslateOptions
from zhuyi.data.batching import Sequences
from zhuyi.inference.flags import loops
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.languages import Languages
from zhuyi.search.state import Hypothesis
from zhuyi.tasks.translate.stand_ins import ModelInput, Presenter
from zhuyi.text.checks import Fault, count_sentences, find_faults
from zhuyi.text.masking import Masked
from zhuyi.text.repair import mend_text
from zhuyi.text.segments import Segment

_SUSPICIOUSLY_SHORT = 0.85  # Of the usual length for the source.
_CONTROLS = regex.compile(r"[\p{Cc}\u2028\u2029\ufffe\uffff]+")  # They would change the layout, or break XML.
_NO_HYPOTHESIS = Hypothesis([], 0.0, 0.0, 0.0, True)  # Where the options forbid all that the constraints allow.


class Request(NamedTuple):
    segment: Segment
    prompt: str
    place: tuple[int, int]
    """Its input's number, and its own within that. They seed what is sampled for it."""


@dataclass
class Draft:
    """A translation that still has its placeholders."""

    request: Request
    given: ModelInput
    text: str
    hypothesis: Hypothesis
    faults: set[Fault] = field(default_factory=set)
    was_mended: bool = False
    is_guess: bool = False
    """Whether a placeholder has a place that the model did not give it."""

    @property
    def masked(self) -> Masked:
        return self.given.masked


def best_drafts(drafts: Sequence[Draft], count: int) -> list[Draft]:
    """Order drafts by their gravest faults, and else as they are. Search has ranked those that it cut off."""
    faults = [fault for fault in Fault if fault is not Fault.CUT_OFF]
    return sorted(drafts, key=lambda it: [*(fault in it.faults for fault in faults), it.was_mended])[:count]


class Drafter:
    def __init__(
        self, generator: SequenceGenerator, presenter: Presenter, options: TranslateOptions, languages: Languages
    ) -> None:
        self._generator, self._presenter, self._options, self._languages = generator, presenter, options, languages
        self._model = generator.model

    def search(self, requests: Sequence[Request], segments: Sequence[Masked], strict: bool) -> list[list[Draft]]:
        """Give the best drafts of each request, as it is masked. A `strict` search may not write the unknown token."""
        if not requests:
            return []
        inputs = self._presenter.present(segments, [request.prompt for request in requests])
        texts = [request.prompt + given.text for request, given in zip(requests, inputs, strict=True)]
        constraints = [self._presenter.constraints(given, strict) for given in interruptible(inputs)]
        sources, places = Sequences.encode(self._model.source, texts), [request.place for request in requests]
        found = self._generator.candidates(sources, places, None, constraints)
        return [self._verified(*each) for each in interruptible(zip(requests, inputs, found, strict=True))]

    def _verified(self, request: Request, given: ModelInput, hypotheses: Sequence[Hypothesis]) -> list[Draft]:
        """Check hypotheses until enough are sound. If too few are, mend the others."""
        drafts: list[Draft] = []
        for hypothesis in hypotheses or [_NO_HYPOTHESIS]:
            text = _CONTROLS.sub(" ", self._model.target.decode(hypothesis.tokens)).strip()
            drafts.append(Draft(request, given, given.masked_output(text), hypothesis))
            drafts[-1].faults = self._faults(drafts[-1])
            if sum(not draft.faults for draft in drafts) == self._options.results:
                return best_drafts(drafts, self._options.results)
        for draft in drafts:
            if draft.faults and (text := mend_text(given.masked, draft.text, self._languages)) != draft.text:
                draft.text, draft.was_mended = text, True
                draft.faults = self._faults(draft)
        return best_drafts(drafts, self._options.results)

    def _faults(self, draft: Draft) -> set[Fault]:
        faults = find_faults(draft.masked, draft.text, self._languages, draft.given.spellings)
        if self._model.target.unknown in draft.hypothesis.tokens:
            faults.add(Fault.UNKNOWN_TOKEN)
        if self._generator.is_cut(draft.hypothesis):
            faults.add(Fault.CUT_OFF)
        if loops(draft.text) and not loops(draft.masked.text):
            faults.add(Fault.LOOP)
        if not self._options.split and self._lacks_sentence(draft):
            faults.add(Fault.SENTENCE)
        return faults

    def _lacks_sentence(self, draft: Draft) -> bool:
        """Two sentences may rightly become one, so the output must be short as well."""
        count = count_sentences(draft.masked.text, self._languages[0])
        if count == 1 or count_sentences(draft.text, self._languages[1]) >= count:
            return False
        usual = len(self._model.source.encode(draft.given.text)) * self._generator.generation.length_ratio
        return len(draft.hypothesis.tokens) < _SUSPICIOUSLY_SHORT * usual
