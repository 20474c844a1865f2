"""`SequenceGenerator`: the batching and decoding of token ids that all generative tasks share."""

import secrets
from collections.abc import Generator, Sequence
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zhuyi.cancellation import RequestContext, is_cancelled
from zhuyi.config.generation import GenerationConfig
from zhuyi.config.options import DecodingOptions
from zhuyi.data.batching import EncodedPairs, Indices, Sequences
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.models.base import Padded
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.models.protocol import Decoder, DecoderState
from zhuyi.models.restarting_decoder import RestartingDecoder
from zhuyi.models.transformer import TransformerDecoder, TransformerState
from zhuyi.runtime.graphs import graphs_enabled
from zhuyi.runtime.rng import derive_seed
from zhuyi.search import rules
from zhuyi.search.beam import beam_search
from zhuyi.search.constraints import ConstraintRule, Constraints
from zhuyi.search.rewards import NgramRewards, RewardRule
from zhuyi.search.sampling import Decoding, Sampler, StopCondition, greedy
from zhuyi.search.state import Hypothesis, Search
from zhuyi.search.static_decoder import StaticDecoder, StaticState

BATCH_TOKENS = 6000
"""The size of a batch, in tokens times hypotheses."""
# With CUDA graphs a batch is larger: as large as fits in this share of the GPU's memory, up to a limit.
_GPU_MEMORY_SHARE = 0.15
_MAX_GPU_BATCH_TOKENS = 100_000
_BYTES_PER_FLOAT = 4

# Without `max_tokens`, an output may have twice its expected length, and some tokens more.
_LENGTH_LIMIT_FACTOR = 2
_LENGTH_LIMIT_MARGIN = 12
_LEFT_PAD = -1  # What `Search` expects before a shorter prompt.

SourceId = tuple[int, ...]
"""Identifies a source: the number of its input, and then its index within that input, such as a sentence's.

It seeds the source's sampling, so that batching changes no result. A number that is a `RequestContext` also says
when the request has been cancelled.
"""


class SequenceGenerator:
    """Generates and scores token sequences with one model and one set of decoding options.

    An encoder-decoder's sources get their special tokens here. A language model's sources are its complete prompts.
    """

    def __init__(self, model: LoadedModel, generation: GenerationConfig, options: DecodingOptions) -> None:
        self.model = model
        self.module = cast(EncoderDecoder, model.module)
        self.generation = generation.changed_by(options)
        self._options = options
        self.target_special_tokens = model.target_special_tokens(generation)
        start_tokens = self.target_special_tokens.before
        self.decoder_prompt = start_tokens if model.feature_extractor else start_tokens[:1]
        """What an encoder-decoder's output begins with. A text model generates all but the start token itself."""
        if options.coverage_penalty:
            model.require_attention("it takes no --coverage-penalty")

    # Generation.

    def generate(
        self, sources: Sequences, source_ids: Sequence[SourceId] = (), should_stop: StopCondition | None = None
    ) -> list[list[Hypothesis]]:
        """Generate the requested number of hypotheses for each source, best first."""
        candidates = self.candidates(sources, source_ids, should_stop)
        return [hypotheses[: self._options.results] for hypotheses in candidates]

    def candidates(
        self,
        sources: Sequences,
        source_ids: Sequence[SourceId] = (),
        should_stop: StopCondition | None = None,
        constraints: Sequence[Constraints] = (),
        rewards: Sequence[NgramRewards] = (),
    ) -> list[list[Hypothesis]]:
        """Generate for each source, and return all hypotheses that the search ends with, best first.

        `source_ids`, `constraints` and `rewards` are empty or have an entry for each source. Sampling needs the ids.
        """

        def generate_batch(batch: Indices) -> list[list[Hypothesis]]:
            return self._generate_batch(sources, batch, source_ids, should_stop, constraints, rewards)

        batches = self._make_batches(sources)
        results: dict[int, list[Hypothesis]] = {}
        batch_outputs = self.model.run_each(generate_batch, batches, self._options.ablate)
        for batch, outputs in zip(batches, batch_outputs, strict=True):
            results.update(zip(batch.tolist(), outputs, strict=True))
        return [results[index] for index in range(len(sources))]

    def stream(
        self, source: list[int], source_id: SourceId, should_stop: StopCondition | None
    ) -> Generator[list[int], None, list[Hypothesis]]:
        """Generate for one source, yield the tokens so far after each step, and return the hypotheses.

        Beam search and several samples yield nothing, since no single output is known before their end.
        """
        sources = Sequences.of([source])
        if self._uses_beam_search or self._options.results > 1:
            return self.generate(sources, [source_id], should_stop)[0]

        batch = np.array([0])
        limits = self._length_limits(sources, batch)
        with torch.inference_mode(), self.model.running(self._options.ablate):
            search = self._start_search(sources, batch, limits)
            decoding = self._start_decoding(search, limits, [source_id], should_stop)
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
        if generation.unsupported:
            raise InputError(
                f"{self.model.name} generates with {' and '.join(generation.unsupported)}, which zhuyi does not "
                "implement. To do without, take that out of generation_config.json in a copy of the model."
            )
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
        self,
        search: Search,
        limits: list[int],
        source_ids: Sequence[SourceId] = (),
        should_stop: StopCondition | None = None,
    ) -> list[list[Hypothesis]]:
        """Run a search to its end, by beam search, greedy decoding or sampling. `limits` has each source's length."""

        def is_source_cancelled(source: int) -> bool:
            return bool(source_ids) and is_cancelled(source_ids[source][0])

        def should_stop_or_cancel(source: int, tokens: list[int]) -> bool:
            return is_source_cancelled(source) or bool(should_stop and should_stop(source, tokens))

        if self._uses_beam_search:
            config = self.generation
            return beam_search(
                search, limits, config.beam, config.early_stopping, config.ended_first, is_source_cancelled
            )
        can_be_cancelled = any(isinstance(source_id[0], RequestContext) for source_id in source_ids)
        stop_condition = should_stop_or_cancel if should_stop or can_be_cancelled else None
        return self._start_decoding(search, limits, source_ids, stop_condition).finish()

    def reached_length_limit(self, hypothesis: Hypothesis) -> bool:
        """Return whether a hypothesis reached the length limit, which either cut it off or forced its end token."""
        generation = self.generation
        has_forced_end = generation.last is not None and len(hypothesis.tokens) + 1 == generation.max_tokens
        return has_forced_end or not hypothesis.ended

    # Teacher forcing.

    @torch.inference_mode()
    def score_batch(self, pairs: EncodedPairs, batch: Indices) -> NDArray[np.float32]:
        """Return the log-probability of each target token and the end token: `[batch, length]`, zero at padding."""
        source, target = self._pad_pairs(pairs, batch)
        return self.module(source, target).cpu().numpy()

    @torch.inference_mode()
    def attention(self, pairs: EncodedPairs, batch: Indices) -> NDArray[np.float32]:
        """Return cross-attention averaged over heads: `[layers, batch, target, source]`. Row `t` predicts token `t`."""
        source, target = self._pad_pairs(pairs, batch)
        output = self.module.decoder(target.tokens[:, :-1], self.module.start(source), attention=True)
        return output.attention.mean(2).float().cpu().numpy()

    def token_surprisals(self) -> NDArray[np.float32]:
        """Return each token's surprisal in nats under the output layer's bias alone: `[vocabulary]`."""
        weight, bias = self.module.decoder.output_layer
        logits = weight.new_zeros(len(weight)) if bias is None else bias
        return -logits.detach().float().log_softmax(0).cpu().numpy()

    def _pad_pairs(self, pairs: EncodedPairs, batch: Indices) -> tuple[Padded, Padded]:
        source = self.model.padded(pairs.source, batch, self.model.source.special_tokens)
        target = self.model.padded(pairs.target, batch, self.target_special_tokens)
        return source, target

    # The steps of generation.

    @property
    def _uses_beam_search(self) -> bool:
        return not self.generation.sampling and self.generation.beam > 1

    @property
    def _uses_sliding_window(self) -> bool:
        """Whether generation goes on past the context, as it does for a language model trained from scratch."""
        return self.model.is_language_model and self.model.is_from_scratch

    def _make_batches(self, sources: Sequences) -> list[Indices]:
        generation = self.generation
        # Tokens that are sure to be generated take memory too. A language model seldom stops before its limit.
        if self.model.is_language_model:
            output_length = generation.max_tokens or 0
        else:
            output_length = max(0, generation.min_tokens - 1)
        hypotheses = self._options.results if generation.sampling else generation.beam
        batches = self.model.batches(sources.lengths + output_length, self._batch_tokens() / hypotheses)
        if not self._uses_sliding_window:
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

    @torch.inference_mode()
    def _generate_batch(
        self,
        sources: Sequences,
        batch: Indices,
        source_ids: Sequence[SourceId],
        should_stop: StopCondition | None,
        constraints: Sequence[Constraints],
        rewards: Sequence[NgramRewards],
    ) -> list[list[Hypothesis]]:
        """Generate for one batch. The other arguments are indexed like all `sources`."""
        limits = self._length_limits(sources, batch)
        batch_ids = [source_ids[index] for index in batch] if source_ids else []
        batch_constraints = [constraints[index] for index in batch] if constraints else []
        constraint_rule = None
        if any(batch_constraints):
            ends = self.generation.ends
            constraint_rule = ConstraintRule(batch_constraints, limits, ends, rewards=self._uses_beam_search)
        batch_rewards = [rewards[index] for index in batch] if rewards else []
        reward_rule = RewardRule(batch_rewards, self.module.device) if any(batch_rewards) else None
        search = self._start_search(sources, batch, limits, constraint_rule, reward_rule)
        if should_stop is None:
            return self.finish(search, limits, batch_ids)
        return self.finish(search, limits, batch_ids, lambda row, tokens: should_stop(int(batch[row]), tokens))

    def _length_limits(self, sources: Sequences, batch: Indices) -> list[int]:
        """Return the most tokens that may be generated for each source of a batch."""
        return [self._length_limit(length) for length in sources.lengths[batch].tolist()]

    def _length_limit(self, source_length: int) -> int:
        limit = self.generation.max_tokens
        if not limit:
            limit = int(_LENGTH_LIMIT_FACTOR * source_length * self.generation.length_ratio) + _LENGTH_LIMIT_MARGIN
        if self.model.is_language_model:
            if not self._uses_sliding_window:
                limit = min(limit, self.model.context - source_length)
        elif self.module.config.positions == "learnt":
            limit = min(limit, self.model.context - len(self.decoder_prompt))
        return min(limit, self._options.limit.tokens)

    def _start_search(
        self,
        sources: Sequences,
        batch: Indices,
        limits: list[int],
        constraints: ConstraintRule | None = None,
        rewards: RewardRule | None = None,
    ) -> Search:
        """Encode a batch of sources, or pad a batch of prompts, and set up the search that follows."""
        device = self.module.device
        if not self.model.is_language_model:
            memory = self.module.encode(self.model.padded(sources, batch, self.model.source.special_tokens))
            prompt = torch.tensor([self.decoder_prompt] * len(batch), device=device)
            source_mask = memory.valid if memory else None
            state = self.module.decoder.start(memory)
            return self.search(state, prompt, max(limits), source_mask, constraints=constraints, rewards=rewards)

        rows = [sources[index] for index in batch]
        width = max(map(len, rows))
        prompt = torch.tensor([[_LEFT_PAD] * (width - len(row)) + row for row in rows], device=device)
        if self._uses_sliding_window:
            state = self._build_decoder().start(None)
        else:
            pad_lengths = (prompt == _LEFT_PAD).sum(1)
            state = cast(TransformerDecoder, self.module.decoder).start(None, pad_lengths)
        return self.search(state, prompt, max(limits))

    def _start_decoding(
        self, search: Search, limits: list[int], source_ids: Sequence[SourceId], should_stop: StopCondition | None
    ) -> Decoding:
        """Set up greedy decoding or sampling."""
        generation = self.generation
        if not generation.sampling:
            return Decoding(search, limits, greedy, 1, should_stop)
        if self._options.seed is None:
            seeds = [secrets.randbits(63) for _ in source_ids]
        else:
            seeds = [derive_seed(self._options.seed, *source_id) for source_id in source_ids]
        sampler = Sampler(seeds, generation.temperature, generation.top_k, generation.top_p)
        return Decoding(search, limits, sampler, self._options.results, should_stop)

    def _build_decoder(self) -> Decoder[Any]:
        """Return the model's decoder, wrapped for CUDA graphs and for a sliding window where those apply."""
        decoder: Decoder[Any] = self.module.decoder
        graph_pool = self.model.graph_pool()
        if graph_pool and isinstance(decoder, TransformerDecoder) and not self._options.ablate:
            decoder = StaticDecoder(decoder, graph_pool)
        if self._uses_sliding_window:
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
        if generation.last is not None and generation.max_tokens and not self.model.is_language_model:
            token_rules.append(rules.force(generation.last, max_tokens - 1))
        if generation.renormalise:
            token_rules.append(rules.renormalise)

        if generation.repetition_penalty == 1:
            return [], token_rules
        penalty = rules.repetition_penalty(generation.repetition_penalty)
        # As in transformers, for which checkpoints set it, the penalty follows the softmax only in beam search.
        if self._uses_beam_search:
            return [], [penalty, *token_rules]
        return [penalty], token_rules
