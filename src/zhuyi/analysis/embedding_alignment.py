"""Word alignment from the similarity of an encoder's hidden states, as in awesome-align (Dou and Neubig, 2021)."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor

from zhuyi.attention import attend
from zhuyi.config.limits import Limits
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.tasks.encoder import batches_of
from zhuyi.tasks.translate.alignment import WordPair, Words
from zhuyi.views.word_alignment import Link, Spans, links_where, word_weights

_MIN_WEIGHT = 0.001
_PAIRS_PER_CHUNK = 500  # The hidden states of a chunk are all in memory at once.


class _EncodedSentence(NamedTuple):
    states: Tensor
    """`[tokens, features]`, without the special tokens."""
    token_spans: Spans
    word_spans: Spans


def choose_depth(model: LoadedModel, requested: int | None) -> int:
    """Return the number of encoder layers to run.

    The default is two thirds of them: of multilingual BERT's twelve, the paper found eight best.
    """
    layers = model.module.config.encoder_layers
    if requested is None:
        return round(2 * layers / 3)
    if requested > layers:
        raise InputError(f"--layer names {requested}, but this model has hidden states after 0 to {layers} layers.")
    return requested


@torch.inference_mode()
def align_by_similarity(
    model: LoadedModel, pairs: Sequence[WordPair], depth: int, limits: Limits
) -> list[list[Link] | None]:
    """Return the links of each pair, or None for a pair that is too long for the model."""
    alignments: list[list[Link] | None] = []
    for start in range(0, len(pairs), _PAIRS_PER_CHUNK):
        sentences = [sentence for pair in pairs[start : start + _PAIRS_PER_CHUNK] for sentence in pair]
        encoded = _encode(model, sentences, depth, limits)
        for source, target in zip(encoded[::2], encoded[1::2], strict=True):
            if source is None or target is None:
                alignments.append(None)
            else:
                alignments.append(_mutual_links(source, target))
    return alignments


def _encode(
    model: LoadedModel, sentences: Sequence[Words], depth: int, limits: Limits
) -> list[_EncodedSentence | None]:
    """Run the first `depth` layers on each sentence. A sentence that is too long gives None."""
    encoder = cast(EncoderModel, model.module).encoder
    special_tokens = model.source.special_tokens
    first_token = len(special_tokens.before)
    tokenized = [model.source.tokenize(sentence.text) for sentence in sentences]
    fitting = [index for index, tokens in enumerate(tokenized) if len(tokens) <= model.max_input_tokens(limits)]
    input_ids = [tokenized[index].with_special_tokens(special_tokens).ids for index in fitting]

    encoded: list[_EncodedSentence | None] = [None] * len(sentences)
    for rows, batch in batches_of(model, input_ids):
        batch_states = encoder(*batch, depth=depth).states.float()
        for row, padded_states in zip(rows, batch_states, strict=True):
            index = fitting[row]
            tokens = tokenized[index]
            states = padded_states[first_token : first_token + len(tokens)]
            encoded[index] = _EncodedSentence(states, tokens.offsets, sentences[index].spans)
    return encoded


def _mutual_links(source: _EncodedSentence, target: _EncodedSentence) -> list[Link]:
    """Link two words if a token of each attends to the other, in a softmax over dot products."""
    _, source_to_target = attend(source.states, target.states, score="dot", return_weights=True)
    _, target_to_source = attend(target.states, source.states, score="dot", return_weights=True)
    mutual = (source_to_target.T > _MIN_WEIGHT) & (target_to_source > _MIN_WEIGHT)
    weights = word_weights(
        mutual.float().cpu().numpy(),
        source_tokens=source.token_spans,
        source_words=source.word_spans,
        target_tokens=target.token_spans,
        target_words=target.word_spans,
    )
    return links_where(weights > 0)
