"""Reading `preprocessor_config.json`, which says how a checkpoint's images or audio are prepared."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from zhuyi.config.model import ModelConfig
from zhuyi.data.media.audio import RATE
from zhuyi.data.media.images import ImageProcessor
from zhuyi.data.media.log_mel import HOP, LogMelExtractor
from zhuyi.errors import InputError
from zhuyi.pretrained.config import format_setting
from zhuyi.pretrained.families.base import JsonConfig
from zhuyi.storage.checkpoint_files import PREPROCESSOR, Files
from zhuyi.storage.tensors import damaged

_FFT_SIZE = 400  # The window of `LogMelExtractor`.
_PILLOW_FILTERS = range(6)
_BILINEAR_FILTER = 2
_CHANNELS = 3


def read_feature_extractor(files: Files, model_config: ModelConfig) -> ImageProcessor | LogMelExtractor | None:
    """Build the feature extractor of a checkpoint that reads images or audio. One that reads text has none."""
    if model_config.front == "tokens":
        return None
    values = {key: value for key, value in files.json(PREPROCESSOR).items() if value is not None}
    if model_config.front == "sound":
        return _log_mel_extractor(files, values, model_config)
    return _image_processor(files, values, model_config)


def _log_mel_extractor(files: Files, values: JsonConfig, model_config: ModelConfig) -> LogMelExtractor:
    supported = {
        "sampling_rate": [RATE],
        "hop_length": [HOP],
        "n_fft": [_FFT_SIZE],
        "feature_size": [model_config.bands],
    }
    _check_supported(files, values, supported)
    return LogMelExtractor(model_config.bands, model_config.frames, model_config.source_positions, absolute=True)


def _image_processor(files: Files, values: JsonConfig, model_config: ModelConfig) -> ImageProcessor:
    size = model_config.image_size
    supported: dict[str, Sequence[object]] = {
        "size": [size, [size, size], {"height": size, "width": size}],
        "do_center_crop": [False],
        "resample": _PILLOW_FILTERS,
    }
    _check_supported(files, values, supported)
    try:
        mean, std = _pixel_statistics(values)
    except (TypeError, ValueError) as error:
        raise damaged(files.require(PREPROCESSOR), error) from None
    return ImageProcessor(size, model_config.patch_size, mean, std, values.get("resample", _BILINEAR_FILTER))


def _pixel_statistics(values: JsonConfig) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Return each channel's mean and standard deviation in raw pixel values, with the rescaling folded in."""
    scale = values.get("rescale_factor", 1 / 255) if values.get("do_rescale", True) else 1
    if values.get("do_normalize", True):
        scaled_mean = values.get("image_mean", 0.5)
        scaled_std = values.get("image_std", 0.5)
    else:
        scaled_mean = 0
        scaled_std = 1
    mean = tuple((np.broadcast_to(scaled_mean, _CHANNELS) / scale).tolist())
    std = tuple((np.broadcast_to(scaled_std, _CHANNELS) / scale).tolist())
    if not np.isfinite(mean + std).all() or not all(std):
        raise ValueError("its scales are not finite")
    return mean, std


def _check_supported(files: Files, values: JsonConfig, supported: Mapping[str, Sequence[object]]) -> None:
    for key, choices in supported.items():
        if key in values and values[key] not in choices:
            setting = format_setting(key, values[key])
            raise InputError(f"{files} sets {setting} in {PREPROCESSOR}, which zhuyi does not implement.")
