"""Machine translation: the output keeps the input's layout, and whatever may be wrong with it is flagged."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.options import EvaluateOptions, TranslateOptions
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.data.example import Example
from zhuyi.data.glossary import read_glossary
from zhuyi.data.memory import read_memory
from zhuyi.errors import InputError, warn
from zhuyi.inference.flags import FLAGS
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages
from zhuyi.runtime.threads import threaded_map
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.base import LINE_BREAKS, Evaluation, Record, Replay, sorted_flags, training_fingerprints
from zhuyi.tasks.generative import GenerativeTask
from zhuyi.tasks.metrics import translation_counts, translation_scores
from zhuyi.tasks.references import read_test_set
from zhuyi.tasks.translate.alignment import Aligner
from zhuyi.tasks.translate.confidence import DEFAULT_CALIBRATION, add_confidence
from zhuyi.tasks.translate.direction import choose_direction, for_languages, in_direction, language_tags, list_tags
from zhuyi.tasks.translate.drafts import Draft, SegmentRequest
from zhuyi.tasks.translate.masked_tokens import placeholder_texts, with_original_offsets
from zhuyi.tasks.translate.memory_lookup import MemoryLookup, look_up
from zhuyi.tasks.translate.output_links import align_translations
from zhuyi.tasks.translate.pipeline import SegmentResult, SegmentTranslator
from zhuyi.tasks.translate.terminology import term_records
from zhuyi.tasks.translate.variants import with_variants
from zhuyi.text import casing
from zhuyi.text.assembly import Assembled, assemble, split_by_segment
from zhuyi.text.checks import is_intact
from zhuyi.text.masking import SYMBOLS, MaskedSegment
from zhuyi.text.pairs import MaskedPair, mask_pair
from zhuyi.text.segments import Message, Segment
from zhuyi.text.spans import apply_edits
from zhuyi.tokenization.base import SpecialTokens, Tokens
from zhuyi.tokenization.pretrained import LANGUAGE_TAG

_MAX_PRETRAINED_SEGMENT_TOKENS = 200  # Pretrained translators have a longer context, but were trained on sentences.
_INPUTS_PER_THREAD = 50
_MIN_SEGMENT_LIMIT = 32  # Tokens that a segment may have, however short the training sentences were.
_MAX_CHARACTERS_PER_TOKEN = 50  # A longer text is taken not to fit, which saves masking and tokenizing it.


@dataclass
class _ParsedInput:
    """An input that has been split into segments."""

    message: Message
    offset: int
    """Where the message begins in the input, which is after any language tag."""
    prompt: str
    requests: list[SegmentRequest]
    flags: set[str]
    lookup: MemoryLookup


class Translator(GenerativeTask[TranslateOptions]):
    """Splits each input into segments, translates those, and puts them back in the input's layout."""

    name = "translate"
    segment_translator_class = SegmentTranslator

    def __init__(self, model: LoadedModel, options: TranslateOptions) -> None:
        model = in_direction(model, options)
        generation, self.languages = self.direction(model, options)
        super().__init__(model, options, generation)
        self.alignment = _choose_alignment(model)
        """The cross-attention that aligns words, or None if the model has none."""
        self.aligner = Aligner(self.generator, self.prompt, self._normalize)
        self._calibration = (model.manifest and model.manifest.calibration) or DEFAULT_CALIBRATION
        self.variants = with_variants(model, self.languages, options)
        """The languages with any script or region, as in "zh-Hant"."""
        self.memory = for_languages(model.memories, self.variants)
        if options.memory:
            self.memory = read_memory(options.memory, self.variants, options.limit)
        self._glossary = for_languages(model.glossaries, self.variants)
        if options.glossary:
            self._glossary = read_glossary(options.glossary, self.variants, options.limit)
        self._segment_translator = self.segment_translator_class(
            self.generator, options, self.languages, self.alignment
        )

    @staticmethod
    def direction(model: LoadedModel, options: TranslateOptions) -> tuple[GenerationConfig, Languages]:
        """Return the generation config, with its prompt, for the direction that the options ask for."""
        return choose_direction(model, options)

    def with_options(self, **changes: Any) -> "Translator":
        """Return a translator with some other options."""
        translator = type(self)(self.model, self.options.model_copy(update=changes))
        translator.warns_of = self.warns_of
        return translator

    @property
    def needs_records(self) -> bool:
        return super().needs_records or self.options.align

    def records(self, inputs: Sequence[str], numbers: Sequence[int]) -> list[Record]:
        if self.memory or self.options.align or not self.generator.suits_one_core:  # The first two need PyTorch.
            return self._records(inputs, numbers)
        # Python's work on the text takes a quarter of the time. So one thread does it while another searches.
        parts = [slice(start, start + _INPUTS_PER_THREAD) for start in range(0, len(inputs), _INPUTS_PER_THREAD)]
        results = threaded_map(lambda part: self._records(inputs[part], numbers[part]), parts)
        return [record for records in results for record in records]

    def _records(self, inputs: Sequence[str], numbers: Sequence[int]) -> list[Record]:
        alignment = self.require_alignment() if self.options.align else None
        parsed_inputs = [self._parse(text, number) for text, number in zip(inputs, numbers, strict=True)]
        requests = [request for parsed in parsed_inputs for request in parsed.requests]
        results = iter(self._segment_translator.translate(requests))
        records = []
        outputs = []
        for parsed in parsed_inputs:
            segment_results = list(itertools.islice(results, len(parsed.requests)))
            record, output = self._assemble(parsed, segment_results)
            record["origin"] = "memory" if parsed.lookup.covers_all else "model"
            if self.memory:
                record["match"] = parsed.lookup.nearest and parsed.lookup.nearest._asdict()
            add_confidence(record, [best for best, *_ in segment_results], self._calibration)
            records.append(record)
            outputs.append(output)

        if alignment:
            sources = [(parsed.message.source, parsed.offset) for parsed in parsed_inputs]
            all_links = align_translations(self.aligner, sources, outputs, alignment, self.options)
            for record, links in zip(records, all_links, strict=True):
                record["links"] = links
        return records

    def _parse(self, text: str, number: int) -> _ParsedInput:
        """Take any language tag off an input, and split the rest into segments."""
        flags: set[str] = set()
        text = self.check_input(text, number, flags)
        prompt = self.prompt
        offset = 0
        if tag := self.leading_tag(text):
            prompt = f"{tag.strip()} "
            after_tag = text.removeprefix(tag).lstrip(" ")
            offset = len(text) - len(after_tag)
            if tag.strip() not in language_tags(self.model):
                flags.add("unknown_tag")
                text = ""
        if not text.strip() and not LINE_BREAKS.search(text):
            text = ""

        message = Message(
            text[offset:],
            self.languages,
            self.model.lexicon,
            self.options.split,
            self._fits,
            glossary=self._glossary,
            keep_argument_order=self.options.keep_argument_order,
        )
        lookup = look_up(message, self.memory)
        requests = [
            SegmentRequest(message.segments[index], prompt, (number, index), matches)
            for index, matches in lookup.near_matches.items()
        ]
        if any(request.segment.is_piece for request in requests):
            flags.add("in_pieces")
        if not lookup.has_exact_match:
            flags.update(self._familiarity_flags(message.words, message.segments))
        elif segments := [request.segment for request in requests]:
            flags.update(self._familiarity_flags(" ".join(segment.text for segment in segments), segments))
        return _ParsedInput(message, offset, prompt, requests, flags, lookup)

    def _familiarity_flags(self, words: str, segments: Sequence[Segment]) -> list[str]:
        """Return the flags for text that is unlike the training data.

        A few unseen characters are no fault if they are in protected spans, which are copied. Many of them mean
        that the text is in another script.
        """
        flags = self.model.familiarity.flags(self._normalize(words))
        if flags != ["unseen_characters"]:
            return flags
        unprotected_text = " ".join(segment.free_text for segment in segments)
        return self.model.familiarity.flags(self._normalize(unprotected_text))

    @functools.cached_property
    def _max_segment_tokens(self) -> int:
        max_tokens = self.max_source_tokens
        if language_tags(self.model):
            max_tokens -= 1
        if not self.options.split:
            return max_tokens
        # Quality falls off soon past the lengths seen in training.
        if profile := self.model.profile:
            return min(max_tokens, max(_MIN_SEGMENT_LIMIT, profile.longest))
        return min(max_tokens, _MAX_PRETRAINED_SEGMENT_TOKENS)

    def _fits(self, segment: Segment) -> bool:
        if len(segment.free_text) >= _MAX_CHARACTERS_PER_TOKEN * self._max_segment_tokens:
            return False
        return self._segment_translator.fits(segment, self._max_segment_tokens)

    def _assemble(self, parsed: _ParsedInput, segment_results: list[list[SegmentResult]]) -> tuple[Record, Assembled]:
        """Return an input's record and its best output. Its k-th best output joins the k-th best of each segment.

        `segment_results` has those of the input's requests. The memory has translated any other segments.
        """
        n_best = []
        outputs = []
        for rank in range(max(map(len, segment_results), default=1)):
            chosen = [results[min(rank, len(results) - 1)] for results in segment_results]
            output = parsed.lookup.assemble([result.translation for result in chosen])
            outputs.append(output)
            n_best.append(self.scored_result(output.text, [result.hypothesis for result in chosen]))
        flags = set(parsed.flags)
        for best, *_ in segment_results:
            flags |= best.flags
        if segment_results and parsed.lookup.is_repeated_by(outputs[0].text):
            flags.add("same_as_near_match")
        record = n_best[0] | {"n_best": n_best}
        if self._glossary:
            record["terms"] = term_records(parsed.lookup, [best.used_targets for best, *_ in segment_results])
            if not all(term["used"] for term in record["terms"]):
                flags.add("term_missing")
        return record | {"flags": sorted_flags(flags)}, outputs[0]

    def evaluate(self, data: Sequence[Any], options: EvaluateOptions) -> Evaluation:
        """Return BLEU, chrF, and the fraction of outputs whose protected spans and tags are intact."""
        test_set = read_test_set(data, options.reference, options, self.variants, training_fingerprints(self.model))
        records = self.translate_unsplit(test_set.sources)
        sources = test_set.only_scored(test_set.sources)
        outputs = test_set.only_scored([record["text"] for record in records])
        scores = translation_scores(outputs, test_set.references, self.languages[1])
        intact = [is_intact(source, output, self.languages) for source, output in zip(sources, outputs, strict=True)]
        scores |= {"intact": sum(intact) / len(outputs), "examples": len(outputs)}
        return Evaluation(scores, records, lambda: translation_counts(outputs, test_set.references, self.languages[1]))

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        records = self.translate_unsplit([example.text("source") for example in examples])
        outputs = [record["text"] for record in records]
        references = [example.text("target") for example in examples]
        return Evaluation(translation_scores(outputs, [references], self.languages[1]), records)

    def translate_unsplit(self, lines: Sequence[str]) -> list[Record]:
        """Translate the lines of a test set, without splitting them into sentences."""
        return self.with_options(split=False).predict_for_evaluation(lines)

    def encode_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> EncodedPairs:
        """Encode sentence pairs for scoring, masked as they would be in training."""
        masked_sources = []
        masked_targets = []
        for source, target in zip(sources, targets, strict=True):
            pair = self._mask_pair(source, target)
            masked_sources.append(pair.source.text if pair else source)
            masked_targets.append(pair.target if pair else target)
        return super().encode_pairs(masked_sources, masked_targets)

    def locate_target(self, source: str, target: str) -> Tokens:
        pair = self._mask_pair(source, target)
        if pair is None:
            return super().locate_target(source, target)
        return with_original_offsets(self.model.target.tokenize(pair.target), target, placeholder_texts(pair.source))

    def _mask_pair(self, source: str, target: str) -> MaskedPair | None:
        """Mask a sentence pair as training does, or return None if training would leave it as plain text."""
        if not self.model.has_placeholders:
            return None
        return mask_pair(self._segment_translator.masker, source, target)

    def replays(self, text: str, target: str | None) -> list[Replay]:
        """Translate a text, and return a replay for each segment. With a `target`, the text is replayed whole."""
        parsed = self._parse(text, 1)
        if not parsed.message.source.strip():
            reason = FLAGS["unknown_tag"] if "unknown_tag" in parsed.flags else "is empty"
            raise InputError(f"The text {reason}, so there is nothing to trace.")
        for flag in sorted_flags(parsed.flags - {"in_pieces"}):
            warn(f"The text {FLAGS[flag]} [{flag}]")
        if target is None and parsed.lookup.has_exact_match:
            target = self.records([text], [1])[0]["text"]
        if target is not None or not parsed.requests:
            return [self.replay(text, target)]

        drafts = [best for best, *_ in self._segment_translator.drafts(parsed.requests)]
        translations = [self._segment_translator.restore(draft).translation for draft in drafts]
        output = assemble(parsed.message, translations)
        if not parsed.message.own_segments:  # All of its words are within an ICU choice.
            return [self.replay(text, output.text)]
        # The drafts of any ICU branches come last, and are not traced.
        parts = zip(drafts, split_by_segment(parsed.message, output), strict=False)
        return [self.replay_draft(draft, source_part, output_part) for draft, (source_part, output_part) in parts]

    def replay(self, text: str, target: str | None) -> Replay:
        """Replay a text as one segment, with the given `target` or else with the model's translation."""
        parsed = self._parse(text, 1)
        source = parsed.message.source.strip()
        # Paired with itself, a text has all of its spans masked.
        pair = self._mask_pair(source, source if target is None else target.strip())
        model_text = pair.source.text if pair else self._normalize(LINE_BREAKS.sub(" ", source))
        tokens = self.model.source.tokenize(parsed.prompt + model_text)
        self.check_traceable(tokens)
        if pair is None:
            return self.replay_of(tokens, target)

        source_tokens = with_original_offsets(tokens, source, placeholder_texts(pair.source, is_source=True))
        if target is None:
            target_tokens = self._generate_unmasked(tokens, pair.source)
        else:
            target_tokens = self.locate_target(source, target.strip())
            self.check_traceable(target_tokens)
        return self._with_special_tokens(source_tokens, target_tokens)

    def _generate_unmasked(self, source_tokens: Tokens, masked: MaskedSegment) -> Tokens:
        """Translate masked tokens with no constraints, and return the output's tokens with offsets in unmasked text."""
        tokens = self.best_output(Sequences.of([source_tokens.ids]))
        replacements = dict.fromkeys(SYMBOLS, "") | placeholder_texts(masked)  # A stray symbol stands for nothing.
        output = tokens.text.translate(str.maketrans(replacements))
        return with_original_offsets(tokens, output, replacements)

    def replay_draft(self, draft: Draft, source: str, output: str) -> Replay:
        """Replay one segment, with its tokens' offsets in its part of the user's text and of the translation."""
        masked, spellings, model_text = draft.model_input
        prompt = draft.request.prompt
        source_tokens = self.model.source.tokenize(prompt + model_text)
        self.check_traceable(source_tokens)
        target_tokens = self.model.target.decode_with_offsets(draft.hypothesis.tokens)
        return self._with_special_tokens(
            with_original_offsets(source_tokens, prompt + source, placeholder_texts(masked, spellings, is_source=True)),
            with_original_offsets(target_tokens, output, placeholder_texts(masked, spellings)),
        )

    def _with_special_tokens(self, source: Tokens, target: Tokens) -> Replay:
        target_specials = self.generator.target_special_tokens
        # The decoder is given only the start token. It generates any other leading special token itself.
        target_specials = SpecialTokens(target_specials.before[:1], target_specials.after)
        return Replay(
            source.with_special_tokens(self.model.source.special_tokens), target.with_special_tokens(target_specials)
        )

    def require_alignment(self) -> AlignmentChoice:
        """Return the cross-attention that aligns words, or raise an `InputError` if the model has none."""
        self.model.require_attention("it cannot align words")
        assert self.alignment is not None
        return self.alignment

    def leading_tag(self, line: str) -> str:
        """Return the language tag that begins a line, with any space before it, if the model has such tags.

        A line with no tag is an `InputError` if nothing else tells a multilingual model its target language.
        """
        tags = language_tags(self.model)
        if not tags:
            return ""
        indent = len(line) - len(line.lstrip())
        if match := LANGUAGE_TAG.match(line, indent):
            return line[: match.end()]
        has_target_language = self.options.prompt is not None or self.prompt or self.model.languages[1]
        if len(tags) > 1 and not has_target_language and line.strip():
            raise InputError(
                f"{self.model.name} translates into several languages. "
                f"Give --target-lang, or begin each line with one of: {list_tags(tags)}"
            )
        return ""

    def prompted(self, text: str) -> str:
        """Put the prompt before a text, unless the text has a language tag of its own."""
        return text.lstrip() if self.leading_tag(text) else super().prompted(text)

    def _normalize(self, text: str) -> str:
        """Return plain text as the model reads it best: in ordinary case, and in characters that it has seen."""
        lexicon = self.model.lexicon
        text = apply_edits(text, lexicon.simplifications(text))
        text = apply_edits(text, casing.recase_sentence(text, lexicon, self.languages[0]))
        return text.strip()


def _choose_alignment(model: LoadedModel) -> AlignmentChoice | None:
    """Return the cross-attention that training chose for word alignment, or else that of the second to last layer."""
    if model.manifest and model.manifest.alignment:
        return model.manifest.alignment
    layer_count = model.config.cross_attention_layers
    if not layer_count:
        return None
    return AlignmentChoice(layer=max(0, layer_count - 2), step="writes")
