"""The task of translation: a text in, a text out in the same layout, and a flag on whatever may be wrong."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zhuyi.config.options import EvaluateOptions, TranslateOptions
from zhuyi.console import shortened
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.data.example import Example
from zhuyi.errors import InputError, warn
from zhuyi.inference.flags import FLAGS
from zhuyi.inference.model import LoadedModel
from zhuyi.storage.manifest import AlignmentChoice
from zhuyi.tasks.base import LINE_BREAKS, Evaluation, Record, Replay, in_order, training_fingerprints
from zhuyi.tasks.generative import GenerativeTask
from zhuyi.tasks.metrics import translation_scores
from zhuyi.tasks.references import read_test_set
from zhuyi.tasks.translate.alignment import Aligner
from zhuyi.tasks.translate.direction import choose_direction, language_tags
from zhuyi.tasks.translate.drafts import Draft, Request
from zhuyi.tasks.translate.masked_tokens import placeholder_texts, with_original_offsets
from zhuyi.tasks.translate.output_links import align_translations
from zhuyi.tasks.translate.pipeline import Result, SegmentTranslator
from zhuyi.text import casing
from zhuyi.text.assembly import Assembled, assemble, split_by_segment
from zhuyi.text.checks import is_intact
from zhuyi.text.masking import SYMBOLS
from zhuyi.text.pairs import MaskedPair, mask_pair
from zhuyi.text.segments import Message, Segment
from zhuyi.text.spans import apply_edits
from zhuyi.tokenization.base import SpecialTokens, Tokens
from zhuyi.tokenization.pretrained import LANGUAGE_TAG

_LONGEST_SENTENCE = 200  # Tokens. Pretrained translators have room for more, but have learnt from sentences.
_MOST_CHARACTERS_A_TOKEN = 50


@dataclass
class _Input:
    message: Message
    offset: int
    """Where the message begins in the input: after a language tag."""
    prompt: str
    requests: list[Request]
    flags: set[str]


class Translator(GenerativeTask[TranslateOptions]):
    name = "translate"

    def __init__(self, model: LoadedModel, options: TranslateOptions) -> None:
        generation, self.languages = choose_direction(model, options)
        super().__init__(model, options, generation)
        layers = len(model.module.attentions().get("cross", ()))
        usual = AlignmentChoice(layer=max(0, layers - 2), step="writes") if layers else None
        self.alignment = (model.manifest and model.manifest.alignment) or usual
        """None if the model has no cross-attention."""
        self.aligner = Aligner(self.generator, self.prompt, self.readable)
        self._segments = SegmentTranslator(self.generator, options, self.languages, self.alignment)

    @property
    def needs_records(self) -> bool:
        return super().needs_records or self.options.align

    def records(self, inputs: Sequence[str], numbers: Sequence[int]) -> list[Record]:
        choice = self.options.align and self.require_alignment()
        parsed = [self._parse(text, number) for text, number in zip(inputs, numbers, strict=True)]
        results = iter(self._segments.translate([request for each in parsed for request in each.requests]))
        records, outputs = [], []
        for each in parsed:
            record, output = self._record(each, list(itertools.islice(results, len(each.requests))))
            records.append(record)
            outputs.append(output)
        if choice:
            sources = [(each.message.source, each.offset) for each in parsed]
            found = align_translations(self.aligner, sources, outputs, choice, self.options)
            records = [record | {"links": links} for record, links in zip(records, found, strict=True)]
        return records

    def _parse(self, text: str, number: int) -> _Input:
        """Cut an input into its segments."""
        flags: set[str] = set()
        text = self.checked(text, number, flags)
        tag = self.tag(text)
        offset = len(text) - len(text[len(tag) :].lstrip(" ")) if tag else 0
        if tag and tag.strip() not in language_tags(self.model):
            flags.add("unknown_tag")
            text = ""
        if not text.strip() and not LINE_BREAKS.search(text):
            text = ""
        message = Message(text[offset:], self.languages, self.model.lexicon, self.options.split, self._fits)
        prompt = f"{tag.strip()} " if tag else self.prompt
        requests = [Request(segment, prompt, (number, index)) for index, segment in enumerate(message.segments)]
        if any(segment.is_piece for segment in message.segments):
            flags.add("in_pieces")
        flags.update(self._familiarity_flags(message))
        return _Input(message, offset, prompt, requests, flags)

    def _familiarity_flags(self, message: Message) -> list[str]:
        """A few letters that the model lacks are copied, and no fault. A text of them is in another script."""
        flags = self.model.familiarity.flags(self.readable(message.words))
        if flags != ["unseen_characters"]:
            return flags
        return self.model.familiarity.flags(self.readable(" ".join(it.free_text for it in message.segments)))

    @functools.cached_property
    def _longest(self) -> int:
        """The most tokens in a segment."""
        longest, profile = self.room - bool(language_tags(self.model)), self.model.profile
        if not self.options.split:
            return longest
        # Quality falls off soon past the lengths seen in training.
        return min(longest, max(32, profile.longest) if profile else _LONGEST_SENTENCE)

    def _fits(self, segment: Segment) -> bool:
        if len(segment.free_text) >= _MOST_CHARACTERS_A_TOKEN * self._longest:
            return False
        return self._segments.fits(segment, self._longest)

    def _record(self, given: _Input, results: list[list[Result]]) -> tuple[Record, Assembled]:
        """Result `k` of an input joins result `k` of each of its segments."""
        n_best, outputs = [], []
        for rank in range(max(map(len, results), default=1)):
            chosen = [each[min(rank, len(each) - 1)] for each in results]
            outputs.append(assemble(given.message, [result.translation for result in chosen]))
            n_best.append(self.scored(outputs[-1].text, [result.hypothesis for result in chosen]))
        flags = given.flags.union(*(each[0].flags for each in results))
        return n_best[0] | {"n_best": n_best, "flags": in_order(flags)}, outputs[0]

    def evaluate(self, data: Sequence[Any], options: EvaluateOptions) -> Evaluation:
        trained = training_fingerprints(self.model)
        test = read_test_set(data, options.reference, options, self.languages, trained)
        records = self.whole(test.lines)
        outputs = test.keep([record["text"] for record in records])
        scores = translation_scores(outputs, test.references, self.languages[1])
        pairs = zip(test.keep(test.lines), outputs, strict=True)
        intact = sum(is_intact(source, output, self.languages) for source, output in pairs) / len(outputs)
        return Evaluation(scores | {"intact": intact, "examples": len(outputs)}, records)

    def evaluate_examples(self, examples: Sequence[Example]) -> Evaluation:
        records = self.whole([example.text("source") for example in examples])
        references = [[example.text("target") for example in examples]]
        return Evaluation(translation_scores([it["text"] for it in records], references, self.languages[1]), records)

    def whole(self, lines: Sequence[str]) -> list[Record]:
        """As an evaluation takes them: never split into sentences."""
        translator = Translator(self.model, self.options.model_copy(update={"split": False}))
        translator.warns_of = self.warns_of
        return translator.judged(lines)

    def encode_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> EncodedPairs:
        pairs = map(self._masked_pair, sources, targets)
        texts = [
            (it.source.text, it.target) if it else plain for it, *plain in zip(pairs, sources, targets, strict=True)
        ]
        return super().encode_pairs([source for source, _ in texts], [target for _, target in texts])

    def locate_target(self, source: str, target: str) -> Tokens:
        if pair := self._masked_pair(source, target):
            return with_original_offsets(self.model.target.locate(pair.target), target, placeholder_texts(pair.source))
        return super().locate_target(source, target)

    def _masked_pair(self, source: str, target: str) -> MaskedPair | None:
        """A given pair as the model would have read it in training; None if that is as plain text."""
        return mask_pair(self._segments.masker, source, target) if self.model.has_placeholders else None

    def replays(self, text: str, target: str | None) -> list[Replay]:
        parsed = self._parse(text, 1)
        if not parsed.message.source.strip():
            fault = FLAGS["unknown_tag"] if "unknown_tag" in parsed.flags else "is empty"
            raise InputError(f"The text {fault}, so there is nothing to trace.")
        for flag in in_order(parsed.flags - {"in_pieces"}):
            warn(f"The text {FLAGS[flag]} [{flag}]")
        if target is not None or not parsed.requests:
            return [self.replay(text, target)]
        drafts = [best for best, *_ in self._segments.drafts(parsed.requests)]
        output = assemble(parsed.message, [draft.masked.restore(draft.text, self.languages[1]) for draft in drafts])
        if not parsed.message.own_segments:  # All of its words are within an ICU choice.
            return [self.replay(text, output.text)]
        # The drafts of any ICU branches come last, and are not traced.
        parts = zip(drafts, split_by_segment(parsed.message, output), strict=False)
        return [self._replay_of_draft(draft, source, written) for draft, (source, written) in parts]

    def replay(self, text: str, target: str | None) -> Replay:
        parsed = self._parse(text, 1)
        source = parsed.message.source.strip()
        # Paired with itself, a text has all of its spans masked.
        pair = self._masked_pair(source, source if target is None else target.strip())
        read = pair.source.text if pair else self.readable(LINE_BREAKS.sub(" ", source))
        self.check_traceable(tokens := self.model.source.locate(parsed.prompt + read))
        if pair is None:
            return self.replay_of(tokens, target)
        source_tokens = with_original_offsets(tokens, source, placeholder_texts(pair.source, is_source=True))
        if target is not None:
            self.check_traceable(written := self.locate_target(source, target.strip()))
            return self._framed(source_tokens, written)
        written = self.model.target.spelt(self.generator.write(Sequences.of([tokens.ids]), [(1, 0)])[0][0].tokens)
        replaced = dict.fromkeys(SYMBOLS, "") | placeholder_texts(pair.source)
        output = written.text.translate(str.maketrans(replaced))
        return self._framed(source_tokens, with_original_offsets(written, output, replaced))

    def _replay_of_draft(self, draft: Draft, source: str, output: str) -> Replay:
        """Replay one segment, with the offsets of its tokens in its part of the user's text and of the result."""
        (masked, spellings, read), prompt = draft.given, draft.request.prompt
        tokens = self.model.source.locate(prompt + read)
        self.check_traceable(tokens)
        written = self.model.target.spelt(draft.hypothesis.tokens)
        return self._framed(
            with_original_offsets(tokens, prompt + source, placeholder_texts(masked, spellings, is_source=True)),
            with_original_offsets(written, output, placeholder_texts(masked, spellings)),
        )

    def _framed(self, source: Tokens, written: Tokens) -> Replay:
        frame = self.generator.target_frame
        # The model writes any special token after the first itself.
        return Replay(
            source.framed(self.model.source.frame), written.framed(SpecialTokens(frame.before[:1], frame.after))
        )

    def require_alignment(self) -> AlignmentChoice:
        self.model.require_attention("it cannot align words")
        assert self.alignment is not None
        return self.alignment

    def tag(self, line: str) -> str:
        """The language tag that a line begins with, and any space before that, if the model has such tags."""
        match, tags = LANGUAGE_TAG.match(line, len(line) - len(line.lstrip())), language_tags(self.model)
        is_open = len(tags) > 1 and self.options.prompt is None and not (self.prompt or self.model.languages[1])
        if is_open and not match and line.strip():
            raise InputError(
                f"{self.model.name} writes several languages. Give --target-lang, or begin each line with one of: "
                + shortened(" ".join(tags), 600)
            )
        return line[: match.end()] if match and tags else ""

    def prompted(self, text: str) -> str:
        return text.lstrip() if self.tag(text) else super().prompted(text)

    def readable(self, text: str) -> str:
        """Plain text as the model reads it best: in its usual case, and in the characters that it has seen."""
        lexicon = self.model.lexicon
        text = apply_edits(text, lexicon.simplifications(text))
        return apply_edits(text, casing.recase_sentence(text, lexicon, self.languages[0])).strip()
