"""Giving a draft the placeholders, tags and capitals that search could not."""

import functools
from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray

from zhuyi.cancellation import check_cancelled, interruptible
from zhuyi.config.options import TranslateOptions
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.languages import Languages, is_spaced
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.translate.alignment import Aligner, Words
from zhuyi.tasks.translate.drafts import Draft, Drafter
from zhuyi.text import casing
from zhuyi.text.checks import Fault, find_faults, has_placeholders
from zhuyi.text.masking import SYMBOL, Masked, without_symbols
from zhuyi.text.projection import Projection, placeable
from zhuyi.text.repair import mend_text
from zhuyi.text.spans import Span
from zhuyi.text.words import running_words


class Placer:
    def __init__(
        self,
        generator: SequenceGenerator,
        drafter: Drafter,
        options: TranslateOptions,
        languages: Languages,
        alignment: AlignmentChoice | None,
    ) -> None:
        self._generator, self._drafter, self._options = generator, drafter, options
        self._languages, self._alignment = languages, alignment

    def complete(self, drafts: Sequence[Draft]) -> None:
        """Change the drafts so that each has all of its placeholders, whatever the model wrote."""
        lacking = [it for it in drafts if _lacks_capitals(it) or not has_placeholders(it.masked, it.text)]
        for prompt in {draft.request.prompt for draft in lacking}:
            self._project([draft for draft in lacking if draft.request.prompt == prompt], prompt)
        self._translate_runs([draft for draft in lacking if not has_placeholders(draft.masked, draft.text)])

    def _project(self, drafts: Sequence[Draft], prompt: str) -> None:
        """Put what is missing where the model's attention says that it belongs."""
        are_whole = [has_placeholders(draft.masked, draft.text) for draft in drafts]
        for draft, is_whole in zip(drafts, are_whole, strict=True):
            if not is_whole:
                draft.text = placeable(draft.masked, draft.text)
        for draft, is_whole, weights in zip(drafts, are_whole, self._attention(drafts, prompt), strict=True):
            check_cancelled()
            projection = Projection(draft.masked, draft.text, weights, is_spaced(self._languages[1]))
            projection.capitalise(functools.partial(casing.upper, language=self._languages[1]))
            if is_whole:
                draft.text = str(projection)
                continue
            projection.place()
            draft.text, draft.is_guess = mend_text(draft.masked, str(projection), self._languages), projection.is_guess

    def _attention(self, drafts: Sequence[Draft], prompt: str) -> Sequence[NDArray[np.float32] | None]:
        """`[output words, source words]` of each draft. A word that the model was not shown gets no weight."""
        if self._alignment is None:
            return [None] * len(drafts)
        pairs = []
        for draft in interruptible(drafts):
            shown = {symbol: it for symbol, it in draft.given.spellings.items() if symbol in draft.text}
            pairs.append((_spelt_words(draft.masked.text, shown), _spelt_words(draft.text, shown)))
        aligner = Aligner(self._generator, prompt, str)
        return aligner.weights(pairs, self._alignment, self._options.limit, self._options.ablate)

    def _translate_runs(self, drafts: Sequence[Draft]) -> None:
        """The last resort, which cannot fail: keep the source's order, and translate the text between placeholders."""
        runs = [_runs(draft.masked) for draft in drafts]
        worded = [(draft, run) for draft, each in zip(drafts, runs, strict=True) for run in each if _has_letter(run)]
        segments = [Masked(draft.masked.segment, run.strip(), {}) for draft, run in worded]
        found = iter(self._drafter.search([draft.request for draft, _ in worded], segments, strict=True))
        for draft, each in interruptible(zip(drafts, runs, strict=True)):
            draft.text = "".join(_replaced(run, next(found)[0].text) if _has_letter(run) else run for run in each)
            draft.faults = find_faults(draft.masked, draft.text, self._languages, draft.masked.placeholders)
            draft.faults.discard(Fault.PLACEHOLDER)
            draft.is_guess = True


def _lacks_capitals(draft: Draft) -> bool:
    return bool(draft.masked.capitals) and draft.text != draft.text.upper()


def _has_letter(text: str) -> bool:
    return any(map(str.isalpha, text))


def _runs(masked: Masked) -> list[str]:
    """The masked text, cut into its required placeholders and the text between them."""
    required = "".join(it.symbol for it in masked.required)
    text = without_symbols(masked.text, required)
    return regex.split(f"([{required}])", text) if required else [text]


def _replaced(run: str, output: str) -> str:
    """A run's translation within its spaces, with a stop only if it had one. With no translation, the run itself."""
    output = without_symbols(output).strip()
    if not run.rstrip().endswith((".", "。")):
        output = output.rstrip(".。")
    return run.replace(run.strip(), output) if _has_letter(output) else run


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
