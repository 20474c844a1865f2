"""How a checkpoint wants its images or its sound prepared."""

import numpy as np

from zhuyi.config.blueprint import Blueprint
from zhuyi.config.errors import InputError
from zhuyi.data.media.images import Sight
from zhuyi.data.media.recordings import RATE
from zhuyi.data.media.spectra import HOP, Hearing
from zhuyi.storage.pretrained.description import setting
from zhuyi.storage.pretrained.files import PREPROCESSOR, Files
from zhuyi.storage.tensors import damaged


def read_sense(files: Files, blueprint: Blueprint) -> Sight | Hearing | None:
    if blueprint.front == "tokens":
        return None
    given, size = {key: it for key, it in files.json(PREPROCESSOR).items() if it is not None}, blueprint.image_size
    allowed: dict[str, list[object]] = {"size": [size, [size, size], {"height": size, "width": size}]}
    allowed |= {"do_center_crop": [False], "resample": [*range(6)]}
    if blueprint.front == "sound":
        allowed = {"sampling_rate": [RATE], "hop_length": [HOP], "n_fft": [400], "feature_size": [blueprint.bands]}
    for key in (key for key in allowed if key in given and given[key] not in allowed[key]):
        raise InputError(f"{files} sets {setting(key, given[key])} in {PREPROCESSOR}, which zhuyi does not implement.")
    if blueprint.front == "sound":
        return Hearing(blueprint.bands, blueprint.frames, blueprint.source_positions, absolute=True)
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
    return Sight(size, blueprint.cell_size, mean, spread, given.get("resample", 2))
