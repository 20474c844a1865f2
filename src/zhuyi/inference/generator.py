"""Token ids in, token ids out: the batching and search that every task which writes text shares."""

import itertools
import secrets
from collections.abc import Generator, Iterable, Sequence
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
from zhuyi.models.nnlm import SlidingWindowDecoder
from zhuyi.models.protocol import Decoder, DecoderState
from zhuyi.models.transformer import TransformerDecoder, TransformerState
from zhuyi.runtime.graphs import graphs_enabled
from zhuyi.runtime.rng import derive_seed
from zhuyi.search import rules
from zhuyi.search.beam import beam_search
from zhuyi.search.constraints import ConstraintRule, Constraints
from zhuyi.search.sampling import Decoding, Sampler, StopCondition, greedy
from zhuyi.search.state import Hypothesis, Search
from zhuyi.search.static_decoder import StaticDecoder, StaticState

BATCH_TOKENS = 6000  # Tokens times hypotheses.
_MOST_GPU_BATCH_TOKENS, _GPU_MEMORY_SHARE = 100_000, 0.15
Places = Sequence[tuple[int, ...]]
"""For each source: its input's number, and its own place within that."""


class SequenceGenerator:
    """The sources of a language model are its prompts, whole. Others get their special tokens here."""

    def __init__(self, model: LoadedModel, generation: GenerationConfig, options: DecodingOptions) -> None:
        self.model, self.module, self._options = model, cast(EncoderDecoder, model.module), options
        self.generation = generation.changed_by(options)
        self.target_frame = model.target_frame(generation)
        self.lead = self.target_frame.before[: None if model.feature_extractor else 1]
        """What an encoder-decoder is given of its target. A model of text writes the other special tokens itself."""
        if options.coverage_penalty:
            model.require_attention("it takes no --coverage-penalty")

    def pairs(self, pairs: EncodedPairs, batch: Indices) -> tuple[Padded, Padded]:
        source = self.model.padded(pairs.source, batch, self.model.source.frame)
        return source, self.model.padded(pairs.target, batch, self.target_frame)

    def write(
        self, sources: Sequences, places: Places = (), stops: StopCondition | None = None
    ) -> list[list[Hypothesis]]:
        """Hypotheses for each source, best first. In sampling, a source's seed follows from its place."""
        return [found[: self._options.results] for found in self.candidates(sources, places, stops)]

    def candidates(
        self,
        sources: Sequences,
        places: Places = (),
        stops: StopCondition | None = None,
        constraints: Sequence[Constraints] = (),
    ) -> list[list[Hypothesis]]:
        """All hypotheses that the search ends with. `constraints`, if there are any, has an entry for each source."""
        generation, count = self.generation, self._options.results
        # What is sure to be written takes memory too. A language model seldom ends by itself.
        written = generation.max_tokens or 0 if self.model.is_language_model else generation.min_tokens - 1
        tokens = self._batch_tokens() / (count if generation.sampling else generation.beam)
        batches = self.model.batches(sources.lengths + max(0, written), tokens)
        if self._slides:  # It takes no padding, which would move the places where it begins anew.
            batches = [it[sources.lengths[it] == size] for it in batches for size in np.unique(sources.lengths[it])]

        def write(batch: Indices) -> Iterable[tuple[int, list[Hypothesis]]]:
            return zip(batch.tolist(), self.write_batch(sources, batch, places, stops, constraints), strict=True)

        found = dict(itertools.chain.from_iterable(self.model.run_each(write, batches, self._options.ablate)))
        return [found[index] for index in range(len(sources))]

    @torch.inference_mode()
    def write_batch(
        self,
        sources: Sequences,
        batch: Indices,
        places: Places = (),
        stops: StopCondition | None = None,
        constraints: Sequence[Constraints] = (),
    ) -> list[list[Hypothesis]]:
        """The `places`, the `constraints`, and what `stops` is told, count among all `sources`."""
        limits, own = self._limits(sources, batch), [places[index] for index in batch] if places else []
        in_batch = stops and (lambda source, ids: stops(int(batch[source]), ids))
        rule = None
        if constraints and any(wanted := [constraints[index] for index in batch]):
            rule = ConstraintRule(wanted, limits, self.generation.ends, rewards=self._searches)
        return self.finish(self._search(sources, batch, limits, rule), limits, own, in_batch)

    def finish(
        self, search: Search, limits: list[int], places: Places = (), stops: StopCondition | None = None
    ) -> list[list[Hypothesis]]:
        def gives_up(source: int) -> bool:
            return bool(places) and is_cancelled(places[source][0])

        def ends(source: int, ids: list[int]) -> bool:
            return gives_up(source) or bool(stops and stops(source, ids))

        it = self.generation
        if self._searches:
            return beam_search(search, limits, it.beam, it.early_stopping, it.ended_first, gives_up)
        is_watched = stops or any(isinstance(number, RequestContext) for number, *_ in places)
        return self._decoding(search, limits, places, ends if is_watched else None).finish()

    def stream(
        self, source: list[int], place: tuple[int, ...], stops: StopCondition | None
    ) -> Generator[list[int], None, list[Hypothesis]]:
        """The tokens so far after each step, where they are settled, and in the end what `write` gives."""
        sources = Sequences.of([source])
        if self._searches or self._options.results > 1:
            return self.write(sources, [place], stops)[0]
        decoding = None
        while True:
            # Entered for each step, since the caller's own code runs between them.
            with torch.inference_mode(), self.model.running(self._options.ablate):
                if decoding is None:
                    limits = self._limits(sources, batch := np.array([0]))
                    decoding = self._decoding(self._search(sources, batch, limits), limits, [place], stops)
                written = next(decoding.steps, None)
            if written is None:
                return decoding.finish()[0]
            yield written[0].tolist()

    def _batch_tokens(self) -> float:
        """Return the tokens times hypotheses of a batch. With graphs, as many as a share of the GPU's memory holds."""
        device, config = self.module.device, self.module.config
        if not graphs_enabled(device):
            return BATCH_TOKENS
        # Keys and values for an output of twice the length, and their copy; and the scores, if a source is one word.
        floats = 8 * config.decoder_layers * config.width + len(self.model.target)
        affordable = _GPU_MEMORY_SHARE * torch.cuda.get_device_properties(device).total_memory / (4 * floats)
        return min(_MOST_GPU_BATCH_TOKENS, max(BATCH_TOKENS, affordable))

    @property
    def _slides(self) -> bool:
        """Whether it writes on past its context."""
        return self.model.is_language_model and self.model.profile is not None

    @property
    def _searches(self) -> bool:
        return not self.generation.sampling and self.generation.beam > 1

    def _limits(self, sources: Sequences, batch: Indices) -> list[int]:
        generation, lengths = self.generation, sources.lengths[batch].tolist()
        usual = [generation.max_tokens or int(2 * length * generation.length_ratio) + 12 for length in lengths]
        if self.model.is_language_model and not self._slides:
            usual = [min(limit, self.model.context - length) for limit, length in zip(usual, lengths, strict=True)]
        elif self.module.config.positions == "learnt" and not self._slides:
            usual = [min(limit, self.model.context - len(self.lead)) for limit in usual]
        return [min(limit, self._options.limit.tokens) for limit in usual]

    def _decoding(self, search: Search, limits: list[int], places: Places, stops: StopCondition | None) -> Decoding:
        generation = self.generation
        if not generation.sampling:
            return Decoding(search, limits, greedy, 1, stops)
        seed = self._options.seed
        seeds = [secrets.randbits(63) if seed is None else derive_seed(seed, *place) for place in places]
        sampler = Sampler(seeds, generation.temperature, generation.top_k, generation.top_p)
        return Decoding(search, limits, sampler, self._options.results, stops)

    def _search(
        self, sources: Sequences, batch: Indices, limits: list[int], constraints: ConstraintRule | None = None
    ) -> Search:
        if not self.model.is_language_model:
            memory = self.module.encode(self.model.padded(sources, batch, self.model.source.frame))
            prompt = torch.tensor([self.lead] * len(batch), device=self.module.device)
            valid = memory.valid if memory else None
            return self.search(self.module.decoder.start(memory), prompt, max(limits), valid, constraints=constraints)
        rows, longest = [sources[index] for index in batch], int(sources.lengths[batch].max())
        prompt = torch.tensor([[-1] * (longest - len(row)) + row for row in rows], device=self.module.device)
        if self._slides:
            return self.search(self._decoder.start(None), prompt, max(limits))
        state = cast(TransformerDecoder, self.module.decoder).start(None, (prompt < 0).sum(1))
        return self.search(state, prompt, max(limits))

    @property
    def _decoder(self) -> Decoder[Any]:
        decoder: Decoder[Any] = self.module.decoder
        pool = self.model.graph_pool()
        if pool and isinstance(decoder, TransformerDecoder) and not self._options.ablate:
            decoder = StaticDecoder(decoder, pool)
        return SlidingWindowDecoder(decoder, self.model.context) if self._slides else decoder

    def search(
        self,
        state: DecoderState,
        prompt: Tensor,
        limit: int,
        valid: Tensor | None = None,
        *more: rules.Rule,
        constraints: ConstraintRule | None = None,
    ) -> Search:
        """That goes on from `state` with the `prompt`, under the model's rules and some `more`."""
        generation, (before, after) = self.generation, self._rules(limit)
        if generation.unsupported:
            raise InputError(
                f"{self.model.name} writes with {' and '.join(generation.unsupported)}, which zhuyi does not "
                "implement. To do without, take that out of generation_config.json in a copy of the model."
            )
        options: dict[str, Any] = {"valid": valid, "rules": [*after, *more], "logit_rules": before}
        decoder = self._decoder
        if isinstance(decoder, StaticDecoder):
            state = StaticState(cast(TransformerState, state))
        return Search(decoder, state, prompt, generation.ends, generation, constraints=constraints, **options)

    def _rules(self, limit: int) -> tuple[list[rules.Rule], list[rules.Rule]]:
        """Those before the softmax and those after, as the checkpoints that set them expect."""
        generation = self.generation
        forbidding = [rules.ban(generation.banned)] if generation.banned else []
        forbidding += [rules.ban_until(generation.min_tokens, generation.ends)]
        forbidding += [rules.ban_until(1, generation.banned_first)] if generation.banned_first else []
        forbidding += [rules.no_repeat(generation.no_repeat)] if generation.no_repeat else []
        forbidding += [rules.force(generation.first, 0)] if generation.first is not None else []
        if generation.last is not None and generation.max_tokens and not self.model.is_language_model:
            forbidding += [rules.force(generation.last, limit - 1)]
        penalty = [rules.repetition_penalty(generation.repetition_penalty)] * (generation.repetition_penalty != 1)
        forbidding += [rules.renormalise] * generation.renormalise
        return ([], penalty + forbidding) if self._searches else (penalty, forbidding)

    def is_cut(self, hypothesis: Hypothesis) -> bool:
        """Whether the length limit ended it, by force or by cutting it off."""
        forced = self.generation.last is not None and len(hypothesis.tokens) + 1 == self.generation.max_tokens
        return forced or not hypothesis.ended

    @torch.inference_mode()
    def score_batch(self, pairs: EncodedPairs, batch: Indices) -> NDArray[np.float32]:
        """`[batch, length]`: the log-probability of each target token, the end token too; zero at padding."""
        return self.module(*self.pairs(pairs, batch)).cpu().numpy()

    @torch.inference_mode()
    def attention(self, pairs: EncodedPairs, batch: Indices) -> NDArray[np.float32]:
        """Cross-attention as a mean over heads, `[layers, batch, target, source]`. Row `t` writes token `t`."""
        source, target = self.pairs(pairs, batch)
        weights = self.module.decoder(target.tokens[:, :-1], self.module.start(source), attention=True).attention
        return weights.mean(2).float().cpu().numpy()

    def rarities(self) -> NDArray[np.float32]:
        """`[vocabulary]`: how surprising each token is, in nats, to a decoder that has seen nothing."""
        weight, bias = self.module.decoder.output_layer
        return -(weight.new_zeros(len(weight)) if bias is None else bias).detach().float().log_softmax(0).cpu().numpy()
