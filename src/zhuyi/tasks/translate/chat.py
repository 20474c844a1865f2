"""Translation with a chat model. It goes through the same segment pipeline, with other ways to ask and to read."""

import dataclasses
import functools
from collections.abc import Collection, Sequence

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.options import TranslateOptions
from zhuyi.data.batching import EncodedPairs, Sequences
from zhuyi.datasets.base import EncodingConfig
from zhuyi.datasets.translate import encode_exchange
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.languages import Languages
from zhuyi.search.constraints import Constraints
from zhuyi.search.hypothesis import Hypothesis
from zhuyi.tasks.base import Replay
from zhuyi.tasks.translate.chat_prompt import ChatPrompt, default_instruction, reply_label
from zhuyi.tasks.translate.copying import CopyProbe
from zhuyi.tasks.translate.direction import is_general_chat_model, matches_direction, requested_languages
from zhuyi.tasks.translate.drafts import Draft, DraftGenerator, SegmentRequest, SegmentSearch, best_drafts
from zhuyi.tasks.translate.pipeline import SegmentTranslator
from zhuyi.tasks.translate.stand_ins import InputBuilder, ModelInput
from zhuyi.tasks.translate.task import Translator
from zhuyi.tasks.translate.variants import is_learnt_target
from zhuyi.text.checks import Fault, is_far_longer, is_mostly_copied, lacks_script
from zhuyi.text.masking import CLOSING, MaskedSegment
from zhuyi.tokenization.base import Tokens

_CONTEXT_PER_SEGMENT = 4  # The context must hold a segment, its terms, and a translation that may be twice as long.
_RETRIED_FAULTS = {Fault.ADDED_TEXT, Fault.COPY, Fault.EMPTY, Fault.LOOP}
_CONTROLS_OF_CHAT = ("sampling", "temperature", "top_k", "top_p", "repetition_penalty", "no_repeat", "max_tokens")


class _AssumedCopying(CopyProbe):
    """A chat model copies any stand-in in a sentence. Given one alone, it would only ask what is meant."""

    def copied_words(self, words: Collection[str], prompt: str = "") -> set[str]:
        return set(words)


class _ChatInputBuilder(InputBuilder):
    """Shows the model tags too, since it knows markup, and has no cross-attention by which to put them back."""

    def tag_stand_ins(self, masked: MaskedSegment) -> dict[str, str]:
        spellings: dict[str, str] = {}
        for number, (opening, closing) in enumerate(CLOSING.items(), 1):
            if opening in masked.placeholders:
                spellings |= {opening: f"<g{number}>", closing: f"</g{number}>"}
        return spellings

    def constraints(self, model_input: ModelInput, strict: bool) -> Constraints:
        """Constrain only a retry. A token such as `%s"` or `>。` meets no constraint, and would be written twice."""
        return super().constraints(model_input, strict) if strict else Constraints()


class _ChatDraftGenerator(DraftGenerator):
    """Asks for each segment in a dialogue of its own, and takes the translation out of the reply."""

    @functools.cached_property
    def _chat_prompt(self) -> ChatPrompt:
        return ChatPrompt(self._model, self._languages[1])

    def source_text(self, request: SegmentRequest, model_input: ModelInput) -> str:
        return self._chat_prompt.message(request, model_input)

    def search(
        self, requests: Sequence[SegmentRequest], segments: Sequence[MaskedSegment], strict: bool
    ) -> list[list[Draft]]:
        """Search as usual, and again in a stricter form where a reply is no translation, as a small model's may be."""
        n_best_lists = super().search(requests, segments, strict)
        failed = [index for index, [best, *_] in enumerate(n_best_lists) if best.faults & _RETRIED_FAULTS]
        if failed and self._options.target_lang and is_general_chat_model(self._model):
            label = reply_label(self._options.target_lang)
            labelled = [requests[index]._replace(reply_start=label) for index in failed]
            retried = super().search(labelled, [segments[index] for index in failed], strict)
            for index, drafts in zip(failed, retried, strict=True):
                n_best_lists[index] = best_drafts(n_best_lists[index] + drafts, self._options.results)
        return n_best_lists

    def _find_faults(self, draft: Draft) -> set[Fault]:
        faults = super()._find_faults(draft)
        if self._options.prompt is not None:  # A user's own prompt may ask for anything.
            return faults
        source, target = self._languages
        is_untranslated = is_mostly_copied(draft.masked.text, draft.text) or lacks_script(draft.text, target)
        if is_untranslated and target and target != source:
            faults.add(Fault.COPY)
        if Fault.LOOP not in faults and is_far_longer(draft.model_input.text, draft.text):
            faults.add(Fault.ADDED_TEXT)
        return faults

    def generate(
        self, searches: Sequence[SegmentSearch], seed_keys: Sequence[tuple[int, int]], prune: bool
    ) -> list[list[Hypothesis]]:
        prompt = self._chat_prompt
        sources = Sequences.of([prompt.tokens(it.text, it.prompt, it.matches, it.reply_start).ids for it in searches])
        constraints = [search.constraints for search in searches]
        rewards = [self._input_builder.term_rewards(search.favoured_targets) for search in searches]

        def is_complete(index: int, ids: list[int]) -> bool:
            return prompt.has_ended(ids, searches[index].segment_text)

        results = self._generator.candidates(sources, seed_keys, is_complete, constraints, rewards, prune)
        for search, hypotheses in zip(searches, results, strict=True):
            for index, hypothesis in enumerate(hypotheses):
                if prompt.read(hypothesis.tokens, search.segment_text).is_whole:  # Only a remark after it was cut off.
                    hypotheses[index] = dataclasses.replace(hypothesis, ended=True)
        return results

    def output_text(self, hypothesis: Hypothesis, model_input: ModelInput) -> str:
        return self._chat_prompt.read(hypothesis.tokens, model_input.text).text


class _ChatSegmentTranslator(SegmentTranslator):
    probe_class = _AssumedCopying
    input_builder_class = _ChatInputBuilder
    draft_generator_class = _ChatDraftGenerator


def asks_for_own_pair(model: LoadedModel, languages: Languages, target_variant: str | None) -> bool:
    """Tell whether a model was fine-tuned to translate between these languages, so that its own prompt applies."""
    if is_general_chat_model(model) or not matches_direction(languages, model.languages):
        return False
    return not target_variant or not model.languages[1] or is_learnt_target(model, target_variant)


class ChatTranslator(Translator):
    """Translates with a decoder-only model that has a chat template."""

    segment_translator_class = _ChatSegmentTranslator

    def __init__(self, model: LoadedModel, options: TranslateOptions) -> None:
        super().__init__(model, options)
        self._chat_prompt = ChatPrompt(model, self.languages[1])
        room = model.context - len(self._chat_prompt.tokens(self.prompt))
        self.max_source_tokens = min(self.max_source_tokens, room // _CONTEXT_PER_SEGMENT)
        if self.max_source_tokens < 1:
            raise InputError(f"The prompt leaves no room for text in a context of {model.context:,} tokens.")

    @staticmethod
    def direction(model: LoadedModel, options: TranslateOptions) -> tuple[GenerationConfig, Languages]:
        """Decode greedily. A checkpoint's sampling and penalties suit a chat, and would change names and terms."""
        changes = {name: GenerationConfig.model_fields[name].default for name in _CONTROLS_OF_CHAT}
        requested = requested_languages(options)
        if asks_for_own_pair(model, requested, options.target_lang):
            changes["prompt"] = model.finetuning["prompt"]
            requested = (model.languages[0] or requested[0], model.languages[1] or requested[1])
        elif options.target_lang and options.prompt is None:
            changes["prompt"] = default_instruction(options.source_lang, options.target_lang)
        elif options.prompt is None:
            raise InputError(f"{model.name} is a chat model, so it needs --target-lang to translate.")
        return model.default_generation.model_copy(update=changes), requested

    def encode_pairs(self, sources: Sequence[str], targets: Sequence[str]) -> EncodedPairs:
        """Encode each source as a whole prompt, and its target as the reply, with the token that ends it."""
        config = self._encoding_config
        return EncodedPairs.of(encode_exchange(*pair, config) for pair in zip(sources, targets, strict=True))

    def locate_target(self, source: str, target: str) -> Tokens:
        _, reply = encode_exchange(source, target, self._encoding_config)
        return self.model.target.decode_with_offsets(reply)

    @property
    def _encoding_config(self) -> EncodingConfig:
        return dataclasses.replace(self.model.encoding_config(self.model.context), prompt=self.prompt)

    def replay(self, text: str, target: str | None) -> Replay:
        prompt = self._chat_prompt.tokens(self.prompt + text.strip())
        self.check_traceable(prompt)
        if target is None:
            return Replay(Tokens.joined([prompt, self.best_output(Sequences.of([prompt.ids]))]))
        reply = self.tokenize_truncated(target, self.model.context - len(prompt), "--target")
        return Replay(Tokens.joined([prompt, reply]))

    def replay_draft(self, draft: Draft, source: str, output: str) -> Replay:
        """Replay a segment's whole dialogue, as the model read and wrote it."""
        request = draft.request
        message = self._chat_prompt.message(request, draft.model_input)
        prompt = self._chat_prompt.tokens(message, request.prompt, request.matches, request.reply_start)
        return Replay(Tokens.joined([prompt, self.model.target.decode_with_offsets(draft.hypothesis.tokens)]))
