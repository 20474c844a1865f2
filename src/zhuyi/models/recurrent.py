"""The recurrent encoder and decoder. One setting, `context_from`, tells the papers' decoders apart."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from zhuyi.attention import Attention, padding_mask
from zhuyi.config.settings import Architecture
from zhuyi.layers.cross_attention import CrossAttentionCache
from zhuyi.layers.embeddings import embed
from zhuyi.layers.recurrent import Hidden, RecurrentEncoderLayer, RecurrentLayer, flip
from zhuyi.models.protocol import Decoded, Memory
from zhuyi.runtime.linear import linear
from zhuyi.runtime.rng import dropout


class _Stack(nn.Module):
    def __init__(self, architecture: Architecture, embedding: nn.Embedding | None) -> None:
        super().__init__()
        self.architecture, self.embedding = architecture, embedding

    def embed(self, tokens: Tensor) -> Tensor:
        return self.apply_dropout(
            embed(self.embedding, tokens, self.architecture.token_dropout if self.training else 0)
        )

    def apply_dropout(self, states: Tensor) -> Tensor:
        return dropout(states, self.architecture.dropout if self.training else 0)

    def layer_output(self, inputs: Tensor, outputs: Tensor, layer: int) -> Tensor:
        """Apply dropout and the residual connection to a layer's outputs.

        The first layer has no residual: embeddings among the states keep attention from forming.
        """
        return (
            inputs + self.apply_dropout(outputs)
            if self.architecture.residual and layer
            else self.apply_dropout(outputs)
        )


class RecurrentEncoder(_Stack):
    """A stack of RNN, GRU or LSTM layers, of which some or all may be bidirectional."""

    def __init__(self, architecture: Architecture, embedding: nn.Embedding | None) -> None:
        super().__init__(architecture, embedding)
        cell, width = architecture.cell, architecture.width
        self.layers = nn.ModuleList(
            RecurrentEncoderLayer(cell, width, count) for count in architecture.layer_directions
        )

    def forward(self, tokens: Tensor, lengths: Tensor) -> Memory:
        """Encode `tokens` `[sources, length]`. The summary is the top layer's last output."""
        states = self.embed(tokens)
        if self.architecture.reverse_source:
            states = flip(states, lengths)
        for number, layer in enumerate(self.layers):
            outputs, summary = layer(states, lengths)
            states = self.layer_output(states, outputs, number)
        if self.architecture.reverse_source:
            states = flip(states, lengths)
        return Memory(states, summary, padding_mask(lengths, tokens.shape[1]))

    def attentions(self) -> dict[str, list[Attention]]:
        return {}


@dataclass
class RecurrentState:
    """The `DecoderState` of a recurrent decoder."""

    hidden: list[Hidden]
    """For each layer. A language model's are empty at the start."""
    extra_input: Tensor | None
    """`[hypotheses, 1, width]`, read with the next token: the summary, or with input feeding the last output."""
    source: CrossAttentionCache | None

    def select(self, hypotheses: Tensor, sources: Tensor | None = None) -> None:
        self.hidden = [tuple(part[hypotheses] for part in layer) for layer in self.hidden]
        self.extra_input = None if self.extra_input is None else self.extra_input[hypotheses]
        if self.source is not None and sources is not None:
            self.source.select(sources)


class RecurrentDecoder(_Stack):
    """A recurrent `Decoder`, with or without attention. The output layer is tied to the embedding.

    `context_from`  The query is                   The context goes to the output, and to
    none            (there is no context)
    summary         (the context is the summary)   the bottom layer
    previous        the top layer's last state     the bottom layer
    present         the top layer's new state
    bottom          the bottom layer's new state   every layer above
    """

    embedding: nn.Embedding

    def __init__(self, architecture: Architecture, embedding: nn.Embedding) -> None:
        super().__init__(architecture, embedding)
        width = architecture.width
        layers = [RecurrentLayer(architecture.cell, count * width, width) for count in architecture.layer_inputs]
        has_source = architecture.encoder != "none"
        if has_source:
            self.bridge = nn.Linear(width, sum(layer.parts for layer in layers) * width)
        self.layers = nn.ModuleList(layers)
        self.attention = _attention(architecture) if architecture.attends else None
        self.join = nn.Linear(2 * width if has_source and architecture.context_from != "none" else width, width)
        self.norm = nn.LayerNorm(width)
        self.output_bias = nn.Parameter(torch.zeros(embedding.num_embeddings))

    def start(self, memory: Memory | None) -> RecurrentState:
        if memory is None:
            return RecurrentState([() for _ in self.layers], None, None)
        parts = self.bridge(memory.summary).unflatten(1, (len(self.layers), -1, self.architecture.width))
        hidden = [(output.tanh(), *cell) for output, *cell in (layer.unbind(1) for layer in parts.unbind(1))]
        extra_input = None
        if self.architecture.input_feeding:
            extra_input = torch.zeros_like(memory.summary[:, None])
        elif self.architecture.context_from == "summary":
            extra_input = memory.summary[:, None]
        source = CrossAttentionCache(self.attention, memory.states, memory.valid) if self.attention else None
        return RecurrentState(hidden, extra_input, source)

    def forward(self, tokens: Tensor, state: RecurrentState, *, attention: bool = False) -> Decoded:
        # There is a loop over time only where a step's input comes from the step before.
        feeding = self.architecture.input_feeding
        length = 1 if feeding or self.architecture.context_from == "previous" else tokens.shape[1]
        outputs, all_weights = [], []
        for inputs in self.embed(tokens).split(length, 1):
            states, weights = self._run_layers(inputs, state, attention)
            if feeding:
                states = state.extra_input = self._attentional_state(states)
            outputs.append(states)
            if weights is not None:
                all_weights.append(weights)
        states = torch.cat(outputs, 1)
        states = self.apply_dropout(self.norm(states if feeding else self._attentional_state(states)))
        return Decoded(states, torch.cat(all_weights, 2)[None] if all_weights else None)

    def _run_layers(self, states: Tensor, state: RecurrentState, attention: bool) -> tuple[Tensor, Tensor | None]:
        """Return the top layer's states concatenated with their context vectors, and the attention weights."""
        kind, source = self.architecture.context_from, state.source
        extra_inputs = [] if state.extra_input is None else [state.extra_input.expand_as(states)]
        context = extra_inputs[0] if kind == "summary" else None
        weights = None
        if source and kind == "previous":
            context, weights = source.read(state.hidden[-1][0][:, None], attention)
            extra_inputs.append(context)
        for number, layer in enumerate(self.layers):
            inputs = torch.cat([states, *extra_inputs], -1)
            outputs, state.hidden[number] = layer(inputs, state.hidden[number] or None)
            states = self.layer_output(states, outputs, number)
            if source and kind == "bottom" and number == 0:
                context, weights = source.read(outputs, attention)
            extra_inputs = [context] if context is not None and kind == "bottom" else []
        if source and kind == "present":
            context, weights = source.read(states, attention)
        return states if context is None else torch.cat([states, context], -1), weights

    def _attentional_state(self, states: Tensor) -> Tensor:
        return self.join(states).tanh()

    def attentions(self) -> dict[str, list[Attention]]:
        return {"cross": [self.attention]} if self.attention else {}

    @property
    def output_layer(self) -> tuple[Tensor, Tensor | None]:
        return self.embedding.weight, self.output_bias

    def logits(self, states: Tensor) -> Tensor:
        return linear(states, *self.output_layer)


def _attention(architecture: Architecture) -> Attention:
    """Make the decoder's attention. As in the papers, values are not projected, and only an additive score projects."""
    width, options = architecture.width, architecture.attention_options
    if architecture.score != "additive":
        return Attention(width, projections=(), **options)
    hidden = max(1, width // 2 // architecture.heads)
    return Attention(width, head_width=hidden, bias=False, projections=("query", "key"), **options)
