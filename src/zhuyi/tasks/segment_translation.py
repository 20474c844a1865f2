"""Translating segments: mask, decode under constraints, verify, repair and restore."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import regex
from numpy.typing import NDArray

from zhuyi.config.languages import Languages, is_spaced
from zhuyi.config.options import TranslateOptions
from zhuyi.data.batching import Sequences
from zhuyi.search.hypothesis import Hypothesis
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.alignment import Aligner, Words
from zhuyi.tasks.copying import CopyProbe
from zhuyi.tasks.flags import loops
from zhuyi.tasks.stand_ins import ModelInput, Presenter
from zhuyi.tasks.task import LINE_BREAKS
from zhuyi.tasks.writer import Writer
from zhuyi.text import casing
from zhuyi.text.checks import Fault, absent_words, count_sentences, find_faults, has_placeholders
from zhuyi.text.masking import SYMBOL, Masked, Masker, has_enough_symbols, without_symbols
from zhuyi.text.projection import Projection, placeable
from zhuyi.text.repair import mend_spaces, mend_text
from zhuyi.text.segments import Segment, Translation
from zhuyi.text.spans import Span
from zhuyi.text.words import running_words

_FLAGGED = {Fault.EMPTY, Fault.UNKNOWN_TOKEN, Fault.NUMBER, Fault.LOOP, Fault.CUT_OFF, Fault.SENTENCE}
_SUSPICIOUSLY_SHORT = 0.75  # Of the usual length for the source.
_CACHED_SEGMENTS = 4000
_NO_HYPOTHESIS = Hypothesis([], 0.0, 0.0, 0.0, True)


class Request(NamedTuple):
    segment: Segment
    prompt: str
    place: tuple[int, int]
    """Its input's number, and its own within that. They seed what is sampled for it."""


class Result(NamedTuple):
    translation: Translation
    hypothesis: Hypothesis
    flags: set[str]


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

    @property
    def masked(self) -> Masked:
        return self.given.masked

    @property
    def badness(self) -> list[bool]:
        return [*(fault in self.faults for fault in Fault), self.was_mended]


class SegmentTranslator:
    def __init__(
        self, writer: Writer, options: TranslateOptions, languages: Languages, alignment: AlignmentChoice | None
    ) -> None:
        self._writer, self._options, self._languages, self._alignment = writer, options, languages, alignment
        self._model = model = writer.model
        self.masker = Masker(model.lexicon, languages, model.has_placeholders)
        self._probe = CopyProbe(model, self.masker)
        self._presenter = Presenter(model, self._probe, languages)
        # A segment is masked to see whether it fits, and again to translate it.
        self.masked = functools.lru_cache(_CACHED_SEGMENTS)(self._mask)

    def _mask(self, segment: Segment, all_numbers: bool = False) -> Masked | None:
        """None if there are not placeholders enough for it."""
        groups = self.masker.groups(segment, all_numbers)
        return self.masker.mask(segment, groups) if has_enough_symbols(groups) else None

    def count_tokens(self, segment: Segment) -> float:
        """How many tokens the model would read; infinite if there are not placeholders enough."""
        masked = self.masked(segment)
        return math.inf if masked is None else len(self._model.source.encode(masked.text))

    def drafts(self, requests: Sequence[Request]) -> list[list[Draft]]:
        """The best translations of each request, each with all of its placeholders in their places."""
        found = self._search(requests, strict=False)
        again: dict[int, Request] = {}
        for index, names in enumerate(self._lost_names([drafts[0] for drafts in found])):
            request = requests[index]
            segment = request.segment.protecting(names)
            if names and self.masked(segment):
                again[index] = request._replace(segment=segment)
                for draft in found[index]:
                    draft.faults.add(Fault.LOST_NAME)
            elif self._needs_strict_search(found[index][0]):
                again[index] = request
        for index, drafts in zip(again, self._search(list(again.values()), strict=True), strict=True):
            found[index] = self._best([*found[index], *drafts])

        with_placeholders = [draft for drafts in found for draft in drafts if self._needs_alignment(draft)]
        self._project(with_placeholders)
        self._translate_between_placeholders(
            [it for it in with_placeholders if not has_placeholders(it.masked, it.text)]
        )
        for drafts in found:
            for draft in drafts:
                draft.text = mend_spaces(draft.masked, draft.text)
        return found

    def translate(self, requests: Sequence[Request]) -> list[list[Result]]:
        """For each request as many results as the options ask for, best first."""
        return [[self._result(draft) for draft in drafts] for drafts in self.drafts(requests)]

    def _result(self, draft: Draft) -> Result:
        flags = {fault.value for fault in draft.faults & _FLAGGED} | ({"placed_by_guess"} if draft.is_guess else set())
        return Result(draft.masked.restore(draft.text, self._languages[1]), draft.hypothesis, flags)

    def _search(self, requests: Sequence[Request], strict: bool) -> list[list[Draft]]:
        """A `strict` search has a placeholder for every number, and may not write the unknown token."""
        segments = []
        for request in requests:
            masked = (self._mask(request.segment, all_numbers=True) if strict else None) or self.masked(request.segment)
            assert masked is not None, "A segment is cut until it fits."
            segments.append(masked)
        inputs = self._presenter.present(segments, [request.prompt for request in requests])
        found = self._decode(requests, inputs, strict=strict)
        return [self._verified(*each) for each in zip(requests, inputs, found, strict=True)]

    def _decode(
        self, requests: Sequence[Request], inputs: Sequence[ModelInput], strict: bool
    ) -> list[list[Hypothesis]]:
        if not requests:
            return []
        texts = [request.prompt + given.text for request, given in zip(requests, inputs, strict=True)]
        constraints = [self._presenter.constraints(given, strict) for given in inputs]
        sources, places = Sequences.encode(self._model.source, texts), [request.place for request in requests]
        return [found or [_NO_HYPOTHESIS] for found in self._writer.candidates(sources, places, None, constraints)]

    def _verified(self, request: Request, given: ModelInput, hypotheses: Sequence[Hypothesis]) -> list[Draft]:
        """Check hypotheses until enough are sound. If too few are, mend the others."""
        drafts: list[Draft] = []
        for hypothesis in hypotheses:
            drafts.append(self._checked(Draft(request, given, given.masked_output(self._text(hypothesis)), hypothesis)))
            if sum(not draft.faults for draft in drafts) == self._options.results:
                return self._best(drafts)
        for draft in drafts:
            if draft.faults and (text := mend_text(given.masked, draft.text, self._languages)) != draft.text:
                draft.text, draft.was_mended = text, True
                self._checked(draft)
        return self._best(drafts)

    def _text(self, hypothesis: Hypothesis) -> str:
        return LINE_BREAKS.sub(" ", self._model.target.decode(hypothesis.tokens)).replace("\t", " ").strip()

    def _best(self, drafts: list[Draft]) -> list[Draft]:
        return sorted(drafts, key=lambda draft: draft.badness)[: self._options.results]

    def _checked(self, draft: Draft) -> Draft:
        masked, hypothesis = draft.masked, draft.hypothesis
        draft.faults = find_faults(masked, draft.text, self._languages, draft.given.spellings)
        if self._model.target.unknown in hypothesis.tokens:
            draft.faults.add(Fault.UNKNOWN_TOKEN)
        if self._writer.is_cut(hypothesis):
            draft.faults.add(Fault.CUT_OFF)
        if loops(draft.text) and not loops(masked.text):
            draft.faults.add(Fault.LOOP)
        if not self._options.split and self._lacks_sentence(draft):
            draft.faults.add(Fault.SENTENCE)
        return draft

    def _lacks_sentence(self, draft: Draft) -> bool:
        """Two sentences may rightly become one, so the output must be short as well."""
        if count_sentences(draft.text, self._languages[1]) >= count_sentences(draft.masked.text, self._languages[0]):
            return False
        usual = len(self._model.source.encode(draft.given.text)) * self._writer.generation.length_ratio
        return len(draft.hypothesis.tokens) < _SUSPICIOUSLY_SHORT * usual

    def _lost_names(self, drafts: Sequence[Draft]) -> list[list[Span]]:
        """Find the names that each draft has lost. A name is a word that the model only copies if it is given it alone."""
        if not self._model.has_placeholders:
            return [[] for _ in drafts]
        absent = [absent_words(draft.masked, draft.text, self._languages[1]) for draft in drafts]
        words = [
            [span.of(it.masked.segment.message) for span in spans] for it, spans in zip(drafts, absent, strict=True)
        ]
        names = self._probe.copied({word for each in words for word in each})
        return [
            [span for span, word in zip(*each, strict=True) if word in names]
            for each in zip(absent, words, strict=True)
        ]

    def _needs_strict_search(self, draft: Draft) -> bool:
        has_digits = any(map(str.isdecimal, draft.masked.text))
        return Fault.UNKNOWN_TOKEN in draft.faults or (Fault.NUMBER in draft.faults and has_digits)

    def _needs_alignment(self, draft: Draft) -> bool:
        masked = draft.masked
        return bool(masked.capitals and draft.text != draft.text.upper()) or not has_placeholders(masked, draft.text)

    def _project(self, drafts: Sequence[Draft]) -> None:
        """Put missing placeholders, pairs and capitals where the model's attention says that they belong."""
        for prompt in {draft.request.prompt for draft in drafts}:
            chosen = [draft for draft in drafts if draft.request.prompt == prompt]
            is_whole = [has_placeholders(draft.masked, draft.text) for draft in chosen]
            for draft, whole in zip(chosen, is_whole, strict=True):
                draft.text = draft.text if whole else placeable(draft.masked, draft.text)
            for draft, whole, weights in zip(chosen, is_whole, self._attention(chosen, prompt), strict=True):
                projection = Projection(draft.masked, draft.text, weights, is_spaced(self._languages[1]))
                projection.capitalise(functools.partial(casing.upper, language=self._languages[1]))
                if not whole:
                    projection.place()
                draft.text, draft.is_guess = str(projection), projection.is_guess
                if not whole:
                    draft.text = mend_text(draft.masked, draft.text, self._languages)

    def _attention(self, drafts: Sequence[Draft], prompt: str) -> list[NDArray[np.float32] | None]:
        """`[output words, source words]` of each draft. A word that the model was not shown gets no weight."""
        if self._alignment is None:
            return [None] * len(drafts)
        pairs = []
        for draft in drafts:
            shown = {symbol: it for symbol, it in draft.given.spellings.items() if symbol in draft.text}
            pairs.append((_spelt_words(draft.masked.text, shown), _spelt_words(draft.text, shown)))
        aligner = Aligner(self._writer, prompt, str)
        return [*aligner.weights(pairs, self._alignment, self._options.limit, self._options.ablate)]

    def _translate_between_placeholders(self, drafts: Sequence[Draft]) -> None:
        """The last resort, which cannot fail: keep the placeholders as the source has them, and translate the rest."""
        runs = [_runs(draft.masked) for draft in drafts]
        worded = [
            (draft, run) for draft, each in zip(drafts, runs, strict=True) for run in each if any(map(str.isalpha, run))
        ]
        inputs = [ModelInput(Masked(it.masked.segment, run, {}), {}, run.strip()) for it, run in worded]
        found = self._decode([draft.request for draft, _ in worded], inputs, strict=True)
        outputs = (
            mend_text(given.masked, self._text(it[0]), self._languages) for given, it in zip(inputs, found, strict=True)
        )
        for draft, each in zip(drafts, runs, strict=True):
            parts = []
            for run in each:
                output = next(outputs).rstrip(".。") if any(map(str.isalpha, run)) else ""
                stop = run.strip()[-1:] if run.strip().endswith((".", "。")) else ""
                parts.append(run.replace(run.strip(), output + stop) if any(map(str.isalpha, output)) else run)
            draft.text, draft.is_guess = "".join(parts), True
            draft.faults = find_faults(draft.masked, draft.text, self._languages, draft.masked.placeholders)


def _runs(masked: Masked) -> list[str]:
    """The masked text, cut into its required placeholders and the text between them."""
    required = "".join(it.symbol for it in masked.required)
    text = without_symbols(masked.text, required)
    return regex.split(f"([{required}])", text) if required else [text]


def _spelt_words(text: str, spellings: dict[str, str]) -> Words:
    """The words of a masked text as the model reads them. A hidden placeholder is an empty word."""
    spelt, spans, position = "", [], 0
    for span in running_words(text):
        word = span.of(text)
        word = spellings.get(word, "") if SYMBOL.fullmatch(word) else word
        spelt += text[position : span.start]
        spans.append(Span(len(spelt), len(spelt) + len(word)))
        spelt, position = spelt + word, span.end
    return Words(spelt, spans)
