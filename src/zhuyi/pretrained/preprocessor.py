"""How a checkpoint wants its images or its sound prepared."""

import numpy as np

from zhuyi.config.model import ModelConfig
from zhuyi.data.media.audio import RATE
from zhuyi.data.media.images import ImageProcessor
from zhuyi.data.media.log_mel import HOP, LogMelExtractor
from zhuyi.errors import InputError
from zhuyi.pretrained.config import setting
from zhuyi.storage.checkpoint_files import PREPROCESSOR, Files
from zhuyi.storage.tensors import damaged


def read_feature_extractor(files: Files, model_config: ModelConfig) -> ImageProcessor | LogMelExtractor | None:
    if model_config.front == "tokens":
        return None
    given, size = {key: it for key, it in files.json(PREPROCESSOR).items() if it is not None}, model_config.image_size
    allowed: dict[str, list[object]] = {"size": [size, [size, size], {"height": size, "width": size}]}
    allowed |= {"do_center_crop": [False], "resample": [*range(6)]}
    if model_config.front == "sound":
        allowed = {"sampling_rate": [RATE], "hop_length": [HOP], "n_fft": [400], "feature_size": [model_config.bands]}
    for key in (key for key in allowed if key in given and given[key] not in allowed[key]):
        raise InputError(f"{files} sets {setting(key, given[key])} in {PREPROCESSOR}, which zhuyi does not implement.")
    if model_config.front == "sound":
        return LogMelExtractor(model_config.bands, model_config.frames, model_config.source_positions, absolute=True)
    try:
        scale = given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 1
        values = (
            [given.get(key, 0.5) for key in ("image_mean", "image_std")] if given.get("do_normalize", True) else (0, 1)
        )
        mean, spread = (tuple((np.broadcast_to(value, 3) / scale).tolist()) for value in values)
        if not (np.isfinite(mean + spread).all() and all(spread)):
            raise ValueError("its scales are not finite")
    except (TypeError, ValueError) as error:
        raise damaged(files.require(PREPROCESSOR), error) from None
    return ImageProcessor(size, model_config.cell_size, mean, spread, given.get("resample", 2))
