"""The teacher-forcing loss on batches that are padded to a few static shapes, as CUDA graphs need."""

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
from zhuyi.tasks.generative import language_model_loss_mask
from zhuyi.tokenization.base import SpecialTokens


class StaticTeacherForcing:
    """Implements `training.static_step.StaticLoss` for a language model or an encoder-decoder."""

    def __init__(self, model: LoadedModel, rows: EncodedPairs, config: TrainingConfig) -> None:
        if not isinstance(model.module, EncoderDecoder) or model.feature_extractor:
            raise InputError("The setting static_shapes is for models that read text and generate text.")
        self._model = model
        self._rows = rows
        self._config = config
        sides = [rows.source] if model.is_language_model else [rows.target, rows.source]
        self.sides = [bucket_lengths(side.lengths) for side in sides]
        """The padded length of each row, on each side. Batches must be cut by these."""

    def pad(self, batch: Indices) -> list[NDArray[Any]]:
        """Return the target tokens, their loss mask, and any source tokens with their lengths."""
        model, rows = self._model, self._rows
        micro_batch_tokens = self._config.batch_tokens / self._config.micro_batches
        batch_size, lengths = static_shape(self.sides, batch, micro_batch_tokens)
        filled = np.resize(batch, batch_size)  # Examples repeat to fill the batch.
        source: list[NDArray[Any]] = []
        if model.is_language_model:
            target, _ = rows.source.padded(filled, SpecialTokens(), lengths[0])
            loss_mask = language_model_loss_mask(rows, filled, target.shape[1])
        else:
            target, target_lengths = rows.target.padded(filled, model.target_special_tokens(), lengths[0])
            loss_mask = np.arange(target.shape[1]) < target_lengths[:, None]
            source = list(rows.source.padded(filled, model.source.special_tokens, lengths[1]))
        loss_mask[len(batch) :] = False  # The repeats do not count.
        return [target, loss_mask, *source]

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        target, loss_mask, *source_tensors = tensors
        source = Padded(*source_tensors) if source_tensors else None
        module = cast(EncoderDecoder, self._model.module)
        return module.masked_loss(source, target, loss_mask, self._config.label_smoothing)
