"""Making a translation use the glossary's terms, and reporting which it uses.

A draft that has its terms is left alone. Any other is decoded again, first with a reward for the missing targets, so
that the model can fit the sentence to them, and then with placeholders for them, which the search must generate.
Requiring a target while the source stays unchanged is worse than both: the model writes its own word too.
"""

from collections.abc import Sequence

from zhuyi.tasks.base import Record
from zhuyi.tasks.translate.drafts import Draft, DraftGenerator, best_drafts
from zhuyi.tasks.translate.memory_lookup import MemoryLookup
from zhuyi.text.checks import Fault
from zhuyi.text.glossary import Term
from zhuyi.text.masking import MaskedSegment, Masker, has_enough_symbols
from zhuyi.text.terms import missing_terms, spelling, used_targets
from zhuyi.text.words import plain_words

_PLACEHOLDER_ROUNDS = 3  # A new translation may lose a term that the last one had.
# A rewarded draft's words, as a share of the first draft's. With fewer, the term has displaced other words.
_MIN_LENGTH_RATIO = 0.75
_MAX_EXTRA_WORDS = 4  # With more, the model has gone on writing to collect the reward.


class TermEnforcer:
    """Replaces the drafts that lack terms with drafts that have them."""

    def __init__(
        self, generator: DraftGenerator, no_repeat_generator: DraftGenerator | None, masker: Masker, count: int
    ) -> None:
        """`no_repeat_generator` is for a retry that loops. `count` is the number of drafts to keep for a segment."""
        self._generator = generator
        self._no_repeat_generator = no_repeat_generator or generator
        self._masker = masker
        self._language = masker.languages[1]
        self._count = count

    def enforce(self, n_best_lists: list[list[Draft]]) -> None:
        """Improve, in place, each list whose best draft lacks a term."""
        self._retry_with_rewards(n_best_lists)
        attempts = {index: best for index, [best, *_] in enumerate(n_best_lists) if Fault.TERM in best.faults}
        for _ in range(_PLACEHOLDER_ROUNDS):
            attempts = self._retry_with_placeholders(n_best_lists, attempts)

    def _retry_with_rewards(self, n_best_lists: list[list[Draft]]) -> None:
        requests = {}
        for index, [best, *_] in enumerate(n_best_lists):
            missing = self._missing(best)
            # A name needs no fitting, so its placeholder is better.
            targets = tuple(spelling(term, self._language) for term in missing if not term.is_name)
            if targets:
                requests[index] = best.request._replace(favoured_targets=targets)
        segments = [n_best_lists[index][0].masked for index in requests]
        new_lists = self._generator.search(list(requests.values()), segments, strict=True)
        for index, new_drafts in zip(requests, new_lists, strict=True):
            old_drafts = n_best_lists[index]
            accepted = [draft for draft in new_drafts if _is_substitution(old_drafts[0], draft)]
            n_best_lists[index] = best_drafts(old_drafts + accepted, self._count)

    def _retry_with_placeholders(self, n_best_lists: list[list[Draft]], attempts: dict[int, Draft]) -> dict[int, Draft]:
        """Decode again with placeholders for what each last attempt lacks. Return the new attempts that failed."""
        failed = {}
        for generator, looped in ((self._generator, False), (self._no_repeat_generator, True)):
            segments = {
                index: masked
                for index, draft in attempts.items()
                if (Fault.LOOP in draft.faults) == looped and (masked := self._protect_missing(draft))
            }
            requests = [attempts[index].request for index in segments]
            new_lists = generator.search(requests, list(segments.values()), strict=True)
            for index, new_drafts in zip(segments, new_lists, strict=True):
                n_best_lists[index] = best_drafts(n_best_lists[index] + new_drafts, self._count)
                if Fault.TERM in n_best_lists[index][0].faults and new_drafts[0].text != attempts[index].text:
                    failed[index] = new_drafts[0]
        return failed

    def _missing(self, draft: Draft) -> list[Term]:
        return missing_terms(draft.masked, draft.text, self._language) if Fault.TERM in draft.faults else []

    def _protect_missing(self, draft: Draft) -> MaskedSegment | None:
        """Mask a draft's segment again, with placeholders for its missing terms. Return None if there are too few."""
        segment = draft.masked.segment
        has_all_numbers = len(draft.masked.required) > len(self._masker.groups(segment))
        # Which of a term's occurrences the draft lacks is unknown, so all get a placeholder.
        entries = {term.entry for term in self._missing(draft)}
        segment = segment.protecting_terms([term for term in segment.terms if term.entry in entries])
        groups = self._masker.groups(segment, has_all_numbers or Fault.NUMBER in draft.faults)
        return self._masker.mask(segment, groups) if has_enough_symbols(groups) else None


def _is_substitution(old: Draft, new: Draft) -> bool:
    """Return whether a rewarded draft has its terms in the place of other words: not beside them, nor of too many."""
    old_words = plain_words(old.text)
    new_words = plain_words(new.text)
    has_dropped_word = not set(old_words) <= set(new_words)
    has_similar_length = _MIN_LENGTH_RATIO * len(old_words) <= len(new_words) <= len(old_words) + _MAX_EXTRA_WORDS
    return new.faults <= old.faults - {Fault.TERM} and has_dropped_word and has_similar_length


def term_records(lookup: MemoryLookup, used_by_model: Sequence[Sequence[str | None]]) -> list[Record]:
    """Return `source`, `target` and `used` for each term of an input.

    `used_by_model` has the targets in each segment that the model translated. The memory's are only checked.
    """
    message = lookup.message

    def used_in_approved(terms: Sequence[Term], translation: str) -> list[str | None]:
        if message.accelerator:
            translation = translation.replace(message.accelerator.marker, "")
        return used_targets(terms, translation, message.languages[1])

    terms = [term for segment in message.segments for term in segment.terms]
    if lookup.whole is not None:
        used = used_in_approved(terms, lookup.whole)
    else:
        by_segment = dict(zip(lookup.near_matches, used_by_model, strict=True))
        for index, translation in lookup.approved.items():
            by_segment[index] = used_in_approved(message.segments[index].terms, translation)
        used = [target for index in sorted(by_segment) for target in by_segment[index]]
    return [
        {"source": term.entry.source, "target": target or term.targets[0], "used": target is not None}
        for term, target in zip(terms, used, strict=True)
    ]
