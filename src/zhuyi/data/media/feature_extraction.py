"""The feature extractors of models trained from scratch, and a cache for their results."""

from pathlib import Path

import numpy as np

from zhuyi.config.limits import Limits
from zhuyi.config.settings import FRAMES_PER_POSITION, MEL_BANDS, PATCH_SIZE, Settings
from zhuyi.data.media import FeatureExtractor, Floats
from zhuyi.data.media.images import ImageProcessor
from zhuyi.data.media.log_mel import LogMelExtractor

_MAX_CACHED_FILES = 2000  # As many as validation takes at most.


def default_feature_extractor(settings: Settings) -> ImageProcessor | LogMelExtractor | None:
    """Return the feature extractor for a model's front end, or None if its input is text."""
    if settings.front == "sound":
        return LogMelExtractor(MEL_BANDS, FRAMES_PER_POSITION, settings.max_length)
    if settings.front == "pixels":
        return ImageProcessor(settings.image_size, PATCH_SIZE)
    return None


def cached_extractor(feature_extractor: FeatureExtractor | None) -> FeatureExtractor | None:
    """Cache image features in float16, since a run validates on the same files many times. Audio is read again."""
    if feature_extractor is None or isinstance(feature_extractor, LogMelExtractor):
        return feature_extractor
    cache: dict[Path, Floats] = {}

    def extract(path: Path, limits: Limits) -> Floats:
        if path not in cache:
            if len(cache) >= _MAX_CACHED_FILES:
                oldest = next(iter(cache))
                del cache[oldest]
            cache[path] = feature_extractor(path, limits).astype(np.float16)
        return cache[path]

    return extract
