"""Encoder-only models, with a head for masked language modelling or for sequence or token classification."""

from typing import cast

import torch
from torch import Tensor, nn

from zhuyi.attention import Attention, padding_mask
from zhuyi.config.model import ModelConfig
from zhuyi.layers.bag_of_ngrams import BagOfNgrams
from zhuyi.layers.block import ACTIVATIONS, norm
from zhuyi.layers.embeddings import empty_embedding
from zhuyi.layers.pooling import Pooling
from zhuyi.models.base import BaseNetwork, Padded
from zhuyi.models.recurrent import RecurrentEncoder
from zhuyi.models.transformer import TransformerDecoder, TransformerEncoder
from zhuyi.models.tree import TreeEncoder
from zhuyi.runtime.linear import linear

_ENCODERS: dict[str, type[TransformerEncoder | RecurrentEncoder | TreeEncoder]] = {
    "transformer": TransformerEncoder,
    "recurrent": RecurrentEncoder,
    "tree": TreeEncoder,
}


class Head(nn.Module):
    """The output layer of an encoder-only model, after an optional hidden layer."""

    def __init__(self, config: ModelConfig, embedding: nn.Embedding) -> None:
        super().__init__()
        is_masked_lm = config.head == "words"
        outputs = embedding.num_embeddings if is_masked_lm else config.labels
        self.activation = config.head_activation and ACTIVATIONS[config.head_activation]
        self.hidden = nn.Linear(config.width, config.width, config.head_bias) if self.activation else nn.Identity()
        self.norm = norm(config) if is_masked_lm or config.head_norm else nn.Identity()
        self.output = embedding if is_masked_lm and config.tied else empty_embedding(outputs, config.width)
        self.output_bias = nn.Parameter(torch.zeros(outputs))
        # The setting and the saved weights call the bag of n-grams `phrases`.
        has_phrases = config.phrases and config.head == "sequence"
        self.phrases = BagOfNgrams(embedding.num_embeddings, outputs, config.dropout) if has_phrases else None

    def forward(self, states: Tensor) -> Tensor:
        """Map states `[..., width]` to logits `[..., outputs]`."""
        if self.activation:
            states = self.norm(self.activation(self.hidden(states)))
        return linear(states, self.output.weight, self.output_bias)


class EncoderModel(BaseNetwork):
    """An encoder with a head.

    A classifier made from BART also has a decoder. That reads the text again after the token `start`, and the head
    reads its last state.
    """

    def __init__(self, config: ModelConfig, vocabulary: int, start: int | None = None) -> None:
        super().__init__(config)
        with torch.device("meta"):
            embedding = empty_embedding(vocabulary, config.width)
            self.encoder = _ENCODERS[config.encoder](config, cast(nn.Embedding, None if self.front else embedding))
            self.decoder = TransformerDecoder(config, embedding) if config.decoder_layers else None
            self.head = Head(config, embedding) if config.head else nn.Identity()
            pools = config.head == "sequence" and config.pooling not in ("first", "summary")
            self.pooling = Pooling(config.pooling, config.width) if pools else None
        self.start = start if config.decoder_layers else None

    def states(self, text: Padded, types: Tensor | None = None) -> Tensor:
        """Return the head's input: `[batch, length, width]`, or for sequence classification `[batch, width]`."""
        if self.config.head == "sequence" and not (self.pooling or self.decoder):
            output_length = 1 if self.config.pooling == "first" else None  # The summary is the mean of these states.
            return self.encoder(*self.apply_frontend(text), types, output_length=output_length).summary
        memory = self.encoder(*self.apply_frontend(text)) if types is None else self.encoder(*text, types)
        if self.pooling:
            # The start and end tokens have states that sum up the text, and would draw the weight from its words.
            is_word = padding_mask(text.lengths - 1, text.tokens.shape[1])
            is_word[:, 0] = False
            return self.pooling(memory.states, is_word)
        if self.decoder is None:
            return memory.states
        shifted = nn.functional.pad(text.tokens[:, :-1], (1, 0), value=self.start)
        states = self.decoder(shifted, self.decoder.start(memory)).states
        return states[range(len(states)), text.lengths - 1]

    def attentions(self) -> dict[str, list[Attention]]:
        return super().attentions() | ({"cross": [self.pooling.attention]} if self.pooling else {})

    def class_logits(self, text: Padded, states: Tensor, presence: Tensor | None = None) -> Tensor:
        """Return the logits `[members, ..., outputs]` of an ensemble: the head, and its bag of n-grams if it has one.

        Each member is trained by its own loss, and predictions use their mean. `presence` is the bag's.
        """
        bag_of_ngrams = getattr(self.head, "phrases", None)
        if bag_of_ngrams is None:
            return self.head(states)[None]
        return torch.stack([self.head(states), bag_of_ngrams.logits(*text, presence)])

    def forward(self, text: Padded, types: Tensor | None = None) -> Tensor:
        """Return the logits, or the hidden states if the model has no head."""
        return self.class_logits(text, self.states(text, types)).mean(0)
