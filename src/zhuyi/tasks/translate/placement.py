"""Inserting the placeholders, tags and capitals that a draft still lacks after constrained decoding."""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
import regex
from numpy.typing import NDArray

from zhuyi.cancellation import interruptible
from zhuyi.config.options import TranslateOptions
from zhuyi.inference.generator import SequenceGenerator
from zhuyi.languages import Languages, is_spaced
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.translate.alignment import Aligner, Words
from zhuyi.tasks.translate.drafts import Draft, DraftGenerator
from zhuyi.text import casing
from zhuyi.text.checks import Fault, find_faults, has_placeholders
from zhuyi.text.masking import SYMBOL, MaskedSegment, without_symbols
from zhuyi.text.projection import Projection, without_misplaced
from zhuyi.text.repair import repair_text
from zhuyi.text.spans import Span
from zhuyi.text.words import running_words


class DraftCompleter:
    """Completes drafts by projecting from the source through word alignment, or failing that, piece by piece."""

    def __init__(
        self,
        generator: SequenceGenerator,
        draft_generator: DraftGenerator,
        options: TranslateOptions,
        languages: Languages,
        alignment: AlignmentChoice | None,
    ) -> None:
        self._generator = generator
        self._draft_generator = draft_generator
        self._options = options
        self._languages = languages
        self._alignment = alignment

    def complete(self, drafts: Sequence[Draft]) -> None:
        """Change the drafts in place so that each has all of its placeholders, whatever the model generated."""
        incomplete = [draft for draft in drafts if _lacks_capitals(draft) or _lacks_placeholders(draft)]
        for prompt in {draft.request.prompt for draft in incomplete}:
            self._project([draft for draft in incomplete if draft.request.prompt == prompt], prompt)
        self._translate_between_placeholders([draft for draft in incomplete if _lacks_placeholders(draft)])

    def _project(self, drafts: Sequence[Draft], prompt: str) -> None:
        """Carry capitals and missing placeholders over to the output words that attend to them."""
        target_language = self._languages[1]
        needs_placing = [_lacks_placeholders(draft) for draft in drafts]
        for draft in itertools.compress(drafts, needs_placing):
            draft.text = without_misplaced(draft.masked, draft.text)
        all_weights = self._word_attention(drafts, prompt)
        for draft, weights, must_place in interruptible(zip(drafts, all_weights, needs_placing, strict=True)):
            projection = Projection(draft.masked, draft.text, weights, is_spaced(target_language))
            projection.capitalise(functools.partial(casing.upper, language=target_language))
            if must_place:
                projection.place()
                draft.text = repair_text(draft.masked, str(projection), self._languages)
                draft.has_guessed_placement = projection.is_guess
            else:
                draft.text = str(projection)

    def _word_attention(self, drafts: Sequence[Draft], prompt: str) -> Sequence[NDArray[np.float32] | None]:
        """Return each draft's cross-attention `[output words, source words]`. A hidden placeholder gets no weight."""
        if self._alignment is None:
            return [None] * len(drafts)
        pairs = []
        for draft in interruptible(drafts):
            spellings = {symbol: word for symbol, word in draft.model_input.spellings.items() if symbol in draft.text}
            pairs.append((_model_words(draft.masked.text, spellings), _model_words(draft.text, spellings)))
        aligner = Aligner(self._generator, prompt, normalize=str)
        return aligner.weights(pairs, self._alignment, self._options.limit, self._options.ablate)

    def _translate_between_placeholders(self, drafts: Sequence[Draft]) -> None:
        """Keep the placeholders in the source's order, and translate each fragment between them by itself.

        This is the last resort, because it cannot fail.
        """
        all_fragments = [_split_at_placeholders(draft.masked) for draft in drafts]
        requests = []
        segments = []
        for draft, fragments in zip(drafts, all_fragments, strict=True):
            for fragment in filter(_has_letter, fragments):
                requests.append(draft.request._replace(matches=()))
                segments.append(MaskedSegment(draft.masked.segment, fragment.strip(), {}))
        fragment_drafts = iter(self._draft_generator.search(requests, segments, strict=True))

        for draft, fragments in interruptible(zip(drafts, all_fragments, strict=True)):
            parts = []
            for fragment in fragments:
                if _has_letter(fragment):
                    best = next(fragment_drafts)[0]
                    parts.append(_replace_fragment(fragment, best.text))
                else:
                    parts.append(fragment)
            draft.text = "".join(parts)
            draft.faults = find_faults(draft.masked, draft.text, self._languages, draft.masked.placeholders)
            draft.faults.discard(Fault.PLACEHOLDER)
            draft.has_guessed_placement = True


def _lacks_capitals(draft: Draft) -> bool:
    return bool(draft.masked.capitals) and draft.text != draft.text.upper()


def _lacks_placeholders(draft: Draft) -> bool:
    return not has_placeholders(draft.masked, draft.text)


def _has_letter(text: str) -> bool:
    return any(character.isalpha() for character in text)


def _split_at_placeholders(masked: MaskedSegment) -> list[str]:
    """Split a masked text into its required placeholders and the text between them."""
    symbols = "".join(placeholder.symbol for placeholder in masked.required)
    text = without_symbols(masked.text, symbols)
    return regex.split(f"([{symbols}])", text) if symbols else [text]


def _replace_fragment(fragment: str, translation: str) -> str:
    """Return a fragment's translation with the fragment's outer spaces, or the fragment if that has no letter."""
    translation = without_symbols(translation).strip()
    if not fragment.rstrip().endswith((".", "。")):  # A model tends to end a fragment like a sentence.
        translation = translation.rstrip(".。")
    if not _has_letter(translation):
        return fragment
    return fragment.replace(fragment.strip(), translation)


def _model_words(masked_text: str, spellings: dict[str, str]) -> Words:
    """Return the words of a masked text as the model reads them. A hidden placeholder becomes an empty word."""
    text = ""
    spans = []
    position = 0
    for span in running_words(masked_text):
        word = span.of(masked_text)
        if SYMBOL.fullmatch(word):
            word = spellings.get(word, "")
        text += masked_text[position : span.start]
        spans.append(Span(len(text), len(text) + len(word)))
        text += word
        position = span.end
    return Words(text, spans)
