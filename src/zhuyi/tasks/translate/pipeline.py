"""The segment pipeline: mask, decode under constraints, check, retry, repair and restore.

1. `text.masking` replaces a segment's protected spans with placeholders.
2. `stand_ins` builds the model's input, and constraints that require those placeholders. `guidance` adds rewards for
   the words of the memory's near matches.
3. `drafts` decodes, and ranks the hypotheses by `text.checks`. Some faults cause a retry, as a term of
   the glossary that is missing does in `terminology`.
4. `placement` inserts any placeholder that is still missing, by word alignment.
5. The protected spans are restored, and the faults that remain become flags.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from zhuyi.cancellation import interruptible
from zhuyi.config.options import TranslateOptions
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.languages import Languages
from zhuyi.search.hypothesis import Hypothesis
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.translate.copying import CopyProbe
from zhuyi.tasks.translate.drafts import Draft, DraftGenerator, SegmentRequest, best_drafts
from zhuyi.tasks.translate.guidance import MemoryGuide
from zhuyi.tasks.translate.placement import DraftCompleter
from zhuyi.tasks.translate.stand_ins import InputBuilder
from zhuyi.tasks.translate.terminology import TermEnforcer
from zhuyi.text.checks import Fault, absent_words, has_untranslated_word
from zhuyi.text.masking import MaskedSegment, Masker, has_enough_symbols
from zhuyi.text.memory import is_translation_of_other_source
from zhuyi.text.repair import repair_first_letter
from zhuyi.text.segments import Segment, Translation
from zhuyi.text.spacing import repair_spaces
from zhuyi.text.spans import Span
from zhuyi.text.terms import insert_terms, used_targets, with_copied_words

_REPORTED_FAULTS = {
    Fault.EMPTY,
    Fault.ADDED_TEXT,
    Fault.COPY,
    Fault.UNKNOWN_TOKEN,
    Fault.NUMBER,
    Fault.LOOP,
    Fault.CUT_OFF,
    Fault.SENTENCE,
}
_CACHED_SEGMENTS = 4000
_NO_REPEAT_NGRAM_SIZE = 3  # For the retry of an output that loops.


class SegmentResult(NamedTuple):
    """One finished translation of a segment."""

    translation: Translation
    hypothesis: Hypothesis
    flags: set[str]
    faults: set[str]
    """What the checks found that is too often harmless to be flagged."""
    characters: tuple[int, int]
    """The lengths of the masked source and the masked output."""
    used_targets: list[str | None]
    """The target that it has for each of the segment's terms, if any."""


class SegmentTranslator:
    """Translates segments so that their protected spans and tags come through."""

    # The parts that depend on the kind of model.
    probe_class = CopyProbe
    input_builder_class = InputBuilder
    draft_generator_class = DraftGenerator

    def __init__(
        self,
        generator: SequenceGenerator,
        options: TranslateOptions,
        languages: Languages,
        alignment: AlignmentChoice | None,
    ) -> None:
        model = generator.model
        self._model = model
        self._options = options
        self._target_language = languages[1]
        self.masker = Masker(model.lexicon, languages, model.has_placeholders)
        # A segment is masked to see whether it fits, and again to translate it.
        self._cached_mask = functools.lru_cache(_CACHED_SEGMENTS)(self._mask)
        self._probe = self.probe_class(model, self.masker)
        input_builder = self.input_builder_class(model, self._probe, languages)
        guide = MemoryGuide(generator, self.masker)
        self._draft_generator = self.draft_generator_class(generator, input_builder, guide, options, languages)
        self._completer = DraftCompleter(generator, self._draft_generator, options, languages, alignment)

        self._no_repeat_draft_generator = None
        # Repetition is left to a pretrained checkpoint's own settings, and to the user's option.
        if model.has_placeholders and options.no_repeat is None:
            no_repeat_options = options.model_copy(update={"no_repeat": _NO_REPEAT_NGRAM_SIZE})
            no_repeat_generator = SequenceGenerator(model, generator.generation, no_repeat_options)
            self._no_repeat_draft_generator = self.draft_generator_class(
                no_repeat_generator, input_builder, guide, options, languages
            )
        self._term_enforcer = TermEnforcer(
            self._draft_generator, self._no_repeat_draft_generator, self.masker, options.results
        )

    def _mask(self, segment: Segment) -> MaskedSegment:
        return self.masker.mask(segment, self.masker.groups(segment))

    def fits(self, segment: Segment, max_tokens: int) -> bool:
        """Return whether there are enough placeholder symbols for a segment, and it is then within `max_tokens`."""
        if not has_enough_symbols(self.masker.groups(segment)):
            return False
        return len(self._model.source.encode(self._cached_mask(segment).text)) <= max_tokens

    def translate(self, requests: Sequence[SegmentRequest]) -> list[list[SegmentResult]]:
        """Return the n best translations for each request, best first."""
        return [[self.restore(draft) for draft in drafts] for drafts in interruptible(self.drafts(requests))]

    def restore(self, draft: Draft) -> SegmentResult:
        """Put the protected spans back into a draft, and turn its remaining faults into flags."""
        flags = {fault.value for fault in draft.faults & _REPORTED_FAULTS}
        if draft.has_guessed_placement:
            flags.add("placed_by_guess")
        translation = draft.masked.restore(draft.text, self._target_language)
        faults = {fault.value for fault in draft.faults - _REPORTED_FAULTS}
        if has_untranslated_word(draft.masked, draft.text, self._target_language):
            faults.add("untranslated")
        characters = (len(draft.masked.text), len(draft.text))
        words = with_copied_words(draft.masked, draft.text)
        targets = used_targets(draft.masked.segment.terms, words, self._target_language)
        return SegmentResult(translation, draft.hypothesis, flags, faults, characters, targets)

    def drafts(self, requests: Sequence[SegmentRequest]) -> list[list[Draft]]:
        """Return the n best masked translations for each request, each with all of its placeholders."""
        segments = [self._cached_mask(request.segment) for request in interruptible(requests)]
        n_best_lists = self._draft_generator.search(requests, segments, strict=False)
        self._retry_copied_matches(n_best_lists)
        self._retry_with_more_protection(n_best_lists)
        self._retry_loops(n_best_lists)
        self._term_enforcer.enforce(n_best_lists)

        all_drafts = [draft for drafts in n_best_lists for draft in drafts]
        for draft in all_drafts:
            if draft.masked.segment.is_lone_term:  # The model could only add to it.
                draft.text = draft.masked.text
                draft.faults = set()
        self._completer.complete(all_drafts)
        for draft in interruptible(all_drafts):
            if self._model.has_placeholders or draft.request.favoured_targets:
                draft.text = repair_first_letter(draft.masked, draft.text, self._target_language)
            draft.text = insert_terms(draft.masked, draft.text, self._target_language)
            draft.text = repair_spaces(draft.masked, draft.text)
        return n_best_lists

    def _retry_copied_matches(self, n_best_lists: list[list[Draft]]) -> None:
        """Decode again without the memory where the best draft is a near match's translation, which may be wrong."""
        indices = [index for index, [best, *_] in enumerate(n_best_lists) if self._copies_match(best)]
        requests = [n_best_lists[index][0].request._replace(matches=()) for index in indices]
        segments = [n_best_lists[index][0].masked for index in indices]
        for index, drafts in zip(indices, self._draft_generator.search(requests, segments, strict=False), strict=True):
            n_best_lists[index] = drafts

    def _copies_match(self, draft: Draft) -> bool:
        if not draft.request.matches:
            return False
        segment = draft.masked.segment
        pieces = draft.masked.restore(draft.text, self._target_language)
        output = "".join(piece if isinstance(piece, str) else piece.of(segment.message) for piece in pieces)
        return is_translation_of_other_source(segment.text, output, draft.request.matches)

    def _retry_with_more_protection(self, n_best_lists: list[list[Draft]]) -> None:
        """Decode again where the best draft lost a name, changed a number or has the unknown token."""
        all_lost_names = self._find_lost_names([drafts[0] for drafts in n_best_lists])
        retries = {}
        for index, drafts in enumerate(interruptible(n_best_lists)):
            best = drafts[0]
            lost_names = all_lost_names[index]
            if remasked := self._remask(best, lost_names):
                retries[index] = remasked
                if lost_names:  # This ranks them below the retry's drafts.
                    for draft in drafts:
                        draft.faults.add(Fault.LOST_NAME)
            elif Fault.UNKNOWN_TOKEN in best.faults:
                retries[index] = best.masked
        self._retry(self._draft_generator, n_best_lists, retries)

    def _retry_loops(self, n_best_lists: list[list[Draft]]) -> None:
        """Decode again, with repeated n-grams banned, where the best draft repeats itself."""
        if self._no_repeat_draft_generator is None:
            return
        retries = {index: best.masked for index, [best, *_] in enumerate(n_best_lists) if Fault.LOOP in best.faults}
        self._retry(self._no_repeat_draft_generator, n_best_lists, retries)

    def _retry(
        self, generator: DraftGenerator, n_best_lists: list[list[Draft]], retries: dict[int, MaskedSegment]
    ) -> None:
        """Decode the segments at some indices again, and leave the best of the old and new drafts in `n_best_lists`."""
        requests = [n_best_lists[index][0].request for index in retries]
        new_lists = generator.search(requests, list(retries.values()), strict=True)
        for index, new_drafts in zip(retries, new_lists, strict=True):
            n_best_lists[index] = best_drafts(n_best_lists[index] + new_drafts, self._options.results)

    def _find_lost_names(self, drafts: Sequence[Draft]) -> list[list[Span]]:
        """Find the source's names that each draft lacks. A name is a word that the model, given it alone, copies."""
        if not self._model.has_placeholders:
            return [[] for _ in drafts]
        all_absent = []
        for draft in interruptible(drafts):
            spans = absent_words(draft.masked, draft.text, self._target_language)
            all_absent.append({span: span.of(draft.masked.segment.message) for span in spans})
        names = self._probe.copied_words({word for absent in all_absent for word in absent.values()})
        return [[span for span, word in absent.items() if word in names] for absent in all_absent]

    def _remask(self, draft: Draft, lost_names: Sequence[Span]) -> MaskedSegment | None:
        """Mask a segment again with placeholders for the names and numbers that a draft got wrong.

        Return None if there are none, or too few symbols for them.
        """
        mask_all_numbers = Fault.NUMBER in draft.faults and any(map(str.isdecimal, draft.masked.text))
        if not lost_names and not mask_all_numbers:
            return None
        segment = draft.masked.segment.protecting(lost_names)
        groups = self.masker.groups(segment, mask_all_numbers)
        return self.masker.mask(segment, groups) if has_enough_symbols(groups) else None
