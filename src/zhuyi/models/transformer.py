"""The Transformer's encoder and decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from zhuyi.attention import Attention, KeyValueCache, padding_mask
from zhuyi.config.model import ModelConfig
from zhuyi.layers.block import Block, PositionInfo, norm
from zhuyi.layers.cross_attention import CrossAttentionCache
from zhuyi.layers.embeddings import embed, empty_embedding
from zhuyi.layers.positions import RotaryEmbedding, distance_buckets, sinusoids
from zhuyi.models.protocol import Decoded, Memory
from zhuyi.runtime.linear import linear
from zhuyi.runtime.rng import dropout


class _Stack(nn.Module):
    """Embeddings, blocks and a last norm."""

    def __init__(self, config: ModelConfig, embedding: nn.Embedding | None, *, decoder: bool) -> None:
        super().__init__()
        layers, width = config.decoder_layers if decoder else config.encoder_layers, config.width
        self.config, self.embedding, self.causal = config, embedding, decoder
        if config.positions == "learnt":
            self.positions = empty_embedding(
                (not decoder and config.source_positions) or config.learnt_positions, width
            )
        if config.positions == "buckets":
            self.distances = empty_embedding(config.buckets, config.heads)
        if config.token_types:
            self.types = empty_embedding(config.token_types, width)
        self.embedding_norm = norm(config) if config.embedding_norm else nn.Identity()
        self.blocks = nn.ModuleList(Block(config, decoder=decoder) for _ in range(layers))
        self.norm = norm(config) if config.norm_first else nn.Identity()

    def embed(
        self,
        tokens: Tensor,
        positions: Tensor,
        valid: Tensor | None,
        past: int | Tensor = 0,
        types: Tensor | None = None,
    ) -> tuple[Tensor, PositionInfo]:
        """`[batch, length]` to `[batch, length, width]`, after `past` tokens. `positions` broadcasts to the tokens."""
        config, rotation, bias = self.config, None, None
        blanked = config.token_dropout if self.training else 0
        states = embed(self.embedding, tokens, blanked, config.embedding_scale)
        if config.token_types:
            states = states + (self.types.weight[0] if types is None else self.types(types))
        match config.positions:
            case "rotary":
                rotation = RotaryEmbedding(positions, config)
            case "sinusoidal":
                states = states + sinusoids(positions, config).to(states.dtype)
            case "learnt":
                states = states + self.positions(positions + config.first_position)
            case "buckets":
                queries = past + torch.arange(tokens.shape[1], device=tokens.device)
                keys = torch.arange(int(past) + len(queries) if valid is None else valid.shape[1], device=tokens.device)
                buckets = distance_buckets(queries[:, None] - keys, config, self.causal)
                bias = self.distances(buckets).permute(2, 0, 1)[None].contiguous()
        states = dropout(self.embedding_norm(states), config.dropout if self.training else 0)
        return states, PositionInfo(valid, rotation, bias)


class TransformerEncoder(_Stack):
    def __init__(self, config: ModelConfig, embedding: nn.Embedding | None) -> None:
        super().__init__(config, embedding, decoder=False)

    def forward(
        self,
        tokens: Tensor,
        lengths: Tensor,
        types: Tensor | None = None,
        depth: int | None = None,
        kept: int | None = None,
    ) -> Memory:
        """`tokens` and their `types` are `[sources, length]`, and `lengths` `[sources]`. The summary is the mean state.

        With a `depth`, only so many layers run. With `kept`, the memory is of so many first tokens, which saves work.
        """
        valid = padding_mask(lengths, tokens.shape[1])
        positions, is_padded = torch.arange(tokens.shape[1], device=tokens.device), not self.config.source_positions
        states, places = self.embed(tokens, positions, valid if is_padded else None, types=types)
        for block in list(self.blocks)[:depth]:
            states, _ = block(states, places, kept=kept if block is self.blocks[-1] else None)
        states, valid = self.norm(states), valid[:, : states.shape[1]]
        shares = valid / valid.sum(1, keepdim=True)
        return Memory(states, (shares[:, None].to(states.dtype) @ states).squeeze(1), valid)

    def attentions(self) -> dict[str, list[Attention]]:
        return {"encoder": [block.self_attention for block in cast(Sequence[Block], self.blocks)]}


@dataclass
class TransformerState:
    """For each layer: what every hypothesis has written, and what every source says."""

    pasts: list[KeyValueCache]
    sources: Sequence[CrossAttentionCache | None]
    padding: Tensor | None = None
    """`[hypotheses, 1]`: how many tokens at the start of each are padding."""
    cursor: Tensor | None = None
    """`[1]`, if the caches are static: the number of their slots that are filled."""

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        for past in self.pasts:
            past.select(hypotheses)
        self.padding = None if self.padding is None else self.padding[hypotheses]
        if sources is not None:
            for source in filter(None, self.sources):
                source.select(sources)


class TransformerDecoder(_Stack):
    """Follows `protocol.Decoder`. With no encoder it is a language model."""

    embedding: nn.Embedding

    def __init__(self, config: ModelConfig, embedding: nn.Embedding) -> None:
        super().__init__(config, embedding, decoder=True)
        self.output = None if config.tied else empty_embedding(*embedding.weight.shape)
        self.output_bias = nn.Parameter(torch.zeros(embedding.num_embeddings)) if config.output_bias else None

    def start(self, memory: Memory | None, padding: Tensor | None = None) -> TransformerState:
        """`padding` `[sources]` counts the tokens before each prompt, which make all end at one place."""
        blocks = cast(Sequence[Block], self.blocks)
        sources = [
            CrossAttentionCache(block.cross_attention, memory.states, memory.valid) if memory else None
            for block in blocks
        ]
        padding = padding[:, None] if padding is not None and padding.any() else None
        return TransformerState([KeyValueCache() for _ in blocks], sources, padding)

    def forward(self, tokens: Tensor, state: TransformerState, *, attention: bool = False) -> Decoded:
        cached = len(state.pasts[0])
        if state.cursor is None:
            slots = torch.arange(cached + tokens.shape[1], device=tokens.device)
            positions, valid = slots[cached:], None
        else:
            slots = torch.arange(cached, device=tokens.device)
            positions, valid = state.cursor, (slots <= state.cursor)[None]
        if state.padding is not None:
            positions = (positions - state.padding).clamp_min(0)
            valid = slots >= state.padding if valid is None else valid & (slots >= state.padding)
        states, places = self.embed(tokens, positions, valid, cached if state.cursor is None else state.cursor)
        layers = []
        for block, cache, source in zip(self.blocks, state.pasts, state.sources, strict=True):
            states, weights = block(states, places, past=cache, source=source, return_weights=attention)
            layers.append(weights)
        states = self.norm(states) * self.config.width**-0.5 if self.config.output_scale else self.norm(states)
        return Decoded(states, torch.stack(layers) if attention else None)

    def attentions(self) -> dict[str, list[Attention]]:
        blocks = cast(Sequence[Block], self.blocks)
        cross = {"cross": [b.cross_attention for b in blocks]} if self.config.encoder_layers else {}
        return {"decoder": [b.self_attention for b in blocks]} | cross

    @property
    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        return (self.output or self.embedding).weight, self.output_bias

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, *self.output_layer)
