"""Generating with PyTorch: on any device, with any architecture, and as the reference for the native decoder."""

from collections.abc import Generator, Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from zhuyi.config.generation import GenerationConfig
from zhuyi.config.options import DecodingOptions
from zhuyi.data.batching import Indices, Sequences
from zhuyi.inference.model import BATCH_TOKENS, LoadedModel
from zhuyi.inference.search_plan import SourcePlan, stop_condition
from zhuyi.inference.static_decoder import StaticDecoder, StaticState
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.models.protocol import Decoder, DecoderState
from zhuyi.models.restarting_decoder import RestartingDecoder
from zhuyi.models.transformer import TransformerDecoder, TransformerState
from zhuyi.runtime.graphs import graphs_enabled
from zhuyi.search import rules
from zhuyi.search.beam import beam_search
from zhuyi.search.constraint_rule import ConstraintRule
from zhuyi.search.constraints import Constraints
from zhuyi.search.hypothesis import Hypothesis, StopCondition
from zhuyi.search.rewards import RewardRule
from zhuyi.search.sampling import Decoding, Sampler, greedy
from zhuyi.search.state import Search

# With CUDA graphs a batch is larger: as large as fits in this share of the GPU's memory, up to a limit.
_GPU_MEMORY_SHARE = 0.15
_MAX_GPU_BATCH_TOKENS = 100_000
_BYTES_PER_FLOAT = 4

_LEFT_PAD = -1  # What `Search` expects before a shorter prompt.


class TorchBackend:
    """Divides sources into batches, and runs a search of the package `search` on each."""

    def __init__(self, model: LoadedModel, generation: GenerationConfig, options: DecodingOptions) -> None:
        self.model = model
        self.module = cast(EncoderDecoder, model.module)
        self.generation = generation
        self._options = options

    def generate(
        self, sources: Sequences, plans: Sequence[SourcePlan], should_stop: StopCondition | None
    ) -> list[list[Hypothesis]]:
        """Return all hypotheses that the search ends with for each source, best first."""

        @torch.inference_mode()
        def generate_batch(batch: Indices) -> list[list[Hypothesis]]:
            batch_plans = [plans[index] for index in batch]
            search = self._start_search(sources, batch, batch_plans)
            if should_stop is None:
                return self.finish(search, batch_plans)
            return self.finish(search, batch_plans, lambda row, tokens: should_stop(int(batch[row]), tokens))

        batches = self._make_batches(sources)
        results: dict[int, list[Hypothesis]] = {}
        batch_outputs = self.model.run_each(generate_batch, batches, self._options.ablate)
        for batch, outputs in zip(batches, batch_outputs, strict=True):
            results.update(zip(batch.tolist(), outputs, strict=True))
        return [results[index] for index in range(len(sources))]

    def stream(
        self, source: list[int], plan: SourcePlan, should_stop: StopCondition | None
    ) -> Generator[list[int], None, list[Hypothesis]]:
        """Decode one source greedily or by sampling, yield its tokens after each step, and return its hypothesis."""
        with torch.inference_mode(), self.model.running(self._options.ablate):
            search = self._start_search(Sequences.of([source]), np.array([0]), [plan])
            decoding = self._start_decoding(search, [plan], should_stop)
        while True:
            # Entered anew for each step, since the caller's code runs between steps.
            with torch.inference_mode(), self.model.running(self._options.ablate):
                tokens = next(decoding.steps, None)
            if tokens is None:
                return decoding.finish()[0]
            yield tokens[0].tolist()

    def search(
        self,
        state: DecoderState,
        prompt: Tensor,
        max_tokens: int,
        source_mask: Tensor | None = None,
        *extra_rules: rules.Rule,
        constraints: ConstraintRule | None = None,
        rewards: RewardRule | None = None,
    ) -> Search:
        """Set up a search that continues `prompt` from a decoder's `state`, under the model's rules and any others."""
        generation = self.generation
        logit_rules, log_probability_rules = self._build_rules(max_tokens)
        decoder = self._build_decoder()
        if isinstance(decoder, StaticDecoder):
            state = StaticState(cast(TransformerState, state))
        return Search(
            decoder,
            state,
            prompt,
            generation.ends,
            generation,
            valid=source_mask,
            rules=[*log_probability_rules, *extra_rules],
            logit_rules=logit_rules,
            constraints=constraints,
            rewards=rewards,
        )

    def finish(
        self, search: Search, plans: Sequence[SourcePlan], should_stop: StopCondition | None = None
    ) -> list[list[Hypothesis]]:
        """Run a search to its end, by beam search, greedy decoding or sampling."""
        generation = self.generation
        if not generation.uses_beam_search:
            return self._start_decoding(search, plans, should_stop).finish()
        return beam_search(
            search,
            [plan.limit for plan in plans],
            generation.beam,
            generation.early_stopping,
            generation.ended_first,
            lambda source: plans[source].is_cancelled,
            [plan.threshold for plan in plans],
        )

    def _make_batches(self, sources: Sequences) -> list[Indices]:
        generation = self.generation
        # Tokens that are sure to be generated take memory too. A language model seldom stops before its limit.
        if self.model.is_language_model:
            output_length = generation.max_tokens or 0
        else:
            output_length = max(0, generation.min_tokens - 1)
        hypotheses = self._options.results if generation.sampling else generation.beam
        batches = self.model.batches(sources.lengths + output_length, self._batch_tokens() / hypotheses)
        if not self.model.restarts_past_context:
            return batches

        # Padding would move the positions at which the window slides, so a batch gets prompts of one length.
        unpadded = []
        for batch in batches:
            lengths = sources.lengths[batch]
            unpadded += [batch[lengths == length] for length in np.unique(lengths)]
        return unpadded

    def _batch_tokens(self) -> float:
        """Return the size of a batch on the model's device, in tokens times hypotheses."""
        device = self.module.device
        if not graphs_enabled(device):
            return BATCH_TOKENS
        config = self.module.config
        # Keys and values, for an output of twice the source's length, and their copy.
        cache_floats = 2 * 2 * 2 * config.decoder_layers * config.width
        logit_floats = len(self.model.target)  # The worst case, in which each source is one token.
        budget = _GPU_MEMORY_SHARE * torch.cuda.get_device_properties(device).total_memory
        tokens = budget / (_BYTES_PER_FLOAT * (cache_floats + logit_floats))
        return min(_MAX_GPU_BATCH_TOKENS, max(BATCH_TOKENS, tokens))

    def _start_search(self, sources: Sequences, batch: Indices, plans: Sequence[SourcePlan]) -> Search:
        """Encode a batch of sources, or pad a batch of prompts, and set up the search that follows."""
        device = self.module.device
        limits = [plan.limit for plan in plans]
        constraints = rewards = None
        if any(plan.constraints for plan in plans):
            all_constraints = [plan.constraints or Constraints() for plan in plans]
            constraints = ConstraintRule(
                all_constraints, limits, self.generation.ends, self.generation.uses_beam_search
            )
        if any(plan.rewards for plan in plans):
            rewards = RewardRule([plan.rewards or {} for plan in plans], device)

        if not self.model.is_language_model:
            memory = self.module.encode(self.model.padded(sources, batch, self.model.source.special_tokens))
            prompt = torch.tensor([plan.prompt for plan in plans], device=device)
            source_mask = memory.valid if memory else None
            state = self.module.decoder.start(memory)
            return self.search(state, prompt, max(limits), source_mask, constraints=constraints, rewards=rewards)

        rows = [sources[index] for index in batch]
        width = max(map(len, rows))
        prompt = torch.tensor([[_LEFT_PAD] * (width - len(row)) + row for row in rows], device=device)
        if self.model.restarts_past_context:
            state = self._build_decoder().start(None)
        else:
            pad_lengths = (prompt == _LEFT_PAD).sum(1)
            state = cast(TransformerDecoder, self.module.decoder).start(None, pad_lengths)
        return self.search(state, prompt, max(limits), constraints=constraints, rewards=rewards)

    def _start_decoding(
        self, search: Search, plans: Sequence[SourcePlan], should_stop: StopCondition | None
    ) -> Decoding:
        """Set up greedy decoding or sampling."""
        generation = self.generation
        limits = [plan.limit for plan in plans]
        stops = stop_condition(plans, should_stop)
        if not generation.sampling:
            return Decoding(search, limits, greedy, 1, stops)
        sampler = Sampler([plan.seed for plan in plans], generation.temperature, generation.top_k, generation.top_p)
        return Decoding(search, limits, sampler, self._options.results, stops)

    def _build_decoder(self) -> Decoder[Any]:
        """Return the model's decoder, wrapped for CUDA graphs and for a sliding window where those apply."""
        decoder: Decoder[Any] = self.module.decoder
        graph_pool = self.model.graph_pool()
        if graph_pool and isinstance(decoder, TransformerDecoder) and not self._options.ablate:
            decoder = StaticDecoder(decoder, graph_pool)
        if self.model.restarts_past_context:
            decoder = RestartingDecoder(decoder, self.model.context)
        return decoder

    def _build_rules(self, max_tokens: int) -> tuple[list[rules.Rule], list[rules.Rule]]:
        """Return the rules that act on the logits, and those that act on the log-probabilities."""
        generation = self.generation
        token_rules = []
        if generation.banned:
            token_rules.append(rules.ban(generation.banned))
        token_rules.append(rules.ban_until(generation.min_tokens, generation.ends))
        if generation.banned_first:
            token_rules.append(rules.ban_until(1, generation.banned_first))
        if generation.no_repeat:
            token_rules.append(rules.no_repeat(generation.no_repeat))
        if generation.first is not None:
            token_rules.append(rules.force(generation.first, 0))
        if generation.last is not None:
            token_rules.append(rules.force(generation.last, max_tokens - 1))
        if generation.renormalise:
            token_rules.append(rules.renormalise)

        if generation.repetition_penalty == 1:
            return [], token_rules
        penalty = rules.repetition_penalty(generation.repetition_penalty)
        # As in transformers, for which checkpoints set it, the penalty follows the softmax only in beam search.
        if generation.uses_beam_search:
            return [], [penalty, *token_rules]
        return [penalty], token_rules
