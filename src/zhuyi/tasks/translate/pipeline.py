"""Translating segments: mask, search under constraints, verify, repair and restore."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from zhuyi.cancellation import interruptible
from zhuyi.config.options import TranslateOptions
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.languages import Languages
from zhuyi.search.state import Hypothesis
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.translate.copying import CopyProbe
from zhuyi.tasks.translate.drafts import Draft, Drafter, Request, best_drafts
from zhuyi.tasks.translate.placement import Placer
from zhuyi.tasks.translate.stand_ins import Presenter
from zhuyi.text.checks import Fault, absent_words
from zhuyi.text.masking import Masked, Masker, has_enough_symbols
from zhuyi.text.repair import mend_first_letter
from zhuyi.text.segments import Segment, Translation
from zhuyi.text.spacing import mend_spaces
from zhuyi.text.spans import Span

_FLAGGED = {Fault.EMPTY, Fault.UNKNOWN_TOKEN, Fault.NUMBER, Fault.LOOP, Fault.CUT_OFF, Fault.SENTENCE}
_CACHED_SEGMENTS = 4000
_UNREPEATED_TOKENS = 3


class Result(NamedTuple):
    translation: Translation
    hypothesis: Hypothesis
    flags: set[str]


class SegmentTranslator:
    def __init__(
        self,
        generator: SequenceGenerator,
        options: TranslateOptions,
        languages: Languages,
        alignment: AlignmentChoice | None,
    ) -> None:
        model = generator.model
        self._model, self._options, self._languages = model, options, languages
        self.masker = Masker(model.lexicon, languages, model.has_placeholders)
        # A segment is masked to see whether it fits, and again to translate it.
        self._masked = functools.lru_cache(_CACHED_SEGMENTS)(self._mask)
        self._probe = CopyProbe(model, self.masker)
        presenter = Presenter(model, self._probe, languages)
        self._drafter = Drafter(generator, presenter, options, languages)
        self._placer = Placer(generator, self._drafter, options, languages, alignment)
        self._drafter_without_repeats = None
        # A checkpoint's own settings decide about repeats, and so does the user's option.
        if model.has_placeholders and options.no_repeat is None:
            unrepeated = SequenceGenerator(
                model, generator.generation, options.model_copy(update={"no_repeat": _UNREPEATED_TOKENS})
            )
            self._drafter_without_repeats = Drafter(unrepeated, presenter, options, languages)

    def _mask(self, segment: Segment) -> Masked:
        return self.masker.mask(segment, self.masker.groups(segment))

    def fits(self, segment: Segment, max_tokens: int) -> bool:
        """Whether there are placeholders enough for the segment, and it has no more tokens than this."""
        if not has_enough_symbols(self.masker.groups(segment)):
            return False
        return len(self._model.source.encode(self._masked(segment).text)) <= max_tokens

    def translate(self, requests: Sequence[Request]) -> list[list[Result]]:
        """For each request as many results as the options ask for, best first."""
        return [[self._result(draft) for draft in drafts] for drafts in interruptible(self.drafts(requests))]

    def _result(self, draft: Draft) -> Result:
        flags = {fault.value for fault in draft.faults & _FLAGGED}
        if draft.is_guess:
            flags.add("placed_by_guess")
        return Result(draft.masked.restore(draft.text, self._languages[1]), draft.hypothesis, flags)

    def drafts(self, requests: Sequence[Request]) -> list[list[Draft]]:
        """Return the best masked translations of each request, each with all of its placeholders."""
        segments = [self._masked(request.segment) for request in interruptible(requests)]
        found = self._drafter.search(requests, segments, strict=False)
        lost_names = self._lost_names([drafts[0] for drafts in found])
        remasked = list(map(self._with_more_placeholders, interruptible(found), lost_names))
        self._search_again(self._drafter, found, remasked)
        if self._drafter_without_repeats:
            looping = [drafts[0].masked if Fault.LOOP in drafts[0].faults else None for drafts in found]
            self._search_again(self._drafter_without_repeats, found, looping)

        everything = [draft for drafts in found for draft in drafts]
        self._placer.complete(everything)
        for draft in interruptible(everything):
            draft.text = mend_spaces(draft.masked, draft.text)
            if self._model.has_placeholders:
                draft.text = mend_first_letter(draft.masked, draft.text, self._languages[1])
        return found

    def _search_again(self, drafter: Drafter, found: list[list[Draft]], segments: Sequence[Masked | None]) -> None:
        """Search again where there is a segment, and keep the best of the old drafts and the new."""
        chosen = {index: masked for index, masked in enumerate(segments) if masked}
        requests = [found[index][0].request for index in chosen]
        for index, drafts in zip(chosen, drafter.search(requests, list(chosen.values()), strict=True), strict=True):
            found[index] = best_drafts([*found[index], *drafts], self._options.results)

    def _lost_names(self, drafts: Sequence[Draft]) -> list[list[Span]]:
        """Find the names that each draft lacks. A name is a word that the model, given it alone, only copies."""
        if not self._model.has_placeholders:
            return [[] for _ in drafts]
        absent = []
        for draft in interruptible(drafts):
            spans = absent_words(draft.masked, draft.text, self._languages[1])
            absent.append({span: span.of(draft.masked.segment.message) for span in spans})
        names = self._probe.copied({word for words in absent for word in words.values()})
        return [[span for span, word in words.items() if word in names] for words in absent]

    def _with_more_placeholders(self, drafts: Sequence[Draft], lost_names: Sequence[Span]) -> Masked | None:
        """The segment with placeholders for what its best draft got wrong; None if another search would not help."""
        best = drafts[0]
        segment = best.masked.segment.protecting(lost_names)
        all_numbers = Fault.NUMBER in best.faults and any(map(str.isdecimal, best.masked.text))
        if (lost_names or all_numbers) and has_enough_symbols(groups := self.masker.groups(segment, all_numbers)):
            if lost_names:
                for draft in drafts:
                    draft.faults.add(Fault.LOST_NAME)
            return self.masker.mask(segment, groups)
        return best.masked if Fault.UNKNOWN_TOKEN in best.faults else None
