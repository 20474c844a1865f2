"""What zhuyi's own models make of a file."""

from pathlib import Path

import numpy as np

from zhuyi.config.limits import Limits
from zhuyi.config.settings import BANDS, CELL, FRAMES, Settings
from zhuyi.data.media import Floats, Sense
from zhuyi.data.media.images import Sight
from zhuyi.data.media.spectra import Hearing

_REMEMBERED = 2000  # As many as validation takes at most.


def own_sense(settings: Settings) -> Sight | Hearing | None:
    if settings.front == "sound":
        return Hearing(BANDS, FRAMES, settings.max_length)
    return Sight(settings.image_size, CELL) if settings.front == "pixels" else None


def remembering(sense: Sense | None) -> Sense | None:
    """For a run, which validates on the same files again and again. Sound is quicker read than kept."""
    if sense is None or isinstance(sense, Hearing):
        return sense
    known: dict[Path, Floats] = {}

    def remembered(path: Path, limits: Limits) -> Floats:
        if path not in known:
            if len(known) >= _REMEMBERED:
                del known[next(iter(known))]
            known[path] = sense(path, limits).astype(np.float16)
        return known[path]

    return remembered
