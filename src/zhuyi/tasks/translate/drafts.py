"""Constrained decoding of masked segments, and checking and ranking the hypotheses."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import regex

from zhuyi.cancellation import RequestContext, interruptible
from zhuyi.config.options import TranslateOptions
from zhuyi.data.batching import Sequences
from zhuyi.inference.flags import loops
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.languages import Languages
from zhuyi.search.constraints import Constraints
from zhuyi.search.hypothesis import Hypothesis
from zhuyi.tasks.translate.guidance import MemoryGuide
from zhuyi.tasks.translate.stand_ins import InputBuilder, ModelInput
from zhuyi.text.checks import Fault, count_sentences, find_faults
from zhuyi.text.masking import MaskedSegment
from zhuyi.text.memory import Match
from zhuyi.text.repair import repair_text
from zhuyi.text.segments import Segment

_MIN_LENGTH_RATIO = 0.85  # Of the expected length. An output below it may have lost a sentence.
# These would change the layout, or break XML.
_CONTROL_CHARACTERS = regex.compile(r"[\p{Cc}\u2028\u2029\ufffe\uffff]+")


class SegmentRequest(NamedTuple):
    """A segment to translate, and the prompt or language tag that goes before it."""

    segment: Segment
    prompt: str
    seed_key: tuple[int, int]
    """The number of its input, and its index within that. They seed its sampling."""
    matches: tuple[Match, ...] = ()
    """Similar entries of the translation memory, which guide the search."""
    favoured_targets: tuple[str, ...] = ()
    """Targets of the glossary that the search is rewarded for."""
    reply_start: str = ""
    """What a chat model's reply is made to begin with, in a retry."""


class SegmentSearch(NamedTuple):
    """All that the hypotheses for a segment depend on."""

    text: str
    """The segment with its prompt."""
    segment_text: str
    constraints: Constraints
    prompt: str
    reply_start: str
    matches: tuple[Match, ...]
    favoured_targets: tuple[str, ...]
    owner: Hashable


@dataclass
class Draft:
    """A candidate translation of a segment, whose placeholders are not yet restored."""

    request: SegmentRequest
    model_input: ModelInput
    text: str
    hypothesis: Hypothesis
    faults: set[Fault] = field(default_factory=set)
    was_repaired: bool = False
    has_guessed_placement: bool = False
    """Whether a placeholder stands in a position that did not come from the model."""

    @property
    def masked(self) -> MaskedSegment:
        """The masked source."""
        return self.model_input.masked


def best_drafts(drafts: Sequence[Draft], count: int) -> list[Draft]:
    """Return the `count` drafts whose faults are least serious. Ties keep the order of the search."""
    # `Fault` lists the most serious first. Search has already ranked the hypotheses that it cut off.
    ranked_faults = [fault for fault in Fault if fault is not Fault.CUT_OFF]

    def severity(draft: Draft) -> tuple[list[bool], bool]:
        return [fault in draft.faults for fault in ranked_faults], draft.was_repaired

    return sorted(drafts, key=severity)[:count]


class DraftGenerator:
    """Decodes masked segments under constraints, and keeps the hypotheses that pass the checks best."""

    def __init__(
        self,
        generator: SequenceGenerator,
        input_builder: InputBuilder,
        guide: MemoryGuide,
        options: TranslateOptions,
        languages: Languages,
    ) -> None:
        self._generator = generator
        self._model = generator.model
        self._input_builder = input_builder
        self._guide = guide
        self._options = options
        self._languages = languages

    def search(
        self, requests: Sequence[SegmentRequest], segments: Sequence[MaskedSegment], strict: bool
    ) -> list[list[Draft]]:
        """Return the best drafts for each request, masked as in `segments`. `strict` bans the unknown token."""
        if not requests:
            return []
        prompts = [request.prompt for request in requests]
        inputs = self._input_builder.build(segments, prompts)
        constraints = [self._input_builder.constraints(model_input, strict) for model_input in interruptible(inputs)]
        searches = list(map(self._describe_search, requests, inputs, constraints))

        def select(found: dict[SegmentSearch, list[Hypothesis]], index: int) -> list[Draft]:
            return self._select(requests[index], inputs[index], found[searches[index]])

        found = self._decode(searches, requests, prune=not strict)
        drafts = [select(found, index) for index in interruptible(range(len(requests)))]

        # Pruning seldom loses the best hypothesis, but it does lose those that could take the place of a faulty one.
        def needs_full_search(index: int) -> bool:
            best = drafts[index][0]
            is_short = len(found[searches[index]]) < self._generator.generation.beam
            return bool(best.faults or best.was_repaired) and is_short and self._generator.can_prune(constraints[index])

        if not strict and (again := list(filter(needs_full_search, range(len(requests))))):
            found = self._decode([searches[i] for i in again], [requests[i] for i in again], prune=False)
            for index in interruptible(again):
                drafts[index] = select(found, index)
        return drafts

    def _describe_search(
        self, request: SegmentRequest, model_input: ModelInput, constraints: Constraints
    ) -> SegmentSearch:
        return SegmentSearch(
            text=self.source_text(request, model_input),
            segment_text=model_input.text,
            constraints=constraints,
            prompt=request.prompt,
            reply_start=request.reply_start,
            matches=request.matches,
            favoured_targets=request.favoured_targets,
            owner=self._owner(request),
        )

    def _owner(self, request: SegmentRequest) -> Hashable:
        """Return what keeps equal segments apart: the seed of a sample, or a server's request that may be cancelled."""
        number, _ = request.seed_key
        if self._generator.generation.sampling:
            return request.seed_key
        return number.is_cancelled if isinstance(number, RequestContext) else None

    def _decode(
        self, searches: Sequence[SegmentSearch], requests: Sequence[SegmentRequest], prune: bool
    ) -> dict[SegmentSearch, list[Hypothesis]]:
        """Run each distinct search once. Segments that differ only in their placeholders share one."""
        seed_keys: dict[SegmentSearch, tuple[int, int]] = {}
        for search, request in zip(searches, requests, strict=True):
            seed_keys.setdefault(search, request.seed_key)
        return dict(zip(seed_keys, self.generate(list(seed_keys), list(seed_keys.values()), prune), strict=True))

    def source_text(self, request: SegmentRequest, model_input: ModelInput) -> str:
        """Return all the text that the model reads for a segment."""
        return request.prompt + model_input.text

    def generate(
        self, searches: Sequence[SegmentSearch], seed_keys: Sequence[tuple[int, int]], prune: bool
    ) -> list[list[Hypothesis]]:
        """Return the hypotheses of each search, best first."""
        sources = Sequences.encode(self._model.source, [search.text for search in searches])
        memory_rewards = self._guide.rewards(sources, [it.prompt for it in searches], [it.matches for it in searches])
        rewards = [
            {**from_memory, **self._input_builder.term_rewards(search.favoured_targets)}
            for from_memory, search in zip(memory_rewards, searches, strict=True)
        ]
        constraints = [search.constraints for search in searches]
        return self._generator.candidates(sources, seed_keys, None, constraints, rewards, prune)

    def output_text(self, hypothesis: Hypothesis, model_input: ModelInput) -> str:
        """Return the translation that a hypothesis holds, with its stand-ins."""
        return self._model.target.decode(hypothesis.tokens)

    def _select(
        self, request: SegmentRequest, model_input: ModelInput, hypotheses: Sequence[Hypothesis]
    ) -> list[Draft]:
        """Check the hypotheses in order until enough have no fault. If too few pass, repair the others."""
        count = self._options.results
        drafts = []
        faultless = 0
        for hypothesis in hypotheses:
            output = _CONTROL_CHARACTERS.sub(" ", self.output_text(hypothesis, model_input)).strip()
            draft = Draft(request, model_input, model_input.restore_symbols(output), hypothesis)
            draft.faults = self._find_faults(draft)
            drafts.append(draft)
            if not draft.faults:
                faultless += 1
            if faultless == count:
                return best_drafts(drafts, count)
        for draft in drafts:
            if draft.faults:
                self._repair(draft)
        return best_drafts(drafts, count)

    def _repair(self, draft: Draft) -> None:
        repaired = repair_text(draft.masked, draft.text, self._languages)
        if repaired != draft.text:
            draft.text = repaired
            draft.was_repaired = True
            draft.faults = self._find_faults(draft)

    def _find_faults(self, draft: Draft) -> set[Fault]:
        faults = find_faults(draft.masked, draft.text, self._languages, draft.model_input.spellings)
        if self._model.target.unknown in draft.hypothesis.tokens:
            faults.add(Fault.UNKNOWN_TOKEN)
        if self._generator.reached_length_limit(draft.hypothesis):
            faults.add(Fault.CUT_OFF)
        if loops(draft.text) and not loops(draft.masked.text):
            faults.add(Fault.LOOP)
        if not self._options.split and self._lacks_sentence(draft):
            faults.add(Fault.SENTENCE)
        return faults

    def _lacks_sentence(self, draft: Draft) -> bool:
        """Return whether a draft has fewer sentences than its source, and is short too: two may rightly become one."""
        source_language, target_language = self._languages
        source_sentences = count_sentences(draft.masked.text, source_language)
        if source_sentences == 1 or count_sentences(draft.text, target_language) >= source_sentences:
            return False
        source_length = len(self._model.source.encode(draft.model_input.text))
        expected_length = source_length * self._generator.generation.length_ratio
        return len(draft.hypothesis.tokens) < _MIN_LENGTH_RATIO * expected_length
