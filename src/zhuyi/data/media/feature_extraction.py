"""What zhuyi's own models make of a file."""

from pathlib import Path

import numpy as np

from zhuyi.config.limits import Limits
from zhuyi.config.settings import BANDS, CELL, FRAMES, Settings
from zhuyi.data.media import FeatureExtractor, Floats
from zhuyi.data.media.images import ImageProcessor
from zhuyi.data.media.log_mel import LogMelExtractor

_REMEMBERED = 2000  # As many as validation takes at most.


def default_feature_extractor(settings: Settings) -> ImageProcessor | LogMelExtractor | None:
    if settings.front == "sound":
        return LogMelExtractor(BANDS, FRAMES, settings.max_length)
    return ImageProcessor(settings.image_size, CELL) if settings.front == "pixels" else None


def cached_extractor(feature_extractor: FeatureExtractor | None) -> FeatureExtractor | None:
    """For a run, which validates on the same files again and again. Sound is quicker read than kept."""
    if feature_extractor is None or isinstance(feature_extractor, LogMelExtractor):
        return feature_extractor
    known: dict[Path, Floats] = {}

    def remembered(path: Path, limits: Limits) -> Floats:
        if path not in known:
            if len(known) >= _REMEMBERED:
                del known[next(iter(known))]
            known[path] = feature_extractor(path, limits).astype(np.float16)
        return known[path]

    return remembered
