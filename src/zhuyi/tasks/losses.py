"""The loss of each task on a batch of its course's rows."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from zhuyi.attention import padding_mask
from zhuyi.data.batching import EncodedPairs, Indices
from zhuyi.inference.model import LoadedModel
from zhuyi.layers.loss import cross_entropy
from zhuyi.models.base import Padded
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.models.encoder_only import EncoderModel
from zhuyi.runtime.devices import to_device
from zhuyi.runtime.rng import current_generator
from zhuyi.tasks.encoder import token_types
from zhuyi.tasks.fill import HIDDEN_SHARE, mask_of
from zhuyi.tokenization.base import SpecialTokens
from zhuyi.training.step import Loss

Objective = Callable[[LoadedModel, EncodedPairs, Indices, float], Loss]
"""The last argument is the label smoothing."""


def objective_of(model: LoadedModel, task: str) -> Objective:
    if model.module.config.encoder == "tree":
        return _tags
    if isinstance(model.module, EncoderModel):
        return {"classify": _label, "tag": _tags, "answer": _span, "fill": _hidden_tokens}[task]
    return _next_tokens if model.is_language_model else _target


def _target(model: LoadedModel, rows: EncodedPairs, batch: Indices, smoothing: float) -> Loss:
    source = model.padded(rows.source, batch, model.source.frame)
    target = model.padded(rows.target, batch, frame := model.target_frame())
    counted = np.arange(target.tokens.shape[1]) < rows.target.lengths[batch, None] + frame.size()
    return _written(model, source, target, counted, smoothing)


def _next_tokens(model: LoadedModel, rows: EncodedPairs, batch: Indices, smoothing: float) -> Loss:
    text = model.padded(rows.source, batch, SpecialTokens())
    return _written(model, None, text, predicted_spans(rows, batch, text.tokens.shape[1]), smoothing)


def predicted_spans(rows: EncodedPairs, batch: Indices, length: int) -> NDArray[np.bool_]:
    """Return a mask `[batch, length]` of the tokens that a language model learns to predict."""
    counted = np.zeros((len(batch), length), bool)
    for row, index in zip(counted, batch, strict=True):
        bounds = rows.target[index]
        for start, end in zip(bounds[::2], bounds[1::2], strict=True):
            row[start:end] = True
    return counted


def _written(
    model: LoadedModel, source: Padded | None, target: Padded, counted: NDArray[Any], smoothing: float
) -> Loss:
    places = to_device(np.flatnonzero(counted[:, 1:]), model.module.device)
    return Loss(*cast(EncoderDecoder, model.module).loss(source, target, smoothing, places), len(places))


def _read(model: LoadedModel, rows: EncodedPairs, batch: Indices) -> tuple[Padded, Tensor, list[list[int]]]:
    """The text, the states that the head takes, and what each row's course says."""
    text, seconds = model.padded(rows.source, batch, SpecialTokens()), [rows.target[index] for index in batch]
    types = token_types(model, [row[0] or None for row in seconds], text.tokens.shape[1])
    return text, cast(EncoderModel, model.module).states(text, types), [row[1:] for row in seconds]


def _judged(model: LoadedModel, states: Tensor, wanted: Tensor, smoothing: float) -> Loss:
    """`states` is `[items, width]`, and `wanted` `[items]`."""
    return Loss(*cross_entropy(cast(EncoderModel, model.module).head(states), wanted, smoothing), len(wanted))


def _label(model: LoadedModel, rows: EncodedPairs, batch: Indices, smoothing: float) -> Loss:
    text, states, labels = _read(model, rows, batch)
    class_logits = cast(EncoderModel, model.module).class_logits(text, states)
    wanted = torch.tensor(labels, device=states.device)[:, 0]
    objective, _ = cross_entropy(class_logits.flatten(0, 1), wanted.repeat(len(class_logits)), smoothing)
    return Loss(objective, cross_entropy(class_logits.mean(0), wanted, 0)[1], len(wanted))


def _tags(model: LoadedModel, rows: EncodedPairs, batch: Indices, smoothing: float) -> Loss:
    _, states, tagged = _read(model, rows, batch)
    items = [(number, *pair) for number, row in enumerate(tagged) for pair in zip(row[::2], row[1::2], strict=True)]
    numbers, places, tags = torch.tensor(items, device=states.device).T
    return _judged(model, states[numbers, places], tags, smoothing)


def _span(model: LoadedModel, rows: EncodedPairs, batch: Indices, smoothing: float) -> Loss:
    """The first and the last token are a choice each. There is no smoothing, which would reach the padding."""
    text, states, bounds = _read(model, rows, batch)
    logits = cast(EncoderModel, model.module).head(states).mT
    logits = logits.masked_fill(~padding_mask(text.lengths, states.shape[1])[:, None], -torch.inf)
    wanted = torch.tensor(bounds, device=states.device).flatten()
    return Loss(*cross_entropy(logits.flatten(0, 1), wanted, 0), len(wanted))


def _hidden_tokens(model: LoadedModel, rows: EncodedPairs, batch: Indices, smoothing: float) -> Loss:
    """Of the tokens to predict, eight in ten are masked, one is changed and one stays (Devlin et al., 2019)."""
    (tokens, lengths), frame = model.padded(rows.source, batch, SpecialTokens()), model.source.frame
    order, fate, other = torch.rand(3, *tokens.shape, generator=current_generator(), device=tokens.device)
    real = padding_mask(lengths - len(frame.after), tokens.shape[1])
    real[:, : len(frame.before)] = False
    order = order.masked_fill(~real, 1)
    chosen = real & ((order < HIDDEN_SHARE) | (order == order.amin(1, keepdim=True)))
    shown = torch.where(fate < 0.8, mask_of(model), torch.where(fate < 0.9, (other * len(model.source)).long(), tokens))
    states = cast(EncoderModel, model.module).states(Padded(torch.where(chosen, shown, tokens), lengths))
    return _judged(model, states[chosen], tokens[chosen], smoothing)
