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
from zhuyi.layers.positions import RotaryEmbedding, alibi_bias, distance_buckets, sinusoids
from zhuyi.models.protocol import Decoded, Memory
from zhuyi.runtime.linear import linear
from zhuyi.runtime.rng import dropout


class _Stack(nn.Module):
    """What the encoder and the decoder share: embeddings, blocks and a final norm."""

    def __init__(self, config: ModelConfig, embedding: nn.Embedding | None, *, decoder: bool) -> None:
        super().__init__()
        layers = config.decoder_layers if decoder else config.encoder_layers
        width = config.width
        self.config = config
        self.embedding = embedding
        self.causal = decoder
        if config.positions == "learnt":
            rows = config.source_positions if config.source_positions and not decoder else config.learnt_positions
            self.positions = empty_embedding(rows, width)
        if config.positions == "buckets":
            self.distances = empty_embedding(config.buckets, config.heads)
        if config.token_types:
            self.types = empty_embedding(config.token_types, width)
        self.embedding_norm = norm(config) if config.embedding_norm else nn.Identity()
        self.blocks = nn.ModuleList(Block(config, decoder=decoder, index=index) for index in range(layers))
        self.norm = norm(config) if config.norm_first else nn.Identity()

    def embed(
        self,
        tokens: Tensor,
        positions: Tensor,
        valid: Tensor | None,
        past: int | Tensor = 0,
        types: Tensor | None = None,
    ) -> tuple[Tensor, PositionInfo]:
        """Embed `tokens` `[batch, length]`, which follow `past` cached ones, and encode their `positions`."""
        config = self.config
        rotation = window_rotation = bias = None
        token_dropout = config.token_dropout if self.training else 0
        dtype = self.get_parameter("blocks.0.feed_norm.weight").dtype  # The table may be stored in fewer bits.
        states = embed(self.embedding, tokens, token_dropout, config.embedding_scale, dtype)
        if config.token_types:
            states = states + (self.types.weight[0] if types is None else self.types(types))
        match config.positions:
            case "rotary":
                rotation = RotaryEmbedding(positions, config)
                if config.window_rope_theta:
                    window_rotation = RotaryEmbedding(positions, config, config.window_rope_theta)
            case "sinusoidal":
                states = states + sinusoids(positions, config).to(states.dtype)
            case "learnt":
                states = states + self.positions(positions + config.first_position)
            case "buckets" | "alibi":
                queries = past + torch.arange(tokens.shape[1], device=tokens.device)
                keys = torch.arange(int(past) + len(queries) if valid is None else valid.shape[1], device=tokens.device)
                bias = self._position_bias(queries[:, None] - keys)[None]
        states = dropout(self.embedding_norm(states), config.dropout if self.training else 0)
        return states, PositionInfo(valid, rotation, bias, window_rotation)

    def _position_bias(self, distances: Tensor) -> Tensor:
        """Map the distances `[queries, keys]` to a bias `[heads, queries, keys]`."""
        if self.config.positions == "alibi":
            return alibi_bias(distances, self.config.heads)
        return self.distances(distance_buckets(distances, self.config, self.causal)).permute(2, 0, 1).contiguous()


class TransformerEncoder(_Stack):
    """A stack of blocks with bidirectional self-attention."""

    def __init__(self, config: ModelConfig, embedding: nn.Embedding | None) -> None:
        super().__init__(config, embedding, decoder=False)

    def forward(
        self,
        tokens: Tensor,
        lengths: Tensor,
        types: Tensor | None = None,
        depth: int | None = None,
        output_length: int | None = None,
    ) -> Memory:
        """Encode `tokens` `[sources, length]`, with their token `types`. The summary is the mean state.

        With `depth`, only that many layers run. With `output_length`, only the states of that many first tokens are
        returned, which saves work.
        """
        valid = padding_mask(lengths, tokens.shape[1])
        positions = torch.arange(tokens.shape[1], device=tokens.device)
        key_mask = None if self.config.source_positions else valid
        states, position_info = self.embed(tokens, positions, key_mask, types=types)
        for block in list(self.blocks)[:depth]:
            states, _ = block(states, position_info, output_length=output_length if block is self.blocks[-1] else None)
        states = self.norm(states)
        valid = valid[:, : states.shape[1]]
        mean_weights = valid / valid.sum(1, keepdim=True)
        return Memory(states, (mean_weights[:, None].to(states.dtype) @ states).squeeze(1), valid)

    def attentions(self) -> dict[str, list[Attention]]:
        return {"encoder": [block.self_attention for block in cast(Sequence[Block], self.blocks)]}


@dataclass
class TransformerState:
    """The `DecoderState` of a Transformer: for each layer, the self-attention KV cache and the cross-attention one."""

    pasts: list[KeyValueCache]
    cross_caches: Sequence[CrossAttentionCache | None]
    padding: Tensor | None = None
    """`[hypotheses, 1]`: how many tokens at the start of each are padding."""
    cursor: Tensor | None = None
    """`[1]`, if the caches are static: the number of their slots that are filled."""

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        """Reorder the KV caches by the indices `hypotheses`, and the cross-attention ones by the indices `sources`."""
        for past in self.pasts:
            past.select(hypotheses)
        self.padding = None if self.padding is None else self.padding[hypotheses]
        if sources is not None:
            for cache in filter(None, self.cross_caches):
                cache.select(sources)


class TransformerDecoder(_Stack):
    """A `Decoder` of blocks with causal self-attention. With no encoder it is a decoder-only language model."""

    embedding: nn.Embedding

    def __init__(self, config: ModelConfig, embedding: nn.Embedding) -> None:
        super().__init__(config, embedding, decoder=True)
        self.output = None if config.tied else empty_embedding(*embedding.weight.shape)
        self.output_bias = nn.Parameter(torch.zeros(embedding.num_embeddings)) if config.output_bias else None

    def start(self, memory: Memory | None, padding: Tensor | None = None) -> TransformerState:
        """Return a state with empty KV caches. `padding` `[sources]` is the amount of left padding in each prompt."""
        blocks = cast(Sequence[Block], self.blocks)
        cross_caches = [
            CrossAttentionCache(block.cross_attention, memory.states, memory.valid) if memory else None
            for block in blocks
        ]
        padding = padding[:, None] if padding is not None and padding.any() else None
        return TransformerState([KeyValueCache() for _ in blocks], cross_caches, padding)

    def forward(self, tokens: Tensor, state: TransformerState, *, attention: bool = False) -> Decoded:
        cached = state.pasts[0].dropped + len(state.pasts[0])
        if state.cursor is None:
            slots = torch.arange(cached + tokens.shape[1], device=tokens.device)
            positions, valid = slots[cached:], None
        else:
            slots = torch.arange(cached, device=tokens.device)
            positions, valid = state.cursor, (slots <= state.cursor)[None]
        if state.padding is not None:
            positions = (positions - state.padding).clamp_min(0)
            valid = slots >= state.padding if valid is None else valid & (slots >= state.padding)
        states, position_info = self.embed(tokens, positions, valid, cached if state.cursor is None else state.cursor)
        layers = []
        for block, cache, source in zip(self.blocks, state.pasts, state.cross_caches, strict=True):
            states, weights = block(states, position_info, past=cache, source=source, return_weights=attention)
            layers.append(weights)
        states = self.norm(states)
        if self.config.output_scale:
            states = states * self.config.width**-0.5
        return Decoded(states, torch.stack(layers) if attention else None)

    def attentions(self) -> dict[str, list[Attention]]:
        blocks = cast(Sequence[Block], self.blocks)
        cross = {"cross": [b.cross_attention for b in blocks]} if self.config.encoder_layers else {}
        return {"decoder": [b.self_attention for b in blocks]} | cross

    @torch.no_grad()
    def initialise_to_copy(self) -> None:
        """Make the last cross-attention pass on what it reads, so that a source of target embeddings is copied."""
        attention = cast(Block, self.blocks[-1]).cross_attention
        group = attention.heads // attention.key_value_heads  # The heads of a group write the same features back.
        values = nn.init.eye_(attention.get_parameter("value.weight")).unflatten(0, (attention.key_value_heads, -1))
        attention.get_parameter("output.weight").copy_(0.5 / group * values.repeat_interleave(group, 0).flatten(0, 1).T)

    @property
    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        return (self.output or self.embedding).weight, self.output_bias

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, *self.output_layer)
