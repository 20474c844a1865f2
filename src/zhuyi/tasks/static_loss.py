"""The loss of a model that writes text, on batches that are padded to a few static shapes."""

from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from zhuyi.config.training import TrainingConfig
from zhuyi.data.batching import EncodedPairs, Indices, bucket_lengths, static_shape
from zhuyi.errors import InputError
from zhuyi.inference.model import LoadedModel
from zhuyi.models.base import Padded
from zhuyi.models.encoder_decoder import EncoderDecoder
from zhuyi.tasks.losses import predicted_spans
from zhuyi.tokenization.base import SpecialTokens


class StaticTeacherForcing:
    """Follows `training.static_step.StaticLoss`, for a language model or an encoder-decoder."""

    def __init__(self, model: LoadedModel, rows: EncodedPairs, training_config: TrainingConfig) -> None:
        if not isinstance(model.module, EncoderDecoder) or model.feature_extractor:
            raise InputError("The setting static_shapes is for models that read text and write text.")
        self._model, self._rows, self._recipe = model, rows, training_config
        sides = [rows.source] if model.is_language_model else [rows.target, rows.source]
        self.sides = [bucket_lengths(side.lengths) for side in sides]
        """The padded length of each row, on each side. Batches must be cut by these."""

    def pad(self, batch: Indices) -> list[NDArray[Any]]:
        """Return the target tokens, which of them count, and any source tokens with their lengths."""
        model, rows = self._model, self._rows
        count, lengths = static_shape(self.sides, batch, self._recipe.batch_tokens / self._recipe.micro_batches)
        filled = np.resize(batch, count)  # Examples repeat to fill the batch, and the repeats do not count.
        if model.is_language_model:
            target, _ = rows.source.padded(filled, SpecialTokens(), lengths[0])
            counted, source = predicted_spans(rows, filled, target.shape[1]), []
        else:
            target, target_lengths = rows.target.padded(filled, model.target_frame(), lengths[0])
            counted = np.arange(target.shape[1]) < target_lengths[:, None]
            source = list(rows.source.padded(filled, model.source.frame, lengths[1]))
        counted[len(batch) :] = False
        return [target, counted, *source]

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        target, counted, *source = tensors
        module = cast(EncoderDecoder, self._model.module)
        return module.masked_loss(Padded(*source) if source else None, target, counted, self._recipe.label_smoothing)
